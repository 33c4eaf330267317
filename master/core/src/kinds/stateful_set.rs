//! StatefulSets: starts, replaces and stops numbered pods, in order.
//!
//! A pod's name is its identity. A deleted pod keeps its name until its board has confirmed that it
//! has stopped, so no identity ever runs twice.

use std::collections::BTreeMap;

use drupe_model::api::progress::Progress;
use drupe_model::kinds::stateful_set::{POD_INDEX_LABEL, POD_NAME_LABEL, PodManagementPolicy};
use drupe_model::rollout::{self, OUTCOME_ANNOTATION, WORKED};
use drupe_model::workload::StrategyType;
use drupe_model::{
    Change, ControllerRevision, Key, Kind, PersistentVolumeClaim, Pod, StatefulSet, Time, Typed,
};

use super::controller_revision;
use crate::action::Action;
use crate::admission::no_admission_rules;
use crate::controller::{
    Context, Controller, MAX_CREATIONS, Members, Runs, Watch, WorkQueue, count,
};
use crate::store::{Store, controls};

no_admission_rules!(StatefulSet);

/// A set's pods, by their numbers.
type Pods<'a> = BTreeMap<u32, &'a Pod>;

impl Controller for StatefulSet {
    type State = ();
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::dependents::<Self>(Kind::ControllerRevision),
        Watch::of(Kind::Pod, watch_pods),
        Watch::of(Kind::PersistentVolumeClaim, watch_claims),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let (store, now) = (context.store, context.now.wall);
        let name = format!("{}-{}", self.metadata.name, self.spec.template.revision_hash(0));
        let mut revisions = store.controlled::<ControllerRevision>(&self.metadata);
        revisions.sort_by_key(|it| it.revision);
        if revisions.last().is_none_or(|it| rollout::revision(&it.metadata) != name) {
            return vec![add_revision(self, &name, &revisions)];
        }
        let pods = pods_of(self, store);
        let set = with_status(self, name, &pods, now);
        let wakes =
            pods.values().filter_map(|pod| pod.available_at(self.spec.min_ready_seconds, now));
        let history = tidy_history(&set, &revisions, &pods);
        let steps = Planner { set: &set, revisions: &revisions, pods: &pods, store, now }.steps();
        let own = [Action::Update(set.into())].into_iter().chain(wakes.min().map(Action::WakeAt));
        own.chain(history).chain(steps).collect()
    }
}

/// This goes by the pod's name, because a set also waits for the pods of a deleted set of the same name.
fn watch_pods(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let pod = change.object().metadata();
    if let Some((set, _)) = split_name(&pod.name)
        && store.find::<StatefulSet>(&pod.namespace, set).is_some()
    {
        queue.add(Key::new(Kind::StatefulSet, &pod.namespace, set));
    }
}

fn watch_claims(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let sets = store.list(Kind::StatefulSet, Some(&change.object().metadata().namespace));
    sets.filter(|_| change.new.is_none()).for_each(|set| queue.add(set.key()));
}

fn split_name(pod: &str) -> Option<(&str, u32)> {
    let (set, ordinal) = pod.rsplit_once('-')?;
    Some((set, ordinal.parse().ok()?))
}

fn pods_of<'a>(set: &StatefulSet, store: &'a Store) -> Pods<'a> {
    let own = store.controlled::<Pod>(&set.metadata).into_iter();
    own.filter_map(|pod| Some((split_name(&pod.metadata.name)?.1, pod))).collect()
}

/// Records the template as the newest revision. `revisions` has the oldest first.
fn add_revision(set: &StatefulSet, name: &str, revisions: &[&ControllerRevision]) -> Action {
    let revision = revisions.last().map_or(1, |it| it.revision + 1);
    match find_revision(revisions, name) {
        Some(known) => {
            let mut newest = ControllerRevision { revision, ..known.clone() };
            drupe_model::steering::copy_author(
                &set.metadata.annotations,
                &mut newest.metadata.annotations,
            );
            Action::Update(newest.into())
        }
        None => {
            let mut new = controller_revision::new(
                &set.metadata,
                Kind::StatefulSet,
                &set.spec.template,
                name,
            );
            new.revision = revision;
            Action::Create(set.metadata.key(Kind::StatefulSet), new.into())
        }
    }
}

