//! A base for kustomize. The CRDs are in a folder of their own, so that the operator can be deleted without them.

use super::{folder::File, plain::Objects};
use crate::{cli::crd::KEEP_FOR_GITOPS, crd::yaml::to_yaml, error::OperatorError, object::json};
use serde_json::{Value, json};

pub(super) fn files(Objects { mut crds, others }: Objects) -> Result<Vec<File>, OperatorError> {
    for crd in &mut crds {
        KEEP_FOR_GITOPS
            .iter()
            .for_each(|(key, text)| json::set(crd, &["metadata", "annotations", key], Some((*text).into())));
    }
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    let crds = Vec::from_iter((!crds.is_empty()).then_some(("crds", crds)));
    for (folder, parts) in [("crds", crds), ("operator", others)].into_iter().filter(|(_, parts)| !parts.is_empty()) {
        let names = parts.iter().map(|(name, _)| format!("{name}.yaml")).collect();
        files.push(File::yaml(format!("{folder}/kustomization.yaml"), &kustomization(names)?));
        for (name, objects) in parts {
            files.push(File::yaml(format!("{folder}/{name}.yaml"), &to_yaml(&objects)?));
        }
        folders.push(folder);
    }
    files.push(File::yaml("kustomization.yaml".into(), &kustomization(folders.into())?));
    Ok(files)
}

fn kustomization(resources: Value) -> Result<String, OperatorError> {
    to_yaml(&[
        json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": resources}),
    ])
}
