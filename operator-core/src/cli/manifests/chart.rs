//! A Helm chart, made from the same objects as the plain manifests.

use super::{
    deployment::{Place, deployment, webhook_objects},
    extras::{Extra, spreading},
    folder::File,
    options::Manifests,
    template::{Placeholders, block},
    values,
};
use crate::{
    Operator,
    cli::crd::definitions,
    crd::yaml::to_yaml,
    error::OperatorError,
    manager::{
        advice::escalation_warnings,
        definition::OperatorDefinition,
        roles::{role_names_in_a_chart, roles},
    },
    object::json,
};
use clap::ValueEnum;
use serde_json::{Value, json};

const LOWEST_KUBERNETES: &str = "1.29";
const IF_LISTED: &str = "if .Values.namespaces";
const IF_UNLISTED: &str = "if not .Values.namespaces";

struct Chart<'a> {
    flags: &'a Manifests,
    place: Place<'a>,
    placeholders: Placeholders,
    /// The operator as it is while the value `namespaces` is empty.
    unlisted: OperatorDefinition,
}

/// `operator` and `definition` have the scope of the flags.
pub(super) fn files(
    flags: &Manifests,
    operator: &Operator,
    definition: &OperatorDefinition,
    version: &str,
) -> Result<Vec<File>, OperatorError> {
    escalation_warnings(definition).for_each(|warning| tracing::warn!("{warning}"));
    let (mut placeholders, name) = (Placeholders::default(), flags.installation.name(definition));
    let place = Place { name: &name, namespace: &placeholders.value("$.Release.Namespace") };

    // The Lease must not depend on the scope, or the pods of an upgrade that changes it would not take turns.
    let mut operator = operator.clone();
    let lease = flags.installation.name.as_ref().unwrap_or(&definition.names.operator);
    operator.options.election.name.get_or_insert_with(|| lease.clone());
    operator.options.election.namespace.get_or_insert_with(|| place.namespace.into());
    let serving = |namespace: String| operator.clone().namespaces([namespace]).definition();
    let unlisted = if definition.scope.literal().is_empty() { operator.definition()? } else { serving("*".into())? };
    let (each, all) = (placeholders.value("$served"), placeholders.items("$.Values.namespaces"));

    let mut chart = Chart { flags, place, placeholders, unlisted };
    let webhooks = chart.when(IF_LISTED, webhook_objects(&serving(all)?, place))?
        + &chart.when(IF_UNLISTED, webhook_objects(&chart.unlisted, place))?;
    let mut templates = vec![
        ("crds", chart.crds()?),
        ("rbac", chart.rbac(&serving(each.clone())?, &each)?),
        ("deployment", chart.deployment()?),
        ("webhooks", webhooks),
    ];
    for extra in Extra::value_variants() {
        let ((file, value), objects) = (extra.names(), extra.objects(definition, place));
        let condition = match extra {
            Extra::ServiceMonitor => format!("if or .Values.{value}.enabled .Values.alerts.enabled"),
            _ => format!("if .Values.{value}.enabled"),
        };
        templates.push((file, chart.when(&condition, objects)?));
    }
    let templates =
        templates.iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| File::template(name, text));
    let description = File::yaml("Chart.yaml".into(), &to_yaml(&[description(&name, &operator.name, version)])?);
    Ok(templates.chain([description]).chain(values::files(flags, definition)?).collect())
}

fn description(name: &str, operator: &str, version: &str) -> Value {
    // Helm takes only a semantic version, and `Operator::version` any text.
    let numbers = version.split(['-', '+']).next().unwrap_or_default().split('.');
    let is_semantic = numbers.map(|number| number.parse::<u64>().is_ok()).eq([true; 3]);
    json!({
        "apiVersion": "v2",
        "name": name,
        "description": format!("The Kubernetes operator {operator}"),
        "version": if is_semantic { version } else { "0.0.0" },
        "appVersion": version,
        "kubeVersion": format!(">={LOWEST_KUBERNETES}.0-0"),
    })
}

