//! Crash-tests an operator: runs a scenario undisturbed and then disturbed, and compares how the runs end.

mod activity;
mod case;
mod compare;
mod deletion;
mod edits;
mod examiner;
mod fake;
mod field;
mod finding;
mod judge;
mod run;
mod search;
mod setup;
mod snapshot;
mod trace;
mod trial;

use super::must::{fail, for_caller, must};
use crate::{
    Operator,
    error::OperatorError,
    files::{FileObject, parse_objects},
    text::listing,
};
use fake::Fake;
use serde::Serialize;
use setup::{Options, Setup};
use std::fmt;

pub(crate) use finding::{Caller, Verdict};

/// The `check` command as a test, which can also give the operator a fake of its outside system.
///
/// It runs a scenario on a control plane of its own, under the generated rights: undisturbed, with a crash at each
/// write, with lost replies, a late watch and merged edits, and with edits of each field of the spec.
///
/// ```no_run
/// # use operator_core::{prelude::*, testing::Check};
/// # use std::sync::{Arc, Mutex};
/// #[derive(Clone, Default)]
/// struct Cloud(Arc<Mutex<Vec<String>>>);
///
/// # async fn test() {
/// Check::new(Operator::new("buckets.example.com"))
///     .apply_yaml("{apiVersion: example.com/v1, kind: Bucket, metadata: {name: a}, spec: {size: 1}}")
///     .fake(|| {
///         let cloud = Cloud::default();
///         (cloud.clone(), move || cloud.0.lock().unwrap().clone())
///     })
///     .run()
///     .await;
/// # }
/// ```
#[must_use]
pub struct Check(Options);

impl Check {
    /// A check of `operator`. Its cluster, its namespaces and its addresses are replaced.
    pub fn new(operator: Operator) -> Self {
        Self(Options::new(operator))
    }

    /// Adds the objects in a YAML or JSON text to those that the scenario begins with.
    #[track_caller]
    pub fn apply_yaml(self, text: &str) -> Self {
        self.apply(must("read the objects", parse_objects("apply_yaml", text.as_bytes())))
    }

    /// Has the scenario go on with the objects in this text, once the operator is at rest.
    #[track_caller]
    pub fn then_yaml(self, text: &str) -> Self {
        self.then(must("read the objects", parse_objects("then_yaml", text.as_bytes())))
    }

    /// Gives each run a new fake of an outside system.
    ///
    /// `make` returns the value behind `State<T>`, and a function that shows what the fake holds. That is compared
    /// between runs, under the path `fake`; a second fake is `fake2`. A start-up handler that returns a `State<T>`
    /// does not run.
    pub fn fake<T, S, V>(mut self, make: impl Fn() -> (T, S) + Send + Sync + 'static) -> Self
    where
        T: Send + Sync + 'static,
        S: Fn() -> V + Send + Sync + 'static,
        V: Serialize,
    {
        self.0.fakes.push(Fake::new(make));
        self
    }

    /// Never edits this field, like `spec.region` or `Bucket.spec.region`, nor any inside it.
    pub fn create_only(mut self, field: impl Into<String>) -> Self {
        self.0.create_only.push(field.into());
        self
    }

    /// Leaves a field or a kind out of all comparisons, like `status.lastSeen`, `Job` or `fake.calls`.
    pub fn ignore(mut self, field: impl Into<String>) -> Self {
        self.0.ignored.push(field.into());
        self
    }

    /// Lets a kind or a part of the fake outlive the deletion of the scenario's objects, like `fake.invoices`.
    pub fn keep(mut self, field: impl Into<String>) -> Self {
        self.0.kept.push(field.into());
        self
    }

    /// Runs only the case that a report has named.
    pub fn seed(mut self, seed: impl Into<String>) -> Self {
        self.0.seed = Some(seed.into());
        self
    }

    /// Runs the check.
    ///
    /// # Panics
    ///
    /// With the report, if it finds a fault or cannot run the scenario.
    #[track_caller]
    pub fn run(self) -> impl Future<Output = ()> {
        for_caller(async move {
            let verdict = must("check the operator", self.verdict(|_| {}).await);
            match verdict.is_pass() {
                true => println!("{}", verdict.report(Caller::Test)),
                false => fail(verdict.report(Caller::Test)),
            }
        })
    }

    pub(crate) fn apply(mut self, objects: Vec<FileObject>) -> Self {
        self.0.stages[0].extend(objects);
        self
    }

    pub(crate) fn then(mut self, objects: Vec<FileObject>) -> Self {
        self.0.stages.push(objects);
        self
    }

    /// `advance` is called after each case, with the number of all.
    pub(crate) async fn verdict(self, advance: impl FnMut(usize)) -> Result<Verdict, OperatorError> {
        let seed = self.0.seed.as_deref().map(str::parse).transpose()?;
        let setup = Setup::start(self.0).await?;
        let mut verdict = search::search(&setup, seed, advance).await?;
        let unseen = setup.externals_without_fake();
        verdict.notes.extend((!unseen.is_empty()).then(|| {
            format!(
                "the outside resources of {} were not compared, so one that is made twice or is left over would not \
                 show. To see those, use `Check` in a test, with a fake of the service",
                listing(unseen)
            )
        }));
        Ok(verdict)
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("operator", &self.0.operator.name).finish_non_exhaustive()
    }
}
