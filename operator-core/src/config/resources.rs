//! Which of the cluster's kinds a `DynamicObject` handler is for.

use crate::{object::kind::KindRef, text::listing};
use std::fmt;

/// Chooses the kinds of a `DynamicObject` handler. All that is set must hold.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Resources {
    name: Option<String>,
    group: Option<String>,
    version: Option<String>,
    category: Option<String>,
}

/// One version of a kind, as discovery lists it.
#[derive(Clone, Debug)]
pub(crate) struct Discovered {
    pub(crate) kind: KindRef,
    /// The singular and the short names.
    pub(crate) aliases: Vec<String>,
    pub(crate) categories: Vec<String>,
    pub(crate) verbs: Vec<String>,
    /// The best version that has this kind.
    pub(crate) is_preferred: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("could be any of {ids}, so none is served. Write the one that you mean")]
pub(crate) struct Ambiguous {
    ids: String,
}

impl Resources {
    /// Every kind that can be watched, except Events.
    pub fn all() -> Self {
        Self { name: None, group: None, version: None, category: None }
    }

    /// One kind, as kubectl names it: by kind, plural or short name, like `Job`, `jobs.batch` or `jobs.v1.batch`.
    /// `*` is the same as [`all`](Self::all).
    pub fn named(text: &str) -> Self {
        let (name, rest) = text.split_once('.').map_or((text, None), |(name, rest)| (name, Some(rest)));
        let is_version =
            |word: &str| word.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let (version, group) = match rest.map(|rest| rest.split_once('.').unwrap_or((rest, ""))) {
            Some((version, group)) if is_version(version) => (Some(version), Some(group)),
            _ => (None, rest),
        };
        Self {
            name: (name != "*").then(|| name.into()),
            group: group.map(Into::into),
            version: version.map(Into::into),
            category: None,
        }
    }

    /// Only in this API group. The core group is `""`.
    pub fn group(mut self, group: &str) -> Self {
        self.group = Some(group.into());
        self
    }

    /// In this version, and not the preferred one.
    pub fn version(mut self, version: &str) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Only kinds of this category, like `all`.
    pub fn category(mut self, category: &str) -> Self {
        self.category = Some(category.into());
        self
    }

    pub(crate) fn is_named(&self) -> bool {
        self.name.is_some()
    }

    pub(crate) fn has_version(&self) -> bool {
        self.version.is_some()
    }

    /// The kinds as RBAC names them, with `*` for any. `None` for a name that is no plural, or that has no group.
    pub(crate) fn as_kind(&self) -> Option<KindRef> {
        let is_plural = |name: &String| name.ends_with('s') && !name.contains(|c: char| c.is_ascii_uppercase());
        if self.name.as_ref().is_some_and(|name| !is_plural(name) || self.group.is_none()) {
            return None;
        }
        let kind = kube::core::GroupVersionKind::gvk(self.group.as_deref().unwrap_or("*"), "", "");
        let resource = kube::core::ApiResource::from_gvk_with_plural(&kind, self.name.as_deref().unwrap_or("*"));
        Some(KindRef { resource, namespaced: true, metadata_only: false })
    }

    /// Fails if a name fits kinds of several groups, unless one is the core group.
    pub(crate) fn choose<'a>(&self, listed: &'a [Discovered]) -> Result<Vec<&'a Discovered>, Ambiguous> {
        let mut chosen: Vec<_> = listed.iter().filter(|found| self.matches(found)).collect();
        if self.name.is_some() && chosen.len() > 1 {
            let ids = listing(chosen.iter().map(|found| found.kind.id()));
            chosen.retain(|found| found.kind.resource.group.is_empty());
            if chosen.is_empty() {
                return Err(Ambiguous { ids });
            }
        }
        Ok(chosen)
    }

    fn matches(&self, found: &Discovered) -> bool {
        let resource = &found.kind.resource;
        let is_named = |name: &String| {
            [&resource.kind, &resource.plural]
                .into_iter()
                .chain(&found.aliases)
                .any(|known| known.eq_ignore_ascii_case(name))
        };
        self.name.as_ref().map_or(resource.kind != "Event", is_named)
            && self.group.as_ref().is_none_or(|group| *group == resource.group)
            && self.version.as_ref().map_or(found.is_preferred, |version| *version == resource.version)
            && self.category.as_ref().is_none_or(|category| found.categories.contains(category))
            && ["list", "watch"].iter().all(|verb| found.verbs.iter().any(|known| known == verb))
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_deref().unwrap_or("*"))?;
        [&self.version, &self.group]
            .into_iter()
            .flatten()
            .filter(|part| !part.is_empty())
            .try_for_each(|part| write!(f, ".{part}"))?;
        self.category.iter().try_for_each(|category| write!(f, " in category {category}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::core::{ApiResource, GroupVersionKind};

    #[test]
    fn kinds_are_chosen_as_kubectl_names_them() {
        let found = |group, version, kind, is_preferred| Discovered {
            kind: KindRef {
                resource: ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)),
                namespaced: true,
                metadata_only: false,
            },
            aliases: vec![kind[..2].to_lowercase()],
            categories: Vec::from_iter((kind == "Job").then(|| "all".into())),
            verbs: vec!["list".into(), "watch".into()],
            is_preferred,
        };
        let listed = [
            found("", "v1", "Pod", true),
            found("a.io", "v1", "Pod", true),
            found("", "v1", "Event", true),
            found("batch", "v2", "Job", true),
            found("batch", "v1", "Job", false),
            found("a.io", "v1", "Job", true),
        ];
        let chosen = |resources: Resources| {
            Ok::<_, Ambiguous>(listing(
                resources
                    .choose(&listed)?
                    .iter()
                    .map(|found| format!("{}/{}", found.kind.id(), found.kind.resource.version)),
            ))
        };
        for (text, expected) in [
            ("po", "pods/v1"),
            ("Pod.a.io", "pods.a.io/v1"),
            ("pods.v1", "pods/v1"),
            ("jobs.batch", "jobs.batch/v2"),
            ("jobs.v1.batch", "jobs.batch/v1"),
            ("*.a.io", "pods.a.io/v1, jobs.a.io/v1"),
            ("nothing", "none"),
        ] {
            assert_eq!(chosen(Resources::named(text)).unwrap(), expected);
        }
        assert_eq!(chosen(Resources::all().group("")).unwrap(), "pods/v1");
        assert_eq!(chosen(Resources::all().category("all")).unwrap(), "jobs.batch/v2, jobs.a.io/v1");
        assert!(chosen(Resources::named("jobs")).unwrap_err().to_string().contains("jobs.batch, jobs.a.io"));
    }
}