fn find_revision<'a>(
    revisions: &[&'a ControllerRevision],
    name: &str,
) -> Option<&'a ControllerRevision> {
    revisions.iter().copied().find(|it| rollout::revision(&it.metadata) == name)
}

/// Marks the template's revision once a pod has been ready with it, and removes the oldest unused ones.
fn tidy_history(set: &StatefulSet, revisions: &[&ControllerRevision], pods: &Pods) -> Vec<Action> {
    let Some((newest, earlier)) = revisions.split_last() else { return Vec::new() };
    let is_unused = |revision: &&&ControllerRevision| {
        let name = rollout::revision(&revision.metadata);
        name != set.status.current_revision && pods.values().all(|pod| pod.revision() != name)
    };
    let limit = set.spec.revision_history_limit.unwrap_or_default() as usize;
    let expired = earlier.iter().rev().filter(is_unused).skip(limit);
    let mut actions =
        Vec::from_iter(expired.map(|it| Action::Remove(it.metadata.key(Kind::ControllerRevision))));
    if pods
        .values()
        .any(|pod| pod.revision() == set.status.update_revision && pod.ready_since().is_some())
    {
        let mut newest = ControllerRevision::clone(newest);
        newest.metadata.annotations.insert(OUTCOME_ANNOTATION.into(), WORKED.into());
        actions.push(Action::Update(newest.into()));
    }
    actions
}

fn with_status(set: &StatefulSet, revision: String, pods: &Pods, now: Time) -> StatefulSet {
    let (mut updated, wanted) = (set.clone(), set.spec.replicas.unwrap_or(0));
    let status = &mut updated.status;
    let number = |test: &dyn Fn(&Pod) -> bool| {
        count(pods.values().filter(|pod| pod.is_active() && test(pod)).count())
    };
    status.observed_generation = set.metadata.generation;
    status.replicas = Some(count(pods.len()));
    status.ready_replicas = number(&|pod| pod.ready_since().is_some());
    status.available_replicas = number(&|pod| pod.is_available(set.spec.min_ready_seconds, now));
    status.updated_replicas = number(&|pod| pod.revision() == revision);
    let is_complete =
        [count(pods.len()), status.ready_replicas, status.updated_replicas] == [wanted; 3];
    if is_complete || status.current_revision.is_empty() {
        status.current_revision.clone_from(&revision);
    }
    status.current_replicas = number(&|pod| pod.revision() == status.current_revision);
    status.update_revision = revision;
    updated
}

struct Planner<'a> {
    set: &'a StatefulSet,
    revisions: &'a [&'a ControllerRevision],
    pods: &'a Pods<'a>,
    store: &'a Store,
    now: Time,
}

