//! Reads a request's body as JSON, whichever way it is encoded.

use axum::body::Body;
use drupe_model::api::failure::Failure;
use drupe_model::api::openapi::APPLY_PATCH;
use drupe_model::api::protobuf;
use serde_json::Value;

use super::{MAX_BODY_BYTES, read_body};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// The content types of a whole object.
pub const OBJECT: &[&str] = &["application/json", "", PROTOBUF];

/// Returns null for an empty body.
pub async fn read_json(
    content_type: &str,
    body: Body,
    accepted: &[&str],
) -> Result<Value, Failure> {
    let bytes = read_body(body, MAX_BODY_BYTES).await?;
    match content_type {
        _ if bytes.is_empty() => Ok(Value::Null),
        _ if !accepted.contains(&content_type) => Err(Failure::new(
            415,
            format!("the content type {content_type:?} is not supported here; use {}", accepted[0]),
        )),
        PROTOBUF => protobuf::to_json(&bytes)
            .map_err(|cause| Failure::new(415, format!("{cause}; with kubectl, use `apply -f`"))),
        APPLY_PATCH => match &mut drupe_import::file::parse(&bytes)
            .map_err(|it| Failure::new(400, it.at(&"the body")))?[..]
        {
            [document] => Ok(document.value.take()),
            _ => Err(Failure::new(400, "the body must be one object")),
        },
        _ => serde_json::from_slice(&bytes)
            .map_err(|error| Failure::new(400, format!("the body is not JSON: {error}"))),
    }
}
