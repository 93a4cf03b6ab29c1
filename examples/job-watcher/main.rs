//! A Workflow starts a Job, and a second handler reacts when a Job has succeeded, whoever made it.
//!
//! Try it: `cargo run --bin job-watcher -- dev --apply examples/job-watcher/sample.yaml`

use k8s_openapi::api::batch::v1::Job;
use operator_core::prelude::*;
use serde_json::{from_value, json};

/// A container to run once.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "job-watcher.example.com", version = "v1", kind = "Workflow", namespaced, status = "WorkflowStatus")]
struct WorkflowSpec {
    image: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct WorkflowStatus {
    job: Option<String>,
}

#[on_create(result = status.job)]
async fn start(workflow: &Workflow, jobs: Children<Job>) -> Result<String> {
    let job = from_value(json!({
        "metadata": {"labels": {"announce": "yes"}},
        "spec": {"template": {"spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "work", "image": workflow.spec.image}],
        }}},
    }))?;
    Ok(jobs.create(job).await?.name_any())
}

// The label keeps the operator, and its record of what has run, off all other Jobs.
#[on_field(status.succeeded, to = 1, labels = "announce=yes")]
async fn announce(_job: &Job, owner: Owner<Workflow>, events: Events) -> Result<()> {
    let message = match owner.get()? {
        Some(workflow) => format!("the Job of the workflow {} is done", workflow.name_any()),
        None => "a Job of no workflow is done".to_owned(),
    };
    tracing::info!("{message}");
    events.normal("Announced", message);
    Ok(())
}

// This one cannot tell that a Job has succeeded: it follows the spec, labels and annotations, and not the status.
#[on_update(labels = "announce=yes")]
async fn edited(_job: &Job) {
    tracing::info!("the Job was edited");
}

fn main() -> std::process::ExitCode {
    Operator::new("job-watcher.example.com").main()
}
