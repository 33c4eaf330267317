//! The arithmetic of a rollout: which ReplicaSet to scale next, and to what.

use drupe_model::{Deployment, ReplicaSet};

pub fn size(set: &ReplicaSet) -> u32 {
    set.spec.replicas.unwrap_or_default()
}

/// `old` is sorted from the oldest revision.
pub fn next_scale<'a>(
    deployment: &Deployment,
    new: Option<&'a ReplicaSet>,
    old: &[&'a ReplicaSet],
) -> Option<(&'a ReplicaSet, u32)> {
    let spec = &deployment.spec;
    let wanted = spec.replicas.unwrap_or_default();
    let scale = if spec.paused {
        // A pause holds the rollout still, but a Deployment at rest can be scaled.
        let all = || old.iter().copied().chain(new);
        let mut active = all().filter(|set| size(set) > 0);
        let only = active.next().or_else(|| all().last());
        only.filter(|_| active.next().is_none()).map(|set| (set, wanted))
    } else if spec.strategy.rolling_update.is_some() {
        roll(wanted, spec.strategy.margins(wanted), new?, old)
    } else {
        let has_pods = |set: &&&ReplicaSet| {
            set.status.replicas > Some(0) || set.status.terminating_replicas > 0
        };
        match old.iter().find(|set| size(set) > 0).or_else(|| old.iter().find(has_pods)) {
            Some(set) => Some((*set, 0)),
            None => new.map(|set| (set, wanted)),
        }
    };
    scale.filter(|(set, replicas)| size(set) != *replicas)
}

fn roll<'a>(
    wanted: u32,
    (surge, unavailable): (u32, u32),
    new: &'a ReplicaSet,
    old: &[&'a ReplicaSet],
) -> Option<(&'a ReplicaSet, u32)> {
    let total = size(new) + old.iter().map(|set| size(set)).sum::<u32>();
    let room = wanted.saturating_add(surge).saturating_sub(total);
    let grown = size(new).saturating_add(room).min(wanted);
    if grown != size(new) {
        return Some((new, grown));
    }

    // Old pods may go only as far as the new ones have proved themselves.
    let available = |set: &ReplicaSet| set.status.available_replicas.min(size(set));
    let spare = (total - size(new) + available(new)).saturating_sub(wanted - unavailable);
    let broken = |set: &ReplicaSet| size(set) - available(set);
    // Those that do not work anyway go first.
    let (set, most) = match old.iter().find(|set| broken(set) > 0) {
        Some(set) => (set, broken(set)),
        None => old.iter().find(|set| size(set) > 0).map(|set| (set, size(set)))?,
    };
    Some((set, size(set) - most.min(spare)))
}
