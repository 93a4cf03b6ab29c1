use k8s_openapi::api::core::v1::Pod;
use operator_core::prelude::*;

#[derive(Serialize)]
struct Bucket;

impl External for Bucket {
    type Service = ();
    type Id = u32;

    async fn read(_: &(), _: &u32) -> Result<Option<Self>> {
        Ok(None)
    }

    async fn create(&self, _: &(), _: &str) -> Result<u32> {
        Ok(1)
    }

    async fn update(&self, _: &(), _: &u32) -> Result<()> {
        Ok(())
    }

    async fn delete(_: &(), _: &u32) -> Result<()> {
        Ok(())
    }
}

#[external]
fn not_external(_: &Pod) -> String {
    String::new()
}

#[external]
#[on_create]
fn stacked(_: &Pod) -> Bucket {
    Bucket
}

#[external(result = status.message)]
fn unfit_result(_: &Pod) -> Bucket {
    Bucket
}

#[external(import = |pod| pod.metadata.name.clone())]
fn unfit_import(_: &Pod) -> Bucket {
    Bucket
}

fn main() {}
