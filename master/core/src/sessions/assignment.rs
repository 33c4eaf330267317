//! Builds a board's assignment: its pods, their files, its part of the network, and the
//! commands for the board itself.
//!
//! The master keeps only the digests of what it has sent. A pod that has not changed is not
//! rendered again, unless the board turns out to lack it.

use super::proxied_services::{self, SERVICES};
use super::rendering::render_pod;
use crate::fair_share::interleave_namespaces;
use crate::network::addresses::{self, ADDRESSES_PER_BOARD};
use crate::network::{BoardNetwork, NetworkState, policy};
use drupe_wire::level::Feature;
use drupe_wire::network::PodNetwork;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use drupe_model::{BoardSettings, Node, Pod, Time};
use drupe_wire::assignment::{self as wire, Assigned};
use drupe_wire::sync::{Digest, Sender, Set};
use drupe_wire::{encode, limits};

use crate::store::{NewEvent, Store};

/// A board keeps the containers of this many finished pods, for their logs.
const FINISHED_PODS: usize = 50;
/// The number of items that remain for files, after the maximum number of pods, Services and
/// orders.
const BLOBS: usize =
    limits::ITEMS_AT_LEVEL_1 - limits::PODS as usize - FINISHED_PODS - 2 * SERVICES - ORDERS;
/// The maximum number of orders: two upgrades, a reboot, the log level, the settings, and the volumes to erase.
const ORDERS: usize = 5 + wire::MAX_ERASURES;
const BLOB_BYTES: usize = 4 * 1024 * 1024;

/// A namespace whose files are no larger than this always gets them onto a board.
const SMALL_SHARE_BYTES: usize = BLOB_BYTES / 16;

/// What an assignment depends on besides the store.
pub struct Recipient<'a> {
    pub node: &'a str,
    /// The protocol level of the board's agent.
    pub level: u32,
    /// The assignment before this one, if the master remembers it.
    pub previous: Option<&'a Sender>,
    pub erasures: Vec<wire::Erasure>,
}

pub struct Assignment {
    /// The digest of every item, sorted.
    pub digests: Vec<Digest>,
    /// The items, except those of the pods that were not rendered again.
    pub items: Set,
}

impl Assignment {
    fn new(mut digests: Vec<Digest>, items: Vec<(Digest, Bytes)>) -> Self {
        digests.sort_unstable();
        digests.dedup();
        Self { digests: digests[..].into(), items: Set::new(items) }
    }
}

/// The parts of a board's last assignment that can be replaced alone.
#[derive(Default)]
pub struct Rendered {
    pods: Vec<RenderedPod>,
    /// The items of the network. It is empty if they depend on the board's pods.
    names: Box<[Digest]>,
}

struct RenderedPod {
    uid: Digest,
    /// The digest of its part of the network, which also depends on the board's other pods.
    network: Digest,
    item: Digest,
    /// The digest of each item with its files, and the size of those.
    blobs: Box<[(Digest, usize)]>,
}

impl RenderedPod {
    /// Renders the pod, and adds its items to `items`.
    fn new(
        store: &Store,
        pod: &Pod,
        network: Option<&PodNetwork>,
        level: u32,
        items: &mut Vec<(Digest, Bytes)>,
    ) -> Self {
        let mut add = |item: Bytes| {
            items.push((Digest::of(&item), item));
            items[items.len() - 1].0
        };
        let mut blobs = Vec::new();
        let rendered = render_pod(pod, store, level, &mut blobs);
        blobs.retain(|_| !pod.is_finished());
        let item = add(pod_item(pod, rendered, !pod.is_finished(), network, level));
        let blob = |blob: Bytes| (add(encode(&Assigned::Blob(blob.clone()))), blob.len());
        Self {
            uid: Digest::of(pod.metadata.uid.as_bytes()),
            network: Digest::of(&encode(&network)),
            item,
            blobs: blobs.into_iter().map(blob).collect(),
        }
    }
}

impl Rendered {
    pub fn forget(&mut self, uid: &str) {
        let uid = Digest::of(uid.as_bytes());
        self.pods.retain(|pod| pod.uid != uid);
    }

    /// Renders the pods that have changed, and adds their items to `items`. Returns whether all
    /// the files fit.
    fn update(
        &mut self,
        store: &Store,
        pods: &[&Pod],
        network: &BoardNetwork,
        level: u32,
        items: &mut Vec<(Digest, Bytes)>,
    ) -> bool {
        let mut known = std::mem::replace(&mut self.pods, Vec::with_capacity(pods.len()));
        for pod in pods {
            let own = network.pods.get(&*pod.metadata.uid);
            let digests = (Digest::of(pod.metadata.uid.as_bytes()), Digest::of(&encode(&own)));
            self.pods.push(match known.iter().position(|it| (it.uid, it.network) == digests) {
                Some(index) => known.swap_remove(index),
                None => RenderedPod::new(store, pod, own, level, items),
            });
        }
        self.do_files_fit()
    }

