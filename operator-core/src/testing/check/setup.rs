//! What all runs of a check share: the control plane, the operator and the scenario.

use super::{
    compare::{Difference, Path},
    edits::{Edit, edits},
    fake::{Fake, is_fake},
    field::Field,
    trace::Touches,
};
use crate::{
    Operator,
    client::connection::{Access, Connection},
    config::handler::{HandlerConfig, On},
    error::{OperatorError, fatal},
    files::{FileObject, apply::kind_of},
    manager::definition::OperatorDefinition,
    object::{cached::Key, json, kind::KindRef},
    testing::{plane::ControlPlane, workloads::add_default_class},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::Arc};

/// What the user has asked for.
pub(super) struct Options {
    pub(super) operator: Operator,
    /// The first one is always there.
    pub(super) stages: Vec<Vec<FileObject>>,
    pub(super) fakes: Vec<Fake>,
    pub(super) create_only: Vec<String>,
    pub(super) ignored: Vec<String>,
    pub(super) kept: Vec<String>,
    pub(super) seed: Option<String>,
}

impl Options {
    pub(super) fn new(operator: Operator) -> Self {
        let (fakes, create_only, ignored, kept) = Default::default();
        Self { operator, stages: vec![Vec::new()], fakes, create_only, ignored, kept, seed: None }
    }
}

/// One object of the scenario, as one file has it.
#[derive(Clone)]
pub(super) struct Given {
    /// Its place among all, by which a seed names it.
    pub(super) number: usize,
    pub(super) stage: usize,
    pub(super) kind: KindRef,
    pub(super) value: Value,
    pub(super) origin: String,
    /// For an edit: the merge patch that leads to `value`. Applying it whole would undo what handlers have written.
    pub(super) patch: Option<Value>,
}

impl Given {
    pub(super) fn name(&self) -> &str {
        json::text(&self.value["metadata"]["name"])
    }

    pub(super) fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].as_str()
    }

    /// `home` is the namespace for an object that names none.
    pub(super) fn key(&self, home: &str) -> Key {
        Key::new(self.namespace().or(Some(home)).filter(|_| self.kind.namespaced), self.name())
    }

    pub(super) fn is_same_object(&self, other: &Self) -> bool {
        (self.kind.id(), self.namespace(), self.name()) == (other.kind.id(), other.namespace(), other.name())
    }
}

pub(super) struct Setup {
    pub(super) plane: Arc<ControlPlane>,
    pub(super) admin: Arc<Connection>,
    pub(super) operator: Operator,
    pub(super) objects: Vec<Given>,
    pub(super) fakes: Vec<Fake>,
    pub(super) create_only: Vec<Field>,
    pub(super) ignored: Vec<Field>,
    pub(super) kept: Vec<Field>,
    /// Runs cannot keep to a namespace each, so they take turns and clean up after them.
    pub(super) is_cluster_wide: bool,
    pub(super) hides_values: bool,
    /// The values of all Secrets that a run has had, as JSON spells them inside a string.
    secrets: Mutex<BTreeSet<String>>,
    handlers: Vec<HandlerConfig>,
    crds: Vec<Value>,
}

