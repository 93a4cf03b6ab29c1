//! The people who create, edit and delete objects during the chaos run. They reach the API server directly.

use super::Tally;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde_json::{Value, from_value, json};
use std::{collections::VecDeque, time::Duration};
use tokio::time::{MissedTickBehavior, interval};

pub(super) struct Users {
    client: Client,
    machines: Api<DynamicObject>,
    objects: u64,
    /// Names to create again as soon as they are free.
    deleted: VecDeque<String>,
    paused: VecDeque<String>,
    /// No two specs have the same size, so a stale one cannot pass for the final one.
    size: u64,
    dice: fastrand::Rng,
    tally: Tally,
}

impl Users {
    pub(super) async fn start(mut config: kube::Config, objects: u64, seed: u64, tally: &Tally) -> Self {
        config.default_retry = false;
        let client = Client::try_from(config).unwrap();
        for name in ["near", "far"] {
            let namespace: Namespace = from_value(json!({"metadata": {"name": name}})).unwrap();
            Api::all(client.clone()).create(&Default::default(), &namespace).await.unwrap();
        }
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("chaos.example.com", "v1", "Machine"));
        let machines = Api::namespaced_with(client.clone(), "near", &resource);
        let dice = fastrand::Rng::with_seed(seed);
        let mut users = Self {
            client,
            machines,
            objects,
            deleted: VecDeque::new(),
            paused: VecDeque::new(),
            size: 0,
            dice,
            tally: tally.clone(),
        };
        users.edit_shared().await.unwrap();
        for number in 0..objects {
            users.create(&format!("m{number}")).await.unwrap();
        }
        users
    }

    fn spec(&mut self) -> Value {
        self.size += 1;
        json!({"size": self.size, "parts": self.dice.u8(..4)})
    }

    async fn create(&mut self, name: &str) -> kube::Result<()> {
        let (version, spec) = ("chaos.example.com/v1", self.spec());
        let machine = json!({"apiVersion": version, "kind": "Machine", "metadata": {"name": name}, "spec": spec});
        self.machines.create(&Default::default(), &from_value(machine).unwrap()).await.map(drop)
    }

    /// Never returns. A request may fail, since the audit takes the final specs from the server.
    pub(super) async fn keep_busy(&mut self) {
        let mut pace = interval(Duration::from_millis(40));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for turn in 0u64.. {
            pace.tick().await;
            let name = format!("m{}", self.dice.u64(..self.objects));
            let (what, is_done) = match turn % 12 {
                0 if !self.deleted.contains(&name) && (self.deleted.len() as u64) < self.objects.div_ceil(4) => {
                    self.deleted.push_back(name.clone());
                    ("deletions", self.machines.delete(&name, &Default::default()).await.is_ok())
                }
                3 if turn / 12 % (self.objects * 2) == 5 => ("rollouts", self.edit_shared().await.is_ok()),
                4 => ("pauses", self.pause_next(name).await),
                1 | 5 | 9 if !self.deleted.is_empty() => ("re-creations", self.create_again().await),
                2 => {
                    let (namespace, part) = if self.dice.bool() { ("far", 0) } else { ("near", 1) };
                    let maps = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
                    ("children deleted", maps.delete(&format!("{name}-{part}"), &Default::default()).await.is_ok())
                }
                _ => {
                    let patch = Patch::Merge(json!({"spec": self.spec()}));
                    ("edits", self.machines.patch(&name, &Default::default(), &patch).await.is_ok())
                }
            };
            self.tally.add(format!("users: {what}"), is_done.into());
        }
    }

    /// Changes what every Machine reads, and returns its data.
    async fn edit_shared(&mut self) -> kube::Result<Value> {
        let data = json!({"edition": self.spec()["size"].to_string()});
        let map = Patch::Apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "shared"}, "data": data}),
        );
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), "near");
        maps.patch("shared", &PatchParams::apply("users"), &map).await.map(|_| data)
    }

    /// Pauses one Machine, and lets the one go on that has waited longest.
    async fn pause_next(&mut self, name: String) -> bool {
        if self.paused.len() > 2 && self.set_paused(&self.paused[0], false).await {
            self.paused.pop_front();
        }
        self.paused.push_back(name.clone());
        self.set_paused(&name, true).await
    }

    async fn set_paused(&self, name: &str, is_paused: bool) -> bool {
        let annotations = json!({"chaos.example.com/paused": is_paused.then_some("true")});
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        match self.machines.patch(name, &Default::default(), &patch).await {
            Err(kube::Error::Api(status)) => status.is_not_found(),
            patched => patched.is_ok(),
        }
    }

    /// Ends all pauses, begins a last rollout, and returns the data that it must bring.
    pub(super) async fn finish(&mut self) -> Value {
        for number in 0..self.objects {
            assert!(self.set_paused(&format!("m{number}"), false).await);
        }
        self.edit_shared().await.unwrap()
    }

    async fn create_again(&mut self) -> bool {
        let Some(name) = self.deleted.pop_front() else { return false };
        let is_created = self.create(&name).await.is_ok();
        if !is_created {
            // The deletion itself may have been lost in a restart.
            let _ = self.machines.delete(&name, &Default::default()).await;
            self.deleted.push_back(name);
        }
        is_created
    }

    /// All Machines, and all ConfigMaps that the operator made.
    pub(super) async fn look(&self) -> (Vec<Value>, Vec<Value>) {
        let ours = ListParams::default().labels("chaos.example.com/operator-core.parent");
        let machines = self.machines.list(&Default::default()).await.unwrap();
        let maps = Api::<ConfigMap>::all(self.client.clone()).list(&ours).await.unwrap();
        (machines.iter().map(|machine| json!(machine)).collect(), maps.iter().map(|map| json!(map)).collect())
    }
}
