//! Follows the runtime's events.

use bytes::Bytes;
use hyper::Method;

use crate::runtime::api::{Error, Event, Lines, PATIENCE, new_request, query};
use crate::runtime::handle::Engine;
use crate::runtime::names::pod_of;

impl Engine {
    pub async fn changes(&self) -> Result<Changes, Error> {
        let path = query("/events", &[("filters", r#"{"type":["container"]}"#)]);
        Ok(Changes(Lines::new(
            self.api.open(new_request(Method::GET, &path), Bytes::new(), PATIENCE).await?,
        )))
    }
}

/// The runtime's events, boiled down to which pod needs another look.
pub struct Changes(Lines);

impl Changes {
    /// The uid of the next such pod, or `None` once the runtime has hung up.
    pub async fn next(&mut self) -> Option<String> {
        loop {
            let event: Event = self.0.next().await.ok()??;
            // Each probe by command would otherwise cause a look.
            if event.action.starts_with("exec") {
                continue;
            }
            // Not every event of Podman's carries the labels, but all carry the name.
            if let Some(uid) = pod_of(&event.actor.attributes.name) {
                return Some(uid.into());
            }
        }
    }
}
