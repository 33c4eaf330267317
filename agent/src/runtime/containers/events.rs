//! Follows the runtime's events.

use bytes::Bytes;
use hyper::Method;

use crate::runtime::api::{Error, Event, Lines, TIMEOUT, new_request, query};
use crate::runtime::handle::Runtime;
use crate::runtime::names::pod_of;

impl Runtime {
    pub async fn changes(&self) -> Result<Changes, Error> {
        let path = query("/events", &[("filters", r#"{"type":["container"]}"#)]);
        Ok(Changes(Lines::new(
            self.api.open(new_request(Method::GET, &path), Bytes::new(), TIMEOUT).await?,
        )))
    }
}

/// The runtime's events, reduced to the pods whose containers have changed.
pub struct Changes(Lines);

impl Changes {
    /// Returns the uid of the next pod that changed, or `None` once the runtime has closed the
    /// stream.
    pub async fn next(&mut self) -> Option<String> {
        loop {
            let event: Event = self.0.next().await.ok()??;
            // Skip exec events, or every exec probe would wake the worker.
            if event.action.starts_with("exec") {
                continue;
            }
            // Find the pod by the container's name, because some of Podman's events have no labels.
            if let Some(uid) = pod_of(&event.actor.attributes.name) {
                return Some(uid.into());
            }
        }
    }
}
