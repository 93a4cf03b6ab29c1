//! What a webhook takes from the rest of the operator, which starts after it.

use super::tools::kubectl;
use crate::support::{Widget, config_map, prepare, this_module, widget};
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;
use serde_json::json;

struct Limit {
    most: i32,
}

/// Its write needs a webhook, and another webhook needs its state.
#[on_startup]
async fn load_limit(maps: Api<ConfigMap>) -> Result<State<Limit>> {
    let map = maps.create(&Default::default(), &serde_json::from_value(config_map("limit", json!({})))?).await?;
    Ok(State::new(Limit { most: map.labels()["limit"].parse()? }))
}

#[mutate]
fn set_limit(map: &mut ConfigMap) {
    map.labels_mut().insert("limit".into(), "5".into());
}

#[index]
fn by_colour(widget: &Widget) -> Option<(String, String)> {
    Some((widget.spec.colour.clone()?, widget.name_any()))
}

#[validate(operations = "create")]
fn is_new(widget: &Widget, taken: Index<by_colour>, limit: State<Limit>) -> Result<(), String> {
    match widget.spec.colour.as_ref().and_then(|colour| taken.get(colour).into_iter().next()) {
        Some(other) => Err(format!("{other} has that colour")),
        None if widget.spec.size > Some(limit.most) => Err("over the limit".into()),
        None => Ok(()),
    }
}

#[tokio::test]
async fn a_validator_reads_an_index_and_a_start_up_handlers_state() {
    let (mut test, _) = prepare(this_module!()).await;
    test.apply(&widget("first", json!({"color": "red"}))).await;
    test.run().await;
    let create = async |spec| kubectl(&test, "create -f -", widget("second", spec)).await;
    assert!(create(json!({"color": "red"})).await.unwrap_err().contains("first has that colour"));
    assert!(create(json!({"size": 6})).await.unwrap_err().contains("over the limit"));
    create(json!({"color": "blue", "size": 5})).await.unwrap();
}
