//! Reads a request's bearer token.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;

/// Returns the request's bearer token, or an empty string if there is none.
pub fn bearer(headers: &HeaderMap) -> &str {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        .map_or("", |(_, token)| token)
}
