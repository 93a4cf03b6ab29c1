//! A chart's values, and their schema.

use super::{
    deployment::{pod_security_context, resources},
    extras::Extra,
    folder::{File, NOTICE},
    options::Manifests,
};
use crate::{crd::yaml::to_yaml, error::OperatorError, manager::definition::OperatorDefinition};
use clap::ValueEnum;
use serde_json::{Value, json};

/// One value: its name, what it is for, its default and its schema.
type Setting = (&'static str, String, Value, Value);

pub(super) fn files(flags: &Manifests, definition: &OperatorDefinition) -> Result<[File; 2], OperatorError> {
    // Helm hands a chart `global` if it is part of another, and `enabled` is the usual condition for that.
    let (mut text, mut properties) =
        (String::new(), json!({"global": {"type": "object"}, "enabled": {"type": "boolean"}}));
    for (name, description, default, mut schema) in settings(flags, definition) {
        text += &format!("\n# {description}\n{}", to_yaml(&[json!({name: default})])?);
        schema["description"] = description.into();
        properties[name] = schema;
    }
    let schema = json!({
        "$comment": NOTICE,
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "required": ["image", "replicas", "labels", "namespaces"],
        "additionalProperties": false,
        "properties": properties,
    });
    Ok([
        File::yaml("values.yaml".into(), &text),
        File { path: "values.schema.json".into(), text: format!("{schema:#}\n") },
    ])
}

fn settings(flags: &Manifests, definition: &OperatorDefinition) -> Vec<Setting> {
    let setting = |name, description: &str, default, schema| (name, description.to_owned(), default, schema);
    let list = |name, description, item| setting(name, description, json!([]), json!({"type": "array", "items": item}));
    let texts = |name, description| {
        setting(name, description, json!({}), json!({"type": "object", "additionalProperties": {"type": "string"}}))
    };
    let switch = |name, description: &str, is_on: bool| {
        let fields = json!({"enabled": {"type": "boolean"}});
        let schema =
            json!({"type": "object", "required": ["enabled"], "additionalProperties": false, "properties": fields});
        setting(name, description, json!({"enabled": is_on}), schema)
    };
    let (object, named) = (|| json!({"type": "object"}), || json!({"type": "object", "required": ["name"]}));
    let most = if definition.options.election.standalone { 1 } else { u16::MAX };
    let namespace = json!({"type": "string", "pattern": "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"});
    let has_patterns = definition.scope.literal().is_empty() && !definition.options.namespaces.is_empty();
    let otherwise = if has_patterns { "those that its patterns match" } else { "all" };
    // These would change what it serves or which Lease it takes, and not its rights.
    let with_lease = if definition.options.election.standalone { "|sharded|priority" } else { "" };
    let reserved = format!("namespace|namespace-labels|selector|lease-name|lease-namespace|standalone{with_lease}");
    let variables = format!("^OPERATOR_({})$", reserved.to_uppercase().replace('-', "_"));
    let mut variable = named();
    variable["properties"] = json!({"name": {"not": {"pattern": variables}}});

    let mut settings = vec![
        setting("image", "The operator's image", flags.image.clone().into(), json!({"type": "string", "minLength": 1})),
        list("imagePullSecrets", "The Secrets for pulling it, each as {name: ...}", named()),
        setting(
            "replicas",
            "How many pods run",
            flags.replicas(definition).into(),
            json!({"type": "integer", "minimum": 0, "maximum": most}),
        ),
        setting(
            "namespaces",
            &format!(
                "The namespaces to serve, with a Role in each. With none it serves {otherwise}, with a ClusterRole"
            ),
            definition.scope.literal().into(),
            json!({"type": "array", "uniqueItems": true, "items": namespace}),
        ),
        list(
            "args",
            "More flags of `run`, like --concurrency=64, but none for the scope or the Lease",
            json!({"type": "string", "not": {"pattern": format!("^(-n|--({reserved})(=|$))")}}),
        ),
        list("env", "The container's environment", variable),
        setting("resources", "The container's requests and limits", resources(), object()),
        list("volumes", "The pod's volumes", named()),
        list("volumeMounts", "Where the container mounts them", named()),
        texts("labels", "More labels for all objects and the pods"),
        texts("podAnnotations", "The pods' annotations"),
        texts("serviceAccountAnnotations", "The ServiceAccount's annotations, as for a cloud's workload identity"),
        setting("podSecurityContext", "The pods' security context", pod_security_context(flags.run_as_user), object()),
        texts("nodeSelector", "The labels of the nodes that the pods may run on"),
        list("tolerations", "The pods' tolerations", object()),
        setting("affinity", "The pods' affinity", json!({}), object()),
        list("topologySpreadConstraints", "They replace those that come with disruptionBudget", object()),
        setting("priorityClassName", "The pods' priority class", "".into(), json!({"type": "string"})),
        switch("crds", "Install and upgrade the CRDs. An uninstall keeps them, and so their objects", true),
    ];
    for extra in Extra::value_variants() {
        let help = extra.to_possible_value().and_then(|value| Some(value.get_help()?.to_string()));
        settings.push(switch(extra.names().1, &help.unwrap_or_default(), flags.has(*extra)));
    }
    settings
}
