//! How this build's CRDs and rights differ from the installed ones.

use super::report::{Action, Finding};
use crate::{
    client::{connection::Connection, error::ApiError},
    crd::compare::compare,
    error::{OperatorError, fatal},
    manager::{
        access_review::{describe, missing_permissions},
        rbac::Grant,
        roles::role_names_in_a_chart,
    },
    object::json,
    text::listing,
};
use kube::core::Request;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

fn finding(action: Action, detail: String) -> Finding {
    Finding { action, detail, ..Finding::default() }
}

pub(crate) fn crd_url(name: &str) -> String {
    format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")
}

pub(crate) async fn crds(connection: &Connection, wanted: &[Value]) -> Result<Vec<Finding>, OperatorError> {
    let mut findings = Vec::new();
    for wanted in wanted {
        let name = json::text(&wanted["metadata"]["name"]);
        let installed = match connection.get::<Value>(&crd_url(name)).await {
            Ok(installed) => vec![comparable(&installed)],
            Err(error) if error.is(404) => Vec::new(),
            Err(error) if error.is(403) => {
                findings.push(finding(Action::Note, format!("the CRD {name}, for want of the right to get it")));
                continue;
            }
            Err(error) => return Err(fatal!("cannot get the CRD {name}: {error}")),
        };
        for difference in compare(&installed, &[comparable(wanted)]) {
            let warning = if difference.breaking { " (BREAKING)" } else { "" };
            findings.push(finding(Action::Crd, format!("{}: {}{warning}", difference.place, difference.what)));
        }
    }
    Ok(findings)
}

/// Without what the server and the installation add, and the empty members that the server drops.
fn comparable(crd: &Value) -> Value {
    fn tidy(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(tidy),
            Value::Object(members) => members.retain(|key, member| {
                // These hold the user's values.
                if key != "default" && key != "enum" {
                    tidy(member);
                }
                let is_empty = member.is_null() || *member == json!([]) || *member == false || *member == "";
                key == "default" || !is_empty
            }),
            // The server keeps bounds as floats.
            Value::Number(number) => *value = number.as_f64().into(),
            _ => {}
        }
    }
    let mut spec = crd["spec"].clone();
    spec["conversion"] = json!({"strategy": spec["conversion"]["strategy"].as_str().unwrap_or("None")});
    json::set(&mut spec, &["names", "listKind"], None);
    tidy(&mut spec);
    json!({"metadata": {"name": crd["metadata"]["name"]}, "spec": spec})
}

/// `roles` are the objects that the `rbac` command prints, and `grants` all that they give.
pub(crate) async fn rights(
    connection: &Connection,
    roles: &[Value],
    grants: BTreeSet<Grant>,
) -> Result<Vec<Finding>, OperatorError> {
    let failed = |error: ApiError| fatal!("cannot check the operator's rights: {error}");
    let (mut wanted, mut installed, mut is_any_installed, mut is_chart) =
        (BTreeSet::new(), BTreeSet::new(), false, false);
    for role in roles.iter().filter(|role| role["rules"].is_array()) {
        let (name, namespace) = (json::text(&role["metadata"]["name"]), role["metadata"]["namespace"].as_str());
        let place = namespace.map_or("clusterroles".into(), |namespace| format!("namespaces/{namespace}/roles"));
        wanted.extend(grants_of(role));
        let names = namespace.map_or(vec![name.to_owned()], |namespace| role_names_in_a_chart(name, namespace).into());
        for name in names {
            match connection.get::<Value>(&format!("/apis/rbac.authorization.k8s.io/v1/{place}/{name}")).await {
                Ok(role) => {
                    installed.extend(grants_of(&role));
                    is_any_installed = true;
                    is_chart |= role["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "Helm";
                }
                Err(error) if error.is(404) => {}
                // The operator's own account cannot read roles, but it can ask what it may do.
                Err(error) if error.is(403) => {
                    return own_rights(connection, &roles[0], grants).await.map_err(failed);
                }
                Err(error) => return Err(failed(error)),
            }
        }
    }
    // A chart chooses its own Lease.
    for grants in [&mut wanted, &mut installed] {
        grants.retain(|grant: &Grant| !is_chart || grant.resource != "leases");
    }
    if !is_any_installed {
        let name = json::text(&roles[0]["metadata"]["name"]);
        let detail =
            format!("the rights, as no role is named {name}. Give --name and --install-namespace as for `rbac`");
        return Ok(vec![finding(Action::Note, detail)]);
    }
    let differences = [
        ("this build also needs", wanted.difference(&installed)),
        ("this build does not need", installed.difference(&wanted)),
    ];
    let findings = differences.into_iter().flat_map(|(what, grants)| {
        in_words(grants).into_iter().map(move |grant| finding(Action::Rights, format!("{what} {grant}")))
    });
    Ok(findings.collect())
}

/// What the caller lacks, if it is the operator's `account`.
async fn own_rights(
    connection: &Connection,
    account: &Value,
    grants: BTreeSet<Grant>,
) -> Result<Vec<Finding>, ApiError> {
    let review =
        Request::new("/apis/authentication.k8s.io/v1/selfsubjectreviews").create(&Default::default(), "{}".into())?;
    let review: Value = connection.send(review).await?.json()?;
    let [namespace, name] = ["namespace", "name"].map(|field| json::text(&account["metadata"][field]));
    if review["status"]["userInfo"]["username"] != format!("system:serviceaccount:{namespace}:{name}") {
        let detail =
            format!("the rights, as this account can read no roles and is not the operator's, {namespace}/{name}");
        return Ok(vec![finding(Action::Note, detail)]);
    }
    let missing = missing_permissions(connection, grants).await?;
    Ok(Vec::from_iter(
        (!missing.is_empty()).then(|| finding(Action::Rights, format!("this build also needs {}", listing(missing)))),
    ))
}

/// Each resource once, with all its verbs.
fn in_words<'a>(grants: impl Iterator<Item = &'a Grant>) -> Vec<String> {
    let mut verbs = BTreeMap::<_, Vec<_>>::new();
    grants
        .for_each(|grant| verbs.entry(Grant { verb: String::new(), ..grant.clone() }).or_default().push(&*grant.verb));
    verbs.into_iter().map(|(grant, verbs)| describe(Grant { verb: verbs.join(","), ..grant })).collect()
}

fn grants_of(role: &Value) -> Vec<Grant> {
    let (namespace, mut grants) = (role["metadata"]["namespace"].as_str().map(str::to_owned), Vec::new());
    for rule in json::items(&role["rules"]) {
        let texts = |field: &str| json::items(&rule[field]).iter().map(|text| json::text(text).to_owned());
        let names: Vec<_> =
            texts("resourceNames").map(Some).chain(rule["resourceNames"].is_null().then_some(None)).collect();
        for (group, resource) in
            texts("apiGroups").flat_map(|group| texts("resources").map(move |resource| (group.clone(), resource)))
        {
            for (verb, name) in
                texts("verbs").flat_map(|verb| names.iter().map(move |name| (verb.clone(), name.clone())))
            {
                grants.push(Grant {
                    namespace: namespace.clone(),
                    group: group.clone(),
                    resource: resource.clone(),
                    name,
                    verb,
                });
            }
        }
    }
    grants
}
