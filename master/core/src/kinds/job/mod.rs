//! Jobs: runs pods until enough have succeeded, or too many have failed.
//!
//! A pod is marked as counted in the same commit that adds it to the Job's status. So it counts
//! once, through a restart of the master and after it has been deleted.

mod boards;
mod indexes;
mod lifetime;

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::api::failure::Failure;
use drupe_model::kinds::pod::Phase;
use drupe_model::{Job, Key, Kind, Pod, Problem, Time, Typed};

use self::lifetime::{Verdict, backoff_seconds, counted, deadline, expire, update_conditions};
use super::each_board;
use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{
    Context, Controller, MAX_CREATIONS, Members, Runs, Watch, WorkQueue, count, owner,
};
use crate::store::{Store, controls};

impl Admission for Job {
    fn admit(&mut self, old: Option<&Self>, _: &mut Request) -> Result<(), Failure> {
        if old.is_none() && self.spec.selector.is_some() && !*self.spec.manual_selector {
            let problem = Problem::new("spec.selector", "is set by the master");
            let problem = problem.hint("remove it, or set manualSelector to true");
            return Err(Failure::invalid(&self.metadata.key(Self::KIND), &[problem]));
        }
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

#[derive(Default)]
pub struct State {
    uid: String,
    /// The pods that have not been counted, by name.
    active: BTreeMap<String, Active>,
    completed_indexes: BTreeSet<u32>,
    /// How many pods have failed since the last success, and when the latest did.
    failures: Option<(u32, Time)>,
    boards: boards::Boards,
}

#[derive(Clone, Copy)]
struct Active {
    index: Option<u32>,
    is_ready: bool,
    restarts: u32,
}

impl Controller for Job {
    type State = State;
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::of(Kind::Pod, |change, _, queue| {
            change.each().for_each(|pod| enqueue_owner(pod, queue))
        }),
        Watch::of(Kind::Pod, each_board::watch_pods::<Self>),
        Watch::of(Kind::Node, each_board::watch_nodes::<Self>),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(
        &self,
        state: &mut State,
        mut changed: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        if self.spec.is_on_each_board() {
            return state.boards.reconcile(self, changed, context);
        }
        let (store, now) = (context.store, context.now.wall);
        if state.uid != self.metadata.uid {
            let completed_indexes = indexes::parse(&self.status.completed_indexes);
            *state =
                State { uid: self.metadata.uid.to_string(), completed_indexes, ..State::default() };
            let pods = store.controlled::<Pod>(&self.metadata);
            changed = pods.iter().map(|pod| pod.metadata.name.clone()).collect();
        }
        let mut job = self.clone();
        let mut actions = Vec::from_iter(
            changed.iter().filter_map(|name| state.observe(name, &mut job, store, now)),
        );
        if job.outcome().is_none() {
            let verdict = state.verdict(&job);
            actions.extend(update_conditions(&mut job, verdict, now));
        }
        actions.extend(state.stop_surplus(&job, store));
        job.status.active = count(state.active.len());
        job.status.ready = count(state.active.values().filter(|it| it.is_ready).count());
        let next = match job.outcome() {
            Some(outcome) => expire(&job, outcome.last_transition_time, now),
            None => deadline(&job)
                .map(Action::WakeAt)
                .into_iter()
                .chain(state.start(&job, now))
                .collect(),
        };
        [Action::Update(job.into())].into_iter().chain(actions).chain(next).collect()
    }
}

fn enqueue_owner(pod: &Pod, queue: &mut WorkQueue) {
    if let Some(job) = owner::<Job>(&pod.metadata).filter(|_| !pod.is_per_board()) {
        queue.add_member(job, &pod.metadata.name);
    }
}

impl State {
    fn verdict(&self, Job { spec, status, .. }: &Job) -> Verdict {
        let limit = spec.backoff_limit.unwrap_or_default();
        let restarts = self.active.values().fold(0_u32, |sum, it| sum.saturating_add(it.restarts));
        let has_enough = spec.completions.map_or(status.succeeded > 0, |it| status.succeeded >= it);
        if status.failed > limit || restarts >= limit.max(1) {
            Verdict::Failed("Its pods failed too often".into())
        } else if has_enough && self.active.is_empty() {
            Verdict::Complete
        } else {
            Verdict::Unfinished
        }
    }

    /// Takes note of a changed pod, and counts it if it has ended.
    fn observe(&mut self, name: &str, job: &mut Job, store: &Store, now: Time) -> Option<Action> {
        let was_active = self.active.remove(name).is_some();
        let pod = store.find::<Pod>(&job.metadata.namespace, name);
        let Some(pod) = pod.filter(|pod| controls(&job.metadata, &pod.metadata)) else {
            // A pod that is deleted with no grace period disappears before it can be marked.
            if was_active {
                self.count_failure(job, now);
            }
            return None;
        };
        let index = indexes::of(pod, job);
        if pod.status.counted {
            return None;
        } else if pod.is_active() {
            let (is_ready, restarts) = (pod.ready_since().is_some(), pod.restarts());
            self.active.insert(name.into(), Active { index, is_ready, restarts });
            return None;
        } else if pod.status.phase != Some(Phase::Succeeded) {
            self.count_failure(job, now);
        } else if job.spec.is_indexed() {
            self.failures = None;
            self.completed_indexes.extend(index);
            job.status.completed_indexes = indexes::format(&self.completed_indexes);
            job.status.succeeded = count(self.completed_indexes.len());
        } else {
            (self.failures, job.status.succeeded) = (None, job.status.succeeded.saturating_add(1));
        }
        Some(counted(pod))
    }

    fn count_failure(&mut self, job: &mut Job, now: Time) {
        job.status.failed = job.status.failed.saturating_add(1);
        self.failures = Some((self.failures.map_or(1, |(count, _)| count.saturating_add(1)), now));
    }

    /// Returns how many pods should be active.
    fn wanted(&self, job: &Job) -> usize {
        let parallelism = job.spec.parallelism.unwrap_or(1);
        let wanted = match job.spec.completions {
            _ if job.outcome().is_some() || job.spec.suspend == Some(true) => 0,
            Some(completions) => completions.saturating_sub(job.status.succeeded),
            // One success means that the pods' work queue is empty. The others still finish.
            None if job.status.succeeded > 0 => count(self.active.len()),
            None => parallelism,
        };
        wanted.min(parallelism) as usize
    }

    /// Deletes the pods that the Job no longer wants. They do not count as failures.
    fn stop_surplus(&mut self, job: &Job, store: &Store) -> Vec<Action> {
        let Some(surplus @ 1..) = self.active.len().checked_sub(self.wanted(job)) else {
            return Vec::new();
        };
        let mut names =
            Vec::from_iter(self.active.iter().map(|(name, it)| (it.is_ready, name.clone())));
        names.sort();
        let mut actions = Vec::new();
        for (_, name) in names.into_iter().take(surplus) {
            self.active.remove(&name);
            actions.extend(store.find(&job.metadata.namespace, &name).map(counted));
            actions.push(Action::Delete(Key::new(Kind::Pod, &job.metadata.namespace, &name)));
        }
        actions
    }

    /// Creates the missing pods, or waits for the back-off to end.
    fn start(&self, job: &Job, now: Time) -> Vec<Action> {
        let missing = self.wanted(job).saturating_sub(self.active.len()).min(MAX_CREATIONS);
        if let Some((failures, since)) = self.failures.filter(|_| missing > 0) {
            let pause = backoff_seconds(failures);
            if !since.is_older_than(pause, now) {
                return vec![Action::WakeAt(since.plus(pause))];
            }
        }
        let pod = Pod::from_template(&job.spec.template, Kind::Job, &job.metadata);
        let create = |pod: Pod| Action::Create(job.metadata.key(Kind::Job), pod.into());
        if !job.spec.is_indexed() {
            return std::iter::repeat_n(pod, missing).map(create).collect();
        }
        let running = BTreeSet::from_iter(self.active.values().filter_map(|it| it.index));
        let all = 0..job.spec.completions.unwrap_or_default();
        let free = all.filter(|it| !self.completed_indexes.contains(it) && !running.contains(it));
        free.take(missing).map(|index| create(indexes::with_index(&pod, job, index))).collect()
    }
}
