//! The handle through which the pods' workers and the link use the network.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use drupe_wire::assignment::Pod;
use drupe_wire::message::Up;
use drupe_wire::network::{Peer, Subnet};
use tokio::sync::{Mutex, mpsc, watch};

use super::control::{Config, Request};

#[derive(Clone)]
pub struct Network {
    pub(super) tunnel: Arc<str>,
    pub(super) status: watch::Receiver<Status>,
    pub(super) inputs: watch::Sender<Inputs>,
    pub(super) requests: mpsc::Sender<Request>,
    pub(super) messages: Arc<Mutex<mpsc::Receiver<Up>>>,
    /// The latest answers to [`Request::Connect`].
    pub(super) paths: watch::Sender<BTreeMap<Subnet, String>>,
}

#[derive(Clone, PartialEq)]
pub enum Status {
    /// The daemon is starting, or the master has not given the board its subnet yet.
    Starting,
    /// The kernel has this configuration.
    Ready(Arc<Config>),
    Unavailable(String),
}

/// What the daemon's configuration depends on, besides the assignment.
#[derive(Default)]
pub struct Inputs {
    pub is_connected: bool,
    /// Whether `pods` has the containers that ran before the agent started.
    pub has_adopted: bool,
    /// By the pod's uid.
    pub pods: BTreeMap<String, PodState>,
}

#[derive(Default, PartialEq)]
pub struct PodState {
    pub is_ready: bool,
    /// The ports of the board that are forwarded to its containers, those that the runtime has picked too.
    pub ports: Vec<(drupe_wire::assignment::Protocol, u16)>,
    /// The pid of each running container, and its address if it has a network of its own.
    pub containers: BTreeMap<String, (u64, Option<IpAddr>)>,
}

impl Status {
    /// The subnet for new containers, if they can join it.
    pub fn subnet(&self) -> Option<Subnet> {
        if let Self::Ready(config) = self { Some(config.network.subnet) } else { None }
    }

    /// Whether the pod need wait no longer: its rules are in place, or they never will be.
    pub fn is_settled_for(&self, pod: &Pod) -> bool {
        match (self, &pod.network) {
            (_, None) | (Self::Unavailable(_), _) => true,
            (Self::Starting, _) => false,
            (Self::Ready(config), Some(network)) => {
                config.pods.iter().any(|it| it.uid == pod.uid && it.network == *network)
            }
        }
    }

    /// Whether this is the uid of a Service whose former address some container may still use.
    pub fn keeps_former_address(&self, uid: &str) -> bool {
        match self {
            Self::Starting => true,
            Self::Ready(config) => {
                config.former_addresses.iter().any(|(service, _)| service == uid)
            }
            Self::Unavailable(_) => false,
        }
    }
}

impl Network {
    /// The name of the tunnel's interface.
    pub fn tunnel(&self) -> &str {
        &self.tunnel
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.clone()
    }

    /// `None` says that the pod is gone.
    pub fn set_pod(&self, uid: &str, state: Option<PodState>) {
        self.inputs.send_if_modified(|inputs| {
            let is_changed = inputs.pods.get(uid) != state.as_ref();
            inputs.pods.remove(uid);
            inputs.pods.extend(state.map(|state| (uid.into(), state)));
            is_changed
        });
    }

    /// Sets the state of the pods that the runtime already has, unless their workers have set it.
    /// The daemon gets no configuration before this.
    pub fn adopt(&self, pods: impl Iterator<Item = (String, PodState)>) {
        self.inputs.send_modify(|inputs| {
            pods.for_each(|(uid, state)| _ = inputs.pods.entry(uid).or_insert(state));
            inputs.has_adopted = true;
        });
    }

    pub fn set_connected(&self, is_connected: bool) {
        self.inputs.send_if_modified(|it| {
            std::mem::replace(&mut it.is_connected, is_connected) != is_connected
        });
    }

    /// If the queue is full, the message is dropped, and the daemon asks again.
    pub fn introduce(&self, peer: Box<Peer>) {
        _ = self.requests.try_send(Request::Peer(peer));
    }

    /// Waits for the next message to the master.
    pub async fn next_message(&self) -> Option<Up> {
        self.messages.lock().await.recv().await
    }
}
