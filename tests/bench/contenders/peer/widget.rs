//! The Widget controller: a finalizer, and a copy of the size.

mod shared;

use crate::shared::{Peer, Status, drive};
use kube::{
    CustomResource,
    runtime::{controller::Action, finalizer},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "Widget", namespaced, status = "Status")]
struct WidgetSpec {
    size: i32,
    settings: BTreeMap<String, String>,
}

async fn reconcile(widget: Arc<Widget>, peer: Arc<Peer>) -> Result<Action, finalizer::Error<kube::Error>> {
    let handle = async |event: finalizer::Event<Widget>| {
        if let finalizer::Event::Apply(widget) = event {
            peer.set_size(&*widget, widget.status.as_ref(), Some(widget.spec.size)).await?;
        }
        Ok(Action::await_change())
    };
    finalizer(&peer.api(&*widget), "bench.example.com/finalizer", widget, handle).await
}

async fn run(peer: Peer) {
    drive(peer.controller(), reconcile, peer).await;
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    shared::main::<Widget>(run).await
}
