//! Reads a request's bearer token.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use drupe_core::authorization;

/// What is known of a bearer token, without the token.
#[derive(Clone, PartialEq)]
pub struct TokenDigest {
    pub sha256: String,
    /// The name of the one that it claims to be.
    pub credential: Option<String>,
}

impl TokenDigest {
    pub fn of(token: &str) -> Self {
        let credential = authorization::credential_name(token).map(Into::into);
        Self { sha256: hex::encode(drupe_wire::sha256(token.as_bytes())), credential }
    }
}

/// Empty if there is none.
pub fn bearer(headers: &HeaderMap) -> &str {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        .map_or("", |(_, token)| token)
}
