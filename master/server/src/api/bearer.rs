//! Reads a request's bearer token.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use drupe_core::authorization;

/// Identifies a bearer token, without holding the token itself.
#[derive(Clone, PartialEq)]
pub struct TokenDigest {
    pub sha256: String,
    /// The name of the Credential that the token claims to belong to.
    pub credential: Option<String>,
}

impl TokenDigest {
    pub fn of(token: &str) -> Self {
        let credential = authorization::credential_name(token).map(Into::into);
        Self { sha256: hex::encode(drupe_wire::sha256(token.as_bytes())), credential }
    }
}

/// Returns the request's bearer token, or an empty string if there is none.
pub fn bearer(headers: &HeaderMap) -> &str {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        .map_or("", |(_, token)| token)
}
