//! Which of the runs that the runtime lists belong to a version of a pod, and how they depend on each other.

use drupe_wire::assignment::{Container, Network, Pod};

use crate::runtime::Instance;

/// The container's runs, newest first.
pub fn runs<'a>(
    found: &'a [Instance],
    container: &'a Container,
) -> impl Iterator<Item = &'a Instance> {
    found.iter().rev().filter(|instance| instance.container == container.name)
}

/// The running container whose network this one shares.
pub fn peer<'a>(container: &Container, found: &'a [Instance]) -> Option<&'a Instance> {
    let Network::Of(name) = &container.network else { return None };
    found.iter().rfind(|run| run.container == *name && run.is_running())
}

/// Whether the run has another image than the rest of the fleet runs for this revision.
fn breaks_pin(pod: &Pod, container: &Container, run: &Instance) -> bool {
    pod.pin(container).is_some_and(|pin| {
        run.revision.as_deref() == Some(pod.revision())
            && run.image != pin.image_id
            && !pin.digests.is_empty()
            && !pin.digests.iter().any(|digest| run.digests.contains(digest))
    })
}

/// The latest run, if it has the container's spec and image. A restart keeps its image.
pub fn earlier<'a>(
    pod: &Pod,
    container: &'a Container,
    found: &'a [Instance],
) -> Option<&'a Instance> {
    let latest = runs(found, container).next();
    latest
        .filter(|run| run.spec_hash == pod.spec_hash(container) && !breaks_pin(pod, container, run))
}

/// The same, unless it was stopped to be replaced, or is in a network that is gone or about to go.
pub fn current<'a>(
    pod: &Pod,
    container: &'a Container,
    found: &'a [Instance],
) -> Option<&'a Instance> {
    let stays = |peer: &&Instance| {
        let mut owners = pod.containers.iter().filter(|other| other.name == peer.container);
        owners.any(|owner| earlier(pod, owner, found).is_some())
    };
    let network = peer(container, found).filter(stays).map(|peer| &peer.id);
    earlier(pod, container, found)
        .filter(|run| pod.finished || (!run.was_replaced && run.peer.as_ref() == network))
}

/// Whether the run belongs to this version of the pod.
pub fn is_current(pod: &Pod, run: &Instance, found: &[Instance]) -> bool {
    pod.containers.iter().any(|it| current(pod, it, found).is_some_and(|own| own.id == run.id))
}

/// How many containers come before it, by its longest chain of dependencies. The deepest stops first.
pub fn depth(run: &Instance, found: &[Instance]) -> usize {
    let mut layer = vec![run];
    // Runs of two versions can depend on each other in a circle.
    (0..found.len())
        .take_while(|_| {
            let is_needed = |other: &&Instance| {
                let is_peer = |run: &Instance| run.peer.as_ref() == Some(&other.id);
                layer.iter().any(|run| run.after.contains(&other.container) || is_peer(run))
            };
            layer = found.iter().filter(is_needed).collect();
            !layer.is_empty()
        })
        .count()
}
