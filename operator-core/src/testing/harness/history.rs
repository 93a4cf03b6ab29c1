//! What the operator has done and said during a test.

use super::Harness;
use crate::{
    run::report::{Observer, Report},
    testing::must,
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

    /// The ids of the handlers that ran for objects of this name, in order, once for each attempt.
    pub fn ran(&self, name: &str) -> Vec<String> {
        self.reports.lock().iter().filter(|report| report.name == name).map(|report| report.handler.clone()).collect()
    }

    /// The operator's log so far, across restarts.
    pub fn log(&self) -> String {
        self.log.text()
    }

    /// The Events about objects of this name in the test's namespace.
    pub async fn events(&self, name: &str) -> Vec<Event> {
        let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
        must("list the Events", Api::default_namespaced(self.client()).list(&about).await).items
    }
}
