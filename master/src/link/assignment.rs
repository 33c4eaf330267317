//! All that one board is told: its pods, their files, the Services that select them, and its own orders.

use drupe_model::{Kind, Node, Pod, Service, Typed, lower};
use drupe_wire::assignment::{self as wire, Assigned};
use drupe_wire::sync::Set;
use drupe_wire::{encode, limits};

use crate::store::Store;

/// A board keeps the containers of this many finished pods, for their logs.
const FINISHED_PODS: usize = 50;
const SERVICES: usize = 32;
/// What is left for files, beside the most pods and Services that a board can have.
const BLOBS: usize = limits::ITEMS - limits::PODS as usize - FINISHED_PODS - 2 * SERVICES - ORDERS;
/// Two upgrades and a reboot.
const ORDERS: usize = 3;
const BLOB_BYTES: usize = 4 * 1024 * 1024;

pub fn of(store: &Store, node: &str) -> Set {
    let mut pods: Vec<_> = store.pods_on(node).collect();
    // So that a newcomer cannot take the room for an older pod's files.
    pods.sort_by_key(|pod| pod.metadata.creation_timestamp);
    let (finished, live): (Vec<&Pod>, Vec<_>) = pods.into_iter().partition(|pod| pod.is_finished());
    let (mut items, mut blobs) = (Vec::new(), Vec::new());
    for pod in live.iter().chain(finished.iter().rev().take(FINISHED_PODS)) {
        let before = blobs.clone();
        let mut lowered = lower::pod(pod, &|key| store.get(key), &mut blobs);
        blobs.sort();
        blobs.dedup();
        if pod.is_finished()
            || blobs.len() > BLOBS
            || blobs.iter().map(bytes::Bytes::len).sum::<usize>() > BLOB_BYTES
        {
            blobs = before;
            lowered.lacks = format!(
                "the files of this board's pods are over {} MiB, or {BLOBS} volumes",
                BLOB_BYTES >> 20
            );
            lowered
                .trial
                .iter_mut()
                .for_each(|trial| trial.fallback.lacks.clone_from(&lowered.lacks));
        }
        items.push(fitted(lowered));
    }

    let mut namespaces: Vec<_> = live.iter().map(|pod| &*pod.metadata.namespace).collect();
    namespaces.sort_unstable();
    namespaces.dedup();
    let mut services: Vec<_> = namespaces
        .into_iter()
        .flat_map(|namespace| store.list(Kind::Service, Some(namespace)))
        .filter_map(Service::of)
        .collect();
    // So that a newcomer cannot take an older one's place.
    services.sort_by_key(|service| service.metadata.creation_timestamp);
    let served = services.into_iter().filter_map(|service| {
        let selected: Vec<_> = live.iter().copied().filter(|pod| service.selects(pod)).collect();
        (!selected.is_empty()).then(|| lower::service(service, &selected))
    });
    items.extend(
        served
            .take(SERVICES)
            .flatten()
            .map(|item| encode(&item))
            .filter(|item| item.len() <= limits::ITEM_BYTES),
    );
    if let Some(node) = store.find::<Node>("", node) {
        let upgrades = node.orders().map(|order| Assigned::Upgrade(order.clone().into()));
        let reboot = node.doomed_boot().cloned().map(Assigned::Reboot);
        items.extend(upgrades.chain(reboot).map(|item| encode(&item)));
    }
    items.into_iter().chain(blobs.into_iter().map(|blob| encode(&Assigned::Blob(blob)))).collect()
}

/// Values from Secrets can make a valid pod too large. Its running containers then stay as they are.
fn fitted(mut pod: wire::Pod) -> bytes::Bytes {
    let item = |pod: &wire::Pod| encode(&Assigned::Pod(pod.clone().into()));
    if item(&pod).len() > limits::ITEM_BYTES {
        pod.trial = None;
    }
    if item(&pod).len() > limits::ITEM_BYTES {
        let outline = |container| wire::Container {
            name: wire::Container::clone(container).name,
            spec_hash: pod.spec_hash(container),
            network: container.network.clone(),
            ..Default::default()
        };
        pod.containers = pod.containers.iter().map(outline).collect();
        (pod.logins, pod.hosts, pod.folders, pod.next) = Default::default();
        pod.lacks = format!(
            "it is over {} KiB with its variables; mount long values as files",
            limits::ITEM_BYTES >> 10
        );
    }
    item(&pod)
}