    fn do_files_fit(&self) -> bool {
        let blobs = BTreeMap::from_iter(self.pods.iter().flat_map(|pod| &pod.blobs).copied());
        blobs.len() <= BLOBS && blobs.values().sum::<usize>() <= BLOB_BYTES
    }

    /// Returns the `previous` assignment with this pod rendered again, without reading the board's
    /// other pods. Returns `None` if those turn out to matter.
    pub fn replace_pod(
        &mut self,
        store: &Store,
        pod: &Pod,
        level: u32,
        previous: &Sender,
    ) -> Option<Assignment> {
        let uid = Digest::of(pod.metadata.uid.as_bytes());
        let index = self.pods.iter().position(|it| it.uid == uid)?;
        // Either the board is off the network, or the other pods' rules must not name this pod.
        let alone = policy::compile(&[pod], store).0.into_values().next();
        let is_same =
            |network: &Option<_>| Digest::of(&encode(network)) == self.pods[index].network;
        let network = [alone, None].into_iter().find(is_same)?;

        let (old, mut items) = (BTreeSet::from_iter(self.digests()), Vec::new());
        self.pods[index] = RenderedPod::new(store, pod, network.as_ref(), level, &mut items);
        let others = previous.digests().iter().copied().filter(|it| !old.contains(it));
        self.do_files_fit().then(|| Assignment::new(others.chain(self.digests()).collect(), items))
    }

    /// Like [`Self::replace_pod`], for the answers to the board's lookups.
    pub fn replace_names(
        &mut self,
        store: &Store,
        network: &mut NetworkState,
        node: &Node,
        previous: &Sender,
    ) -> Option<Assignment> {
        self.names.first()?;
        let items = Set::from_iter(network.for_board(node, &[], store).items);
        let old = std::mem::replace(&mut self.names, items.digests().collect());
        let others = previous.digests().iter().filter(|it| !old.contains(it));
        let digests = others.chain(&self.names).copied().collect();
        (!self.names.is_empty()).then(|| Assignment::new(digests, items.entries().into()))
    }

    fn digests(&self) -> impl Iterator<Item = Digest> {
        self.pods
            .iter()
            .flat_map(|pod| pod.blobs.iter().map(|(digest, _)| *digest).chain([pod.item]))
    }
}

fn pod_item(
    pod: &Pod,
    mut rendered: wire::Pod,
    has_files: bool,
    network: Option<&PodNetwork>,
    level: u32,
) -> Bytes {
    if !has_files {
        rendered.missing_references = format!(
            "the files of this board's pods are over {} MiB, or {BLOBS} volumes",
            BLOB_BYTES >> 20
        );
        rendered.trial.iter_mut().for_each(|trial| {
            trial.fallback.missing_references.clone_from(&rendered.missing_references)
        });
    }
    rendered.network = network.cloned();
    if network.is_some_and(|it| it.addresses.len() < addresses::namespaces(pod).len()) {
        rendered.missing_references =
            format!("the board's {ADDRESSES_PER_BOARD} addresses are all in use");
    }
    rendered.keep_to_level(level);
    encode_within_limit(rendered)
}

/// Returns the encoded pods, and the files of as many of them as there is room for.
fn pods_with_some_files(
    store: &Store,
    pods: &[&Pod],
    network: &BoardNetwork,
    level: u32,
) -> Vec<Bytes> {
    let (mut items, mut blobs) = (Vec::new(), Vec::new());
    for pod in pods {
        let before = blobs.clone();
        let rendered = render_pod(pod, store, level, &mut blobs);
        blobs.sort();
        blobs.dedup();
        let has_files = !pod.is_finished()
            && blobs.len() <= BLOBS
            && blobs.iter().map(Bytes::len).sum::<usize>() <= BLOB_BYTES;
        if !has_files {
            blobs = before;
        }
        items.push(pod_item(pod, rendered, has_files, network.pods.get(&*pod.metadata.uid), level));
    }
    items.extend(blobs.into_iter().map(|blob| encode(&Assigned::Blob(blob))));
    items
}

/// Sorts the pods of a board on which not all files fit. Namespaces with few files come first, and
/// then the pods whose files the board already has. So the pod that has to wait is the one whose
/// files have grown.
fn sort_by_file_priority(store: &Store, pods: &mut [&Pod], to: &Recipient) {
    let (mut sizes, mut is_new) =
        (BTreeMap::<&str, BTreeMap<Digest, usize>>::new(), BTreeMap::new());
    for &pod in pods.iter() {
        let mut blobs = Vec::new();
        render_pod(pod, store, to.level, &mut blobs);
        // The number of blobs is limited too, so a small blob counts as its share of that limit.
        let pieces =
            blobs.iter().map(|blob| (Digest::of(blob), blob.len().max(BLOB_BYTES / BLOBS)));
        sizes.entry(&pod.metadata.namespace).or_default().extend(pieces);
        let is_held = |blob| {
            to.previous.is_some_and(|set| set.contains(Digest::of(&encode(&Assigned::Blob(blob)))))
        };
        is_new.insert(&pod.metadata.uid, !blobs.into_iter().all(is_held));
    }
    pods.sort_by_cached_key(|pod| {
        let size: usize = sizes[&*pod.metadata.namespace].values().sum();
        (pod.is_finished(), size > SMALL_SHARE_BYTES, is_new[&pod.metadata.uid], size)
    });
}

