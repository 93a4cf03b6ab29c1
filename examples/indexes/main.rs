//! Shared data: an index over ConfigMaps, a `State` from a start-up handler, a probe, a cleanup and a failure hook.

use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;

/// A group of the ConfigMaps that carry its name in their `team` label.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "indexes.example.com", version = "v1", kind = "Team", namespaced, status = "TeamStatus")]
struct TeamSpec {
    limit: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct TeamStatus {
    members: Option<Vec<String>>,
}

/// Stands for a connection pool, or whatever else takes a request to set up.
struct Cluster {
    version: String,
}

#[on_startup(retries = 5)]
async fn connect(client: Client) -> Result<State<Cluster>> {
    Ok(State::new(Cluster { version: client.apiserver_version().await?.git_version }))
}

#[index(labels = "team")]
fn by_team(map: &ConfigMap) -> ((Option<String>, String), String) {
    ((map.namespace(), map.labels()["team"].clone()), map.name_any())
}

// Reading a key has the handler run again when that key's values change.
#[on_reconcile(result = status.members, on_failure = complain)]
async fn roster(team: &Team, teams: Index<by_team>) -> Result<Vec<String>> {
    let members = teams.get(&(team.namespace(), team.name_any()));
    if members.len() > team.spec.limit {
        return Err(Error::permanent(format!("{} members are too many", members.len())));
    }
    Ok(members)
}

async fn complain(_: &Team, failure: Failure, events: Events) {
    events.warning("OverLimit", failure.message);
}

#[probe]
fn teams(teams: Index<by_team>) -> usize {
    teams.keys().len()
}

#[on_cleanup]
async fn disconnect(cluster: State<Cluster>) {
    tracing::info!("leaving Kubernetes {}", cluster.version);
}

fn main() -> std::process::ExitCode {
    Operator::new("indexes.example.com").main()
}
