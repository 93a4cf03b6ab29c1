//! Kinds whose fields cover the forms that Rust types take, with objects that the server must keep or refuse.

use k8s_openapi::{
    ByteString,
    api::core::v1::PodTemplateSpec,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{Condition, Time},
        runtime::RawExtension,
        util::intstr::IntOrString,
    },
};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    net::IpAddr,
    num::NonZeroU32,
};

/// Gives each type the derives that a field of a spec needs.
macro_rules! fields {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
        $item
    )*};
}

fields! {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Colour { Red, Green }

    /// How loud.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Level {
        /// Errors only.
        Quiet,
        Normal,
        /// Everything.
        Loud,
    }

    struct Endpoint {
        host: String,
        #[serde(default = "default_port")]
        port: u16,
    }

    enum External {
        Unit,
        /// A unit with a doc comment.
        Documented,
        Newtype(u32),
        Optional(Option<String>),
        Tuple(String, bool),
        /// A struct with a doc comment.
        Struct { name: String, size: Option<u8> },
        Empty {},
    }

    enum Payloads { Text(String), Remote(Endpoint) }

    #[serde(tag = "type")]
    enum Internal {
        Unit,
        /// Shares `value` and `metadata` with the next two.
        Number { value: i64, #[serde(default = "default_port")] retries: u16 },
        Text { value: String, metadata: Option<Colour> },
        List { value: Vec<Endpoint>, metadata: bool },
        Newtype(Endpoint),
        Nested(Payloads),
    }

    #[serde(tag = "mode", deny_unknown_fields)]
    enum Strict { Off, Fixed { size: u8, unit: Option<String> }, Scaled { factor: f64 } }

    #[serde(tag = "type")]
    enum Extensible { Known { size: u8 }, Custom(BTreeMap<String, Value>), Raw(RawExtension) }

    #[serde(untagged)]
    enum Fallback { Remote(Endpoint), Other(Value) }

    #[serde(tag = "t", content = "c")]
    enum Adjacent {
        Unit,
        /// A number.
        Newtype(f64),
        Tuple(u8, u8),
        Struct { host: bool },
        Remote(Endpoint),
        Map(BTreeMap<String, String>),
    }

    #[serde(untagged)]
    enum Untagged {
        Unit,
        Flag(bool),
        /// A count.
        Count(u8),
        Colour(Colour),
        List(Vec<String>),
        Remote(Endpoint),
        Local { path: String },
    }

    #[serde(untagged)]
    enum PortOrName { Port(u16), Name(String) }

    enum PartlyTagged { Auto, Fixed(u8), #[serde(untagged)] Other(String) }

    struct FlatStruct { name: String, #[serde(flatten)] endpoint: Endpoint }
    struct FlatMap { size: u8, #[serde(flatten)] rest: BTreeMap<String, String> }
    struct FlatValue { size: u8, #[serde(flatten)] rest: Value }
    struct FlatEnums { id: u8, #[serde(flatten)] external: External, #[serde(flatten)] internal: Internal }
    struct FlatOptions { id: u8, #[serde(flatten)] internal: Option<Internal>, #[serde(flatten)] owner: Option<Owner> }
    struct Owner { owner: String }

    #[serde(deny_unknown_fields)]
    struct Closed { name: String }

    struct Marker;

    #[serde(tag = "type")]
    enum RuledVariants { Range(Range), Open { min: i32, max: i32 } }

    enum RuledPayloads { Exact(i32), Range(Range) }
}

fn default_port() -> u16 {
    80
}

fn default_zones() -> HashSet<String> {
    ["a", "b", "c", "d"].map(String::from).into()
}

#[operator_core::crd]
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "corpus.example.com", version = "v1", kind = "Variant", namespaced)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VariantSpec {
    colour: Option<Colour>,
    level: Option<Level>,
    external: Option<External>,
    payloads: Option<Payloads>,
    internal: Option<Internal>,
    strict: Option<Strict>,
    extensible: Option<Extensible>,
    fallback: Option<Fallback>,
    adjacent: Option<Adjacent>,
    untagged: Option<Untagged>,
    port_or_name: Option<PortOrName>,
    partly_tagged: Option<PartlyTagged>,
    result: Option<Result<u8, String>>,
    list: Option<Vec<(Option<External>, Option<Level>)>>,
    flat_struct: Option<FlatStruct>,
    flat_map: Option<FlatMap>,
    flat_value: Option<FlatValue>,
    flat_enums: Option<FlatEnums>,
    flat_options: Option<FlatOptions>,
}

#[operator_core::crd]
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "corpus.example.com", version = "v1", kind = "Plain", namespaced)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PlainSpec {
    signed: Option<(i8, i16, i32, i64, i128, isize)>,
    unsigned: Option<(u8, u16, u32, u64, u128, usize)>,
    byte: Option<u8>,
    int: Option<i32>,
    uint: Option<u32>,
    long: Option<u64>,
    non_zero: Option<NonZeroU32>,
    single: Option<f32>,
    double: Option<f64>,
    letter: Option<char>,
    address: Option<IpAddr>,
    units: Option<Vec<((), Marker)>>,
    pair: Option<(String, Endpoint)>,
    array: Option<[u8; 3]>,
    by_name: Option<BTreeMap<String, Option<Endpoint>>>,
    by_number: Option<BTreeMap<i32, String>>,
    by_colour: Option<BTreeMap<Colour, u8>>,
    by_level: Option<BTreeMap<Level, u8>>,
    set: Option<BTreeSet<Colour>>,
    set_of_pairs: Option<BTreeSet<(u8, u8)>>,
    set_of_options: Option<BTreeSet<Option<Colour>>>,
    closed: Option<Closed>,
    anything: Option<Value>,
    anythings: Option<Vec<Value>>,
    free_map: Option<BTreeMap<String, Value>>,
}

#[operator_core::crd]
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "corpus.example.com", version = "v1", kind = "Embedding", namespaced)]
pub(crate) struct EmbeddingSpec {
    port: Option<IntOrString>,
    memory: Option<Quantity>,
    since: Option<Time>,
    /// `ByteString` has no `JsonSchema` impl.
    #[schemars(with = "Option<String>", extend("format" = "byte"))]
    bytes: Option<ByteString>,
    timeout: Option<kube::core::Duration>,
    raw: Option<RawExtension>,
    template: Option<PodTemplateSpec>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("self.min <= self.max").message("min must not exceed max"))]
#[x_kube(validation = "self.max >= oldSelf.max")]
#[x_kube(validation = Rule::new("oldSelf.hasValue() || self.min >= 0").optional_old_self(true))]
struct Range {
    min: i32,
    max: i32,
}

#[operator_core::crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[kube(group = "corpus.example.com", version = "v1", kind = "Checked", namespaced)]
pub(crate) struct CheckedSpec {
    #[serde(default = "default_zones")]
    zones: HashSet<String>,
    /// Its default is below its minimum.
    #[serde(default)]
    #[schemars(range(min = 1, max = 5))]
    replicas: u8,
    #[serde(default)]
    #[schemars(length(min = 2, max = 8), regex(pattern = "^[a-z]+$"))]
    name: String,
    #[schemars(length(max = 2), inner(email))]
    contacts: Option<Vec<String>>,
    #[schemars(extend("exclusiveMinimum" = 0))]
    ratio: Option<f64>,
    #[x_kube(validation = "self != 'root'")]
    user: Option<String>,
    #[x_kube(merge_strategy = ListMerge::Map(vec!["host".into()]))]
    endpoints: Option<Vec<Endpoint>>,
    #[x_kube(merge_strategy = StructMerge::Atomic)]
    range: Option<Range>,
    tagged: Option<RuledVariants>,
    external: Option<RuledPayloads>,
}

/// Objects that the server must store unchanged.
pub(crate) fn samples() -> Vec<Value> {
    let endpoint = json!({"host": "a", "port": 8080});
    let externals = json!([
        "Unit", "Documented", {"Newtype": 7}, {"Optional": "a"}, {"Tuple": ["a", true]},
        {"Struct": {"name": "a", "size": 1}}, {"Struct": {"name": "a"}}, {"Empty": {}},
    ]);
    let internals = json!([
        {"type": "Unit"},
        {"type": "Number", "value": -1, "retries": 3},
        {"type": "Text", "value": "a", "metadata": "Red"},
        {"type": "Text", "value": ""},
        {"type": "List", "value": [endpoint], "metadata": true},
        {"type": "Newtype", "host": "a"},
        {"type": "Nested", "Text": "a"},
        {"type": "Nested", "Remote": endpoint},
    ]);
    let variants = json!({
        "colour": ["Red", "Green", null],
        "level": ["Quiet", "Normal", "Loud"],
        "external": externals,
        "payloads": [{"Text": "a"}, {"Remote": endpoint}],
        "internal": internals,
        "strict": [{"mode": "Off"}, {"mode": "Fixed", "size": 1}, {"mode": "Scaled", "factor": 0.5}],
        "adjacent": [
            {"t": "Unit"}, {"t": "Newtype", "c": 1.5}, {"t": "Tuple", "c": [1, 2]},
            {"t": "Struct", "c": {"host": true}},
            {"t": "Remote", "c": endpoint}, {"t": "Map", "c": {"port": "http", "other": "b"}}, {"t": "Map", "c": {}},
        ],
        "untagged": [true, 0, 255, "Green", [], ["a"], endpoint, {"path": "/"}],
        "extensible": [{"type": "Known", "size": 1}, {"type": "Custom", "size": {"a": 1}}, {"type": "Raw", "a": [1]}],
        "fallback": [endpoint, {"host": 1}, "a"],
        "portOrName": [80, "http"],
        "partlyTagged": ["Auto", {"Fixed": 1}, "else"],
        "result": [{"Ok": 1}, {"Err": "a"}],
        "list": [[["Unit", null], [null, "Loud"], [{"Optional": null}, "Quiet"]]],
        "flatStruct": [{"name": "a", "host": "b"}],
        "flatMap": [{"size": 1, "a": "b"}],
        "flatValue": [{"size": 1, "a": {"b": [1]}}],
        "flatEnums": [
            {"id": 1, "Unit": null, "type": "Unit"},
            {"id": 1, "Documented": null, "type": "Number", "value": 1},
            {"id": 1, "Newtype": 1, "type": "Newtype", "host": "a"},
        ],
        "flatOptions": [{"id": 1}, {"id": 1, "owner": "a"}, {"id": 1, "type": "Text", "value": "a"}],
    });
    let plain = json!({
        "signed": [
            [i8::MIN, i16::MIN, i32::MIN, i64::MIN, i64::MIN, isize::MIN],
            [i8::MAX, i16::MAX, i32::MAX, i64::MAX, i64::MAX, isize::MAX],
        ],
        "unsigned": [[0, 0, 0, 0, 0, 0], [u8::MAX, u16::MAX, u32::MAX, i64::MAX, i64::MAX, isize::MAX]],
        "byte": [u8::MAX], "int": [i32::MIN, i32::MAX], "uint": [u32::MAX], "long": [i64::MAX], "nonZero": [1],
        "single": [0.1, f32::MAX], "double": [-0.1, f64::MAX],
        "letter": ["é", "🦀"],
        "address": ["::1", "127.0.0.1"],
        "units": [[[null, null]]],
        "pair": [["a", endpoint]],
        "array": [[1, 2, 3]],
        "byName": [{"a": endpoint, "b": null}], "byNumber": [{"-1": "a"}],
        "byColour": [{"Red": 1}], "byLevel": [{"Loud": 1}],
        "set": [["Red", "Green"]], "setOfPairs": [[[1, 2], [2, 1]]], "setOfOptions": [[null, "Red"]],
        "closed": [{"name": "a"}],
        "anything": [1, "a", [1, {"a": 2}], {"a": {"b": [null]}}],
        "anythings": [[null, 1.5, {"a": 1}, [{"b": 2}]]],
        "freeMap": [{"a": {"b": 1}, "c": [2]}],
    });
    let time = "2024-01-02T03:04:05Z";
    let embedding = json!({
        "port": [80, "50%"], "memory": ["1.5Gi"], "since": [time], "bytes": ["AP8=", ""], "timeout": ["1h30m"],
        "raw": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "b"}}],
        "template": [{
            "metadata": {"labels": {"app": "a"}, "managedFields": [{"fieldsV1": {"f:a": {}}}]},
            "spec": {
                "containers": [{
                    "name": "a", "image": "a", "resources": {"limits": {"cpu": "500m"}},
                    "readinessProbe": {"httpGet": {"port": "http"}}, "ports": [{"containerPort": 80}],
                }],
                "volumes": [{"name": "a", "emptyDir": {}}],
            },
        }],
        "conditions": [[
            {"type": "Ready", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": time},
        ]],
    });
    let checked = json!({
        "zones": [[], ["x", "y"]], "contacts": [["a@example.com"]], "ratio": [0.5], "user": ["a"],
        "endpoints": [[{"host": "a"}, {"host": "b"}]],
        "range": [{"min": 1, "max": 2}],
        "tagged": [{"type": "Range", "min": 1, "max": 2}, {"type": "Open", "min": 2, "max": 1}],
        "external": [{"Exact": 1}, {"Range": {"min": 1, "max": 2}}],
    });
    let unit = VariantSpec { untagged: Some(Untagged::Unit), ..VariantSpec::default() };
    [
        objects("Variant", "valid", &variants, through::<VariantSpec>),
        objects("Plain", "valid", &plain, through::<PlainSpec>),
        objects("Embedding", "valid", &embedding, through::<EmbeddingSpec>),
        objects("Checked", "valid", &checked, |spec| through::<CheckedSpec>(with_checked_fields(spec))),
        vec![json!(Variant::new("valid-untagged-unit", unit))],
    ]
    .concat()
}

