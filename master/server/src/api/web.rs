//! Serves the web page's files, and refuses cross-site requests to the whole API.

use axum::Router;
use axum::extract::Request;
use axum::http::header::{CONTENT_TYPE, HOST, ORIGIN};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use drupe_model::api::WEB_PATH;
use drupe_model::api::failure::Failure;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "style.css",
    "main.js",
    "api.js",
    "chart.js",
    "dom.js",
    "health.js",
    "pages/add.js",
    "pages/board.js",
    "pages/fleet.js",
    "pages/settings.js",
    "pages/workload.js",
    "pages/workloads.js",
];

/// These headers go on every response, so that even a pod's log opened in a browser is treated as
/// plain text.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let home = get(Redirect::temporary(WEB_PATH));
    FILES.iter().fold(
        Router::new().route("/", home.clone()).route("/ui", home),
        |router, (name, text)| {
            let kind = match name.rsplit('.').next() {
                Some("html") => "text/html; charset=utf-8",
                Some("css") => "text/css",
                Some("svg") => "image/svg+xml",
                _ => "text/javascript",
            };
            router.route(
                &format!("{WEB_PATH}{}", name.trim_end_matches("index.html")),
                get(([(CONTENT_TYPE, kind)], *text)),
            )
        },
    )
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