impl Chart<'_> {
    /// The objects, with the labels of the values.
    fn always(&mut self, mut objects: Vec<Value>) -> Result<String, OperatorError> {
        for object in &mut objects {
            let labels = &mut object["metadata"]["labels"];
            json::fill(labels, &json!(self.place.labels()));
            self.placeholders.extend(labels, "$.Values.labels");
        }
        self.placeholders.render(&objects)
    }

    /// The same under an `if` or a `range`.
    fn when(&mut self, action: &str, objects: Vec<Value>) -> Result<String, OperatorError> {
        Ok(block(action, &self.always(objects)?))
    }

    /// They are templates, as Helm never upgrades those in the folder `crds`.
    fn crds(&mut self) -> Result<String, OperatorError> {
        let mut crds = definitions(&self.unlisted, self.place.namespace)?;
        for crd in &mut crds {
            json::set(crd, &["metadata", "annotations", "helm.sh/resource-policy"], Some("keep".into()));
        }
        self.when("if .Values.crds.enabled", crds)
    }

    /// `listed` serves the one namespace `served`, which stands for each of the values.
    fn rbac(&mut self, listed: &OperatorDefinition, served: &str) -> Result<String, OperatorError> {
        let (mut unlisted, listed) = (self.roles(&self.unlisted, served)?, self.roles(listed, served)?);
        let is_account = |object: &Value| object["kind"] == "ServiceAccount";
        let mut accounts: Vec<_> = unlisted.extract_if(.., |object| is_account(object)).collect();
        for account in &mut accounts {
            account["metadata"]["annotations"] = self.placeholders.value(".Values.serviceAccountAnnotations").into();
        }
        let (in_each, once) = (listed.into_iter().filter(|object| !is_account(object)))
            .partition(|object| object["metadata"]["namespace"] == served);
        Ok(self.always(accounts)?
            + &self.when(IF_UNLISTED, unlisted)?
            + &self.when(IF_LISTED, once)?
            + &self.when("range $served := .Values.namespaces", in_each)?)
    }

    fn roles(&self, definition: &OperatorDefinition, served: &str) -> Result<Vec<Value>, OperatorError> {
        let Place { name, namespace: own } = self.place;
        let mut objects = roles(definition, name, own)?;
        for object in objects.iter_mut().filter(|object| json::text(&object["kind"]).starts_with("Role")) {
            let namespace = json::text(&object["metadata"]["namespace"]);
            let [in_served, in_own, elsewhere] = role_names_in_a_chart(name, namespace);
            let name = if namespace == served {
                in_served
            } else if namespace == own {
                in_own
            } else {
                elsewhere
            };
            object.get_mut("roleRef").into_iter().for_each(|reference| reference["name"] = name.clone().into());
            object["metadata"]["name"] = name.into();
        }
        Ok(objects)
    }

    fn deployment(&mut self) -> Result<String, OperatorError> {
        let (options, scope) = (&self.unlisted.options, &self.flags.installation.scope);
        let mut arguments: Vec<_> = scope.to_args().filter(|flag| !flag.starts_with("--namespace=")).collect();
        arguments.extend(self.flags.sharded.then(|| "--sharded".into()));
        if !options.election.standalone {
            arguments.extend(options.election.name.iter().map(|name| format!("--lease-name={name}")));
            arguments.extend(options.election.namespace.iter().map(|name| format!("--lease-namespace={name}")));
        }
        let mut object = deployment(&self.unlisted, self.place, arguments);
        let placeholders = &mut self.placeholders;
        object["spec"]["replicas"] = placeholders.value(".Values.replicas").into();
        let template = &mut object["spec"]["template"];
        placeholders.extend(&mut template["metadata"]["labels"], ".Values.labels");
        template["metadata"]["annotations"] = placeholders.value(".Values.podAnnotations").into();

        let pod = &mut template["spec"];
        for field in ["imagePullSecrets", "nodeSelector", "tolerations", "affinity", "priorityClassName"] {
            pod[field] = placeholders.value(&format!(".Values.{field}")).into();
        }
        pod["securityContext"] = placeholders.value(".Values.podSecurityContext").into();
        let usual = format!("ternary {} list .Values.disruptionBudget.enabled", literal(&spreading(self.place)));
        pod["topologySpreadConstraints"] =
            placeholders.value(&format!(".Values.topologySpreadConstraints | default ({usual})")).into();
        placeholders.append(&mut pod["volumes"], ".Values.volumes");

        let container = &mut pod["containers"][0];
        for field in ["image", "resources", "env"] {
            container[field] = placeholders.value(&format!(".Values.{field}")).into();
        }
        placeholders.append(&mut container["volumeMounts"], ".Values.volumeMounts");
        let patterns = literal(&options.namespaces.iter().map(|pattern| format!("--namespace={pattern}")).collect());
        let listed = r#"(list (print "--namespace=" (join "," .Values.namespaces)))"#;
        placeholders.append(&mut container["args"], &format!("ternary {patterns} {listed} (empty .Values.namespaces)"));
        placeholders.append(&mut container["args"], ".Values.args");
        self.always(vec![object])
    }
}

/// A list as an expression of a template.
fn literal(list: &Value) -> String {
    format!("(fromJsonArray {})", Value::from(list.to_string()))
}
