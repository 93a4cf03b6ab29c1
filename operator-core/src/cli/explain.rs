//! The `explain` command.

use super::{
    cluster::{Connected, Target},
    output::print,
};
use crate::{error::OperatorError, explain::explain, manager::definition::OperatorDefinition};

pub(super) async fn run(target: &Target, definition: &OperatorDefinition) -> Result<(), OperatorError> {
    let (kind_config, _, object) = target.find(&Connected::connect(definition).await?).await?;
    print(&explain(&kind_config, object, &definition.options.states))
}
