//! Removes old images, and the volumes that the master orders erased.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::debug;

use crate::backoff::Backoff;
use crate::runtime::{Runtime, use_key};
use crate::state::{Desired, Outbox};

/// Removes old images whenever one may have become unused.
pub(super) async fn remove_old_images(
    runtime: Arc<Runtime>,
    mut desired: watch::Receiver<Desired>,
) {
    loop {
        tokio::select! {
            Ok(()) = desired.changed() => {}
            () = runtime.cleanup_requested.notified() => {}
        }
        let wanted = wanted_images(&desired.borrow());
        if let Some(wanted) = wanted {
            runtime.remove_old_images(&wanted).await;
        }
    }
}

/// Returns the names, use keys and pinned digests of the images that the board runs, may roll back
/// to, or is pre-pulling. Returns `None` if the assignment is incomplete.
fn wanted_images(desired: &Desired) -> Option<Vec<String>> {
    let pods = || desired.pods.values().map(|pod| &**pod).filter(|pod| !pod.deleted);
    let prepulled = pods().flat_map(|pod| &pod.next).flat_map(|next| &next.images);
    let mut wanted = Vec::from_iter(prepulled.map(|(image, _)| image.clone()));
    for pod in pods().chain(pods().filter_map(|pod| Some(&*pod.trial.as_ref()?.fallback))) {
        wanted.extend(pod.pins.iter().flat_map(|pin| pin.digests.clone()));
        for container in &pod.containers {
            wanted.extend([container.image.clone(), use_key(pod, pod.revision(), &container.name)]);
        }
    }
    desired.is_complete.then_some(wanted)
}

/// Carries out the orders to erase volumes. An order that fails is retried, for example while a
/// container still uses the volume.
pub(super) async fn erase_volumes(
    runtime: Arc<Runtime>,
    mut desired: watch::Receiver<Desired>,
    outbox: Outbox,
) {
    let mut backoff = Backoff::up_to(Duration::from_secs(300));
    loop {
        let (orders, mut erased, mut fault) =
            (desired.borrow_and_update().erasures.clone(), Vec::new(), None);
        for order in orders {
            match runtime.erase(&order).await {
                Ok(()) => {
                    debug!(claim = order.claim, "the volume is erased");
                    erased.push(order.id);
                }
                Err(error) => {
                    fault = Some(format!("cannot erase the volume {}: {error}", order.claim))
                }
            }
        }
        outbox.set_erased(&erased);
        tokio::select! {
            changed = desired.changed() => if changed.is_err() { return },
            () = backoff.wait(fault.clone().unwrap_or_default()), if fault.is_some() => {}
        }
    }
}
