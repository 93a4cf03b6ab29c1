//! The `explain` command.

use super::{
    cluster::{Cluster, Target},
    print,
};
use crate::{engine::blueprint::Blueprint, explain::explain, model::error::OperatorError};

pub(super) async fn run(target: &Target, blueprint: &Blueprint) -> Result<(), OperatorError> {
    let (rules, _, object) = target.find(&Cluster::connect(blueprint).await?).await?;
    print(&explain(&rules, object, &blueprint.options.states))
}