impl Setup {
    pub(super) async fn start(options: Options) -> Result<Self, OperatorError> {
        let Options { operator, stages, fakes, create_only, ignored, kept, .. } = options;
        let mut operator = isolated(operator);
        let definition = operator.definition()?;
        check_fakes(&fakes, &definition)?;
        let (create_only, ignored, kept) =
            (Field::parse_all(&create_only)?, Field::parse_all(&ignored)?, Field::parse_all(&kept)?);
        let files = stages
            .into_iter()
            .enumerate()
            .flat_map(|(stage, objects)| objects.into_iter().map(move |object| (stage, object)));
        let (given_crds, files): (Vec<_>, Vec<_>) =
            files.partition(|(_, object)| object.value["kind"] == "CustomResourceDefinition");
        if files.is_empty() {
            return Err(fatal!("the scenario has no objects. Apply one that the operator handles"));
        }
        if let Some((_, object)) = files.iter().find(|(_, object)| object.value["metadata"]["name"].is_null()) {
            return Err(fatal!("{}: runs are compared by name, so give the object a metadata.name", object.origin));
        }

        let crds: Vec<_> = given_crds.into_iter().map(|(_, crd)| crd.value).chain(definition.definitions()?).collect();
        let plane = Arc::new(ControlPlane::start().await?);
        plane.install_crds(&crds).await?;
        let admin =
            Connection::new(Access::Config(Box::new(plane.config())), definition.names.clone(), &Default::default())
                .await?;
        if files.iter().all(|(_, object)| object.value["kind"] != "StorageClass") {
            add_default_class(&admin).await.map_err(|error| fatal!("cannot add a storage class: {error}"))?;
        }
        let mut objects = Vec::new();
        for (number, (stage, FileObject { mut value, origin })) in files.into_iter().enumerate() {
            let kind = kind_of(&admin, &value).await.map_err(|error| fatal!("{origin}: {error}"))?;
            if !kind.namespaced || matches!(json::text(&value["metadata"]["namespace"]), "" | "default") {
                json::set(&mut value, &["metadata", "namespace"], None);
            }
            objects.push(Given { number, stage, kind, value, origin, patch: None });
        }

        let handlers: Vec<_> = definition.handler_configs().cloned().collect();
        let is_cluster_wide = handlers.iter().any(writes_cluster_wide)
            || objects.iter().any(|object| !object.kind.namespaced || object.namespace().is_some());
        if is_cluster_wide {
            operator.options.namespaces = vec!["*".into()];
        }
        let hides_values = operator.options.kinds.values().any(|kind| kind.sensitive)
            || handlers.iter().any(|handler| handler.kind.as_ref().is_some_and(KindRef::is_secret));
        let setup = Self {
            plane,
            admin,
            operator,
            objects,
            fakes,
            create_only,
            ignored,
            kept,
            is_cluster_wide,
            hides_values,
            secrets: Mutex::default(),
            handlers,
            crds,
        };
        setup.check_create_only()?;
        Ok(setup)
    }

    /// A misspelt field would be edited all the same, and the report would ask for it again.
    fn check_create_only(&self) -> Result<(), OperatorError> {
        let is_known = |field: &Field| {
            self.objects.iter().filter(|object| field.is_of(object.kind.name())).any(|object| {
                field.keys.iter().fold(self.schema(&object.kind), |schema, key| member_schema(schema, key)).is_object()
            })
        };
        match self.create_only.iter().find(|field| !is_known(field)) {
            Some(field) => Err(fatal!(
                "no object of the scenario has the field {}. Spell it as JSON does, like spec.storageClass",
                field.text
            )),
            None => Ok(()),
        }
    }

    /// Null for a built-in kind.
    fn schema(&self, kind: &KindRef) -> &Value {
        let crd = self.crds.iter().rfind(|crd| crd["metadata"]["name"] == kind.id()).unwrap_or(&Value::Null);
        let version =
            json::items(&crd["spec"]["versions"]).iter().find(|version| version["name"] == kind.resource.version);
        version.map_or(&Value::Null, |version| &version["schema"]["openAPIV3Schema"])
    }

    pub(super) fn edits(&self, object: &Given) -> Vec<Edit> {
        let mut edits = edits(self.schema(&object.kind), &object.value);
        edits.retain(|edit| {
            let edited = edit.applied_to(&object.value);
            // An edit of a whole map or list may reach a create-only field inside it.
            let is_reached = |field: &Field| {
                field.is_of(object.kind.name())
                    && json::get(&edited, &field.keys) != json::get(&object.value, &field.keys)
            };
            !self.create_only.iter().any(|field| field.covers(object.kind.name(), &edit.keys) || is_reached(field))
        });
        edits
    }

    /// What depends on time or on restarts by its nature, and the ids that an outside system chooses.
    pub(super) fn masked(&self, touches: &Touches) -> BTreeSet<Path> {
        let varies = |(path, id): &&(Path, String)| {
            let is_id = |on: &On| matches!(on, On::External(_)) && !is_fake(&path[0]);
            let mut handlers = self.handlers.iter().filter(|handler| handler.id == *id);
            handlers.any(|handler| handler.has(|on| on.is_background() || matches!(on, On::Resume { .. }) || is_id(on)))
        };
        touches.0.iter().filter(varies).map(|(path, _)| path.clone()).collect()
    }

