//! The schema in the form of OpenAPI 3, which `kubectl explain` prints.

use serde_json::{Map, Value, json};

use super::{Field, Format, Record, Support, Type};

/// The name of a record under `components.schemas`.
pub fn component_name(record: &Record) -> String {
    format!("io.drupe.v1.{}", record.name)
}

pub fn component(record: &Record) -> Value {
    let properties: Map<_, _> =
        record.fields.iter().map(|it| (it.name.into(), property(it))).collect();
    let mut schema =
        json!({ "type": "object", "description": record.description, "properties": properties });
    if record.is_atomic {
        schema["x-kubernetes-map-type"] = json!("atomic");
    }
    schema
}

fn property(field: &Field) -> Value {
    let mut property = of_type(field.ty);
    property["description"] = json!(match field.support {
        Support::Full => field.description,
        Support::Ignore => "Drupe ignores this field.",
        Support::Warn => "Drupe leaves this field out, with a warning.",
        Support::Refuse => "Drupe does not support this field, and refuses an object that uses it.",
    });
    if !field.merge_key.is_empty() {
        property["x-kubernetes-patch-strategy"] = json!("merge");
        property["x-kubernetes-patch-merge-key"] = json!(field.merge_key);
        property["x-kubernetes-list-type"] = json!("map");
        property["x-kubernetes-list-map-keys"] = field.keys().collect();
    }
    if field.is_set {
        property["x-kubernetes-patch-strategy"] = json!("merge");
        property["x-kubernetes-list-type"] = json!("set");
    }
    if field.is_atomic {
        property["x-kubernetes-map-type"] = json!("atomic");
    }
    if field.is_base64 {
        property["additionalProperties"]["format"] = json!("byte");
    }
    property
}

fn of_type(ty: Type) -> Value {
    match ty {
        Type::Bool => json!({ "type": "boolean" }),
        Type::Integer { max, .. } => {
            let format = if max > i32::MAX.into() { "int64" } else { "int32" };
            json!({ "type": "integer", "format": format })
        }
        Type::Text | Type::Parsed(Format::Text, _) => json!({ "type": "string" }),
        Type::OneOf(words) => json!({ "type": "string", "enum": words() }),
        Type::Parsed(Format::Time | Format::MicroTime, _) => {
            json!({ "type": "string", "format": "date-time" })
        }
        Type::Parsed(Format::Quantity, _) => {
            json!({ "oneOf": [{ "type": "string" }, { "type": "number" }] })
        }
        Type::Parsed(Format::IntOrString, _) => {
            json!({ "format": "int-or-string", "oneOf": [{ "type": "integer" }, { "type": "string" }] })
        }
        Type::List(item) => json!({ "type": "array", "items": of_type(*item) }),
        Type::Map(item) => json!({ "type": "object", "additionalProperties": of_type(*item) }),
        // OpenAPI 3.0 ignores a description beside a reference, so the reference is wrapped.
        Type::Record(record) => {
            json!({ "allOf": [{ "$ref": format!("#/components/schemas/{}", component_name(record)) }] })
        }
        Type::Any => json!({ "x-kubernetes-preserve-unknown-fields": true }),
    }
}