/// Objects that the server must refuse, each for one field.
pub(crate) fn invalid_samples() -> Vec<Value> {
    let variants = json!({
        "colour": ["Blue", 1],
        "level": ["Silent"],
        "external": [
            "Newtype", 1, true, [], {}, {"Other": 1}, {"Newtype": "a"}, {"Newtype": -1}, {"Struct": {}},
            {"Tuple": ["a"]}, {"Newtype": 1, "Empty": {}}, {"Newtype": 1, "Other": 1},
        ],
        "payloads": [{}, "Text", {"Text": "a", "Remote": {"host": "a"}}],
        "internal": [
            {}, {"type": "Other"}, {"type": "Number"}, {"type": "Number", "value": "a"},
            {"type": "Number", "value": 0.5}, {"type": "Text", "value": 1},
            {"type": "List", "value": [{}], "metadata": true}, {"type": "Newtype"}, {"type": "Nested"},
        ],
        "strict": [{"mode": "Off", "size": 1}, {"mode": "Fixed", "size": 1, "factor": 0.5}],
        "adjacent": [
            {"t": "Other"}, {"t": "Newtype"}, {"t": "Newtype", "c": "a"}, {"t": "Tuple", "c": [1]},
            {"t": "Struct", "c": {"host": "a"}}, {"t": "Remote", "c": {}},
        ],
        "untagged": [256, 0.5, "Blue", [1], {}, {"path": 1}],
        "extensible": [{"type": "Known", "size": "a"}],
        "portOrName": [65536, true],
        "partlyTagged": [1, {"Fixed": "a"}],
        "flatStruct": [{"name": "a"}],
        "flatMap": [{"a": "b"}],
        "flatEnums": [{"id": 1, "type": "Unit"}, {"id": 1, "Newtype": 1}],
        "flatOptions": [{"id": 1, "type": "Other"}, {"id": 1, "type": "Text"}],
    });
    let plain = json!({
        "byte": [-1, 256], "int": [1_i64 << 31], "uint": [-1, 1_i64 << 32], "long": [-1, u64::MAX], "nonZero": [0],
        "double": ["a"], "letter": ["", "ab"], "units": [[[{}, null]]], "pair": [["a"], ["a", 1]], "array": [[1, 2]],
        "byName": [{"a": {}}], "byNumber": [{"1": 1}], "byColour": [{"Red": "a"}], "set": [["Red", "Red"]],
        "freeMap": [1],
    });
    let embedding = json!({
        "port": [true], "memory": [{}], "since": ["yesterday"], "bytes": ["?"], "raw": [1],
        "template": [{"spec": {"containers": [{}]}}, {"metadata": {"labels": {"a": 1}}}],
        "conditions": [[{"type": "Ready"}]],
    });
    let checked = json!({
        "zones": [["a", "a"]], "replicas": [0, 6], "name": ["a", "AB", "abcdefghi"], "contacts": [["a"]], "ratio": [0],
        "user": ["root"], "endpoints": [[{"host": "a"}, {"host": "a"}]],
        "range": [{"min": 2, "max": 1}],
        "tagged": [{"type": "Range", "min": 2, "max": 1}],
        "external": [{"Range": {"min": 2, "max": 1}}],
    });
    [
        objects("Variant", "invalid", &variants, |spec| spec),
        objects("Plain", "invalid", &plain, |spec| spec),
        objects("Embedding", "invalid", &embedding, |spec| spec),
        objects("Checked", "invalid", &checked, with_checked_fields),
    ]
    .concat()
}

/// One object for each value that `table` lists for a field, named after the field.
fn objects(kind: &str, prefix: &str, table: &Value, finish: fn(Value) -> Value) -> Vec<Value> {
    let fields = table.as_object().unwrap().iter();
    let cases =
        fields.flat_map(|(field, values)| values.as_array().unwrap().iter().enumerate().map(move |case| (field, case)));
    let objects = cases.map(|(field, (index, value))| {
        json!({
            "apiVersion": "corpus.example.com/v1",
            "kind": kind,
            "metadata": {"name": format!("{prefix}-{}-{index}", field.to_lowercase())},
            "spec": finish(json!({field: value})),
        })
    });
    objects.collect()
}

/// The spec as its Rust type serialises it.
fn through<Spec: Serialize + DeserializeOwned>(spec: Value) -> Value {
    json!(serde_json::from_value::<Spec>(spec).unwrap())
}

/// Fills the fields of `CheckedSpec` whose serde defaults break their own limits.
fn with_checked_fields(mut spec: Value) -> Value {
    for (field, value) in [("replicas", json!(1)), ("name", json!("ab"))] {
        spec.as_object_mut().unwrap().entry(field).or_insert(value);
    }
    spec
}
