//! The handler attributes, and the options that each takes.

pub(crate) const FAILURE: &[&str] = &["retries", "backoff", "timeout", "deadline", "errors", "on_failure"];
const IDENTITY: &[&str] = &["id", "was", "rbac"];
const FILTERS: &[&str] = &["labels", "annotations", "when"];
const KINDS: &[&str] = &["resource", "group", "version", "category"];
const USUAL: &[&str] = &["result", "after", "concurrency"];
const LIMITS: &[&str] = &["retries", "backoff", "timeout", "deadline", "errors"];

pub(crate) struct Attribute {
    pub(crate) name: &'static str,
    /// The function of its builder that makes it.
    pub(crate) constructor: &'static str,
    pub(crate) subject: Subject,
    pub(crate) path: Takes,
    /// Options that need no value. Each is a method of its builder.
    pub(crate) flags: &'static [&'static str],
    options: &'static [&'static [&'static str]],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    Object,
    Index,
    Operator,
    Webhook,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Takes {
    Never,
    Maybe,
    Always,
}

const fn plain(name: &'static str, constructor: &'static str) -> Attribute {
    Attribute {
        name,
        constructor,
        subject: Subject::Object,
        path: Takes::Never,
        flags: &[],
        options: &[USUAL, FAILURE],
    }
}

const fn with_path(name: &'static str, constructor: &'static str) -> Attribute {
    Attribute { flags: &["finish_first"], options: &[USUAL, FAILURE, &["from", "to"]], ..plain(name, constructor) }
}

const fn admission(name: &'static str) -> Attribute {
    Attribute {
        subject: Subject::Webhook,
        flags: &["ignore_failures", "side_effects", "system_namespaces"],
        options: &[FILTERS, &["operations", "subresource", "timeout"]],
        ..plain(name, name)
    }
}

const ATTRIBUTES: &[Attribute] = &[
    Attribute { options: &[USUAL, FAILURE, &["existing", "restored"]], ..plain("on_create", "create") },
    Attribute { path: Takes::Maybe, ..with_path("on_update", "update") },
    Attribute {
        path: Takes::Always,
        options: &[USUAL, FAILURE, &["from", "to", "existing"]],
        ..with_path("on_field", "field")
    },
    Attribute { flags: &["optional", "unmatched"], ..plain("on_delete", "delete") },
    Attribute { flags: &["deleted"], ..plain("on_resume", "resume") },
    plain("on_reconcile", "reconcile"),
    Attribute { options: &[&["result", "timeout"]], ..plain("on_event", "event") },
    Attribute {
        flags: &["ready", "once", "keep", "adopt", "protect", "recreate", "delete_data"],
        options: &[&["ready", "adopt", "recreate", "leave", "returns", "rollout", "after", "concurrency"], FAILURE],
        ..plain("child", "child")
    },
    Attribute { flags: &["keep"], options: &[USUAL, FAILURE, &["resync", "import"]], ..plain("external", "external") },
    Attribute {
        flags: &["sharp", "finalizer"],
        options: &[USUAL, FAILURE, &["interval", "cron", "time_zone", "catch_up", "idle", "initial_delay", "grace"]],
        ..plain("timer", "timer")
    },
    Attribute {
        flags: &["finalizer"],
        options: &[&["result", "after"], FAILURE, &["initial_delay", "grace"]],
        ..plain("daemon", "daemon")
    },
    Attribute { subject: Subject::Index, options: &[], ..plain("index", "new") },
    Attribute { subject: Subject::Operator, options: &[LIMITS], ..plain("on_startup", "startup") },
    Attribute { subject: Subject::Operator, options: &[LIMITS], ..plain("on_cleanup", "cleanup") },
    Attribute { subject: Subject::Operator, options: &[&["timeout"]], ..plain("probe", "probe") },
    admission("validate"),
    admission("mutate"),
    Attribute { subject: Subject::Webhook, options: &[], ..plain("convert", "new") },
];

impl Attribute {
    pub(crate) fn named(name: &syn::Ident) -> syn::Result<&'static Self> {
        ATTRIBUTES
            .iter()
            .find(|attribute| name == attribute.name)
            .ok_or_else(|| syn::Error::new(name.span(), "not a handler attribute"))
    }

    /// The options that take a value.
    pub(crate) fn options(&self) -> Vec<&'static str> {
        let common: &[&[&str]] = match self.subject {
            Subject::Object => &[IDENTITY, FILTERS, KINDS],
            Subject::Index => &[&["id"], FILTERS],
            Subject::Operator | Subject::Webhook => &[&["id", "rbac"]],
        };
        common.iter().chain(self.options).flat_map(|group| group.iter().copied()).collect()
    }
}
