//! Serves the requests that create, replace, patch and apply objects.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::header::WARNING;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use drupe_core::authorization::Permissions;
use drupe_core::store::Store;
use drupe_core::{admission, authorization, enrol};
use drupe_model::api::failure::Failure;
use drupe_model::api::openapi::{APPLY_PATCH, PATCHES};
use drupe_model::ownership::{Apply, Writer, record_update};
use drupe_model::resource::Names;
use drupe_model::schema::Type;
use drupe_model::{Key, Kind, Object, Pod, Problem, Time, Typed, render};
use serde_json::Value;
use smol_str::SmolStr;

use super::body::{OBJECT, read_json};
use super::patch::patch;
use super::target::Target;
use super::{Answer, Api, JSON, scale};

const MAX_WARNINGS: usize = 50;

/// A valid object, and the warnings about it.
type Written = (Object, Vec<Problem>);

/// Validates the object, and checks that it is the one that the path names.
fn read_object(target: &Target, mut value: Value) -> Result<Written, Failure> {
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
    let mut response = (status, JSON, object.to_json_text()).into_response();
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

fn writer(target: &Target, now: Time) -> Writer<'_> {
    Writer {
        manager: target.manager(),
        subresource: target.subresource.as_deref().unwrap_or_default(),
        now,
    }
}

fn refuse_chosen_name(object: &Object) -> Result<(), Failure> {
    if object.kind().api().names == Names::Generated && !object.metadata().name.is_empty() {
        let cause = "the master generates this kind's names; create one with `drupe token create` or `drupe user kubeconfig`";
        return Err(Failure::new(400, cause));
    }
    Ok(())
}

/// Stores an object that has been admitted, unless the request is a dry run.
fn save(
    store: &mut Store,
    target: &Target,
    permissions: &Permissions,
    object: Object,
    now: Time,
) -> Object {
    if target.is_dry_run() {
        return object;
    }
    let is_new = store.get(&object.key()).is_none();
    let saved = store.put_as(&permissions.name, object, now);
    if is_new {
        admission::adopt_orphans(store, permissions, &saved);
    }
    saved
}

pub async fn create(api: &Api, target: Target, body: Body) -> Answer {
    let (mut object, mut warnings) =
        read_object(&target, read_json(&target.content_type, body, OBJECT).await?)?;
    refuse_chosen_name(&object)?;
    record_update(None, &mut object, &writer(&target, Time::now()));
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
        target.authorize_as(&permissions)?;
        let object = admission::admit(store, &permissions, None, object, now, &mut warnings)?;
        Ok((save(store, &target, &permissions, object, now), warnings))
    });
    let (mut object, warnings) = job.await?;
    match &mut object {
        Object::Token(token) => Arc::make_mut(token).status.token = secret,
        Object::Credential(credential) => Arc::make_mut(credential).status.token = secret,
        _ => {}
    }
    Ok(respond(StatusCode::CREATED, &object, &warnings))
}

pub async fn update(api: &Api, target: Target, body: Body) -> Answer {
    let (is_patch, is_scale) =
        (target.verb == "patch", target.subresource.as_deref() == Some("scale"));
    let body =
        read_json(&target.content_type, body, if is_patch { &PATCHES } else { OBJECT }).await?;
    let is_apply = target.content_type == APPLY_PATCH && target.subresource.is_none();
    // The patch is applied inside the job, so it cannot conflict with a board's report.
    let job = api.engine.call(move |cluster, now| {
        let (key, store, now) = (target.key(), &mut cluster.store, now.wall);
        let (permissions, old) =
            (target.permissions.refreshed(store, now)?, store.get(&key).cloned());
        // Check permissions before patching, because a patch error could reveal the object's
        // contents.
        target.authorize_as(&permissions)?;
        match &old {
            Some(old) => permissions.check_object(target.verb, old)?,
            None if is_apply => {
                permissions.check("create", &Key { name: SmolStr::default(), ..key.clone() }, "")?
            }
            None => {}
        }
        let (new, mut warnings) = match &old {
            _ if is_apply => applied(&target, old.as_ref(), body.clone(), now)?,
            Some(old) => updated(&target, old, &body, now)?,
            None => return Err(Failure::not_found(&key)),
        };
        check_ephemeral_containers(&target, old.as_ref(), &new)?;
        let mut new = admission::admit(store, &permissions, old.as_ref(), new, now, &mut warnings)?;
        if is_patch {
            admission::set_operator_labels(&mut new, &body);
        }
        let status = if old.is_some() { StatusCode::OK } else { StatusCode::CREATED };
        Ok((status, save(store, &target, &permissions, new, now), warnings))
    });
    let (status, object, warnings) = job.await?;
    Ok(if is_scale {
        Json(scale::view(&object)).into_response()
    } else {
        respond(status, &object, &warnings)
    })
}

fn applied(
    target: &Target,
    old: Option<&Object>,
    body: Value,
    now: Time,
) -> Result<Written, Failure> {
    if target.text("fieldManager").is_empty() {
        return Err(Failure::new(400, "a server-side apply needs the parameter fieldManager"));
    }
    let writer = writer(target, now);
    let apply = Apply::new(target.kind, old, body, &writer)?;
    let (mut new, warnings) = read_object(target, apply.merged())?;
    if old.is_none() {
        refuse_chosen_name(&new)?;
    }
    apply.record(&mut new, target.flag("force")?)?;
    Ok((new, warnings))
}

fn updated(target: &Target, old: &Object, body: &Value, now: Time) -> Result<Written, Failure> {
    let subresource = target.subresource.as_deref();
    let mut written = match (target.verb, subresource) {
        ("update", _) => body.clone(),
        (_, Some("scale")) => patch(scale::view(old), Type::Any, body, &target.content_type)?,
        _ => patch(old.to_json(), target.kind.schema(), body, &target.content_type)?,
    };
    if subresource == Some("scale") {
        written = scale::apply(old, &written)?;
    } else if subresource.is_some() {
        let containers = written.pointer_mut("/spec/ephemeralContainers").map(Value::take);
        written = old.to_json();
        written["spec"]["ephemeralContainers"] = containers.unwrap_or_default();
    }
    let (mut new, warnings) = read_object(target, written)?;
    record_update(Some(old), &mut new, &writer(target, now));
    Ok((new, warnings))
}

/// Adding an ephemeral container is like an `exec`, so it has a subresource and a permission of its own.
fn check_ephemeral_containers(
    target: &Target,
    old: Option<&Object>,
    new: &Object,
) -> Result<(), Failure> {
    let [before, after] = [old, Some(new)]
        .map(|it| it.and_then(Pod::of).map_or(0, |pod| pod.spec.ephemeral_containers.len()));
    if before != after && target.subresource.is_none() {
        let problem =
            Problem::new("spec.ephemeralContainers", "can change only through its subresource");
        return Err(Failure::invalid(&new.key(), &[problem.hint("use `kubectl debug`")]));
    }
    Ok(())
}
