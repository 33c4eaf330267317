//! All that the master remembers about the network. None of it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use drupe_model::kinds::network_policy::Direction;
use drupe_model::rollout::REVISION_LABEL;
use drupe_model::{Change, Kind, Node, Object, Pod, Service};
use drupe_wire::assignment::Assigned;
use drupe_wire::message::Down;
use drupe_wire::network::{Endpoint, Key, Lookup, Name, PeerRequest, PodNetwork};
use drupe_wire::{encode, limits};
use smol_str::SmolStr;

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
    namespaces: BTreeSet<SmolStr>,
    have_public_names_changed: bool,
    /// Whether any Service or policy has ever told a workload's revisions apart.
    are_revisions_selected: bool,
}

/// The network's part of one board's assignment.
#[derive(Default)]
pub struct BoardNetwork<'a> {
    pub items: Vec<Bytes>,
    /// Whether a Service or a stack has one of the board's pods. If not, `items` do not depend on those.
    pub has_backends: bool,
    /// By the pod's uid.
    pub pods: BTreeMap<&'a str, PodNetwork>,
}

/// The boards whose assignments must be built again.
#[derive(Default)]
pub struct Outdated {
    pub is_everything: bool,
    pub boards: BTreeSet<SmolStr>,
    /// The boards for which only [`BoardNetwork::items`] may have changed.
    pub names: BTreeSet<SmolStr>,
}

impl NetworkState {
    pub fn new(store: &Store, now: Instant) -> Self {
        let mut selectors =
            [Kind::Service, Kind::NetworkPolicy].into_iter().flat_map(|it| store.list(it, None));
        Self {
            end_of_grace: Some(now + RECONNECT_GRACE),
            are_revisions_selected: selectors.any(selects_revisions),
            ..Self::default()
        }
    }

    /// Whether some board has been told of the pod as the backend of a name.
    pub fn is_backend(&self, pod: &Pod, store: &Store) -> bool {
        self.directory.is_backend(pod, store)
    }

    /// Whether two versions of a pod give the same [`BoardNetwork`]. That is so for most updates.
    pub fn is_alike(&self, old: &Pod, new: &Pod) -> bool {
        let [before, after] = [old, new].map(|pod| {
            let (metadata, spec) = (&pod.metadata, pod.running_spec());
            let is_selectable =
                |(key, _): &(&String, _)| self.are_revisions_selected || *key != REVISION_LABEL;
            (
                (
                    metadata.controller(),
                    metadata.is_deleted(),
                    pod.is_finished(),
                    &pod.status.addresses,
                ),
                (spec.host_network, &spec.hostname, &spec.subdomain, spec.containers.len()),
                metadata.labels.iter().filter(is_selectable),
                spec.all_containers().map(|it| (&it.name, &it.ports, &it.compose)),
            )
        });
        (before.0, before.1) == (after.0, after.1) && before.2.eq(after.2) && before.3.eq(after.3)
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
    ) -> Vec<(SmolStr, Down)> {
        self.peers.introduce(node, request, store, now)
    }

    pub fn endpoints(&self, service: &Service, node: &Node, store: &Store) -> Vec<Endpoint> {
        self.directory.endpoints(service, node, store)
    }

    pub fn observe(&mut self, change: &Change) {
        self.directory.observe(change);
        self.peers.observe(change);
        self.are_revisions_selected |= selects_revisions(change.object());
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
        messages: &mut Vec<(SmolStr, Down)>,
    ) -> Outdated {
        let mut outdated = Outdated::default();
        self.directory.update(store, &mut outdated.names);
        if self.end_of_grace.take_if(|end| *end <= now).is_some() {
            self.directory.finish_start(store, &mut outdated.names);
        }
        messages.extend(self.peers.update(store, now));
        for namespace in std::mem::take(&mut self.namespaces) {
            outdated.boards.extend(store.nodes_with_pods_in(&namespace));
        }
        if std::mem::take(&mut self.have_public_names_changed) {
            outdated.names.extend(store.public_nodes().map(|node| node.metadata.name.clone()));
        }
        if !std::mem::replace(&mut self.is_fleet_current, true) {
            let fleet = FleetNetwork::new(self.secret, store);
            outdated.is_everything = std::mem::replace(&mut self.fleet, fleet) != self.fleet;
        }
        outdated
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
        let has_backends = pods
            .iter()
            .any(|pod| pod.spec.is_stack() || store.services_selecting(pod).next().is_some());
        BoardNetwork { items, has_backends, pods: policy::compile(pods, store).0 }
    }
}

fn selects_revisions(object: &Object) -> bool {
    match object {
        Object::Service(service) => service.spec.selector.contains_key(REVISION_LABEL),
        Object::NetworkPolicy(policy) => {
            let rules =
                [Direction::Ingress, Direction::Egress].into_iter().flat_map(|it| policy.rules(it));
            let peers = rules.flat_map(|(peers, _)| peers).flat_map(|peer| &peer.pod_selector);
            let selectors = peers.chain(&policy.spec.pod_selector);
            selectors.flat_map(|it| it.requirements()).any(|it| it.key == REVISION_LABEL)
        }
        _ => false,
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
