//! The OpenAPI 3 document of one API version.

use serde_json::{Map, Value, json};

use super::prefix;
use crate::kind::Kind;
use crate::schema::openapi::{component, component_name};

/// Builds the document. Besides the schemas, it declares `fieldValidation`, so that kubectl leaves
/// validation to the server.
pub fn document(api_version: &str) -> Value {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for kind in Kind::ALL.iter().filter(|kind| kind.api_version() == api_version) {
        let names = json!({ "group": kind.group(), "version": "v1", "kind": kind.name() });
        let scope = if kind.is_namespaced() { "/namespaces/{namespace}" } else { "" };
        let path = format!("{}{scope}/{}/{{name}}", prefix(api_version), kind.plural());
        let parameters = json!([{ "name": "fieldValidation", "in": "query" }]);
        let patch = json!({ "x-kubernetes-group-version-kind": names, "parameters": parameters });
        paths.insert(path, json!({ "patch": patch }));

        for (path, record) in kind.schema().records() {
            let mut schema = component(record);
            if path.is_empty() {
                schema["x-kubernetes-group-version-kind"] = json!([names]);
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
