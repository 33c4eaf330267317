//! Keeps a pod with the CronJob's schedule on each board. The board starts each run by itself.

use std::collections::BTreeSet;

use drupe_model::board_schedule::BoardSchedule;
use drupe_model::kinds::cron_job::ConcurrencyPolicy;
use drupe_model::kinds::pod::EACH_BOARD_LABEL;
use drupe_model::rollout::REVISION_LABEL;
use drupe_model::{CronJob, Kind, Node, Pod};
use smol_str::SmolStr;

use crate::action::{Action, RETRY_SECONDS};
use crate::admission::complete_pod;
use crate::controller::{Context, Members, Sweep};
use crate::kinds::each_board::{
    self, Selection, Stage, Tally, check_all_nodes, for_node, in_place,
};
use crate::store::NewEvent;

const CLOCK_ERROR_SECONDS: u32 = 600;

#[derive(Default)]
pub struct Boards {
    /// The CronJob's uid, its generation, and whether planes are on. If they change, all boards are
    /// checked again.
    basis: (SmolStr, u64, bool),
    sweep: Sweep,
    tally: Tally,
    /// The boards whose pod is missing, or has an old template.
    outdated: BTreeSet<SmolStr>,
}

fn model(cron_job: &CronJob) -> Pod {
    let (spec, job) = (&cron_job.spec, &cron_job.spec.job_template.spec);
    let mut pod = each_board::model(&job.template, Kind::CronJob, &cron_job.metadata);
    pod.metadata.labels.extend([
        (EACH_BOARD_LABEL.into(), "true".into()),
        (REVISION_LABEL.into(), job.template.revision_hash(0)),
    ]);
    pod.status.schedule = Some(Box::new(BoardSchedule {
        schedule: spec.schedule.clone(),
        time_zone: spec.time_zone.clone(),
        suspend: spec.suspend == Some(true),
        replaces: spec.concurrency_policy == Some(ConcurrencyPolicy::Replace),
        starting_deadline_seconds: spec.starting_deadline_seconds,
        active_deadline_seconds: job.active_deadline_seconds,
        backoff_limit: job.backoff_limit.unwrap_or(drupe_model::kinds::job::DEFAULT_BACKOFF_LIMIT),
        successful_runs: spec.successful_jobs_history_limit.unwrap_or_default(),
        failed_runs: spec.failed_jobs_history_limit.unwrap_or_default(),
    }));
    pod
}

/// A board stays failed while it runs again, until a run succeeds.
fn stage(pod: &Pod) -> Stage {
    match pod.status.runs.iter().rfind(|run| run.end_time.is_some()) {
        Some(run) if !run.failure.is_empty() => Stage::Failed,
        _ if !pod.is_idle() => Stage::Running,
        Some(_) => Stage::Succeeded,
        None => Stage::Waiting,
    }
}

impl Boards {
    pub fn reconcile(
        &mut self,
        cron_job: &CronJob,
        mut nodes: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        let (store, own, mut updated) = (context.store, &cron_job.metadata, cron_job.clone());
        let basis = (own.uid.clone(), own.generation, context.has_planes());
        if self.basis != basis {
            *self = Self { basis, ..Self::default() };
            nodes = check_all_nodes(own, &mut self.sweep, store);
        }
        nodes.extend(self.sweep.advance(store, context.allowance));
        let (model, mut actions) = (model(cron_job), Vec::new());
        let selection = Selection::new(&model, context.has_planes());
        for name in nodes {
            let pods = store.pods_for(own, &name);
            let is_wanted =
                store.find::<Node>("", &name).is_some_and(|node| selection.wants(node, &pods));
            let is_current = |pod: &Pod| pod.revision() == model.revision();
            let kept = pods.iter().copied().find(|pod| {
                is_wanted && pod.is_active() && (pod.node().is_some() || is_current(pod))
            });
            let surplus = pods.iter().filter(|pod| {
                !pod.metadata.is_deleted()
                    && kept.is_none_or(|it| it.metadata.uid != pod.metadata.uid)
            });
            actions.extend(surplus.map(|pod| Action::delete_pod(pod)));
            if let Some(mut pod) =
                kept.filter(|pod| pod.status.schedule != model.status.schedule).cloned()
            {
                pod.status.schedule.clone_from(&model.status.schedule);
                actions.push(Action::Update(pod.into()));
            }
            // One board whose clock is ahead must not hold these times in the future.
            let horizon = Some(context.now.wall.plus(CLOCK_ERROR_SECONDS));
            for run in kept
                .iter()
                .flat_map(|pod| &pod.status.runs)
                .filter(|run| run.schedule_time.max(run.end_time) <= horizon)
            {
                let status = &mut updated.status;
                status.last_schedule_time = status.last_schedule_time.max(run.schedule_time);
                status.last_successful_time = status
                    .last_successful_time
                    .max(run.end_time.filter(|_| run.failure.is_empty()));
            }
            self.tally.set(&name, is_wanted.then(|| kept.map_or(Stage::Waiting, stage)));
            self.outdated.remove(&name);
            // A new pod waits until the old one has stopped, so that a board never has two runs.
            self.outdated.extend(
                kept.map_or(is_wanted && pods.is_empty(), |pod| !is_current(pod)).then_some(name),
            );
        }
        if self.sweep.is_done() {
            updated.status.boards = Some(self.tally.counts());
        }
        actions.push(Action::Update(updated.into()));
        actions.extend(self.update_pods(cron_job, &model, context));
        actions
    }

    fn update_pods(&self, cron_job: &CronJob, model: &Pod, context: &mut Context) -> Vec<Action> {
        let (store, key) = (context.store, cron_job.metadata.key(Kind::CronJob));
        let mut without_room = None;
        let updates = self.outdated.iter().filter_map(|node| {
            let mut new = for_node(model, node);
            let Some(old) =
                store.pods_for(&cron_job.metadata, node).into_iter().find(|pod| pod.is_active())
            else {
                return Some(Action::Create(key.clone(), new.into()));
            };
            // Admission reports a failure, when it does the same.
            _ = complete_pod(store, &mut new.spec, &key.namespace);
            let mut updated = in_place(old, &new);
            updated.status.schedule = new.status.schedule;
            if !store.find::<Node>("", node)?.is_ready() {
                return None;
            } else if !context.scheduler.fits(&updated, old) {
                without_room = Some(node);
                return None;
            }
            Some(Action::Replace(key.clone(), updated.into()))
        });
        let mut actions = Vec::from_iter(updates.take_while(|_| context.allowance.take_write()));
        if let Some(node) = without_room {
            let event = NewEvent::warning(
                "controller",
                "FailedPlacement",
                format!("The new version does not fit on {node}, so the old one stays"),
            );
            actions.extend([
                Action::Record(key, event),
                Action::WakeAt(context.now.wall.plus(RETRY_SECONDS)),
            ]);
        }
        actions
    }
}
