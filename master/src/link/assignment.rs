//! All that one board is told: its pods, their files, the Services that select them, and its own orders.

use bytes::Bytes;
use drupe_model::{Key, Kind, Node, Pod, Service, Time, Typed, lower};
use drupe_wire::assignment::{self as wire, Assigned};
use drupe_wire::sync::Set;
use drupe_wire::{encode, limits};

use crate::store::{Notice, Store};

/// A board keeps the containers of this many finished pods, for their logs.
const FINISHED_PODS: usize = 50;
const SERVICES: usize = 32;
/// What is left for files, beside the most pods and Services that a board can have.
const BLOBS: usize = limits::ITEMS - limits::PODS as usize - FINISHED_PODS - 2 * SERVICES - ORDERS;
/// Two upgrades and a reboot.
const ORDERS: usize = 3;
const BLOB_BYTES: usize = 4 * 1024 * 1024;

/// Records an event on each Service that does not fit.
pub fn of(store: &mut Store, node: &str, now: Time) -> Set {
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
            || blobs.iter().map(Bytes::len).sum::<usize>() > BLOB_BYTES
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

    let (served, left_out) = services(store, &live);
    items.extend(served);
    if let Some(node) = store.find::<Node>("", node) {
        let upgrades = node.orders().map(|order| Assigned::Upgrade(order.clone().into()));
        let reboot = node.doomed_boot().cloned().map(Assigned::Reboot);
        items.extend(upgrades.chain(reboot).map(|item| encode(&item)));
    }
    for (service, cause) in left_out {
        let notice = Notice::warning("master", "NotServed", format!("On {node}, {cause}"));
        store.record(&service, notice, now);
    }
    items.into_iter().chain(blobs.into_iter().map(|blob| encode(&Assigned::Blob(blob)))).collect()
}

/// The items of the Services that select these pods, and the Services that do not fit, with the cause.
fn services(store: &Store, pods: &[&Pod]) -> (Vec<Bytes>, Vec<(Key, String)>) {
    let mut namespaces: Vec<_> = pods.iter().map(|pod| &*pod.metadata.namespace).collect();
    namespaces.sort_unstable();
    namespaces.dedup();
    let mut services: Vec<_> = namespaces
        .into_iter()
        .flat_map(|namespace| store.list(Kind::Service, Some(namespace)))
        .filter_map(Service::of)
        .collect();
    // So that a newcomer cannot take an older one's place.
    services.sort_by_key(|service| service.metadata.creation_timestamp);

    let (mut served, mut left_out) = (Vec::new(), Vec::new());
    for service in services {
        let selected: Vec<_> = pods.iter().copied().filter(|pod| service.selects(pod)).collect();
        if selected.is_empty() {
            continue;
        }
        let mut leave_out = |cause| left_out.push((service.metadata.key(Kind::Service), cause));
        if served.len() == SERVICES {
            leave_out(format!("{SERVICES} older Services fill the board; delete or merge some"));
            continue;
        }
        let items = lower::service(service, &selected).map(|item| encode(&item));
        if items.iter().any(|item| item.len() > limits::ITEM_BYTES) {
            let size = limits::ITEM_BYTES >> 10;
            leave_out(format!("its ports and pods come to over {size} KiB; split the Service"));
        } else {
            served.push(items);
        }
    }
    (served.concat(), left_out)
}

/// Values from Secrets can make a valid pod too large. Its running containers then stay as they are.
fn fitted(mut pod: wire::Pod) -> Bytes {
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
