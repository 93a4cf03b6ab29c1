//! The `explain` command.

use super::{cluster::Connected, output::print};
use crate::{
    config::{kind::KindConfig, values::Values},
    election::{lease_ref::API, shards::table::Table},
    error::{OperatorError, fatal},
    explain::{explain, why_not_ready},
    manager::definition::OperatorDefinition,
    object::{
        cached::{Key, Object},
        json,
    },
};
use clap::Args;
use serde_json::Value;
use std::sync::Arc;

#[derive(Args)]
pub(super) struct Explain {
    /// One object, like database/main; or a kind, for a line on each object that is not ready
    #[arg(value_name = "KIND[/NAME]", required_unless_present = "all", conflicts_with = "all")]
    what: Option<String>,
    /// A line on each object of any kind that is not ready
    #[arg(long)]
    all: bool,
    /// The namespace [default: for one object the kubeconfig's, and otherwise every one]
    #[arg(short, long)]
    namespace: Option<String>,
}

impl Explain {
    pub(super) async fn run(&self, definition: &OperatorDefinition) -> Result<(), OperatorError> {
        let (cluster, states) = (Connected::connect(definition).await?, &definition.options.states);
        let kinds = match &self.what {
            Some(what) if what.contains('/') => {
                let (kind_config, key, object) = cluster.find(what, self.namespace.as_deref()).await?;
                return print(&(explain(&kind_config, object, states) + &who_has(&cluster, &kind_config, &key).await));
            }
            Some(kind) => std::slice::from_ref(cluster.handled(kind).await?),
            None => &cluster.handled[..],
        };
        for kind_config in kinds {
            print(&self.list(&cluster, kind_config, states).await?)?;
        }
        Ok(())
    }

    async fn list(
        &self,
        cluster: &Connected,
        config: &Arc<KindConfig>,
        states: &Values,
    ) -> Result<String, OperatorError> {
        let (kind, namespace) = (config.kind.name(), self.namespace.as_deref().filter(|_| config.kind.namespaced));
        if config.in_memory {
            return Ok(format!(
                "{kind}: its state is kept in the operator's memory, so only the operator's log can tell\n"
            ));
        }
        let (mut total, mut lines) = (0, Vec::new());
        let note = |object: Arc<Object>| {
            total += 1;
            lines.extend(
                why_not_ready(config, &object, states)
                    .map(|(health, why)| (object.key.to_string(), health.word(), why)),
            );
        };
        cluster.objects(&config.kind).list(namespace, "", note).await.map_err(|error| {
            let cure = match error.code() {
                Some(403) if namespace.is_none() && config.kind.namespaced => ". Name a namespace with -n",
                Some(404) => ". Is its CRD installed?",
                _ => "",
            };
            fatal!("cannot list {}: {error}{cure}", config.kind.id())
        })?;
        let width = lines.iter().map(|(key, ..)| key.len()).max().unwrap_or_default();
        let text: String = lines
            .iter()
            .map(|(key, state, why)| format!("{kind} {key:width$}  {state:8}  {}\n", why.replace('\n', " ")))
            .collect();
        Ok(format!("{text}{kind}: {} of {total} not ready\n", lines.len()))
    }
}

/// A line for each Lease that shards hold. Without the right to list Leases, there is none.
async fn who_has(cluster: &Connected, config: &KindConfig, key: &Key) -> String {
    let (connection, slot) = (&cluster.connection, config.slot(key));
    let namespaces = [key.namespace().map(str::to_owned), Some(connection.default_namespace())];
    let places = namespaces.into_iter().flatten().map(|namespace| format!("/namespaces/{namespace}"));
    for place in [String::new()].into_iter().chain(places) {
        let Ok(leases) =
            connection.get::<Value>(&format!("{API}{place}/leases?labelSelector={}", config.names.shards)).await
        else {
            continue;
        };
        let line = |lease: &Value| {
            let owner = Table::read(lease, &config.names)?
                .owner(slot)
                .map_or("no replica".into(), |owner| format!("the replica {}", owner.escape_debug()));
            let [namespace, name] = ["namespace", "name"].map(|field| json::text(&lease["metadata"][field]));
            Some(format!("It is in slot {slot}, which {owner} has on the Lease {namespace}/{name}\n"))
        };
        let lines: String = json::items(&leases["items"]).iter().filter_map(line).collect();
        if place.is_empty() || !lines.is_empty() {
            return lines;
        }
    }
    String::new()
}
