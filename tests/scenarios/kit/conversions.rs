//! `Harness::check_round_trip`.

use super::{assert_has, panic_of};
use crate::support::this_module;
use operator_core::{prelude::*, testing::Harness};

mod v1 {
    use super::*;

    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "kit.example.com", version = "v1", kind = "Plank", namespaced, storage = false)]
    pub(super) struct PlankSpec {
        pub(super) metres: u32,
    }
}

mod v2 {
    use super::*;

    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "kit.example.com", version = "v2", kind = "Plank", namespaced)]
    pub(super) struct PlankSpec {
        pub(super) centimetres: u32,
    }
}

#[convert]
fn up(old: &v1::Plank) -> v2::Plank {
    v2::Plank::new(&old.name_any(), v2::PlankSpec { centimetres: old.spec.metres * 100 })
}

#[convert]
fn down(new: &v2::Plank) -> v1::Plank {
    v1::Plank::new(&new.name_any(), v1::PlankSpec { metres: new.spec.centimetres / 100 })
}

#[tokio::test]
async fn a_value_that_another_version_cannot_hold_fails_the_round_trip() {
    let test = Harness::start(this_module!()).await;
    test.check_round_trip(&v1::Plank::new("a", v1::PlankSpec { metres: 2 })).await;
    test.check_round_trip(&v2::Plank::new("b", v2::PlankSpec { centimetres: 200 })).await;
    let message = panic_of(test.check_round_trip(&v2::Plank::new("c", v2::PlankSpec { centimetres: 250 }))).await;
    assert_has(&message, &["Plank c does not survive v1: spec.centimetres was 250 and is 200"]);
}
