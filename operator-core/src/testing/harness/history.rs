//! What the operator has done and said during a test.

use super::Harness;
use crate::{
    context::report::{Observer, Report},
    testing::must::{fail, for_caller, must},
    text::listing,
};
use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};
use parking_lot::Mutex;

impl Observer for Mutex<Vec<Report>> {
    fn attempted(&self, report: &Report) {
        self.lock().push(report.clone());
    }
}

impl Harness {
    /// Every finished attempt so far, across restarts.
    pub fn reports(&self) -> Vec<Report> {
        self.reports.lock().clone()
    }

    /// The ids of the handlers that ran for objects of this name, in order, once for each attempt, failed ones too.
    /// `namespace/name` keeps to one namespace. After [`fail_fast`](Self::fail_fast), an unknown name is a failure.
    #[track_caller]
    pub fn ran(&self, name: &str) -> Vec<String> {
        if self.fails_fast {
            let mut known = self.applied.lock().clone();
            known.extend(self.reports.lock().iter().map(|report| report.name.clone()));
            if !known.contains(self.split(name).1) {
                fail(format_args!(
                    "the test has applied no object named {name}, and no handler has seen one. These are known: {}",
                    listing(known)
                ));
            }
        }
        let is_meant = |report: &&Report| match name.split_once('/') {
            Some((namespace, name)) => report.namespace.as_deref() == Some(namespace) && report.name == name,
            None => report.name == name,
        };
        self.reports.lock().iter().filter(is_meant).map(|report| report.handler.clone()).collect()
    }

    /// The operator's log so far, across restarts.
    pub fn log(&self) -> String {
        self.log.text()
    }

    /// The Events about objects of this name.
    #[track_caller]
    pub fn events(&self, name: &str) -> impl Future<Output = Vec<Event>> {
        for_caller(async move {
            let (namespace, name) = self.split(name);
            let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
            must("list the Events", Api::namespaced(self.client(), namespace).list(&about).await).items
        })
    }
}
