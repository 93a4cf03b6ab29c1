//! The commands `pause` and `unpause`.

use super::{
    cluster::{Connected, Target},
    output::print,
};
use crate::{error::OperatorError, manager::definition::OperatorDefinition, object::metadata::is_paused};

pub(super) async fn run(target: &Target, definition: &OperatorDefinition, pause: bool) -> Result<(), OperatorError> {
    let cluster = Connected::connect(definition).await?;
    let (config, key, object) = target.find(&cluster).await?;
    let was_paused = is_paused(&object, &config.names);
    if was_paused != pause {
        cluster.annotate(&config, &key, &object, &config.names.paused, pause.then(|| "true".into())).await?;
    }
    let said = match (was_paused, pause) {
        (false, true) => "is paused. A handler that is running may finish, and no other starts",
        (true, true) => "is paused already",
        (true, false) => "is no longer paused. What has changed meanwhile is handled now",
        (false, false) => "is not paused",
    };
    print(&format!("{} {key} {said}\n", config.kind.name()))
}