    pub(super) fn has_object_handlers(&self) -> bool {
        !self.handlers.is_empty()
    }

    /// The ids of the handlers that take a fake.
    pub(super) fn users_of_fakes(&self) -> Vec<String> {
        let takes_one =
            |handler: &&HandlerConfig| self.fakes.iter().any(|fake| handler.needs.states.contains(&fake.state));
        self.handlers.iter().filter(takes_one).map(|handler| handler.id.clone()).collect()
    }

    /// Whether a deletion may remove something that outlasts a run's namespace and its fakes.
    pub(super) fn cleans_up_outside(&self) -> bool {
        let has_delete_handler = self.handlers.iter().any(|handler| handler.has(|on| matches!(on, On::Delete { .. })));
        has_delete_handler && self.fakes.is_empty() || !self.externals_without_fake().is_empty()
    }

    pub(super) fn externals_without_fake(&self) -> Vec<&str> {
        let (faked, externals) =
            (self.users_of_fakes(), self.handlers.iter().filter(|handler| handler.external().is_some()));
        externals.map(|handler| &*handler.id).filter(|id| faked.iter().all(|other| other != id)).collect()
    }

    pub(super) fn note_secret(&self, secret: &Value) {
        let encoded =
            json::members(&secret["data"]).map(|(_, value)| json::text(value)).filter(|value| !value.is_empty());
        for value in encoded {
            let plain =
                json!(String::from_utf8_lossy(&BASE64_STANDARD.decode(value).unwrap_or_default()).trim()).to_string();
            self.secrets.lock().extend(
                [value, &plain[1..plain.len() - 1]].into_iter().filter(|text| !text.is_empty()).map(Into::into),
            );
        }
    }

    /// Whether the values of a difference must stay out of the report.
    pub(super) fn hides(&self, difference: &Difference) -> bool {
        let shown = format!("{} {}", difference.expected, difference.found);
        self.hides_values || self.secrets.lock().iter().any(|secret| shown.contains(secret))
    }

    /// Whether a handler of this id keeps its outside resources after a deletion.
    pub(super) fn keeps_external(&self, id: &str) -> bool {
        self.handlers.iter().any(|handler| handler.id == id && handler.external().is_some_and(|options| options.keep))
    }
}

fn member_schema<'a>(schema: &'a Value, key: &str) -> &'a Value {
    if schema["type"] == "array" { &schema["items"] } else { &schema["properties"][key] }
}

/// Without all that would lead to the user's cluster, or that only one run at a time could have.
fn isolated(mut operator: Operator) -> Operator {
    let options = &mut operator.options;
    (options.access, options.namespaces, options.namespace_labels, options.listen) = Default::default();
    #[cfg(feature = "webhooks")]
    {
        options.webhooks = Default::default();
    }
    operator
}

fn check_fakes(fakes: &[Fake], definition: &OperatorDefinition) -> Result<(), OperatorError> {
    let of_handlers = definition.handler_configs().map(|handler| &handler.needs);
    let needs: Vec<_> = of_handlers
        .chain(definition.globals.iter().map(|handler| &handler.needs))
        .chain(definition.webhook_needs())
        .collect();
    match fakes.iter().find(|fake| needs.iter().all(|needs| needs.states.iter().all(|(id, _)| *id != fake.state.0))) {
        Some(Fake { state: (_, name), .. }) => Err(fatal!(
            "no handler takes a State<{name}>, so the fake would not be used. Have `fake` return the type that they take"
        )),
        None => Ok(()),
    }
}

fn writes_cluster_wide(handler: &HandlerConfig) -> bool {
    let is_read = |verb: &str| matches!(verb, "get" | "list" | "watch");
    handler.kind.iter().chain(&handler.needs.children).any(|kind| !kind.namespaced)
        || handler.needs.permissions.iter().any(|permission| !permission.namespaced && !is_read(&permission.verb))
}
