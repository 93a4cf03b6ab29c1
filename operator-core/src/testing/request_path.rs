//! What the path of a request to the API server is about.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct RequestPath {
    /// Like `jobs.batch`.
    pub(super) resource: String,
    /// The path up to the plural.
    pub(super) collection: String,
    pub(super) namespace: Option<String>,
    pub(super) name: Option<String>,
    pub(super) subresource: Option<String>,
}

impl RequestPath {
    /// `None` for discovery and the like.
    pub(super) fn parse(path: &str) -> Option<Self> {
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let (group, rest) = match &parts[..] {
            ["api", _, rest @ ..] => (None, rest),
            ["apis", group, _, rest @ ..] => (Some(group), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, inner @ ..] if !inner.is_empty() => (Some(*namespace), inner),
            _ => (None, rest),
        };
        let (plural, below) = rest.split_first()?;
        Some(Self {
            resource: group.map_or_else(|| (*plural).to_owned(), |group| format!("{plural}.{group}")),
            collection: format!("/{}", parts[..parts.len() - below.len()].join("/")),
            namespace: namespace.map(Into::into),
            name: below.first().map(|name| (*name).to_owned()),
            subresource: below.get(1).map(|name| (*name).to_owned()),
        })
    }

    /// As RBAC names it, like `jobs.batch/status`.
    pub(super) fn endpoint(&self) -> String {
        self.subresource.as_ref().map_or_else(|| self.resource.clone(), |part| format!("{}/{part}", self.resource))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_a_place_or_an_object() {
        let parts = |path| RequestPath::parse(path).map(|path| (path.endpoint(), path.namespace, path.name));
        let named = |name: &str| Some(name.to_owned());
        assert_eq!(
            parts("/apis/batch/v1/namespaces/a/jobs/b/status"),
            Some(("jobs.batch/status".into(), named("a"), named("b")))
        );
        assert_eq!(parts("/api/v1/namespaces/a/pods"), Some(("pods".into(), named("a"), None)));
        assert_eq!(parts("/api/v1/namespaces/a/status"), Some(("namespaces/status".into(), None, named("a"))));
        assert_eq!(parts("/api/v1/namespaces/a"), Some(("namespaces".into(), None, named("a"))));
        assert_eq!((parts("/apis/batch/v1"), parts("/version")), (None, None));
    }
}
