//! Serves a single object.

use std::sync::Arc;

use axum::response::IntoResponse;
use drupe_model::api::failure::Failure;
use drupe_model::api::table;
use drupe_model::{Object, Time};
use serde_json::json;

use super::target::Target;
use super::{Answer, Api, JSON};

/// Returns the object for a subresource, whose own permission has been checked.
pub async fn find(api: &Api, target: &Target) -> Result<Object, Failure> {
    let key = target.key();
    api.engine
        .call(move |cluster, _| {
            cluster.store.get(&key).cloned().ok_or_else(|| Failure::not_found(&key))
        })
        .await
}

pub async fn fetch(api: &Api, target: &Target) -> Result<Object, Failure> {
    let object = find(api, target).await?;
    if !target.permissions.can_read("get", &object) {
        return Err(Failure::forbidden(
            &object.key(),
            &format!("{} has no role that allows reading it", target.permissions.name),
        ));
    }
    Ok(object)
}

pub async fn get(api: &Api, target: Target) -> Answer {
    let mut object = fetch(api, &target).await?;
    // Traffic changes with every packet, so it is added here and is never stored or watched. It
    // takes the form of a condition because `kubectl describe` shows conditions.
    if let Object::Node(node) = &mut object
        && !target.wants_table
        && let Some(summary) = api.mqtt_server.traffic(&node.metadata.name)
    {
        let is_connected = node.is_connected();
        Arc::make_mut(node).status.conditions.set(
            "Traffic",
            is_connected,
            "",
            &summary,
            Time::now(),
        );
    }
    Ok((JSON, present(&target, &object)).into_response())
}

/// Returns the object as JSON, or as a table with one row if the client asked for a table.
pub fn present(target: &Target, object: &Object) -> String {
    if !target.wants_table {
        return object.to_json_text();
    }
    json!(table::of(
        target.kind,
        target.text("includeObject") == "Object",
        std::slice::from_ref(object),
        &object.metadata().resource_version,
        Time::now()
    ))
    .to_string()
}
