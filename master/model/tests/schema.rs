//! Tests of everything derived from the schema: hashes, protobuf, OpenAPI and the manual's table of
//! fields.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::collections::BTreeMap;
use std::fmt::Write;

use drupe_macros::schema;
use drupe_model::api::{openapi, protobuf};
use drupe_model::pod_spec::PodTemplate;
use drupe_model::schema::{Record, Schema, Support};
use drupe_model::{DaemonSet, Kind, Pod, Typed, UNSUPPORTED_KINDS, read, render};
use serde_json::{Value, json};

fn every_field() -> Vec<DaemonSet> {
    let documents = drupe_import::file::parse(include_bytes!("data/every-field.yaml")).unwrap();
    documents.iter().map(|it| DaemonSet::of(&read(&it.value).unwrap().0).unwrap().clone()).collect()
}

/// The expected hashes come from the first release.
#[test]
fn hashes_stay_as_they_are() {
    let hashes = |set: &DaemonSet| {
        let mut pod = Pod::from_template(&set.spec.template, Kind::DaemonSet, &set.metadata);
        pod.spec.set_pod_defaults();
        let sent =
            render::pod(&pod, &|_| None, &|_| String::new(), drupe_wire::LEVEL, &mut Vec::new());
        let containers = sent.containers.iter().map(|container| sent.spec_hash(container));
        let folders = sent.folders.iter().map(|folder| folder.name.clone());
        Vec::from_iter(
            [set.spec.template.revision_hash(0)].into_iter().chain(containers).chain(folders),
        )
        .join(" ")
    };
    let expected = [
        "5d97fbdr7l 8042d6d37f4361e6 e08c1bf55dad5946 a1b3999f05c2b989 4eeebf61f406d04f config-45f370a2 secret-0d1c5f6a",
        "xgbnnqkd8x d1e22fbe372376f7 5fd57a54f2e7f399 files-743d7c17",
        "llsdslftkr d62d8e0602723268 config-3118c909",
    ];
    assert_eq!(Vec::from_iter(every_field().iter().map(hashes)), expected);
}

#[test]
fn a_hash_does_not_depend_on_the_order_of_declarations() {
    #[schema(hash_order = "z y")]
    struct One {
        y: u32,
        z: u32,
        a: u32,
        b: u32,
    }
    #[schema(hash_order = "z y")]
    struct Other {
        b: u32,
        z: u32,
        a: u32,
        y: u32,
    }

    let one = drupe_wire::encode(&One { a: 1, b: 2, y: 3, z: 4 });
    assert_eq!(one, drupe_wire::encode(&Other { a: 1, b: 2, y: 3, z: 4 }));
    for (path, record) in PodTemplate::TYPE.records() {
        assert!(
            record.is_hashed,
            "{path} is hashed with its template, so {} needs a hash_order",
            record.name
        );
    }
}

#[test]
fn an_explicit_default_round_trips_and_equals_an_unset_field() {
    let pod = |container: Value| {
        let mut value = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p" }, "spec": { "containers": [container] } });
        value["spec"]["containers"][0]["name"] = "c".into();
        read(&value).unwrap().0
    };
    let written =
        pod(json!({ "image": "x", "securityContext": { "privileged": false }, "resources": {} }));
    let unset = pod(json!({ "image": "x" }));
    let [shown, bare] = [&written, &unset].map(|it| it.to_json()["spec"]["containers"][0].clone());
    assert_eq!(
        (&shown["securityContext"], &shown["resources"]),
        (&json!({ "privileged": false }), &json!({}))
    );
    assert_eq!((bare.get("securityContext"), bare.get("resources")), (None, None));
    assert!(written.has_spec_of(&unset));
}

fn bytes(number: u32, value: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    prost::encoding::bytes::encode(number, &value.to_vec(), &mut field);
    field
}

fn number(number: u32, value: u64) -> Vec<u8> {
    let mut field = Vec::new();
    prost::encoding::uint64::encode(number, &value, &mut field);
    field
}

fn pod_from_protobuf(spec: &[Vec<u8>]) -> Value {
    let head = bytes(1, &[bytes(1, b"v1"), bytes(2, b"Pod")].concat());
    let object = [bytes(1, &bytes(1, b"p")), bytes(2, &spec.concat())].concat();
    protobuf::to_json(&[&b"k8s\0"[..], &head, &bytes(2, &object)].concat()).unwrap()
}

