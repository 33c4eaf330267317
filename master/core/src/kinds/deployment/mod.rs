//! Deployments: gives each template a ReplicaSet, and moves the pods from one set to the next.

mod scaling;
pub mod status;

use drupe_model::kinds::deployment::REVISION_ANNOTATION;
use drupe_model::kinds::replica_set::ReplicaSetSpec;
use drupe_model::meta::Metadata;
use drupe_model::pod_spec::container::Container;
use drupe_model::rollout::{
    IMAGES_ANNOTATION, Next, OUTCOME_ANNOTATION, Pin, STAGES_ANNOTATION, TEMPLATE_HASH_LABEL,
    TRIAL_ANNOTATION, Trial, WORKED, add_pins, inherits, outcome, pins,
};
use drupe_model::{Deployment, Kind, ReplicaSet, Time, rollout};
use drupe_wire::assignment::Pull;

use self::scaling::{next_scale, size};
use self::status::{count_pods, set_conditions};
use crate::action::Action;
use crate::admission::no_admission_rules;
use crate::controller::{Context, Controller, Members, Runs, Watch};
use crate::store::{NewEvent, Store};

/// How often to check again whether the new pods could start.
const RECHECK_SECONDS: u32 = 5;
const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";

no_admission_rules!(Deployment);

impl Controller for Deployment {
    type State = ();
    const WATCHES: &[Watch] =
        &[Watch::itself::<Self>(), Watch::dependents::<Self>(Kind::ReplicaSet)];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let (store, now) = (context.store, context.now.wall);
        let mut old = store.controlled::<ReplicaSet>(&self.metadata);
        old.sort_by_key(|set| revision(set));
        let new =
            old.iter().rposition(|set| has_template(set, self)).map(|index| old.remove(index));

        // Each run takes one step. The change that it makes starts the next run.
        let updates = match new {
            Some(new) => update_sets(self, new, &old),
            None if self.spec.paused => Vec::new(),
            None => Vec::from_iter(create_set(self, &old, store)),
        };
        if !updates.is_empty() {
            return updates;
        }
        let scale = next_scale(self, new, &old);
        // Never scale down old pods for new ones that are known to be unable to start, whatever
        // state the old pods are in.
        let is_risky = scale.is_some_and(|(set, replicas)| {
            let has_no_new_pods_available =
                new.is_some_and(|new| new != set && new.status.available_replicas == 0);
            has_no_new_pods_available
                && replicas < size(set).min(self.spec.replicas.unwrap_or_default())
        });
        let obstacle =
            is_risky.then(|| context.scheduler.reason_not_to_start(self, store)).flatten();
        match scale.filter(|_| obstacle.is_none()) {
            Some((set, replicas)) => scale_set(self, set, replicas),
            None => update_status(self, new, &old, obstacle, now)
                .chain(prune_history(self, &old))
                .collect(),
        }
    }
}

fn next_revision(old: &[&ReplicaSet]) -> u64 {
    old.last().map_or(0, |set| revision(set)).saturating_add(1)
}

fn create_set(deployment: &Deployment, old: &[&ReplicaSet], store: &Store) -> Option<Action> {
    // The usual name is taken if someone has edited or released the set that had it.
    let is_free = |set: &ReplicaSet| store.get(&set.metadata.key(Kind::ReplicaSet)).is_none();
    let mut set = (0..).map(|salt| empty_set(deployment, salt)).find(is_free)?;
    if let Some(good) = last_good(old) {
        let is_inherited =
            |pin: &&Pin| inherits(pin, &good.spec.template, &deployment.spec.template, false);
        add_pins(&mut set.metadata, pins(&good.metadata).iter().filter(is_inherited));
    }
    let set = with_settings(set, deployment, next_revision(old));
    Some(Action::Create(deployment.metadata.key(Kind::Deployment), set.into()))
}

/// Updates each ReplicaSet with the settings that it needs from the Deployment and from the other
/// sets.
fn update_sets(deployment: &Deployment, new: &ReplicaSet, old: &[&ReplicaSet]) -> Vec<Action> {
    let current = with_settings(new.clone(), deployment, revision(new).max(next_revision(old)));
    let current = with_trial(current, deployment, old);
    let sets =
        old.iter().map(|set| (*set, with_next(set, new, deployment))).chain([(new, current)]);
    sets.filter(|(was, set)| *was != set).map(|(_, set)| Action::Update(set.into())).collect()
}

fn scale_set(deployment: &Deployment, set: &ReplicaSet, replicas: u32) -> Vec<Action> {
    let direction = if replicas > size(set) { "up" } else { "down" };
    let message = format!(
        "Scaled {direction} replica set {} from {} to {replicas}",
        set.metadata.name,
        size(set)
    );
    let mut set = set.clone();
    set.spec.replicas = Some(replicas);
    let event = NewEvent::normal("controller", "ScalingReplicaSet", message);
    vec![
        Action::Update(set.into()),
        Action::Record(deployment.metadata.key(Kind::Deployment), event),
    ]
}

/// Updates the Deployment's status. `obstacle` is the reason why the new pods could not start.
fn update_status(
    deployment: &Deployment,
    new: Option<&ReplicaSet>,
    old: &[&ReplicaSet],
    obstacle: Option<String>,
    now: Time,
) -> impl Iterator<Item = Action> {
    let mut updated = Deployment { status: count_pods(deployment, new, old), ..deployment.clone() };
    if let Some(new) = new {
        updated.metadata.annotations.insert(REVISION_ANNOTATION.into(), revision(new).to_string());
    }
    let recheck = obstacle.as_ref().map(|_| now.plus(RECHECK_SECONDS));
    let has_failed = new.is_some_and(|set| set.status.failed_replicas > 0);
    let halt = match obstacle {
        Some(cause) => {
            Some(format!("The old pods stay, because the new ones could not start: {cause}"))
        }
        None => has_failed.then(|| {
            "The rollout is halted, because a board rolled back to the last good version".into()
        }),
    };
    let wake = set_conditions(&mut updated, &deployment.status, halt, now).or(recheck);
    [Action::Update(updated.into())].into_iter().chain(wake.map(Action::WakeAt))
}

