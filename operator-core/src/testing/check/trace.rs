//! Which handler has touched what during one run, so that a finding can name it.

use super::{activity::object_id, compare::Path, fake::Fakes};
use crate::{
    context::report::{Observer, Report},
    object::{cached::Key, json, kind::KindRef},
    testing::request_path::RequestPath,
};
use parking_lot::Mutex;
use serde_json::Value;
use std::collections::BTreeSet;

/// Each place with a handler that wrote there.
#[derive(Clone, Default)]
pub(super) struct Touches(pub(super) BTreeSet<(Path, String)>);

impl Touches {
    /// The handlers that wrote inside `path`, or else those that wrote closest above it.
    pub(super) fn handlers_of(&self, path: &[String]) -> BTreeSet<String> {
        let closeness = |touched: &Path| {
            (touched.starts_with(path) || path.starts_with(touched)).then(|| touched.len().min(path.len()))
        };
        let best = self.0.iter().filter_map(|(touched, _)| closeness(touched)).max();
        self.0
            .iter()
            .filter(|(touched, _)| best.is_some() && closeness(touched) == best)
            .map(|(_, handler)| handler.clone())
            .collect()
    }
}

pub(super) struct Trace {
    pub(super) fakes: Fakes,
    /// The ids of the handlers that take a fake.
    users_of_fakes: Vec<String>,
    home: String,
    pub(super) touches: Mutex<Touches>,
    /// The path of each request of a handler's own client, with the handler.
    pub(super) requests: Mutex<BTreeSet<(String, String)>>,
    /// What the fakes held at the end of the last attempt.
    contents: Mutex<Value>,
}

impl Trace {
    pub(super) fn new(fakes: Fakes, users_of_fakes: Vec<String>, home: &str) -> Self {
        let contents = Mutex::new(fakes.contents().unwrap_or_default());
        Self {
            fakes,
            users_of_fakes,
            home: home.into(),
            touches: Mutex::default(),
            requests: Mutex::default(),
            contents,
        }
    }

    fn touch(&self, path: Path, handler: &str) {
        self.touches.lock().0.insert((path, handler.into()));
    }
}

impl Observer for Trace {
    /// Nobody sees the calls to a fake, so a change in it is put down to the next of its users that ends an attempt.
    fn attempted(&self, report: &Report) {
        if !self.users_of_fakes.contains(&report.handler) {
            return;
        }
        // The next snapshot reports an error.
        let Ok(now) = self.fakes.contents() else { return };
        let before = std::mem::replace(&mut *self.contents.lock(), now.clone());
        json::differences(&before, &now).into_iter().for_each(|change| self.touch(change.path, &report.handler));
    }

    fn staged(&self, handler: &str, kind: &KindRef, key: &Key, field: &[String]) {
        self.touch([&object_id(&kind.id(), key.namespace(), key.name(), &self.home), field].concat(), handler);
    }

    fn requested(&self, handler: &str, is_write: bool, path: &str) {
        self.requests.lock().insert((path.into(), handler.into()));
        match RequestPath::parse(path).filter(|_| is_write) {
            Some(RequestPath { resource, namespace, name: Some(name), .. }) => {
                self.touch(object_id(&resource, namespace.as_deref(), &name, &self.home), handler);
            }
            Some(collection) => self.touch(vec![collection.resource], handler),
            None => {}
        }
    }
}
