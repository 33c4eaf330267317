//! What the tasks of one pod share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use drupe_wire::assignment::Pod;
use drupe_wire::message::Event;
use drupe_wire::text::sanitize;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tracing::{Instrument, info, warn};

use crate::reconcile::plan::Failure;
use crate::runtime::{Engine, Error};
use crate::services::Directory;
use crate::state::{Desired, Outbox};

/// The assigned pod, or nothing once it is no longer assigned.
pub type Goal = Option<Arc<Pod>>;

pub struct Worker {
    pub uid: String,
    pub engine: Arc<Engine>,
    pub outbox: Outbox,
    pub desired: watch::Receiver<Desired>,
    pub directory: watch::Sender<Directory>,
    /// Says that the pod's containers may have changed.
    pub nudge: Arc<Notify>,
    /// The runtime sends no events, so the worker must see for itself that a container ends.
    pub watches_exits: Arc<AtomicBool>,
}

impl Worker {
    /// Logs it here, and queues it for the master.
    pub fn tell(&self, warning: bool, reason: &str, message: &str) {
        let message = sanitize(message);
        if warning {
            warn!(reason, "{message}")
        } else {
            info!(reason, "{message}")
        }
        self.outbox.push_event(Event {
            pod: self.uid.clone(),
            warning,
            reason: reason.into(),
            message,
        });
    }
}

/// Ends when it is dropped.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work.in_current_span()))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) fn failure(reason: &'static str) -> impl Fn(Error) -> Failure {
    move |error| Failure { reason, message: sanitize(&error.to_string()) }
}
