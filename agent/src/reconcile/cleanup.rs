//! Removes old images, and the volumes that the master orders erased.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::debug;

use crate::backoff::Backoff;
use crate::runtime::{Engine, usage};
use crate::state::{Desired, Outbox};

/// Looks for old images whenever one may have become unneeded.
pub(super) async fn sweep_images(engine: Arc<Engine>, mut desired: watch::Receiver<Desired>) {
    loop {
        tokio::select! {
            Ok(()) = desired.changed() => {}
            () = engine.sweep_is_due.notified() => {}
        }
        let wanted = wanted_images(&desired.borrow());
        if let Some(wanted) = wanted {
            engine.sweep_images(&wanted).await;
        }
    }
}

/// The images that the board runs, may go back to, or is to pull ahead, each by its name, its
/// use and its pinned digests. Absent if that is not known.
fn wanted_images(desired: &Desired) -> Option<Vec<String>> {
    let pods = || desired.pods.values().map(|pod| &**pod).filter(|pod| !pod.deleted);
    let ahead = pods().flat_map(|pod| &pod.next).flat_map(|next| &next.images);
    let mut wanted = Vec::from_iter(ahead.map(|(image, _)| image.clone()));
    for pod in pods().chain(pods().filter_map(|pod| Some(&*pod.trial.as_ref()?.fallback))) {
        wanted.extend(pod.pins.iter().flat_map(|pin| pin.digests.clone()));
        for container in &pod.containers {
            wanted.extend([container.image.clone(), usage(pod, pod.revision(), &container.name)]);
        }
    }
    desired.is_whole.then_some(wanted)
}

/// Carries out the orders to erase. One that fails, as while a container still has the volume, is tried again.
pub(super) async fn erase_volumes(
    engine: Arc<Engine>,
    mut desired: watch::Receiver<Desired>,
    outbox: Outbox,
) {
    let mut backoff = Backoff::up_to(Duration::from_secs(300));
    loop {
        let (orders, mut erased, mut fault) =
            (desired.borrow_and_update().erasures.clone(), Vec::new(), None);
        for order in orders {
            match engine.erase(&order).await {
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
