//! Why a handler, or a whole object, is parked. The texts hold no Secret data.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum PlanError {
    #[error("{0}. Correct the object, and it will be handled")]
    Undecodable(String),
    #[error("the filter of {handler} {message}")]
    Filter { handler: String, message: String },
    #[error("cannot read {path}: {message}")]
    Path { path: String, message: String },
    #[error("`from` or `to` {0}")]
    Condition(String),
    #[error(
        "{id} has never run here, but a handler {unknown}, which this build lacks, has made something. If it was \
         renamed, add `was = \"{unknown}\"` to {id}; if it is gone for good, add `.retired([\"{unknown}\"])` to the \
         operator"
    )]
    MaybeRenamed { id: String, unknown: String },
    #[error(
        "this build lacks the #[external] function {0}, so nothing keeps up or deletes the outside resources that it \
         made. If it was renamed, add `was = \"{0}\"`. To delete them, bring it back and have it return nothing. To \
         leave them, add `.retired([\"{0}\"])` to the operator"
    )]
    ExternalRemoved(String),
    #[error(
        "the object came from a backup, so {0} may have run before. Decide with the operator's `retry` command: \
         `{0} --skip` counts it as done, and `{0} --again` runs it"
    )]
    Restored(String),
}

const AS_NEW: &str = "Put it back from a backup, or run the operator's `retry --as-new` command on the object, which \
                      runs its create handlers again";

/// The object's state cannot be used. Running its create handlers again could destroy data, so none runs.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("the state in {place} is damaged, so no handler runs. {AS_NEW}")]
    Damaged { place: String },
    #[error(
        "the state in {place} has format {version}, from a newer build of this operator, so no handler runs. Run that \
         build again"
    )]
    Newer { place: String, version: u64 },
    #[error(
        "the object was handled before, but status[\"{operator}\"] is gone, so no handler runs. A CRD without that \
         field erases it. {AS_NEW}"
    )]
    Lost { operator: String },
}
