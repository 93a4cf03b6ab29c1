//! The plain functions that the operator calls.

use super::{Claim, Database, Service};
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaimSpec, ServicePort, ServiceSpec, VolumeResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

pub(super) fn claim_for(db: &Database) -> Claim {
    let requests = Some([("storage".to_owned(), Quantity(db.spec.size.clone()))].into());
    let spec = PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        resources: Some(VolumeResourceRequirements { requests, ..Default::default() }),
        // Volumes have no namespace, so this keeps those of the tests apart.
        storage_class_name: db.namespace(),
        ..Default::default()
    };
    Claim { spec: Some(spec), ..Claim::default() }
}

pub(super) fn is_bound(claim: &Claim) -> bool {
    claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"))
}

pub(super) fn volume_of(claim: &Claim) -> String {
    claim.spec.as_ref().and_then(|spec| spec.volume_name.clone()).unwrap_or_default()
}

pub(super) fn service_for(db: &Database) -> Service {
    let spec = ServiceSpec {
        selector: Some([("database".to_owned(), db.name_any())].into()),
        ports: Some(vec![ServicePort { port: 5432, ..ServicePort::default() }]),
        ..ServiceSpec::default()
    };
    Service { spec: Some(spec), ..Service::default() }
}