impl Planner<'_> {
    /// First starts the missing pods, then stops the surplus ones, and then replaces the outdated ones.
    fn steps(&self) -> Vec<Action> {
        let (set, mut actions) = (self.set, Vec::new());
        let is_ordered = set.spec.pod_management_policy != Some(PodManagementPolicy::Parallel);
        for ordinal in set.ordinals() {
            match self.pods.get(&ordinal) {
                None => actions.extend(self.create(ordinal)),
                Some(pod) if pod.metadata.is_deleted() => {}
                Some(pod) if pod.is_finished() || self.is_stuck(ordinal, pod) => {
                    actions.push(Action::delete_pod(pod))
                }
                Some(_) => {}
            }
            if is_ordered && !self.is_available(ordinal) || actions.len() >= MAX_CREATIONS {
                return actions;
            }
        }
        let surplus =
            self.pods.iter().rev().filter(|(ordinal, _)| !set.ordinals().contains(ordinal));
        for (_, pod) in surplus {
            actions.extend((!pod.metadata.is_deleted()).then(|| Action::delete_pod(pod)));
            if is_ordered {
                return actions;
            }
        }
        // Only one pod is down at a time, so a later pod that is not available holds up the others.
        for ordinal in set.ordinals().rev().filter(|it| self.is_rolled(*it)) {
            let is_outdated =
                |pod: &&&Pod| pod.is_active() && pod.revision() != set.status.update_revision;
            if let Some(pod) = self.pods.get(&ordinal).filter(is_outdated) {
                actions.push(Action::delete_pod(pod));
                break;
            } else if !self.is_available(ordinal) {
                break;
            }
        }
        actions
    }

    fn is_available(&self, ordinal: u32) -> bool {
        let seconds = self.set.spec.min_ready_seconds;
        self.pods
            .get(&ordinal)
            .is_some_and(|pod| pod.is_active() && pod.is_available(seconds, self.now))
    }

    fn is_partitioned(&self, ordinal: u32) -> bool {
        ordinal - self.set.spec.ordinals.start < self.set.partition()
    }

    /// Whether the set itself replaces this pod when the template changes.
    fn is_rolled(&self, ordinal: u32) -> bool {
        self.set.spec.update_strategy.r#type != Some(StrategyType::OnDelete)
            && !self.is_partitioned(ordinal)
    }

    /// Whether the pod waits on a revision that has been replaced, and with which no pod was ever
    /// ready. Kubernetes waits for such a pod for ever.
    fn is_stuck(&self, ordinal: u32, pod: &Pod) -> bool {
        let has_worked = |it: &ControllerRevision| rollout::outcome(&it.metadata) == WORKED;
        self.is_rolled(ordinal)
            && pod.revision() != self.set.status.update_revision
            && pod.ready_since().is_none()
            && !pod.is_unknown()
            && !find_revision(self.revisions, pod.revision()).is_some_and(has_worked)
    }

    /// Creates the pod and its missing claims, unless an earlier pod or claim still has to go.
    fn create(&self, ordinal: u32) -> Vec<Action> {
        let (set, store, status) = (self.set, self.store, &self.set.status);
        let (namespace, name) =
            (&set.metadata.namespace, format!("{}-{ordinal}", set.metadata.name));
        let stored = |claim: &PersistentVolumeClaim| {
            store.find::<PersistentVolumeClaim>(namespace, &claim.metadata.name)
        };
        let is_going = |claim| stored(&claim).is_some_and(|it| it.metadata.is_deleted());
        let earlier = store
            .find::<Pod>(namespace, &name)
            .filter(|pod| !controls(&set.metadata, &pod.metadata));
        if earlier.is_some_and(|pod| pod.metadata.is_deleted()) || set.claims(&name).any(is_going) {
            return Vec::new();
        }
        let revision = if self.is_partitioned(ordinal) {
            &status.current_revision
        } else {
            &status.update_revision
        };
        let template =
            find_revision(self.revisions, revision).and_then(controller_revision::template);
        let Some(template) = template else { return Vec::new() };
        let mut pod = Pod::from_template(
            &set.with_claims(&template, &name),
            StatefulSet::KIND,
            &set.metadata,
        );
        let labels = [(POD_NAME_LABEL, name.clone()), (POD_INDEX_LABEL, ordinal.to_string())];
        pod.metadata.labels.extend(labels.map(|(key, value)| (key.into(), value)));
        (pod.metadata.name, pod.spec.hostname) = (name.as_str().into(), name.clone());
        pod.spec.subdomain.clone_from(&set.spec.service_name);
        let claims = set.claims(&name).filter(|claim| stored(claim).is_none()).map(Into::into);
        let create = |object| Action::Create(set.metadata.key(StatefulSet::KIND), object);
        claims.chain([pod.into()]).map(create).collect()
    }
}

/// Returns what `drupe rollout status` shows. The pods below the partition count as updated.
pub(crate) fn progress(set: &StatefulSet, store: &Store, now: Time) -> Progress {
    let (pods, mut progress) = (pods_of(set, store), Progress::default());
    let planner = Planner { set, revisions: &[], pods: &pods, store, now };
    for ordinal in set.ordinals() {
        let pod = pods.get(&ordinal);
        let is_current = pod.is_some_and(|pod| pod.revision() == set.status.update_revision);
        if planner.is_available(ordinal) && (is_current || planner.is_partitioned(ordinal)) {
            progress.updated += 1;
        } else if let Some(pod) = pod.filter(|pod| pod.is_unknown()) {
            progress.offline += 1;
            progress.notes.push(format!(
                "pod/{} is on {}, which is offline",
                pod.metadata.name, pod.spec.node_name
            ));
        } else {
            progress.pending += 1;
        }
    }
    progress.is_done = progress.updated == set.ordinals().len() && pods.len() == progress.updated;
    progress
}
