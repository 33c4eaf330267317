//! Reads a request's bearer token.

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

const PROTOCOL_PREFIX: &str = "base64url.bearer.authorization.k8s.io.";

/// Returns the request's bearer token, or an empty string if there is none.
pub fn bearer(headers: &HeaderMap) -> String {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let header = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"));
    header.map(|(_, token)| token.into()).or_else(|| in_protocols(headers)).unwrap_or_default()
}

/// Returns the token among a WebSocket's protocols. A browser cannot set a WebSocket's headers, so
/// Kubernetes accepts a token there.
fn in_protocols(headers: &HeaderMap) -> Option<String> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|it| it.to_str().ok());
    let mut protocols = lists.flat_map(|list| list.split(','));
    let encoded = protocols.find_map(|it| it.trim().strip_prefix(PROTOCOL_PREFIX))?;
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}
