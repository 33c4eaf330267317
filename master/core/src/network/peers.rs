//! Introduces boards to each other, and tells a board when one that it knows has changed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use drupe_model::{Change, Kind, Node, Object, Pod};
use drupe_wire::limits;
use drupe_wire::message::Down;
use drupe_wire::network::{Peer, PeerPod, PeerRequest, Subnet};
use smol_str::SmolStr;

use super::policy;
use crate::store::Store;

/// A board that still uses a peer asks about it again sooner than this. After it, the board is told
/// only of the peer's deletion.
const INTEREST: Duration = Duration::from_secs(15 * 60);

type Messages = Vec<(SmolStr, Down)>;

#[derive(Default)]
pub struct Peers {
    /// When a board was last introduced to a peer, keyed by the peer and then the board.
    introduced: BTreeMap<(Subnet, Subnet), Instant>,
    /// The peers that each board has been introduced to, the oldest first.
    known: BTreeMap<Subnet, VecDeque<Subnet>>,
    /// The boards whose key or addresses have changed.
    changed: BTreeSet<Subnet>,
    /// The nodes whose pods may have joined or left a group.
    regrouped: BTreeSet<SmolStr>,
    relabelled_namespaces: BTreeSet<SmolStr>,
    /// Whether a changed pod belongs to a stack with networks, which has a group without a policy.
    has_stack_changed: bool,
}

impl Peers {
    /// Answers a board's request, and wakes the other board if the request asks for that.
    pub fn introduce(
        &mut self,
        node: &str,
        request: PeerRequest,
        store: &Store,
        now: Instant,
    ) -> Messages {
        let Some((node, own)) =
            store.find::<Node>("", node).and_then(|it| Some((it, it.subnet()?)))
        else {
            return Vec::new();
        };
        let mut messages = vec![message(node, describe(request.subnet, node, store))];
        if let Some(other) = store.node_with(request.subnet).filter(|it| it.network_key().is_some())
        {
            self.remember(request.subnet, own, now);
            if request.wakes && request.subnet != own && other.is_connected() {
                self.remember(own, request.subnet, now);
                messages
                    .push(message(other, Peer { is_calling: true, ..describe(own, other, store) }));
            }
        }
        messages
    }

    fn remember(&mut self, peer: Subnet, board: Subnet, now: Instant) {
        if self.introduced.insert((peer, board), now).is_none() {
            let known = self.known.entry(board).or_default();
            known.push_back(peer);
            if known.len() > limits::PEERS
                && let Some(oldest) = known.pop_front()
            {
                self.introduced.remove(&(oldest, board));
            }
        }
    }

    pub fn observe(&mut self, change: &Change) {
        if self.introduced.is_empty() {
            return;
        }
        match change.object() {
            Object::Node(_) => {
                let (old, new) = change.sides::<Node>();
                let [before, after] = [old, new].map(|node| {
                    node.map(|it| (&it.spec.pod_cidr, &it.status.network, it.tunnel_addresses()))
                });
                self.changed.extend(old.and_then(Node::subnet).filter(|_| before != after));
            }
            Object::Pod(pod) => {
                let (old, new) = change.sides::<Pod>();
                let [before, after] = [old, new].map(|pod| {
                    pod.map(|it| {
                        (
                            &it.metadata.labels,
                            it.metadata.generation,
                            &it.status.addresses,
                            it.is_finished(),
                        )
                    })
                });
                if before != after {
                    self.regrouped.extend(pod.node().map(Into::into));
                    self.has_stack_changed |= pod.spec.has_stack_networks();
                }
            }
            Object::Namespace(it) => {
                _ = self.relabelled_namespaces.insert(it.metadata.name.clone())
            }
            _ => {}
        }
    }

    /// Returns the messages that the observed changes call for.
    pub fn update(&mut self, store: &Store, now: Instant) -> Messages {
        let mut nodes = std::mem::take(&mut self.regrouped);
        for namespace in std::mem::take(&mut self.relabelled_namespaces) {
            nodes.extend(store.nodes_with_pods_in(&namespace));
        }
        if !std::mem::take(&mut self.has_stack_changed) && store.count(Kind::NetworkPolicy) == 0
            || self.introduced.is_empty()
        {
            nodes.clear();
        }
        let changed = std::mem::take(&mut self.changed);
        let regrouped =
            BTreeSet::from_iter(nodes.iter().filter_map(|it| store.peek::<Node>("", it)?.subnet()));
        let mut messages = Vec::new();
        for &peer in changed.union(&regrouped) {
            let is_gone = store.node_with(peer).is_none();
            for (&(_, board), since) in
                self.introduced.range((peer, Subnet(0))..=(peer, Subnet(u32::MAX)))
            {
                let is_interested = is_gone || now < *since + INTEREST;
                let Some(node) =
                    store.node_with(board).filter(|it| is_interested && it.is_connected())
                else {
                    continue;
                };
                if changed.contains(&peer) || !groups(node, store).is_empty() {
                    messages.push(message(node, describe(peer, node, store)));
                }
            }
            if is_gone {
                for other in self.known.remove(&peer).into_iter().flatten() {
                    self.introduced.remove(&(other, peer));
                }
            }
        }
        messages
    }
}

fn message(to: &Node, peer: Peer) -> (SmolStr, Down) {
    (to.metadata.name.clone(), Down::Peer(peer.into()))
}

fn live_pods<'a>(node: &Node, store: &'a Store) -> Vec<&'a Pod> {
    store.pods_on(&node.metadata.name).filter(|pod| !pod.is_finished()).collect()
}

fn groups(node: &Node, store: &Store) -> policy::Groups {
    policy::compile(&live_pods(node, store), store).1
}

/// Describes the board that has the subnet, for `reader`.
fn describe(subnet: Subnet, reader: &Node, store: &Store) -> Peer {
    let Some(node) = store.node_with(subnet) else { return Peer { subnet, ..Peer::default() } };
    let groups = groups(reader, store);
    let pods = live_pods(node, store).into_iter().map(|pod| PeerPod {
        addresses: pod.status.addresses.iter().filter_map(|it| it.ip).collect(),
        groups: groups.of(pod, store),
    });
    let mut peer = Peer {
        subnet,
        node: node.metadata.name.to_string(),
        key: node.network_key(),
        addresses: node.tunnel_addresses(),
        pods: pods.filter(|pod| !pod.groups.is_empty()).collect(),
        is_calling: false,
    };
    // A pod that is left out is in no group, so rules only deny it more.
    while drupe_wire::encode(&peer).len() > limits::OFFER_BYTES {
        peer.pods.truncate(peer.pods.len() / 2);
    }
    peer
}
