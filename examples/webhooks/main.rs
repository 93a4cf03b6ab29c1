//! A kind in two versions, with a default and a rule.
//! Try it: `cargo run --bin webhooks -- dev --apply examples/webhooks/sample.yaml`

use operator_core::prelude::*;

mod v1 {
    use super::*;

    /// A bucket with a size in GiB.
    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "webhooks.example.com", version = "v1", kind = "Bucket", namespaced, storage = false)]
    pub(crate) struct BucketSpec {
        pub(crate) size: u32,
        pub(crate) region: Option<String>,
    }
}

mod v2 {
    use super::*;

    /// A bucket with a quota.
    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "webhooks.example.com", version = "v2", kind = "Bucket", namespaced)]
    pub(crate) struct BucketSpec {
        pub(crate) quota: Quota,
        pub(crate) region: Option<String>,
    }

    #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
    pub(crate) struct Quota {
        pub(crate) gibibytes: u32,
    }
}

#[convert]
fn up(old: &v1::Bucket) -> v2::Bucket {
    let quota = v2::Quota { gibibytes: old.spec.size };
    v2::Bucket::new(&old.name_any(), v2::BucketSpec { quota, region: old.spec.region.clone() })
}

#[convert]
fn down(new: &v2::Bucket) -> v1::Bucket {
    v1::Bucket::new(&new.name_any(), v1::BucketSpec { size: new.spec.quota.gibibytes, region: new.spec.region.clone() })
}

// These three are written for v2, and get what is sent as v1 too.

#[mutate]
fn default_region(bucket: &mut v2::Bucket) {
    bucket.spec.region.get_or_insert_with(|| "eu-north".into());
}

#[validate]
fn only_grows(bucket: &v2::Bucket, request: Admission<v2::Bucket>) -> Result<()> {
    let quota = bucket.spec.quota.gibibytes;
    if quota > 1000 {
        request.warn("a bucket of over 1000 GiB is billed separately");
    }
    match request.old().map(|old| old.spec.quota.gibibytes) {
        Some(old) if quota < old => Err(Error::permanent(format!("a bucket cannot shrink from {old} to {quota} GiB"))),
        _ => Ok(()),
    }
}

#[on_field(spec)]
async fn provision(bucket: &v2::Bucket) -> String {
    format!("{} GiB in {}", bucket.spec.quota.gibibytes, bucket.spec.region.as_deref().unwrap_or("no region"))
}

fn main() -> std::process::ExitCode {
    Operator::new("buckets.webhooks.example.com").main()
}
