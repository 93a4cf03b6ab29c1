//! What the expansions of the webhook attributes call.

use crate::model::error::Result;

#[diagnostic::on_unimplemented(
    message = "a validator or a mutator cannot return `{Self}`",
    label = "expected `()` or `Result<()>`; an `Err` denies the request"
)]
pub trait Verdict {}

#[diagnostic::do_not_recommend]
impl Verdict for () {}

/// Makes a wrong return type one clear error.
pub fn verdict<V: Verdict>(returned: Result<V>) -> Result<()> {
    returned.map(drop)
}
