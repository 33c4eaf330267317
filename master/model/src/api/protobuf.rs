//! The envelope in which Kubernetes' clients send an object as protobuf.

use prost::Message;
use serde_json::Value;

use super::options::{DeleteOptions, Eviction, Scale};
use super::review::Review;
use crate::kind::Kind;
use crate::problem::quote;
use crate::schema::{Schema, Type, protobuf};

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = 1)]
    type_meta: TypeMeta,
    #[prost(bytes, tag = 2)]
    object: Vec<u8>,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = 1)]
    api_version: String,
    #[prost(string, tag = 2)]
    kind: String,
}

fn schema(kind: &str) -> Option<Type> {
    let review = Review::ALL.into_iter().find(|it| it.name() == kind);
    match kind {
        "DeleteOptions" => Some(DeleteOptions::TYPE),
        "Eviction" => Some(Eviction::TYPE),
        "Scale" => Some(Scale::TYPE),
        _ => review.map(Review::schema).or(Kind::from_name(kind).map(Kind::schema)),
    }
}

/// Converts a protobuf request body to the equivalent JSON.
pub fn to_json(body: &[u8]) -> Result<Value, String> {
    let envelope =
        body.strip_prefix(b"k8s\0").ok_or("it lacks the prefix of Kubernetes' protobuf")?;
    let Envelope { type_meta: TypeMeta { api_version, kind }, object } =
        protobuf::decode(envelope)?;
    let mut object = match schema(&kind) {
        Some(Type::Record(record)) if record.fields.iter().any(|field| !field.proto.is_empty()) => {
            protobuf::to_json(record, &object)?
        }
        _ => return Err(format!("{} is supported only in JSON", quote(&kind))),
    };
    object.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
    Ok(object.into())
}
