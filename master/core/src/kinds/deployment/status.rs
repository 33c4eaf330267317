//! A Deployment's counts and conditions.

use drupe_model::kinds::deployment::DeploymentStatus;
use drupe_model::meta::ConditionStatus;
use drupe_model::{Deployment, ReplicaSet, Time};

use super::scaling::size;

pub const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const UPDATING: &str = "ReplicaSetUpdated";
pub const STALLED: &str = "ProgressDeadlineExceeded";

pub fn count_pods(
    deployment: &Deployment,
    new: Option<&ReplicaSet>,
    old: &[&ReplicaSet],
) -> DeploymentStatus {
    let sum = |of: fn(&ReplicaSet) -> u32| old.iter().copied().chain(new).map(of).sum::<u32>();
    let available_replicas = sum(|set| set.status.available_replicas);
    DeploymentStatus {
        observed_generation: deployment.metadata.generation,
        replicas: sum(|set| set.status.replicas.unwrap_or_default()),
        updated_replicas: new
            .and_then(|set| Some(set.status.replicas?.saturating_sub(set.status.failed_replicas)))
            .unwrap_or_default(),
        ready_replicas: sum(|set| set.status.ready_replicas),
        available_replicas,
        unavailable_replicas: sum(size).saturating_sub(available_replicas),
        conditions: deployment.status.conditions.clone(),
    }
}

/// Sets the conditions, and returns the progress deadline if a rollout is in progress.
pub fn set_conditions(
    deployment: &mut Deployment,
    before: &DeploymentStatus,
    halt: Option<String>,
    now: Time,
) -> Option<Time> {
    let Deployment { spec, status, .. } = deployment;
    let wanted = spec.replicas.unwrap_or_default();
    let enough = status.available_replicas >= wanted - spec.strategy.margins(wanted).1;
    let reason = if enough { "MinimumReplicasAvailable" } else { "MinimumReplicasUnavailable" };
    status.conditions.set("Available", enough, reason, "", now);

    let DeploymentStatus {
        replicas, updated_replicas: updated, available_replicas: available, ..
    } = *status;
    let reason_is = |reason| before.conditions.get(PROGRESSING).is_some_and(|c| c.reason == reason);
    let changed = status.observed_generation != before.observed_generation;
    let moved = updated > before.updated_replicas
        || available > before.available_replicas
        || replicas < before.replicas;
    let conditions = &mut status.conditions;
    if spec.paused {
        conditions.set(
            PROGRESSING,
            ConditionStatus::Unknown,
            "DeploymentPaused",
            "The rollout is paused",
            now,
        );
    } else if let Some(message) = halt {
        // This is the only reason that makes `kubectl rollout status` stop waiting.
        conditions.set(PROGRESSING, false, STALLED, &message, now);
    } else if [replicas, updated, available] == [wanted; 3] {
        conditions.set(PROGRESSING, true, COMPLETE, "Every pod has the current template", now);
    } else if changed || (moved && !reason_is(COMPLETE)) {
        let message = format!(
            "{updated} of {wanted} pods are updated, and {available} of {replicas} are available"
        );
        conditions.set(PROGRESSING, true, UPDATING, &message, now);
    }

    let updating = conditions.get(PROGRESSING).filter(|condition| condition.reason == UPDATING)?;
    let deadline = updating.last_update_time?.plus(spec.progress_deadline_seconds?);
    if now < deadline {
        return Some(deadline);
    }
    let message = "The rollout has stalled; check the status of its new pods";
    conditions.set(PROGRESSING, false, STALLED, message, now);
    None
}
