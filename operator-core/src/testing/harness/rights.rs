//! Running the operator with only the rights that its `rbac` command prints.

use super::Harness;
use crate::{
    client::connection::{Access, Connection},
    manager::{access_review::missing_permissions, definition::OperatorDefinition, rbac::Permissions, roles::roles},
    testing::must::must,
};

impl Harness {
    /// Has the operator act as a ServiceAccount with only the rights that its `rbac` command prints; otherwise it is an
    /// administrator. Call it while the operator is not running.
    #[track_caller]
    pub fn use_generated_rights(&mut self) {
        self.must_be_stopped("use_generated_rights");
        self.uses_generated_rights = true;
    }

    /// Applies the roles, and returns once they are in effect.
    pub(super) async fn confine(&self, definition: &mut OperatorDefinition) {
        let namespace = &self.namespace;
        for object in must("generate the rights", roles(definition, namespace, namespace)) {
            self.apply(&object).await;
        }
        let Access::Config(config) = &mut definition.options.access else {
            panic!("`use_generated_rights` cannot change who a `Client` is. Give the operator a `config` instead");
        };
        config.auth_info.impersonate = Some(format!("system:serviceaccount:{namespace}:{namespace}"));
        // Not through the operator's own address, which may be a proxy that records requests.
        let mut direct = self.config();
        direct.auth_info.impersonate.clone_from(&config.auth_info.impersonate);
        let connection =
            Connection::new(Access::Config(Box::new(direct)), definition.names.clone(), &Default::default()).await;
        let (connection, grants) = (must("connect", connection), Permissions::of(definition, namespace).grants);
        let has_all =
            async || must("check the rights", missing_permissions(&connection, grants.clone()).await).is_empty();
        self.wait_until("the generated rights are in effect", has_all).await;
    }
}
