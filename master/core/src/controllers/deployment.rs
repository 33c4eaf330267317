//! Gives each of a Deployment's templates a ReplicaSet, and moves the pods from one to the next.

use drupe_model::apps::{
    self, DeploymentStatus, REVISION_ANNOTATION, ReplicaSetSpec, TEMPLATE_HASH_LABEL,
};
use drupe_model::meta::{ConditionStatus, Metadata};
use drupe_model::pod::{Container, Pull};
use drupe_model::rollout::{
    IMAGES_ANNOTATION, Next, OUTCOME_ANNOTATION, STAGES_ANNOTATION, TRIAL_ANNOTATION, Trial,
    WORKED, add_pins, inherits, outcome, pins,
};
use drupe_model::{Deployment, Kind, ReplicaSet, Time};

use super::rollout::{next_scale, size};
use super::{Action, template_hash};
use crate::store::NewEvent;

pub const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const UPDATING: &str = "ReplicaSetUpdated";
pub const STALLED: &str = "ProgressDeadlineExceeded";
const RETRY_SECONDS: u32 = 5;
const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";

/// Takes one step. The change that it makes brings it back for the next.
pub fn decide(
    deployment: &Deployment,
    mut old: Vec<&ReplicaSet>,
    is_taken: impl Fn(&str) -> bool,
    obstacle: impl FnOnce() -> Option<String>,
    now: Time,
) -> Vec<Action> {
    let key = deployment.metadata.key(Kind::Deployment);
    old.sort_by_key(|set| revision(set));
    let new =
        old.iter().rposition(|set| has_template(set, deployment)).map(|index| old.remove(index));
    let next_revision = old.last().map_or(0, |set| revision(set)).saturating_add(1);

    if let Some(new) = new {
        let current = guarded(
            refreshed(new.clone(), deployment, revision(new).max(next_revision)),
            deployment,
            &old,
        );
        let sets =
            old.iter().map(|set| (*set, prepared(set, new, deployment))).chain([(new, current)]);
        let updates: Vec<_> = sets
            .filter(|(was, set)| *was != set)
            .map(|(_, set)| Action::Update(set.into()))
            .collect();
        if !updates.is_empty() {
            return updates;
        }
    } else if !deployment.spec.paused {
        // The usual name is taken if someone has edited or disowned the set that had it.
        let mut set =
            (0..).map(|salt| empty_set(deployment, salt)).find(|set| !is_taken(&set.metadata.name));
        if let Some((set, good)) = set.as_mut().zip(last_good(&old)) {
            let (known, [was, is]) =
                (pins(&good.metadata), [&good.spec.template, &deployment.spec.template]);
            add_pins(&mut set.metadata, known.iter().filter(|pin| inherits(pin, was, is, false)));
        }
        return Vec::from_iter(
            set.map(|set| Action::Create(key, refreshed(set, deployment, next_revision).into())),
        );
    }

    let scale = next_scale(deployment, new, &old);
    // No pod is given up for one that is known not to start, whatever is known of the old one.
    let is_leap = scale.is_some_and(|(set, replicas)| {
        let is_unproved = new.is_some_and(|new| new != set && new.status.available_replicas == 0);
        is_unproved && replicas < size(set).min(deployment.spec.replicas.unwrap_or_default())
    });
    let obstacle = is_leap.then(obstacle).flatten();
    if let Some((set, replicas)) = scale.filter(|_| obstacle.is_none()) {
        let direction = if replicas > size(set) { "up" } else { "down" };
        let message = format!(
            "Scaled {direction} replica set {} from {} to {replicas}",
            set.metadata.name,
            size(set)
        );
        let mut set = set.clone();
        set.spec.replicas = Some(replicas);
        return vec![
            Action::Update(set.into()),
            Action::Record(key, NewEvent::normal("controller", "ScalingReplicaSet", message)),
        ];
    }

    let mut updated = Deployment { status: count(deployment, new, &old), ..deployment.clone() };
    if let Some(new) = new {
        updated.metadata.annotations.insert(REVISION_ANNOTATION.into(), revision(new).to_string());
    }
    let has_failed = new.is_some_and(|set| set.status.failed_replicas > 0);
    let retry = obstacle.as_ref().map(|_| now.plus(RETRY_SECONDS));
    let halt = (obstacle
        .map(|cause| format!("The old pods stay, because the new ones could not start: {cause}")))
    .or(has_failed.then(|| {
        "The rollout is halted, because a board went back to the last good version".into()
    }));
    let deadline = judge_progress(&mut updated, &deployment.status, halt, now).or(retry);
    let history = deployment.spec.revision_history_limit.unwrap_or_default() as usize;
    let forgotten = (old.iter().rev().filter(|set| size(set) == 0).skip(history))
        .filter(|set| set.status.terminating_replicas == 0)
        .map(|set| Action::Delete(set.metadata.key(Kind::ReplicaSet)));
    [Action::Update(updated.into())]
        .into_iter()
        .chain(deadline.map(Action::WakeAt))
        .chain(forgotten)
        .collect()
}

fn revision(set: &ReplicaSet) -> u64 {
    set.metadata
        .annotations
        .get(REVISION_ANNOTATION)
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

fn last_good<'a>(old: &[&'a ReplicaSet]) -> Option<&'a ReplicaSet> {
    old.iter().copied().rfind(|set| outcome(&set.metadata) == WORKED)
}

