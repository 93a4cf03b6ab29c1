//! Running the operator with only the rights that its `rbac` command prints.

use super::Harness;
use crate::{
    client::connection::{Access, Connection},
    error::{OperatorError, fatal},
    files::apply::apply,
    manager::{access_review::missing_permissions, definition::OperatorDefinition, rbac::Permissions, roles::roles},
    testing::polling::Polling,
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
    pub(super) async fn confine(&mut self, definition: &mut OperatorDefinition) -> Result<(), OperatorError> {
        let namespace = &self.namespace;
        let wanted =
            roles(definition, namespace, namespace).map_err(|error| fatal!("cannot generate the rights: {error}"))?;
        let Access::Config(config) = &mut definition.options.access else {
            return Err(fatal!(
                "`use_generated_rights` cannot change who a `Client` is. Give the operator a `config` instead"
            ));
        };
        config.auth_info.impersonate = Some(format!("system:serviceaccount:{namespace}:{namespace}"));
        if wanted == self.granted {
            return Ok(());
        }
        for object in &wanted {
            apply(&self.admin, namespace, object.clone()).await?;
        }
        // Not through the operator's own address, which may be a proxy that records requests.
        let mut direct = self.config();
        direct.auth_info.impersonate.clone_from(&config.auth_info.impersonate);
        let connection =
            Connection::new(Access::Config(Box::new(direct)), definition.names.clone(), &Default::default()).await?;
        let (grants, mut polling) = (Permissions::of(definition, namespace).grants, Polling::within(self.timeout));
        let missing = async || {
            missing_permissions(&connection, grants.clone())
                .await
                .map_err(|error| fatal!("cannot check the rights: {error}"))
        };
        while !missing().await?.is_empty() {
            if !polling.again().await {
                return Err(fatal!("timed out waiting until the generated rights are in effect"));
            }
        }
        self.granted = wanted;
        Ok(())
    }
}
