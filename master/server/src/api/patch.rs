//! Applies the three kinds of patch that are not a server-side apply.

use drupe_model::api::failure::Failure;
use drupe_model::api::openapi::{JSON_PATCH, STRATEGIC_PATCH};
use drupe_model::schema::Type;
use drupe_model::schema::patch::strategic_merge;
use serde::Deserialize;
use serde_json::Value;

/// Limits the `copy` and `move` operations in a JSON patch, because each copy can double the
/// object's size.
const MAX_COPIES: usize = 4;
/// No valid object is nested deeper than this. Without a limit, a patch could nest values until the
/// stack overflows.
const MAX_PATH_DEPTH: usize = 16;

pub fn patch(
    mut value: Value,
    schema: Type,
    patch: &Value,
    content_type: &str,
) -> Result<Value, Failure> {
    let result = match content_type {
        STRATEGIC_PATCH => strategic_merge(&mut value, patch, schema),
        JSON_PATCH => json_patch(&mut value, patch),
        _ => {
            json_patch::merge(&mut value, patch);
            Ok(())
        }
    };
    result.map_err(|cause| Failure::new(400, format!("the patch does not apply: {cause}")))?;
    Ok(value)
}

fn json_patch(value: &mut Value, patch: &Value) -> Result<(), String> {
    use json_patch::PatchOperation::{Copy, Move};
    let patch = json_patch::Patch::deserialize(patch).map_err(|error| error.to_string())?;
    if patch.iter().filter(|operation| matches!(operation, Copy(_) | Move(_))).count() > MAX_COPIES
    {
        return Err(format!("it has over {MAX_COPIES} copies and moves"));
    }
    if patch.iter().any(|operation| operation.path().count() > MAX_PATH_DEPTH) {
        return Err(format!("it has a path of over {MAX_PATH_DEPTH} steps"));
    }
    json_patch::patch(value, &patch).map_err(|error| error.to_string())
}
