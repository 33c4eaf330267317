//! All that the master remembers about the network. None of it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use drupe_model::{Change, Node, Object, Pod, Service};
use drupe_wire::assignment::Assigned;
use drupe_wire::message::Down;
use drupe_wire::network::{Endpoint, Key, Lookup, Name, PeerRequest, PodNetwork};
use drupe_wire::{encode, limits};

use super::directory::Directory;
use super::fleet::FleetNetwork;
use super::peers::Peers;
use super::policy;
use crate::store::Store;

/// How long boards have to reconnect to a master that has just started, before their pods stop
/// counting as ready backends.
const RECONNECT_GRACE: Duration = Duration::from_secs(90);
const MAX_NAMES: usize = 2 * limits::LOOKUPS;
const MAX_NAME_BYTES: usize = 1024 * 1024;

#[derive(Default)]
pub struct NetworkState {
    directory: Directory,
    peers: Peers,
    fleet: FleetNetwork,
    secret: Key,
    is_fleet_current: bool,
    end_of_grace: Option<Instant>,
    /// The namespaces whose policies or labels have changed.
    namespaces: BTreeSet<String>,
    have_public_names_changed: bool,
}

/// The network's part of one board's assignment.
#[derive(Default)]
pub struct BoardNetwork<'a> {
    pub items: Vec<Bytes>,
    /// By the pod's uid.
    pub pods: BTreeMap<&'a str, PodNetwork>,
}

/// The boards whose assignments must be built again.
pub enum Outdated {
    All,
    Some(BTreeSet<String>),
}

impl NetworkState {
    pub fn new(now: Instant) -> Self {
        Self { end_of_grace: Some(now + RECONNECT_GRACE), ..Self::default() }
    }

    pub fn set_secret(&mut self, secret: Key) {
        (self.secret, self.is_fleet_current) = (secret, false);
    }

    /// Returns whether the lookups differ from the board's earlier ones.
    pub fn set_lookups(&mut self, node: &str, lookups: Vec<Lookup>) -> bool {
        self.directory.set_lookups(node, lookups)
    }

    pub fn introduce(
        &mut self,
        node: &str,
        request: PeerRequest,
        store: &Store,
        now: Instant,
    ) -> Vec<(String, Down)> {
        self.peers.introduce(node, request, store, now)
    }

    pub fn endpoints(&self, service: &Service, node: &Node, store: &Store) -> Vec<Endpoint> {
        self.directory.endpoints(service, node, store)
    }

    pub fn observe(&mut self, change: &Change) {
        self.directory.observe(change);
        self.peers.observe(change);
        self.is_fleet_current &= !FleetNetwork::depends_on(change);
        match change.object() {
            Object::NetworkPolicy(it) => _ = self.namespaces.insert(it.metadata.namespace.clone()),
            Object::Namespace(it) if change.old.is_some() => {
                _ = self.namespaces.insert(it.metadata.name.clone())
            }
            Object::Ingress(_) | Object::Service(_) => self.have_public_names_changed = true,
            _ => {}
        }
    }

    /// Applies the observed changes, and adds the messages that they call for to `messages`.
    pub fn update(
        &mut self,
        store: &Store,
        now: Instant,
        messages: &mut Vec<(String, Down)>,
    ) -> Outdated {
        let mut outdated = BTreeSet::new();
        self.directory.update(store, &mut outdated);
        if self.end_of_grace.take_if(|end| *end <= now).is_some() {
            self.directory.finish_start(store, &mut outdated);
        }
        messages.extend(self.peers.update(store, now));
        for namespace in std::mem::take(&mut self.namespaces) {
            outdated.extend(store.nodes_with_pods_in(&namespace));
        }
        if std::mem::take(&mut self.have_public_names_changed) {
            outdated.extend(store.public_nodes().map(|node| node.metadata.name.clone()));
        }
        if !std::mem::replace(&mut self.is_fleet_current, true) {
            let fleet = FleetNetwork::new(self.secret, store);
            if std::mem::replace(&mut self.fleet, fleet) != self.fleet {
                return Outdated::All;
            }
        }
        Outdated::Some(outdated)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.end_of_grace
    }

    /// `pods` are the board's unfinished pods.
    pub fn for_board<'a>(
        &mut self,
        node: &Node,
        pods: &[&'a Pod],
        store: &Store,
    ) -> BoardNetwork<'a> {
        let Some(network) = self.fleet.for_board(node) else { return BoardNetwork::default() };
        let names = self.directory.names_for(node, pods, store).into_iter().take(MAX_NAMES);
        let mut bytes = 0;
        let names = names.map(encode_within_limit).take_while(|item| {
            bytes += item.len();
            bytes <= MAX_NAME_BYTES
        });
        let items = names.chain([encode(&Assigned::Network(network.into()))]).collect();
        BoardNetwork { items, pods: policy::compile(pods, store).0 }
    }
}

/// A Service with hundreds of both ports and endpoints loses some of its endpoints.
fn encode_within_limit(mut name: Name) -> Bytes {
    loop {
        let assigned = Assigned::Name(name.into());
        let item = encode(&assigned);
        let Assigned::Name(same) = assigned else { return item };
        name = *same;
        match name.service.as_mut().map(|service| &mut service.endpoints) {
            Some(endpoints) if item.len() > limits::ITEM_BYTES && !endpoints.is_empty() => {
                endpoints.truncate(endpoints.len() / 2);
            }
            _ => return item,
        }
    }
}
