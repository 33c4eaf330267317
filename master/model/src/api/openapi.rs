//! The OpenAPI 3 document of one API version.

use serde_json::{Map, Value, json};

use super::prefix;
use crate::kind::Kind;
use crate::schema::Type;
use crate::schema::openapi::{component, component_name};

pub const JSON_PATCH: &str = "application/json-patch+json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
pub const APPLY_PATCH: &str = "application/apply-patch+yaml";
pub const PATCHES: [&str; 4] = [STRATEGIC_PATCH, MERGE_PATCH, JSON_PATCH, APPLY_PATCH];

fn names(kind: Kind) -> Value {
    json!({ "group": kind.group(), "version": kind.version(), "kind": kind.name() })
}

/// Describes one verb of a kind. A write has the parameter `fieldValidation`, which makes kubectl
/// leave validation to the server.
fn operation(kind: Kind, verb: &str) -> Value {
    let Type::Record(record) = kind.schema() else { return Value::Null };
    let object = json!({ "$ref": format!("#/components/schemas/{}", component_name(record)) });
    let list = json!({ "type": "object", "properties": { "items": { "type": "array", "items": object } } });
    let as_json = |schema: &Value| json!({ "application/json": { "schema": schema } });
    let patches = || PATCHES.map(|it| (it, json!({ "schema": { "type": "object" } })));
    let (query, body) = match verb {
        "get" => ("", Value::Null),
        "list" => (
            "labelSelector fieldSelector limit continue resourceVersion watch timeoutSeconds",
            Value::Null,
        ),
        "delete" => ("dryRun gracePeriodSeconds propagationPolicy", Value::Null),
        "patch" => ("dryRun fieldManager fieldValidation force", patches().into_iter().collect()),
        _ => ("dryRun fieldManager fieldValidation", as_json(&object)),
    };
    let parameter = |name| json!({ "name": name, "in": "query", "schema": { "type": "string" } });
    let answer = json!({ "description": "OK", "content": as_json(if verb == "list" { &list } else { &object }) });
    let mut operation = json!({
        "operationId": format!("{verb}{}", kind.name()),
        "x-kubernetes-group-version-kind": names(kind),
        "parameters": query.split_whitespace().map(parameter).collect::<Value>(),
        "responses": { if verb == "create" { "201" } else { "200" }: answer },
    });
    if !body.is_null() {
        operation["requestBody"] = json!({ "required": true, "content": body });
    }
    operation
}

fn add_paths(kind: Kind, paths: &mut Map<String, Value>) {
    let scope = if kind.is_namespaced() { "/namespaces/{namespace}" } else { "" };
    let all = format!("{}{scope}/{}", prefix(kind.api_version()), kind.plural());
    let one = format!("{all}/{{name}}");
    let routes = [
        (&all, "get", "list"),
        (&all, "post", "create"),
        (&one, "get", "get"),
        (&one, "put", "update"),
        (&one, "patch", "patch"),
        (&one, "delete", "delete"),
    ];
    for (path, method, verb) in routes.into_iter().filter(|(.., verb)| kind.verbs().contains(verb))
    {
        let names = path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } });
        let item = paths
            .entry(path)
            .or_insert(json!({ "parameters": names.map(parameter).collect::<Value>() }));
        item[method] = operation(kind, verb);
    }
}

pub fn document(api_version: &str) -> Value {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for &kind in Kind::ALL.iter().filter(|kind| kind.api_version() == api_version) {
        add_paths(kind, &mut paths);
        for (path, record) in kind.schema().records() {
            let mut schema = component(record);
            if path.is_empty() {
                schema["x-kubernetes-group-version-kind"] = json!([names(kind)]);
                for (field, value) in [("apiVersion", api_version), ("kind", kind.name())] {
                    let description = format!("Always `{value}`.");
                    schema["properties"][field] =
                        json!({ "type": "string", "description": description });
                }
            }
            schemas.insert(component_name(record), schema);
        }
    }
    let info = json!({ "title": "Drupe", "version": crate::VERSION });
    json!({ "openapi": "3.0.0", "info": info, "paths": paths, "components": { "schemas": schemas } })
}
