//! The rights that a function asks for, beyond those that its signature shows.

use crate::{
    config::needs::{Needs, Permission},
    object::kind::{Kind, KindRef},
};

/// Rights for what a function does through `Client` or `Api`: the builder's form of the option `rbac(…)`.
///
/// They hold in the namespaces that the operator serves. A start-up handler, a cleanup handler and a probe get them in
/// the operator's own namespace, where their `Api` is, and a webhook gets them in both.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rbac(Vec<Permission>);

impl Rbac {
    /// The right to use `verbs` on the kind `T`.
    pub fn on<T: Kind<DynamicType = ()>>(verbs: &[&str]) -> Self {
        Self(Permission::on(&KindRef::of::<T>(), "", verbs))
    }

    /// The same for a plural with its group, like `jobs.batch` or `pods/log`. It is taken to be namespaced.
    pub fn named(resource: &str, verbs: &[&str]) -> Self {
        Self(Permission::parse(resource, verbs))
    }

    /// On a subresource like `status`, and not on the object itself.
    pub fn subresource(mut self, name: &str) -> Self {
        self.0.iter_mut().for_each(|permission| permission.resource = format!("{}/{name}", permission.resource));
        self
    }

    /// In the whole cluster: for all namespaces, or for a cluster-scoped resource that is given by name.
    pub fn cluster_wide(mut self) -> Self {
        self.0.iter_mut().for_each(|permission| permission.namespaced = false);
        self
    }
}

impl Needs {
    /// Asks for rights.
    pub fn rbac(&mut self, permissions: Rbac) {
        self.permissions.extend(permissions.0);
    }
}

/// `$needs` is the builder's `Needs`.
macro_rules! rbac_setter {
    ($($needs:ident).+) => {
        /// Asks for the rights to what the function does through a raw client.
        pub fn rbac(mut self, permissions: $crate::handler::rbac::Rbac) -> Self {
            self.$($needs).+.rbac(permissions);
            self
        }
    };
}
pub(crate) use rbac_setter;
