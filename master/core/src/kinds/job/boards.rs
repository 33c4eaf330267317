//! Runs a Job once on each board that its template selects.
//!
//! The finished pods say which boards are done, so that the Job's own status stays small. When such
//! a pod is deleted, what it said moves to that status in the same commit.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::kinds::job::Attempts;
use drupe_model::kinds::pod::{EACH_BOARD_LABEL, Phase};
use drupe_model::{Job, Kind, Node, Pod, Time};
use smol_str::SmolStr;

use super::lifetime::{Verdict, backoff_seconds, counted, deadline, expire, update_conditions};
use crate::action::Action;
use crate::controller::{Context, Members, Rechecks, Sweep};
use crate::kinds::each_board::{self, Selection, Stage, Tally, check_all_nodes, for_node};
use crate::store::{Store, Term};

#[derive(Default)]
pub struct Boards {
    /// The Job's uid, its generation, and whether planes are on. If they change, all boards are
    /// checked again.
    basis: (SmolStr, u64, bool),
    sweep: Sweep,
    tally: Tally,
    /// The uids of each board's finished pods, and whether each has succeeded.
    ended: BTreeMap<SmolStr, Vec<(SmolStr, bool)>>,
    /// The boards that should get a pod now.
    due: BTreeSet<SmolStr>,
    rechecks: Rechecks,
}

fn add(attempts: &mut Attempts, has_succeeded: bool) {
    attempts.succeeded |= has_succeeded;
    attempts.failures += u32::from(!has_succeeded);
}

impl Boards {
    pub fn reconcile(
        &mut self,
        job: &Job,
        mut nodes: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        let (store, now, mut job) = (context.store, context.now.wall, job.clone());
        if let Some(outcome) = job.outcome() {
            *self = Self::default();
            return stop_all(&job, store)
                .into_iter()
                .chain(expire(&job, outcome.last_transition_time, now))
                .collect();
        }
        let basis = (job.metadata.uid.clone(), job.metadata.generation, context.has_planes());
        if self.basis != basis {
            if self.basis.0 != basis.0 {
                *self = Self::default();
            }
            self.basis = basis;
            nodes.extend(check_all_nodes(&job.metadata, &mut self.sweep, store));
        }
        nodes.extend(self.sweep.advance(store, context.allowance));
        nodes.extend(self.rechecks.take_due(now));
        let mut model = each_board::model(&job.spec.template, Kind::Job, &job.metadata);
        model.metadata.labels.insert(EACH_BOARD_LABEL.into(), "true".into());
        let selection = Selection::new(&model, context.has_planes());
        let mut actions = Vec::from_iter(
            nodes.iter().flat_map(|node| self.check(node, &mut job, &selection, store, now)),
        );

        // The counts are not whole until every node has been checked.
        if !self.sweep.is_done() {
            return [Action::Update(job.into())].into_iter().chain(actions).collect();
        }
        let counts = self.tally.counts();
        let verdict = match counts.failed {
            _ if counts.desired == 0 || counts.succeeded + counts.failed < counts.desired => {
                Verdict::Unfinished
            }
            0 => Verdict::Complete,
            failed => {
                Verdict::Failed(format!("It has failed on {failed} of {} boards", counts.desired))
            }
        };
        let room = job.spec.parallelism.unwrap_or(u32::MAX).saturating_sub(counts.running) as usize;
        let status = &mut job.status;
        (status.active, status.succeeded, status.failed) =
            (counts.running, counts.succeeded, counts.failed);
        status.boards = Some(counts);
        actions.extend(update_conditions(&mut job, verdict, now));
        actions.extend(deadline(&job).map(Action::WakeAt).into_iter().chain(self.rechecks.wake()));
        let due = self.due.iter().filter(|_| job.outcome().is_none()).take(room);
        let due = due.take_while(|_| context.allowance.take_write());
        actions.extend(due.map(|node| {
            Action::Create(job.metadata.key(Kind::Job), for_node(&model, node).into())
        }));
        if job.outcome().is_some() {
            (job.status.active, job.status.deleted_pods) = Default::default();
        }
        [Action::Update(job.into())].into_iter().chain(actions).collect()
    }

    /// Works out one board's stage, and returns the changes to its pods.
    fn check(
        &mut self,
        name: &str,
        job: &mut Job,
        selection: &Selection,
        store: &Store,
        now: Time,
    ) -> Vec<Action> {
        let pods = store.pods_for(&job.metadata, name);
        let (finished, unfinished): (Vec<&Pod>, Vec<_>) =
            pods.iter().partition(|pod| pod.is_finished());
        let mut attempts = self.note_finished(name, &finished, job);
        let limit = job.spec.backoff_limit.unwrap_or_default();
        if unfinished.iter().any(|pod| pod.restarts() >= limit.max(1)) {
            attempts.failures = limit.saturating_add(1);
            job.status.deleted_pods.insert(name.into(), attempts);
        }
        let node = store.find::<Node>("", name);
        let stage = node.and_then(|node| match attempts {
            Attempts { succeeded: true, .. } => Some(Stage::Succeeded),
            Attempts { failures, .. } if failures > limit => Some(Stage::Failed),
            _ if !selection.wants(node, &pods) => None,
            // A board that has gone offline must not hold up the others.
            _ if node.is_ready() && unfinished.iter().any(|pod| pod.is_active()) => {
                Some(Stage::Running)
            }
            _ => Some(Stage::Waiting),
        });
        self.tally.set(name, stage);

        let may_run = matches!(stage, Some(Stage::Waiting | Stage::Running))
            && job.spec.suspend != Some(true);
        let last_start = finished.iter().filter_map(|pod| pod.metadata.creation_timestamp).max();
        let pause = backoff_seconds(attempts.failures);
        let retry_at = last_start
            .filter(|start| may_run && !start.is_older_than(pause, now))
            .map(|start| start.plus(pause));
        self.rechecks.set(&name.into(), retry_at);
        self.due.remove(name);
        if may_run
            && unfinished.is_empty()
            && retry_at.is_none()
            && node.is_some_and(Node::is_ready)
        {
            self.due.insert(name.into());
        }
        let surplus = unfinished
            .into_iter()
            .filter(|pod| pod.is_active() && !may_run)
            .map(Action::delete_pod);
        finished.into_iter().filter(|pod| !pod.status.counted).map(counted).chain(surplus).collect()
    }

    /// Returns how all of the board's attempts have ended, those of deleted pods included.
    fn note_finished(&mut self, name: &str, finished: &[&Pod], job: &mut Job) -> Attempts {
        let ended = Vec::from_iter(
            finished
                .iter()
                .map(|pod| (pod.metadata.uid.clone(), pod.status.phase == Some(Phase::Succeeded))),
        );
        for (_, has_succeeded) in
            self.ended.remove(name).into_iter().flatten().filter(|it| !ended.contains(it))
        {
            add(job.status.deleted_pods.entry(name.into()).or_default(), has_succeeded);
        }
        let mut attempts = job.status.deleted_pods.get(name).copied().unwrap_or_default();
        ended.iter().for_each(|(_, has_succeeded)| add(&mut attempts, *has_succeeded));
        self.ended.extend((!ended.is_empty()).then(|| (name.into(), ended)));
        attempts
    }
}

fn stop_all(job: &Job, store: &Store) -> Vec<Action> {
    let pods = store.scan_controlled(&job.metadata, &Term::Owner(job.metadata.uid.clone()));
    pods.filter(|pod| !pod.status.counted)
        .flat_map(|pod| {
            [counted(&pod)].into_iter().chain(pod.is_active().then(|| Action::delete_pod(&pod)))
        })
        .collect()
}