#[test]
fn protobuf_keeps_a_zero_only_where_kubernetes_has_a_pointer() {
    let container =
        [bytes(1, b"c"), bytes(2, b"x"), bytes(5, b""), bytes(15, &number(2, 0))].concat();
    let config_map =
        bytes(2, &bytes(19, &[bytes(1, &bytes(1, b"settings")), number(4, 0)].concat()));
    let secret = bytes(2, &bytes(6, &bytes(1, b"keys")));
    let volumes = [(b"a", config_map), (b"b", secret)]
        .map(|(name, source)| bytes(1, &[bytes(1, name), source].concat()));
    let pod =
        pod_from_protobuf(&[bytes(2, &container), number(4, 0), number(11, 0), volumes.concat()]);
    let expected = json!({
        "containers": [{ "name": "c", "image": "x", "securityContext": { "privileged": false } }],
        "terminationGracePeriodSeconds": 0,
        "volumes": [
            { "name": "a", "configMap": { "name": "settings", "optional": false } },
            { "name": "b", "secret": { "secretName": "keys" } },
        ],
    });
    assert_eq!(pod["spec"], expected);
    assert!(read(&pod).is_ok());
}

#[test]
fn an_unsupported_field_in_protobuf_is_refused_by_its_path() {
    let container = bytes(2, &[bytes(1, b"c"), bytes(2, b"x")].concat());
    // `hostUsers: false`, a `runtimeClassName`, and `shareProcessNamespace: false`, which is the default.
    let pod = pod_from_protobuf(&[container, number(37, 0), bytes(29, b"kata"), number(27, 0)]);
    let paths = Vec::from_iter(read(&pod).unwrap_err().into_iter().map(|problem| problem.path));
    assert_eq!(paths, ["spec.hostUsers", "spec.runtimeClassName"]);
}

#[test]
fn every_record_has_its_own_name_and_every_field_a_description() {
    let mut by_name = BTreeMap::new();
    for (path, record) in Kind::ALL.iter().flat_map(|kind| kind.schema().records()) {
        assert!(
            std::ptr::eq(*by_name.entry(record.name).or_insert(record), record),
            "{} names two records",
            record.name
        );
        assert!(!record.description.is_empty(), "{}", record.name);
        assert!(
            record.supported_fields().all(|field| !field.description.is_empty()),
            "{path} in {}",
            record.name
        );
    }
}

#[test]
fn openapi_has_the_merge_keys_and_every_schema_that_it_refers_to() {
    for kind in Kind::ALL {
        let document = openapi::document(kind.api_version());
        for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
            let pointer = reference.split('"').next().unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer}");
        }
    }
    let schemas = &openapi::document("v1")["components"]["schemas"];
    let key =
        |record: &str| &schemas[record]["properties"]["ports"]["x-kubernetes-patch-merge-key"];
    assert_eq!(
        [key("io.drupe.v1.Container"), key("io.drupe.v1.ServiceSpec")],
        ["containerPort", "port"]
    );
}

const TABLE_START: &str =
    "<!-- The rest of this page is written from the schema, by `make fields`. -->\n";

fn row(label: &str, record: &Record) -> String {
    let names = |support| {
        let fields = record
            .fields
            .iter()
            .filter(|it| it.support == support && !matches!(it.name, "metadata" | "status"));
        Vec::from_iter(fields.map(|field| format!("`{}`", field.name))).join(", ")
    };
    let cells = [Support::Full, Support::Ignore, Support::Warn, Support::Refuse].map(names);
    if cells.concat().is_empty() {
        String::new()
    } else {
        format!("| {label} | {} |\n", cells.join(" | "))
    }
}

/// A record that several kinds share is listed under the first of them.
fn table_of_fields() -> String {
    let writable = Kind::ALL.iter().filter(|kind| kind.verbs().contains(&"update"));
    let (mut page, mut listed) = (String::new(), Vec::new());
    for kind in writable {
        let records =
            kind.schema().records().into_iter().filter(|(path, _)| !path.starts_with("status"));
        let mut rows = String::new();
        for (path, record) in records {
            if !listed.contains(&record.name) {
                listed.push(record.name);
                rows += &row(
                    &if path.is_empty() { "The object".into() } else { format!("`{path}`") },
                    record,
                );
            }
        }
        let head = "| In | Supported | Ignored | Warned about | Refused |\n|---|---|---|---|---|\n";
        let body = if rows.is_empty() {
            "It has only `metadata`.\n".into()
        } else {
            format!("{head}{rows}")
        };
        write!(page, "\n## {}\n\n{body}", kind.name()).unwrap();
    }
    page += "\n## Kinds that Drupe refuses\n\n| Kinds | What to do |\n|---|---|\n";
    for (kinds, hint) in UNSUPPORTED_KINDS {
        let (first, rest) = hint.split_at(1);
        writeln!(page, "| `{}` | {}{rest} |", kinds.replace(' ', "`, `"), first.to_uppercase())
            .unwrap();
    }
    page
}

#[test]
fn the_manual_lists_every_field() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/fields.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (introduction, table) = page.split_once(TABLE_START).unwrap();
    if std::env::var_os("WRITE_FIELDS").is_some() {
        std::fs::write(path, [introduction, TABLE_START, &table_of_fields()].concat()).unwrap();
    } else {
        assert!(
            table == table_of_fields(),
            "docs/reference/fields.md is out of date; run `make fields`"
        );
    }
}