pub fn has_template(set: &ReplicaSet, deployment: &Deployment) -> bool {
    let [ours, theirs] = [&set.spec.template, &deployment.spec.template].map(|template| {
        let mut metadata = template.metadata.clone();
        metadata.labels.remove(TEMPLATE_HASH_LABEL);
        (metadata, &template.spec)
    });
    ours == theirs
}

fn empty_set(deployment: &Deployment, salt: u64) -> ReplicaSet {
    let Deployment { metadata, spec, .. } = deployment;
    let hash = template_hash(&spec.template, salt);
    let (mut selector, mut template) = (spec.selector.clone(), spec.template.clone());
    selector.match_labels.insert(TEMPLATE_HASH_LABEL.into(), hash.clone());
    template.metadata.labels.insert(TEMPLATE_HASH_LABEL.into(), hash.clone());
    let stem = metadata.name[..metadata.name.floor_char_boundary(242)].trim_end_matches('.');
    ReplicaSet {
        metadata: Metadata {
            name: format!("{stem}-{hash}"),
            namespace: metadata.namespace.clone(),
            labels: template.metadata.labels.clone(),
            owner_references: vec![metadata.as_controller(Kind::Deployment)].into(),
            ..Metadata::default()
        },
        spec: ReplicaSetSpec { replicas: Some(0), selector, template, ..ReplicaSetSpec::default() },
        ..ReplicaSet::default()
    }
}

/// The current set, with what it takes from its Deployment besides the template.
fn refreshed(mut set: ReplicaSet, deployment: &Deployment, revision: u64) -> ReplicaSet {
    let cause = deployment.metadata.annotations.get_key_value(CHANGE_CAUSE);
    set.metadata.annotations.extend(cause.map(|(key, value)| (key.clone(), value.clone())));
    // `kubectl rollout undo` gives the Deployment the set's annotations in place of its own.
    for key in [STAGES_ANNOTATION, TRIAL_ANNOTATION] {
        match deployment.metadata.annotations.get(key) {
            Some(value) => set.metadata.annotations.insert(key.into(), value.clone()),
            None => set.metadata.annotations.remove(key),
        };
    }
    // A version that never worked gets another try with what its images' names mean by then.
    if (1..revision).contains(&self::revision(&set)) && outcome(&set.metadata) != WORKED {
        set.metadata.annotations.remove(IMAGES_ANNOTATION);
    }
    set.metadata.annotations.insert(REVISION_ANNOTATION.into(), revision.to_string());
    set.spec.min_ready_seconds = deployment.spec.min_ready_seconds;
    set
}

/// The current set, with the last good version for its pods to fall back to, until it is good itself.
fn guarded(mut new: ReplicaSet, deployment: &Deployment, old: &[&ReplicaSet]) -> ReplicaSet {
    let (status, marks) = (&mut new.status, &mut new.metadata.annotations);
    if status.failed_replicas > 0 {
        marks.remove(OUTCOME_ANNOTATION);
    } else if status.available_replicas > 0 && old.iter().all(|set| size(set) == 0) {
        marks.insert(OUTCOME_ANNOTATION.into(), WORKED.into());
    }
    let good = last_good(old).filter(|_| !marks.contains_key(OUTCOME_ANNOTATION));
    status.trial = good.map(|set| {
        Trial::new(
            set.spec.template.clone().into(),
            pins(&set.metadata),
            &deployment.metadata,
            &new.spec.template.spec,
        )
    });
    status.next = None;
    new
}

/// An old set, told to pull the new images if its pods may stop before new ones run.
fn prepared(old: &ReplicaSet, new: &ReplicaSet, deployment: &Deployment) -> ReplicaSet {
    let (spec, (was, is)) = (&deployment.spec, (&old.spec.template.spec, &new.spec.template.spec));
    let stops_first = spec.strategy.rolling_update.is_none()
        || spec.strategy.margins(spec.replicas.unwrap_or_default()).1 > 0;
    // On other boards, or with other rules, the images may not even exist for these ones.
    let stays = (&was.node_selector, &was.affinity.node_affinity, &was.node_name)
        == (&is.node_selector, &is.affinity.node_affinity, &is.node_name);
    let (had, pins) = (pins(&old.metadata), pins(&new.metadata));
    // The same name may mean other bytes.
    let is_there = |new: &Container| match pins.iter().find(|pin| pin.container == new.name) {
        Some(pin) => had.iter().any(|old| old.image == pin.image && old.image_id == pin.image_id),
        None => {
            new.image_pull_policy != Some(Pull::Always)
                && was.all_containers().any(|old| old.image == new.image)
        }
    };
    let needed = is.all_containers().filter(|new| !is_there(new));
    let images: Vec<_> =
        needed.map(|c| (c.image.clone(), c.image_pull_policy.unwrap_or_default())).collect();
    let mut old = old.clone();
    old.status.next =
        (stops_first && stays && size(&old) > 0 && !images.is_empty()).then(|| Next {
            revision: apps::revision(&new.metadata).into(),
            images,
            image_pull_secrets: is.image_pull_secrets.clone(),
            pins,
        });
    old
}

fn count(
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

/// Sets the conditions, and returns when the rollout will have stalled if nothing moves.
fn judge_progress(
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
        // It is the one reason on which kubectl stops waiting.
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
    let message = "The rollout has stalled; its new pods say why";
    conditions.set(PROGRESSING, false, STALLED, message, now);
    None
}
