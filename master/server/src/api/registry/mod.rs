//! The OCI distribution API, with which podman, docker and skopeo push and pull images.
//!
//! A repository's name starts with a namespace. The password is a bearer token of the API, and the
//! permissions are those on the namespace's Images.

mod blobs;
mod manifests;
mod repository;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use drupe_core::authorization::unknown_token;
use drupe_model::api::failure::Failure;
use drupe_model::api::registry::PATH;
use serde_json::json;

pub use self::blobs::Uploads;
use self::repository::Repository;
use super::connection::ClientConnection;
use super::{Answer, Api, ApiError, auth};

const DIGEST_HEADER: &str = "docker-content-digest";

pub fn routes() -> Router<Arc<Api>> {
    let paths = [PATH.into(), format!("{PATH}/"), format!("{PATH}/{{*path}}")];
    paths.iter().fold(Router::new(), |router, path: &String| router.route(path, any(serve)))
}

async fn serve(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ClientConnection>,
    mut request: Request,
) -> Response {
    if let Some(bearer) = password_as_bearer(request.headers()) {
        request.headers_mut().insert(AUTHORIZATION, bearer);
    }
    let (shared, path) = (api.clone(), request.uri().path().to_owned());
    let own_path = path.clone();
    let serve = async move |request| {
        dispatch(api, request).await.unwrap_or_else(|it| refusal(it, &own_path))
    };
    let mut response = auth::as_user(shared, connection, request, serve)
        .await
        .unwrap_or_else(|it| refusal(it, &path));
    response
        .headers_mut()
        .insert("docker-distribution-api-version", HeaderValue::from_static("registry/2.0"));
    response
}

fn password_as_bearer(headers: &HeaderMap) -> Option<HeaderValue> {
    let encoded = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?;
    let login = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    format!("Bearer {}", login.split_once(':')?.1.trim()).try_into().ok()
}

fn refusal(ApiError(failure): ApiError, path: &str) -> Response {
    let code = match (failure.code, path.contains("/manifests/")) {
        (401, _) => "UNAUTHORIZED",
        (403 | 507, _) => "DENIED",
        (404, true) => "MANIFEST_UNKNOWN",
        (404, false) if path.contains("/uploads/") => "BLOB_UPLOAD_UNKNOWN",
        (404, false) if path.contains("/blobs/") => "BLOB_UNKNOWN",
        (404, false) => "NAME_UNKNOWN",
        (405, _) => "UNSUPPORTED",
        (429, _) => "TOOMANYREQUESTS",
        (_, true) => "MANIFEST_INVALID",
        (_, false) => "BLOB_UPLOAD_INVALID",
    };
    // Clients retry after a 5xx, and show no message of it.
    let status = StatusCode::from_u16(if failure.code == 507 { 403 } else { failure.code });
    let challenge = (failure.code == 401).then_some([(WWW_AUTHENTICATE, "Basic realm=\"Drupe\"")]);
    let mut body = failure.to_json();
    body["errors"] = json!([{ "code": code, "message": failure.message }]);
    (status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), challenge, Json(body)).into_response()
}

async fn dispatch(api: Arc<Api>, mut request: Request) -> Answer {
    let permissions = request.extensions_mut().remove().ok_or_else(unknown_token)?;
    let (path, method) =
        (request.uri().path()[PATH.len()..].trim_matches('/').to_owned(), request.method().clone());
    let is_read = matches!(method, Method::GET | Method::HEAD);
    let steps = Vec::from_iter(path.split('/'));
    let open = async |name: &[&str], verb| {
        Repository::open(api.clone(), permissions, &name.join("/"), verb).await
    };
    match (&steps[..], method) {
        ([""], _) if is_read => Ok(Json(json!({})).into_response()),
        ([name @ .., "blobs", "uploads"], Method::POST) => {
            blobs::begin(open(name, "create").await?, request).await
        }
        ([name @ .., "blobs", "uploads", id], _) => {
            blobs::resume(open(name, "create").await?, id, request).await
        }
        ([name @ .., "blobs", digest], _) if is_read => {
            let mut opened = open(name, "get").await;
            // A push starts with a HEAD, whose answer has no body. Its next request shows the cause.
            if let Err(refusal @ Failure { code: 403, .. }) = &mut opened
                && request.method() == Method::HEAD
            {
                refusal.code = 404;
            }
            blobs::read(opened?, digest, request.headers())
        }
        ([name @ .., "manifests", reference], _) if is_read => {
            manifests::read(open(name, "get").await?, reference).await
        }
        ([name @ .., "manifests", reference], Method::PUT) => {
            manifests::write(open(name, "create").await?, reference, request).await
        }
        ([name @ .., "tags", "list"], _) if is_read => {
            Ok(manifests::tags(&open(name, "list").await?, request.uri()))
        }
        (_, Method::DELETE) => {
            Err(Failure::new(405, "delete an image with `drupe delete image`").into())
        }
        _ => Err(Failure::new(404, "the registry has nothing at that path").into()),
    }
}

fn parameter(uri: &axum::http::Uri, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
