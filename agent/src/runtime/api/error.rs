//! The ways in which a call to the runtime fails.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use drupe_wire::text::sanitize;
use hyper::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {}: {cause}", socket.display())]
    Unreachable { socket: PathBuf, cause: String },
    #[error("the runtime made no progress for {} s", .0.as_secs())]
    Stalled(Duration),
    #[error("the runtime's response is invalid: {0}")]
    InvalidResponse(String),
    #[error("{message}")]
    Refused { status: StatusCode, message: String },
    /// Something that the container needs on the board is missing or unusable.
    #[error("{0}")]
    Precondition(String),
}

impl Error {
    pub(crate) fn refused(status: StatusCode, message: &str) -> Self {
        Self::Refused { status, message: sanitize(message) }
    }

    pub(crate) fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }
}

pub fn invalid_response(cause: impl ToString) -> Error {
    Error::InvalidResponse(cause.to_string())
}

pub fn ignore_not_found(result: Result<Bytes, Error>) -> Result<(), Error> {
    match result {
        Err(error) if !error.is(StatusCode::NOT_FOUND) => Err(error),
        _ => Ok(()),
    }
}
