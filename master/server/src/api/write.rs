//! Serves the requests that create, replace, patch and delete objects.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::header::WARNING;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use drupe_core::kinds::pod_disruption_budget::check_eviction;
use drupe_core::{admission, authorization, enrol};
use drupe_model::api::failure::Failure;
use drupe_model::api::protobuf;
use drupe_model::resource::Names;
use drupe_model::schema::Type;
use drupe_model::schema::patch::strategic_merge;
use drupe_model::{Key, Kind, Object, Pod, Problem, Typed, render};
use serde::Deserialize;
use serde_json::Value;

use super::target::Target;
use super::{Answer, Api, MAX_BODY_BYTES, read_body, scale};

const MAX_WARNINGS: usize = 50;
/// Limits the `copy` and `move` operations in a JSON patch, because each copy can double the
/// object's size.
const MAX_COPIES: usize = 4;
/// No valid object is nested deeper than this. Without a limit, a patch could nest values until the
/// stack overflows.
const MAX_PATH_DEPTH: usize = 16;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

async fn read_json(target: &Target, body: Body, accepted: &[&str]) -> Result<Value, Failure> {
    let bytes = read_body(body, MAX_BODY_BYTES).await?;
    if bytes.is_empty() {
        return Ok(Value::Null);
    }
    if target.content_type == PROTOBUF && accepted.contains(&"") {
        return protobuf::to_json(&bytes)
            .map_err(|cause| Failure::new(415, format!("{cause}; with kubectl, use `apply -f`")));
    }
    if !accepted.contains(&&*target.content_type) {
        return Err(Failure::new(
            415,
            format!(
                "the content type {:?} is not supported here; use {}",
                target.content_type, accepted[0]
            ),
        ));
    }
    serde_json::from_slice(&bytes)
        .map_err(|error| Failure::new(400, format!("the body is not JSON: {error}")))
}

/// Validates the object, and checks that it is the one that the path names.
fn read_object(target: &Target, mut value: Value) -> Result<(Object, Vec<Problem>), Failure> {
    let path = target.key();
    let key =
        Key { name: value["metadata"]["name"].as_str().unwrap_or_default().into(), ..path.clone() };
    // Client libraries leave out what the path already says.
    if let Some(fields) = value.as_object_mut() {
        fields.entry("kind").or_insert(path.kind.name().into());
        fields.entry("apiVersion").or_insert(path.kind.api_version().into());
    }
    let (mut object, warnings) =
        drupe_model::read(&value).map_err(|problems| Failure::invalid(&key, &problems))?;
    let root = if path.kind == Kind::Pod { "spec" } else { "spec.template.spec" };
    if let Some(problem) = object.template().and_then(|(_, spec)| render::unrunnable(root, spec)) {
        return Err(Failure::invalid(&key, &[problem]));
    }
    let metadata = object.metadata_mut();
    if metadata.namespace.is_empty() || !path.kind.is_namespaced() {
        metadata.namespace.clone_from(&path.namespace);
    }
    let found = object.key();
    if found != key || (target.name.is_some() && found != path) {
        return Err(Failure::new(
            400,
            "the object's kind, namespace or name does not match the request's path",
        ));
    }
    Ok((object, warnings))
}

fn respond(status: StatusCode, object: &Object, warnings: &[Problem]) -> Response {
    let mut response = (status, Json(object)).into_response();
    let more =
        warnings.len().checked_sub(MAX_WARNINGS + 1).map(|more| format!("and {} more", more + 1));
    for warning in warnings.iter().take(MAX_WARNINGS).map(Problem::to_string).chain(more) {
        let text = drupe_wire::text::sanitize(&warning).replace('\\', "\\\\").replace('"', "\\\"");
        if let Ok(value) = HeaderValue::from_bytes(format!("299 - \"{text}\"").as_bytes()) {
            response.headers_mut().append(WARNING, value);
        }
    }
    response
}

pub async fn create(api: &Api, target: Target, body: Body) -> Answer {
    let (mut object, mut warnings) =
        read_object(&target, read_json(&target, body, &["application/json", ""]).await?)?;
    if target.kind.api().names == Names::Generated && !object.metadata().name.is_empty() {
        let cause = "the master generates this kind's names; create one with `drupe token create` or `drupe user kubeconfig`";
        return Err(Failure::new(400, cause).into());
    }
    let secret = match &mut object {
        Object::Token(token) => {
            let masters = api.membership.borrow().api_endpoints(None);
            enrol::issue_token(Arc::make_mut(token), &*api.pki.authority(), masters).to_string()
        }
        Object::Credential(credential) => authorization::issue_token(Arc::make_mut(credential)),
        _ => String::new(),
    };
    let job = api.engine.call(move |cluster, now| {
        let (store, now) = (&mut cluster.store, now.wall);
        let permissions = target.permissions.refreshed(store, now)?;
        let object = admission::admit(store, &permissions, None, object, now, &mut warnings)?;
        Ok((
            if target.is_dry_run() { object } else { store.put_as(&permissions.name, object, now) },
            warnings,
        ))
    });
    let (mut object, warnings) = job.await?;
    match &mut object {
        Object::Token(token) => Arc::make_mut(token).status.token = secret,
        Object::Credential(credential) => Arc::make_mut(credential).status.token = secret,
        _ => {}
    }
    Ok(respond(StatusCode::CREATED, &object, &warnings))
}