/// Builds the board's assignment, and records an event on each Service that does not fit.
pub fn of(
    store: &mut Store,
    network: &mut NetworkState,
    to: Recipient,
    rendered: &mut Rendered,
    now: Time,
) -> Assignment {
    let node = to.node;
    let (mut finished, mut live): (Vec<&Pod>, Vec<_>) =
        store.pods_on(node).partition(|pod| pod.is_finished());
    live.sort_by_key(|pod| pod.metadata.creation_timestamp);
    finished.sort_by_key(|pod| Reverse(pod.metadata.creation_timestamp));
    interleave_namespaces(&mut finished, |pod| &pod.metadata.namespace);
    finished.truncate(FINISHED_PODS);

    let stored = store.find::<Node>("", node);
    // An agent that was just upgraded keeps its proxied Services until it has reported its key.
    let is_proxied = to.level < Feature::Network.level()
        || stored.is_some_and(|it| it.status.protocol_level == 1);
    let network = stored
        .filter(|_| !is_proxied)
        .map(|it| network.for_board(it, &live, store))
        .unwrap_or_default();
    let mut pods = [&live[..], &finished].concat();
    let (mut entries, mut items) = (Vec::new(), Vec::new());
    if !rendered.update(store, &pods, &network, to.level, &mut entries) {
        (*rendered, entries) = Default::default();
        sort_by_file_priority(store, &mut pods, &to);
        items = pods_with_some_files(store, &pods, &network, to.level);
    }
    let mut orders = Vec::from_iter(to.erasures.into_iter().map(Assigned::Erase));
    let (proxied, left_out) =
        if is_proxied { proxied_services::items(store, &live) } else { Default::default() };
    let names = Set::from_iter(network.items);
    rendered.names = names.digests().filter(|_| !network.has_backends).collect();
    entries.extend_from_slice(names.entries());
    items.extend(proxied);
    if let Some(node) = stored {
        let upgrades = node.orders().map(|order| Assigned::Upgrade(order.clone().into()));
        let reboot = node.pending_reboot().cloned().map(Assigned::Reboot);
        orders.extend(upgrades.chain(reboot).chain(node.log_level().map(Assigned::LogLevel)));
    }
    orders.extend(store.find::<BoardSettings>("", node).map(|it| Assigned::Settings(it.order())));
    items.extend(orders.iter().filter(|order| order.level() <= to.level).map(encode));
    for (service, cause) in left_out {
        let event = NewEvent::warning("master", "NotServed", format!("On {node}, {cause}"));
        store.record(&service, event, now);
    }
    entries.extend(items.into_iter().map(|item| (Digest::of(&item), item)));
    Assignment::new(entries.iter().map(|(it, _)| *it).chain(rendered.digests()).collect(), entries)
}

/// Encodes the pod, and drops detail until it fits in one item. A large pod has no room for its
/// fallback, and values from Secrets can make even a valid pod too large.
fn encode_within_limit(pod: wire::Pod) -> Bytes {
    let assigned = Assigned::Pod(pod.into());
    let whole = encode(&assigned);
    let mut pod = match assigned {
        Assigned::Pod(pod) if whole.len() > limits::ITEM_BYTES => *pod,
        _ => return whole,
    };
    let item = |pod: &wire::Pod| encode(&Assigned::Pod(pod.clone().into()));
    let is_too_large = |pod: &wire::Pod| item(pod).len() > limits::ITEM_BYTES;
    pod.trial.iter_mut().for_each(|trial| strip_to_stub(&mut trial.fallback));
    if is_too_large(&pod) {
        pod.trial = None;
    }
    if is_too_large(&pod) {
        strip_to_stub(&mut pod);
    }
    // Only the rules can still be too large. Without them, the policies allow nothing.
    if is_too_large(&pod)
        && let Some(network) = &mut pod.network
    {
        network.ingress.iter_mut().chain(&mut network.egress).for_each(Vec::clear);
        network.groups.clear();
    }
    item(&pod)
}

/// Removes everything except what identifies the pod's version. A board that has already run this
/// version keeps it running, and restarts it from its own copy.
fn strip_to_stub(pod: &mut wire::Pod) {
    let name_only = |container: &wire::Container| wire::Container {
        name: container.name.clone(),
        spec_hash: pod.spec_hash(container),
        network: container.network.clone(),
        ..Default::default()
    };
    pod.containers = pod.containers.iter().map(name_only).collect();
    (pod.logins, pod.hosts, pod.folders, pod.next) = Default::default();
    pod.missing_references = format!(
        "it is over {} KiB with its variables; mount long values as files",
        limits::ITEM_BYTES >> 10
    );
}
