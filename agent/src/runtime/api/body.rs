//! Encodes request bodies, and reads response bodies whole or a line at a time.

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{Error, invalid_response};

const MAX_ANSWER_BYTES: usize = 4 * 1024 * 1024;

pub fn to_json(body: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(body).map_err(invalid_response)
}

pub fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(invalid_response)
}

pub(super) async fn collect(body: Incoming) -> Result<Bytes, Error> {
    Ok(Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(invalid_response)?.to_bytes())
}

pub async fn next_data(body: &mut Incoming) -> Result<Option<Bytes>, Error> {
    let frame = body.frame().await.transpose().map_err(invalid_response)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Reads a response that has one JSON value on each line.
pub struct Lines {
    body: Incoming,
    unread: Vec<u8>,
}

impl Lines {
    pub fn new(body: Incoming) -> Self {
        Self { body, unread: Vec::new() }
    }

    /// Returns the next line, or `None` at the end. A line that cannot be parsed reads as the
    /// default. This method is cancel safe.
    pub async fn next<T: DeserializeOwned + Default>(&mut self) -> Result<Option<T>, Error> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return Ok(Some(serde_json::from_slice(&line).unwrap_or_default()));
            }
            if self.unread.len() > MAX_ANSWER_BYTES {
                return Err(invalid_response("a line is too long"));
            }
            match next_data(&mut self.body).await? {
                Some(data) => self.unread.extend(data),
                None => return Ok(None),
            }
        }
    }
}
