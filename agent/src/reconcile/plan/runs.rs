//! Works out which instances belong to a version of a pod, and how they depend on each other.

use drupe_wire::assignment::{Container, Network, Pod};

use crate::runtime::Instance;

/// Returns the container's instances, newest first.
pub fn runs<'a>(
    instances: &'a [Instance],
    container: &'a Container,
) -> impl Iterator<Item = &'a Instance> {
    instances.iter().rev().filter(|instance| instance.container == container.name)
}

/// Returns the running instance whose network namespace this container shares.
pub fn peer<'a>(container: &Container, instances: &'a [Instance]) -> Option<&'a Instance> {
    let Network::Of(name) = &container.network else { return None };
    instances.iter().rfind(|run| run.container == *name && run.is_running())
}

/// Whether the instance has a different image from the one that is pinned for this revision.
fn breaks_pin(pod: &Pod, container: &Container, run: &Instance) -> bool {
    pod.pin(container).is_some_and(|pin| {
        run.revision.as_deref() == Some(pod.revision())
            && run.image != pin.image_id
            && !pin.digests.is_empty()
            && !pin.digests.iter().any(|digest| run.digests.contains(digest))
    })
}

/// Returns the latest instance, if it has the container's spec and image. A restart reuses the
/// image of this instance.
pub fn earlier<'a>(
    pod: &Pod,
    container: &'a Container,
    instances: &'a [Instance],
) -> Option<&'a Instance> {
    let latest = runs(instances, container).next();
    latest
        .filter(|run| run.spec_hash == pod.spec_hash(container) && !breaks_pin(pod, container, run))
}

/// Returns the same as [`earlier`], unless that instance was stopped to be replaced, or shares the
/// network of an instance that is gone or about to go.
pub fn current<'a>(
    pod: &Pod,
    container: &'a Container,
    instances: &'a [Instance],
) -> Option<&'a Instance> {
    let stays = |peer: &&Instance| {
        let mut owners = pod.containers.iter().filter(|other| other.name == peer.container);
        owners.any(|owner| earlier(pod, owner, instances).is_some())
    };
    let network = peer(container, instances).filter(stays).map(|peer| &peer.id);
    earlier(pod, container, instances).filter(|run| {
        pod.finished
            || container.is_ephemeral
            || (!run.was_replaced && run.peer.as_ref() == network)
    })
}

/// Whether the instance belongs to this version of the pod.
pub fn is_current(pod: &Pod, run: &Instance, instances: &[Instance]) -> bool {
    pod.containers.iter().any(|it| current(pod, it, instances).is_some_and(|own| own.id == run.id))
}

/// Returns the length of the instance's longest chain of dependencies. The deepest instance is
/// stopped first.
pub fn depth(run: &Instance, instances: &[Instance]) -> usize {
    let mut layer = vec![run];
    // Limit the depth, because the instances of two versions can depend on each other in a cycle.
    (0..instances.len())
        .take_while(|_| {
            let is_needed = |other: &&Instance| {
                let is_peer = |run: &Instance| run.peer.as_ref() == Some(&other.id);
                layer.iter().any(|run| run.after.contains(&other.container) || is_peer(run))
            };
            layer = instances.iter().filter(is_needed).collect();
            !layer.is_empty()
        })
        .count()
}
