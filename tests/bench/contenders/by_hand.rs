//! The Widget operator by hand on kube-runtime. It keeps no progress, takes no Lease and logs only errors.

use futures::StreamExt;
use kube::{
    Api, Client, CustomResource, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Config, Controller, controller::Action, finalizer, watcher},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::{collections::BTreeMap, error::Error, sync::Arc, time::Duration};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
struct WidgetSpec {
    size: i64,
    settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct WidgetStatus {
    size: Option<i64>,
}

async fn apply(widget: &Widget, widgets: &Api<Widget>) -> kube::Result<()> {
    if widget.status.as_ref().and_then(|status| status.size) != Some(widget.spec.size) {
        let patch = Patch::Merge(json!({"status": {"size": widget.spec.size}}));
        widgets.patch_status(&widget.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(())
}

async fn reconcile(widget: Arc<Widget>, client: Arc<Client>) -> Result<Action, finalizer::Error<kube::Error>> {
    let widgets = Api::namespaced((*client).clone(), &widget.namespace().unwrap_or_default());
    let handle = async |event| {
        if let finalizer::Event::Apply(widget) = event {
            apply(&widget, &widgets).await?;
        }
        Ok(Action::await_change())
    };
    finalizer(&widgets, "bench.example.com/finalizer", widget, handle).await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().nth(1).as_deref() == Some("crd") {
        println!("{}", serde_json::to_string(&Widget::crd())?);
        return Ok(());
    }
    let client = Client::try_default().await?;
    Controller::new(Api::<Widget>::all(client.clone()), watcher::Config::default())
        .with_config(Config::default().concurrency(32))
        .shutdown_on_signal()
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(client))
        .for_each(async |outcome| {
            if let Err(error) = outcome {
                eprintln!("{error}");
            }
        })
        .await;
    Ok(())
}
