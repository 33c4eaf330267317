//! Serves the requests that delete an object or evict a pod.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use drupe_core::admission;
use drupe_core::budgets::check_eviction;
use drupe_model::api::failure::Failure;
use drupe_model::api::options::{DeleteOptions, Propagation};
use drupe_model::{Pod, Typed};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::{OBJECT, read_json};
use super::target::Target;
use super::{Answer, Api};

/// Reads the options from the body, and those that it lacks from the query.
fn options(target: &Target, body: &Value) -> Result<DeleteOptions, Failure> {
    let invalid =
        |error| Failure::new(400, format!("the options of the deletion are invalid: {error}"));
    let mut options =
        Option::<DeleteOptions>::deserialize(body).map_err(invalid)?.unwrap_or_default();
    let named = json!(target.value::<String>("propagationPolicy")?);
    let orphans = options.orphan_dependents.unwrap_or(target.flag("orphanDependents")?);
    options.propagation_policy = (options.propagation_policy)
        .or(Option::deserialize(named).map_err(invalid)?)
        .or(orphans.then_some(Propagation::Orphan));
    options.grace_period_seconds =
        options.grace_period_seconds.or(target.value("gracePeriodSeconds")?);
    Ok(options)
}

pub async fn serve(api: &Api, target: Target, body: Body) -> Answer {
    let (body, is_eviction) =
        (read_json(&target.content_type, body, OBJECT).await?, target.subresource.is_some());
    let options = options(&target, if is_eviction { &body["deleteOptions"] } else { &body })?;
    let is_dry_run = target.is_dry_run() || options.dry_run.is_some_and(|modes| !modes.is_empty());
    let job = api.engine.call(move |cluster, now| {
        let (key, store, now) = (target.key(), &mut cluster.store, now.wall);
        let permissions = target.permissions.refreshed(store, now)?;
        target.authorize_as(&permissions)?;
        let object = store.get(&key).cloned().ok_or_else(|| Failure::not_found(&key))?;
        admission::check_delete(store, &permissions, &object)?;
        let wanted = options.preconditions.unwrap_or_default();
        let (uid, version) =
            (wanted.uid.unwrap_or_default(), wanted.resource_version.unwrap_or_default());
        admission::require_version(&object, &uid, &version)?;
        if let Some(pod) = Pod::of(&object).filter(|_| is_eviction) {
            check_eviction(pod, store)?;
        }
        if !is_dry_run {
            store.audit(&permissions.name, "delete", &object, Vec::new(), now);
            let policy = options.propagation_policy.unwrap_or_default();
            admission::delete_with(store, &key, options.grace_period_seconds, policy, now);
        }
        // The right to delete a Secret is not the right to read it.
        Ok(Some(store.get(&key).cloned().unwrap_or(object))
            .filter(|it| permissions.can_read("get", it)))
    });
    let status = if is_eviction { StatusCode::CREATED } else { StatusCode::OK };
    let success = || json!({ "apiVersion": "v1", "kind": "Status", "status": "Success", "code": status.as_u16() });
    let answer =
        job.await?.filter(|_| !is_eviction).map_or_else(success, |object| object.to_json());
    Ok((status, Json(answer)).into_response())
}