/// Deletes the empty ReplicaSets beyond `revisionHistoryLimit`.
fn prune_history(deployment: &Deployment, old: &[&ReplicaSet]) -> impl Iterator<Item = Action> {
    let limit = deployment.spec.revision_history_limit.unwrap_or_default() as usize;
    (old.iter().rev().filter(|set| size(set) == 0).skip(limit))
        .filter(|set| set.status.terminating_replicas == 0)
        .map(|set| Action::Delete(set.metadata.key(Kind::ReplicaSet)))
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
    let hash = spec.template.revision_hash(salt);
    let (mut selector, mut template) = (spec.selector.clone(), spec.template.clone());
    selector.match_labels.insert(TEMPLATE_HASH_LABEL.into(), hash.clone());
    template.metadata.labels.insert(TEMPLATE_HASH_LABEL.into(), hash.clone());
    let stem = metadata.name[..metadata.name.floor_char_boundary(242)].trim_end_matches('.');
    ReplicaSet {
        metadata: Metadata {
            name: format!("{stem}-{hash}").into(),
            namespace: metadata.namespace.clone(),
            labels: template.metadata.labels.clone(),
            owner_references: vec![metadata.as_controller(Kind::Deployment)].into(),
            ..Metadata::default()
        },
        spec: ReplicaSetSpec { replicas: Some(0), selector, template, ..ReplicaSetSpec::default() },
        ..ReplicaSet::default()
    }
}

/// Returns the current set with the annotations and settings that it inherits from its Deployment.
fn with_settings(mut set: ReplicaSet, deployment: &Deployment, revision: u64) -> ReplicaSet {
    let cause = deployment.metadata.annotations.get_key_value(CHANGE_CAUSE);
    set.metadata.annotations.extend(cause.map(|(key, value)| (key.clone(), value.clone())));
    // Copy these to the set, because `kubectl rollout undo` replaces the Deployment's annotations
    // with the set's.
    for key in
        [STAGES_ANNOTATION, TRIAL_ANNOTATION].into_iter().chain(drupe_model::steering::OF_WORKLOADS)
    {
        match deployment.metadata.annotations.get(key) {
            Some(value) => set.metadata.annotations.insert(key.into(), value.clone()),
            None => set.metadata.annotations.remove(key),
        };
    }
    // If a revision that never worked is tried again, its image names are resolved again.
    if (1..revision).contains(&self::revision(&set)) && outcome(&set.metadata) != WORKED {
        set.metadata.annotations.remove(IMAGES_ANNOTATION);
    }
    set.metadata.annotations.insert(REVISION_ANNOTATION.into(), revision.to_string());
    set.spec.min_ready_seconds = deployment.spec.min_ready_seconds;
    set
}

/// Returns the current set with its outcome recorded. Until it has worked, it also gets the last
/// good revision for its pods to roll back to.
fn with_trial(mut new: ReplicaSet, deployment: &Deployment, old: &[&ReplicaSet]) -> ReplicaSet {
    let (status, annotations) = (&mut new.status, &mut new.metadata.annotations);
    if status.failed_replicas > 0 {
        annotations.remove(OUTCOME_ANNOTATION);
    } else if status.available_replicas > 0 && old.iter().all(|set| size(set) == 0) {
        annotations.insert(OUTCOME_ANNOTATION.into(), WORKED.into());
    }
    let good = last_good(old).filter(|_| !annotations.contains_key(OUTCOME_ANNOTATION));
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

/// Returns the old set, instructed to pre-pull the new images if its pods may stop before the new
/// pods run.
fn with_next(old: &ReplicaSet, new: &ReplicaSet, deployment: &Deployment) -> ReplicaSet {
    let (spec, (was, is)) = (&deployment.spec, (&old.spec.template.spec, &new.spec.template.spec));
    let stops_first = spec.strategy.rolling_update.is_none()
        || spec.strategy.margins(spec.replicas.unwrap_or_default()).1 > 0;
    // If the new pods go to other boards, their images may not exist for these boards' processors.
    let stays = (&was.node_selector, &was.affinity.node_affinity, &was.node_name)
        == (&is.node_selector, &is.affinity.node_affinity, &is.node_name);
    let (had, pins) = (pins(&old.metadata), pins(&new.metadata));
    // The same image name may now refer to a different image.
    let is_pulled = |new: &Container| match pins.iter().find(|pin| pin.container == new.name) {
        Some(pin) => had.iter().any(|old| old.image == pin.image && old.image_id == pin.image_id),
        None => {
            new.image_pull_policy != Some(Pull::Always)
                && was.all_containers().any(|old| old.image == new.image)
        }
    };
    let needed = is.all_containers().filter(|new| !is_pulled(new));
    let images: Vec<_> =
        needed.map(|c| (c.image.clone(), c.image_pull_policy.unwrap_or_default())).collect();
    let mut old = old.clone();
    old.status.next =
        (stops_first && stays && size(&old) > 0 && !images.is_empty()).then(|| Next {
            revision: rollout::revision(&new.metadata).into(),
            images,
            image_pull_secrets: is.image_pull_secrets.clone(),
            pins,
        });
    old
}
