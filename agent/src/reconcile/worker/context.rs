//! What the tasks of one pod share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use drupe_wire::assignment::Pod;
use drupe_wire::message::Event;
use drupe_wire::report::PodStatus;
use drupe_wire::text::sanitize;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tracing::{Instrument, info, warn};

use crate::network::Network;
use crate::reconcile::plan::Failure;
use crate::runtime::{Error, Runtime};
use crate::state::{Desired, Outbox};

/// The assigned pod, or `None` once the pod is no longer assigned.
pub type Goal = Option<Arc<Pod>>;

pub struct Worker {
    pub uid: String,
    pub runtime: Arc<Runtime>,
    pub outbox: Outbox,
    pub desired: watch::Receiver<Desired>,
    pub network: Network,
    /// Wakes the worker when the pod's containers may have changed.
    pub wake: Arc<Notify>,
    /// Whether the worker must watch for exits itself, because the runtime sends no events.
    pub watches_exits: Arc<AtomicBool>,
    /// For a pod that has a schedule, the latest status and the goal that it is about.
    pub statuses: watch::Sender<(Goal, PodStatus)>,
}

impl Worker {
    /// Logs an event for the pod, and queues it for the master.
    pub fn record_event(&self, warning: bool, reason: &str, message: &str) {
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

/// A task that is aborted when this handle is dropped.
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
