//! A test's say in what becomes of workloads and claims.

use super::Harness;
use crate::{
    object::kind::{Kind, KindRef},
    testing::{
        must::{fail, for_caller},
        polling::Polling,
        workloads::{self, Fate, Workloads},
    },
    text::listing,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::instrument::WithSubscriber;

impl Harness {
    /// From now on, the workloads of the test's namespace get ready by themselves, Jobs complete and claims are bound.
    ///
    /// Only their status says so: no pod is made, and none runs. On an existing cluster this does nothing.
    pub fn run_workloads(&mut self) {
        if self.plane.is_some() {
            let (workloads, namespace, held) = (self.emulator(), self.namespace.clone(), self.held_kinds.clone());
            let run = async move { workloads.run(Some(&namespace), |kind| held.lock().contains(&kind.id())).await };
            self.emulation = Some(AbortOnDropHandle::new(tokio::spawn(run.with_subscriber(self.log.dispatch()))));
        }
    }

    /// Exempts a kind from [`run_workloads`](Self::run_workloads), so that its objects wait for
    /// [`bring_up`](Self::bring_up) or [`fail`](Self::fail).
    #[track_caller]
    pub fn hold_workloads<K: Kind<DynamicType = ()>>(&self) {
        self.held_kinds.lock().push(workload::<K>().id());
    }

    /// Waits until the workload or the claim exists, and has it get ready, complete or be bound.
    #[track_caller]
    pub fn bring_up<K: Kind<DynamicType = ()>>(&self, name: &str) -> impl Future<Output = ()> {
        for_caller(async move {
            self.decide::<K>(name, Fate::Up).await;
        })
    }

    /// Waits until the workload or the claim exists, and has it fail: a Job or a Pod for good, and the others until
    /// their spec changes.
    #[track_caller]
    pub fn fail<K: Kind<DynamicType = ()>>(&self, name: &str) -> impl Future<Output = ()> {
        for_caller(async move {
            self.decide::<K>(name, Fate::Failed).await;
        })
    }

    async fn decide<K: Kind<DynamicType = ()>>(&self, name: &str, fate: Fate) {
        let (kind, mut polling) = (workload::<K>(), Polling::within(self.timeout));
        loop {
            let object = self.wait_for_json::<K>(name, |_| true).await;
            let Err(error) = self.emulator().set(&kind, &object, fate).await else { return };
            if !error.is(409) || !polling.again().await {
                fail(format_args!(
                    "cannot set the status of {} {name}: {error}. If it has finished already, call `hold_workloads` first",
                    kind.name()
                ));
            }
        }
    }

    pub(in crate::testing) fn emulator(&self) -> Workloads {
        let has_controller_manager = self.plane.as_ref().is_none_or(|plane| plane.has_controller_manager());
        Workloads { connection: self.admin.clone(), has_controller_manager }
    }
}

#[track_caller]
fn workload<K: Kind<DynamicType = ()>>() -> KindRef {
    let (kind, known) = (KindRef::of::<K>(), workloads::kinds());
    match known.iter().find(|known| known.id() == kind.id()) {
        Some(known) => known.clone(),
        None => fail(format_args!(
            "{} is none of {}. Set its status with `patch`",
            kind.name(),
            listing(known.iter().map(KindRef::name))
        )),
    }
}
