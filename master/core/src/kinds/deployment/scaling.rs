//! The arithmetic of a Deployment's rollout: which ReplicaSet to scale next, and how far.

use drupe_model::rollout::Stage;
use drupe_model::{Deployment, ReplicaSet, rollout};

/// The number of pods that the set should have.
pub fn size(set: &ReplicaSet) -> u32 {
    set.spec.replicas.unwrap_or_default()
}

/// Returns how many of the set's pods may be working and have not pre-pulled the next revision's
/// images.
fn awaiting_pull(set: &ReplicaSet) -> u32 {
    let status = &set.status;
    let working = status.ready_replicas + status.unknown_replicas;
    status.next.as_ref().map_or(0, |_| working.saturating_sub(status.pulled_replicas))
}

/// Returns the next set to scale and its new size. `old` is sorted by revision, oldest first.
pub fn next_scale<'a>(
    deployment: &Deployment,
    new: Option<&'a ReplicaSet>,
    old: &[&'a ReplicaSet],
) -> Option<(&'a ReplicaSet, u32)> {
    let spec = &deployment.spec;
    let wanted = spec.replicas.unwrap_or_default();
    let scale = if spec.paused {
        // A paused Deployment does not roll out, but it can be scaled if at most one set has pods.
        let all = || old.iter().copied().chain(new);
        let mut active = all().filter(|set| size(set) > 0);
        let only = active.next().or_else(|| all().last());
        only.filter(|_| active.next().is_none()).map(|set| (set, wanted))
    } else if new?.status.failed_replicas > 0 {
        // A halted Deployment can still be scaled. The pods that this adds have the old revision.
        let all = || old.iter().copied().chain(new);
        let (total, most) = (
            all().map(size).sum::<u32>(),
            wanted.saturating_add(spec.strategy.margins(wanted).0.min(wanted)),
        );
        match total.checked_sub(most).filter(|surplus| *surplus > 0) {
            Some(surplus) => {
                all().find(|set| size(set) > 0).map(|set| (set, size(set).saturating_sub(surplus)))
            }
            None => old
                .iter()
                .rfind(|set| size(set) > 0)
                .map(|set| (*set, size(set) + wanted.saturating_sub(total))),
        }
    } else if spec.strategy.rolling_update.is_some() {
        roll(wanted, spec.strategy.margins(wanted), stage_size(deployment, new?, old), new?, old)
    } else if old.iter().any(|set| size(set) > 0 && awaiting_pull(set) > 0) {
        None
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

/// Returns the maximum number of new pods that the current stage allows.
fn stage_size(deployment: &Deployment, new: &ReplicaSet, old: &[&ReplicaSet]) -> u32 {
    let wanted = deployment.spec.replicas.unwrap_or_default();
    let stages = rollout::stages(&deployment.metadata.annotations).unwrap_or_default().into_iter();
    let mut sizes = stages.filter_map(|stage| {
        if let Stage::Share(share) = stage { Some(share.rounded_up(wanted)) } else { None }
    });
    let open = sizes
        .find(|&stage| new.status.available_replicas < stage)
        .filter(|_| old.iter().any(|set| size(set) > 0));
    open.map_or(wanted, |stage| stage.max(size(new)).min(wanted))
}

fn roll<'a>(
    wanted: u32,
    (surge, unavailable): (u32, u32),
    stage: u32,
    new: &'a ReplicaSet,
    old: &[&'a ReplicaSet],
) -> Option<(&'a ReplicaSet, u32)> {
    let total = size(new) + old.iter().map(|set| size(set)).sum::<u32>();
    let room = wanted.saturating_add(surge).saturating_sub(total);
    let grown = size(new).saturating_add(room).min(stage);
    if grown != size(new) {
        return Some((new, grown));
    }

    // Old pods may be removed only to the extent that new pods are available.
    let available = |set: &ReplicaSet| set.status.available_replicas.min(size(set));
    let old_or_available = total - size(new) + available(new);
    let spare = old_or_available
        .saturating_sub(wanted - unavailable)
        .min((total - size(new)).saturating_sub(wanted - stage));
    let broken =
        |set: &ReplicaSet| (size(set) - available(set)).saturating_sub(set.status.unknown_replicas);
    // Remove the broken pods first.
    let (set, most) = match old.iter().find(|set| broken(set) > 0) {
        Some(set) => (set, broken(set)),
        // An old pod whose replacement is not available yet is removed only after its board has
        // pulled the new images.
        None => old.iter().find(|set| size(set) > 0).map(|set| {
            (
                set,
                size(set)
                    .saturating_sub(awaiting_pull(set))
                    .max(old_or_available.saturating_sub(wanted))
                    .min(size(set)),
            )
        })?,
    };
    Some((set, size(set) - most.min(spare)))
}
