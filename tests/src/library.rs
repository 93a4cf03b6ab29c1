//! A handler that lives in a library crate.

use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;

pub const MODULE: &str = module_path!();

#[on_create]
pub async fn stamp(_: &ConfigMap, edit: Edit<ConfigMap>) {
    edit.set_label("library", "yes");
}
