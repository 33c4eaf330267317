//! The desired state: the assignment, decoded into pods, Services and orders.

use drupe_wire::network::{Name, Network};
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use drupe_wire::assignment::{Assigned, Erasure, LogLevel, Pod};
use drupe_wire::board_settings;
use drupe_wire::sync::{Digest, Set};
use drupe_wire::upgrade::Order;
use tracing::warn;

#[derive(Default)]
pub struct Desired {
    pub pods: BTreeMap<String, Arc<Pod>>,
    pub network: Option<Network>,
    pub names: Vec<Name>,
    /// Whether an agent of level 1 saved the assignment, and served Services from it.
    pub has_proxied_services: bool,
    pub blobs: BTreeMap<Digest, Bytes>,
    pub orders: Orders,
    pub erasures: Vec<Erasure>,
    pub log_level: Option<LogLevel>,
    /// Whether the whole assignment was read. If it was not, pods that are missing from `pods` must
    /// be left running.
    pub is_complete: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct Orders {
    pub upgrades: Vec<Order>,
    /// Reboot if this is the id of the current boot.
    pub reboot: Option<String>,
    pub settings: board_settings::Order,
}

impl From<Option<&Set>> for Desired {
    fn from(assignment: Option<&Set>) -> Self {
        let mut desired = Self { is_complete: assignment.is_some(), ..Self::default() };
        for item in assignment.into_iter().flat_map(Set::items) {
            match drupe_wire::tree::decode(item) {
                Ok(Assigned::Pod(pod)) => _ = desired.pods.insert(pod.uid.clone(), Arc::from(pod)),
                Ok(Assigned::Blob(blob)) => _ = desired.blobs.insert(Digest::of(&blob), blob),
                Ok(Assigned::Network(network)) => desired.network = Some(*network),
                Ok(Assigned::Name(name)) => desired.names.push(*name),
                // The assignment that an agent of level 1 saved has these, until the master sends the next.
                Ok(Assigned::ProxiedService(_)) => desired.has_proxied_services = true,
                Ok(Assigned::Upgrade(order)) => desired.orders.upgrades.push(*order),
                Ok(Assigned::Erase(erasure)) => desired.erasures.push(erasure),
                Ok(Assigned::Reboot(boot)) => desired.orders.reboot = Some(boot),
                Ok(Assigned::LogLevel(level)) => desired.log_level = Some(level),
                Ok(Assigned::Settings(order)) => desired.orders.settings = order,
                Err(error) => {
                    warn!(%error, "this agent cannot read part of its assignment; upgrade the agent");
                    desired.is_complete = false;
                }
            }
        }
        desired
    }
}

impl Desired {
    /// Returns the pod, unless it is unassigned, deleted or finished.
    pub fn live(&self, uid: &str) -> Option<&Pod> {
        self.pods.get(uid).map(|pod| &**pod).filter(|pod| !pod.deleted && !pod.finished)
    }

    pub fn join(&self, pieces: &[Digest]) -> Option<Vec<u8>> {
        let pieces = pieces.iter().map(|digest| Some(&**self.blobs.get(digest)?));
        Some(pieces.collect::<Option<Vec<_>>>()?.concat())
    }
}
