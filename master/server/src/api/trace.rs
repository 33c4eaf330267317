//! Gives each request a span, and logs its response at the debug level.

use std::time::Instant;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use tracing::{Instrument, debug, debug_span, field};

/// The query is never logged, because it can hold the command of an `exec`. `auth` fills in `user`.
pub async fn request(request: Request, next: Next) -> Response {
    let span = debug_span!(
        "request",
        method = %request.method(),
        path = loggable(request.uri().path()),
        user = field::Empty,
    );
    let start = Instant::now();
    let response = next.run(request).instrument(span.clone()).await;
    span.in_scope(
        || debug!(status = response.status().as_u16(), elapsed = ?start.elapsed(), "responded"),
    );
    response
}

/// Cuts off the end of a path that may hold a secret. A download's path has the board's ticket, and
/// a user may type a whole token in place of its name.
fn loggable(path: &str) -> &str {
    let prefixes =
        [drupe_wire::upgrade::PATH, drupe_wire::images::FILES_PATH, "/tokens", "/credentials"];
    let ends = prefixes.iter().filter_map(|prefix| Some(path.find(prefix)? + prefix.len()));
    &path[..ends.min().unwrap_or(path.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tickets_and_tokens_are_cut_from_paths() {
        assert_eq!(loggable("/api/v1/nodes/pi"), "/api/v1/nodes/pi");
        assert_eq!(loggable("/releases/v1/pi/0123abcd"), "/releases/v1");
        assert_eq!(loggable("/apis/drupe.io/v1/tokens/drupe1-abc"), "/apis/drupe.io/v1/tokens");
    }
}
