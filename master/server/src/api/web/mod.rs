//! Serves the web page and the few endpoints that only it uses, and refuses cross-site requests to
//! the whole API.

mod files;
mod forms;
mod summaries;

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use drupe_core::authorization::{Permissions, unknown_token};
use drupe_model::api::WEB_PATH;
use drupe_model::api::failure::Failure;

use super::connection::ClientConnection;
use super::{Answer, Api, auth};

/// These headers go on every response, so that even a pod's log opened in a browser is treated as
/// plain text. Inline styles are allowed because xterm.js writes its own.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub fn routes() -> Router<Arc<Api>> {
    let home = get(Redirect::temporary(WEB_PATH));
    Router::new()
        .route("/", home.clone())
        .route("/ui", home)
        .route(WEB_PATH, get(async || files::serve("index.html")))
        .route("/ui/api/{name}", get(endpoint).post(endpoint))
        .route("/ui/{*name}", get(async |Path(name): Path<String>| files::serve(&name)))
}

/// Unlike the page's files, its endpoints need a credential.
async fn endpoint(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ClientConnection>,
    Path(name): Path<String>,
    request: Request,
) -> Answer {
    let shared = api.clone();
    let serve = async move |request: Request| -> Answer {
        let (mut head, body) = request.into_parts();
        let user: Permissions = head.extensions.remove().ok_or_else(unknown_token)?;
        match (head.method, &*name) {
            (Method::GET, "overview") => summaries::overview(&api, user).await,
            (Method::GET, "pods") => summaries::pods(&api, user, head.uri.query()).await,
            (Method::GET, "values") => summaries::values(&api, user, head.uri.query()).await,
            (Method::POST, "convert") => forms::convert(body).await,
            (Method::POST, "card") => forms::check_card(body).await,
            _ => Err(Failure::new(404, format!("Drupe has nothing at {}", head.uri.path())).into()),
        }
    };
    auth::as_user(shared, connection, request, async move |it| serve(it).await.into_response())
        .await
}

/// Detects a cross-site request by the headers that browsers add. Another site may only link to the
/// page.
fn is_from_another_site(request: &Request) -> bool {
    let header = |name: &str| request.headers().get(name).map(HeaderValue::as_bytes);
    let is_link = request.method() == Method::GET
        && header("sec-fetch-dest") == Some(b"document")
        && ["/", "/ui", WEB_PATH].contains(&request.uri().path());
    // Some WebSocket libraries also send an origin, with either scheme, so compare only the host.
    let is_own = |origin: &[u8]| {
        let host = origin.strip_prefix(b"https://").or(origin.strip_prefix(b"http://"));
        host.is_some() && host == header(HOST.as_str())
    };
    header(ORIGIN.as_str()).is_some_and(|origin| !is_own(origin))
        || !is_link && matches!(header("sec-fetch-site"), Some(b"cross-site" | b"same-site"))
}

pub async fn guard(request: Request, next: Next) -> Response {
    let mut response = if is_from_another_site(&request) {
        super::ApiError(Failure::new(403, "requests from other sites are refused")).into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
