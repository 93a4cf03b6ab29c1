//! An App's three children, the same for every contender.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{ConfigMap, Container, PodSpec, PodTemplateSpec, Service, ServicePort, ServiceSpec},
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use std::collections::BTreeMap;

fn labels(name: &str) -> Option<BTreeMap<String, String>> {
    Some([("app".into(), name.into())].into())
}

pub(crate) fn config_map(settings: &BTreeMap<String, String>) -> ConfigMap {
    ConfigMap { data: Some(settings.clone()), ..ConfigMap::default() }
}

pub(crate) fn service(name: &str) -> Service {
    let ports = Some(vec![ServicePort { port: 80, ..ServicePort::default() }]);
    let spec = ServiceSpec { cluster_ip: Some("None".into()), selector: labels(name), ports, ..ServiceSpec::default() };
    Service { spec: Some(spec), ..Service::default() }
}

pub(crate) fn deployment(name: &str, size: i32) -> Deployment {
    let containers = vec![Container { name: "app".into(), image: Some("app:1".into()), ..Container::default() }];
    let template = PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: labels(name), ..ObjectMeta::default() }),
        spec: Some(PodSpec { containers, ..PodSpec::default() }),
    };
    let selector = LabelSelector { match_labels: labels(name), ..LabelSelector::default() };
    let spec = DeploymentSpec { replicas: Some(size), selector, template, ..DeploymentSpec::default() };
    Deployment { spec, ..Deployment::default() }
}
