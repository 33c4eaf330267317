//! The Services of a board whose agent is of level 1. Such an agent proxies each Service to the pods on
//! its own board, and keeps doing so until it is upgraded.

use bytes::Bytes;
use drupe_model::{Key, Kind, Pod, render};
use drupe_wire::{encode, limits};

use crate::fair_share::interleave_namespaces;
use crate::store::Store;

pub const SERVICES: usize = 32;

/// Returns the encoded Services that select these pods. Also returns the Services that do not fit,
/// each with the reason.
pub fn items(store: &Store, pods: &[&Pod]) -> (Vec<Bytes>, Vec<(Key, String)>) {
    let mut services = Vec::from_iter(pods.iter().flat_map(|pod| store.services_selecting(pod)));
    services.sort_by_key(|service| (&service.metadata.namespace, &service.metadata.name));
    services.dedup_by_key(|service| &service.metadata.uid);
    // Sort so that a new Service cannot displace an older one in its namespace, and no namespace
    // can use up the board's limit.
    services.sort_by_key(|service| service.metadata.creation_timestamp);
    interleave_namespaces(&mut services, |service| &service.metadata.namespace);

    let (mut served, mut left_out) = (Vec::new(), Vec::new());
    for service in services {
        let selected: Vec<_> = pods.iter().copied().filter(|pod| service.selects(pod)).collect();

        let mut leave_out = |cause| left_out.push((service.metadata.key(Kind::Service), cause));
        if served.len() == SERVICES {
            leave_out(format!("{SERVICES} older Services fill the board; delete or merge some"));
            continue;
        }
        let items = render::proxied_service(service, &selected).map(|item| encode(&item));
        if items.iter().any(|item| item.len() > limits::ITEM_BYTES) {
            let size = limits::ITEM_BYTES >> 10;
            leave_out(format!("its ports and pods take more than {size} KiB; split the Service"));
        } else {
            served.push(items);
        }
    }
    (served.concat(), left_out)
}