pub async fn update(api: &Api, target: Target, is_patch: bool, body: Body) -> Answer {
    let accepted: &[&str] = if is_patch {
        &[STRATEGIC_PATCH, MERGE_PATCH, JSON_PATCH]
    } else {
        &["application/json", ""]
    };
    let body = read_json(&target, body, accepted).await?;
    let is_scale = target.subresource.is_some();
    // The patch is applied inside the job, so it cannot conflict with a board's report.
    let job = api.engine.call(move |cluster, now| {
        let (key, store, now) = (target.key(), &mut cluster.store, now.wall);
        let permissions = target.permissions.refreshed(store, now)?;
        let old = store.get(&key).cloned().ok_or_else(|| Failure::not_found(&key))?;
        // Check permissions before patching, because a patch error could reveal the object's
        // contents.
        permissions.check_change(store, &old)?;
        let (shown, schema) = if is_scale {
            (scale::view(&old), Type::Any)
        } else {
            (old.to_json(), key.kind.schema())
        };
        let written = if is_patch {
            patch(shown, schema, &body, &target.content_type)?
        } else {
            body.clone()
        };
        let (new, mut warnings) =
            read_object(&target, if is_scale { scale::apply(&old, &written)? } else { written })?;
        let mut new = admission::admit(store, &permissions, Some(&old), new, now, &mut warnings)?;
        if is_patch {
            admission::set_operator_labels(&mut new, &body);
        }
        Ok((
            if target.is_dry_run() { new } else { store.put_as(&permissions.name, new, now) },
            warnings,
        ))
    });
    let (object, warnings) = job.await?;
    Ok(if is_scale {
        Json(scale::view(&object)).into_response()
    } else {
        respond(StatusCode::OK, &object, &warnings)
    })
}

fn patch(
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeleteOptions {
    grace_period_seconds: Option<u32>,
    propagation_policy: Option<String>,
    orphan_dependents: Option<bool>,
    dry_run: Option<Vec<String>>,
    preconditions: Option<Preconditions>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preconditions {
    uid: Option<String>,
    resource_version: Option<String>,
}

pub async fn delete(api: &Api, target: Target, body: Body) -> Answer {
    let (body, is_eviction) =
        (read_json(&target, body, &["application/json", ""]).await?, target.subresource.is_some());
    let options = if is_eviction { &body["deleteOptions"] } else { &body };
    let options = Option::<DeleteOptions>::deserialize(options)
        .map_err(|error| Failure::new(400, format!("the body is not DeleteOptions: {error}")))?
        .unwrap_or_default();
    let policy = options.propagation_policy.as_deref().unwrap_or(target.text("propagationPolicy"));
    if !matches!(policy, "" | "Background")
        || options.orphan_dependents.unwrap_or(target.flag("orphanDependents")?)
    {
        return Err(Failure::new(
            400,
            "Drupe always deletes dependents in the background; leave out --cascade",
        )
        .into());
    }
    let grace = options.grace_period_seconds.or(target.value("gracePeriodSeconds")?);
    let dry_run = target.is_dry_run() || options.dry_run.is_some_and(|modes| !modes.is_empty());
    let Preconditions { uid, resource_version } = options.preconditions.unwrap_or_default();

    let job = api.engine.call(move |cluster, now| {
        let (key, store) = (target.key(), &mut cluster.store);
        let object = store.get(&key).cloned().ok_or_else(|| Failure::not_found(&key))?;
        let permissions = target.permissions.refreshed(store, now.wall)?;
        admission::check_delete(store, &permissions, &object)?;
        admission::require_version(
            &object,
            &uid.unwrap_or_default(),
            &resource_version.unwrap_or_default(),
        )?;
        if let Some(pod) = Pod::of(&object).filter(|_| is_eviction) {
            check_eviction(pod, store)?;
        }
        if !dry_run {
            store.audit(&permissions.name, "delete", &object, Vec::new(), now.wall);
            admission::delete(store, &key, grace, now.wall);
        }
        Ok(store.get(&key).cloned().unwrap_or(object))
    });
    let object = job.await?;
    let success = serde_json::json!({ "apiVersion": "v1", "kind": "Status", "status": "Success", "code": 201 });
    Ok(if is_eviction {
        (StatusCode::CREATED, Json(success)).into_response()
    } else {
        Json(object).into_response()
    })
}
