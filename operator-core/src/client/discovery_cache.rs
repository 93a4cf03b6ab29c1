//! All the kinds that a cluster serves, from aggregated discovery: two requests, which a broken group cannot fail.

use super::{
    connection::{Connection, collect},
    error::ApiError,
};
use crate::{config::resources::Discovered, object::kind::KindRef};
use http::{HeaderValue, Request, header};
use kube::core::{
    ApiResource, GroupVersionKind,
    discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList},
};

#[derive(Default)]
pub(crate) struct DiscoveryCache {
    /// For `/api` and `/apis`.
    parts: [Part; 2],
}

#[derive(Default)]
struct Part {
    tag: Option<HeaderValue>,
    kinds: Vec<Discovered>,
    /// The `apiVersion`s whose server does not answer.
    stale: Vec<String>,
}

impl DiscoveryCache {
    /// Returns whether anything may have changed.
    pub(crate) async fn refresh(&mut self, connection: &Connection) -> Result<bool, ApiError> {
        let [core, others] = &self.parts;
        let fetched = [core.fetch(connection, "/api").await?, others.fetch(connection, "/apis").await?];
        let is_changed = fetched.iter().any(Option::is_some);
        for (part, fetched) in self.parts.iter_mut().zip(fetched) {
            *part = fetched.unwrap_or_else(|| std::mem::take(part));
        }
        Ok(is_changed)
    }

    pub(crate) fn forget_tags(&mut self) {
        self.parts.iter_mut().for_each(|part| part.tag = None);
    }

    pub(crate) fn kinds(&self) -> Vec<Discovered> {
        self.parts.iter().flat_map(|part| part.kinds.clone()).collect()
    }

    pub(crate) fn is_stale(&self, kind: &KindRef) -> bool {
        self.parts.iter().any(|part| part.stale.contains(&kind.resource.api_version))
    }

    pub(crate) fn may_have(&self, kind: &KindRef) -> bool {
        self.is_stale(kind)
            || self.parts.iter().flat_map(|part| &part.kinds).any(|found| found.kind.resource == kind.resource)
    }
}

impl Part {
    /// `None` if it is unchanged.
    async fn fetch(&self, connection: &Connection, url: &str) -> Result<Option<Self>, ApiError> {
        let mut request = Request::get(url).header(header::ACCEPT, ACCEPT_AGGREGATED_DISCOVERY_V2);
        if let Some(tag) = &self.tag {
            request = request.header(header::IF_NONE_MATCH, tag);
        }
        let exchange = async {
            let (head, body) = connection
                .open(request.body(Vec::new()).map_err(kube::core::request::Error::BuildRequest)?)
                .await?
                .into_parts();
            let body = collect(body).await?;
            Ok(Self::read(
                serde_json::from_str(&String::from_utf8_lossy(&body))?,
                head.headers.get(header::ETAG).cloned(),
            ))
        };
        match connection.within(connection.timeout, exchange).await {
            Err(error) if error.is(304) => Ok(None),
            fetched => fetched.map(Some),
        }
    }

    fn read(list: APIGroupDiscoveryList, tag: Option<HeaderValue>) -> Self {
        let mut part = Self { tag, ..Self::default() };
        for group in list.items {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            let first = part.kinds.len();
            // The versions come best first.
            for version in group.versions {
                let number = version.version.unwrap_or_default();
                if version.freshness.as_deref() == Some("Stale") {
                    part.stale.push(GroupVersionKind::gvk(&name, &number, "").api_version());
                }
                for listed in version.resources {
                    let Some((plural, kind)) = listed.resource.zip(listed.response_kind.and_then(|kind| kind.kind))
                    else {
                        continue;
                    };
                    let is_preferred = part.kinds[first..].iter().all(|better| better.kind.resource.plural != plural);
                    let resource =
                        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&name, &number, &kind), &plural);
                    part.kinds.push(Discovered {
                        kind: KindRef {
                            resource,
                            namespaced: listed.scope.as_deref() == Some("Namespaced"),
                            metadata_only: false,
                        },
                        aliases: listed.short_names.into_iter().chain(listed.singular_resource).collect(),
                        categories: listed.categories,
                        verbs: listed.verbs,
                        is_preferred,
                    });
                }
            }
        }
        part
    }
}
