//! CronJobs: creates a Job at each scheduled time, and deletes the old ones.

mod boards;

use drupe_model::kinds::cron_job::{ConcurrencyPolicy, JobReference};
use drupe_model::kinds::job::{COMPLETE, FAILED};
use drupe_model::meta::Metadata;
use drupe_model::{CronJob, Job, Kind, Time, Typed};

use super::each_board::{watch_nodes, watch_pods};
use crate::action::Action;
use crate::admission::no_admission_rules;
use crate::controller::{Context, Controller, Members, Runs, Watch};

/// Timers do not follow the wall clock, and a master that has no clock of its own may have its time
/// set late. So the schedule is checked at least this often.
const RECHECK_SECONDS: u32 = 60;
const SCHEDULED_ANNOTATION: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";

no_admission_rules!(CronJob);

impl Controller for CronJob {
    type State = boards::Boards;
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::dependents::<Self>(Kind::Job),
        Watch::of(Kind::Pod, watch_pods::<Self>),
        Watch::of(Kind::Node, watch_nodes::<Self>),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(
        &self,
        boards: &mut Self::State,
        changed: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        if self.spec.is_on_each_board() {
            return boards.reconcile(self, changed, context);
        }
        let (now, mut updated) = (context.now.wall, self.clone());
        let mut jobs = context.store.controlled::<Job>(&self.metadata);
        jobs.sort_by_key(|job| (job.metadata.creation_timestamp, &job.metadata.name));
        let active = Vec::from_iter(jobs.iter().copied().filter(|job| job.outcome().is_none()));
        let status = &mut updated.status;
        status.active = active.iter().map(|job| reference(&job.metadata)).collect();
        let successes = jobs.iter().map(|job| job.status.completion_time);
        status.last_successful_time = successes.fold(status.last_successful_time, Option::max);

        let mut actions = old_jobs(self, &jobs);
        if let Some(schedule) =
            self.spec.schedule().ok().filter(|_| self.spec.suspend != Some(true))
        {
            let recheck = now.plus(RECHECK_SECONDS);
            actions.push(Action::WakeAt(schedule.next(now).map_or(recheck, |it| it.min(recheck))));
            let policy = self.spec.concurrency_policy.filter(|_| !active.is_empty());
            let due = schedule.latest(now).filter(|time| is_due(self, *time, now));
            if let Some(time) = due.filter(|_| policy != Some(ConcurrencyPolicy::Forbid)) {
                if policy == Some(ConcurrencyPolicy::Replace) {
                    actions.extend(
                        active.iter().map(|job| Action::Delete(job.metadata.key(Kind::Job))),
                    );
                }
                actions.push(Action::Create(
                    self.metadata.key(Self::KIND),
                    job_for(self, time).into(),
                ));
                status.last_schedule_time = Some(time);
            }
        }
        // This comes last, so that a start is not recorded if its Job cannot be created.
        actions.push(Action::Update(updated.into()));
        actions
    }
}

fn reference(job: &Metadata) -> JobReference {
    JobReference {
        namespace: job.namespace.to_string(),
        name: job.name.to_string(),
        uid: job.uid.to_string(),
    }
}

fn is_due(cron_job: &CronJob, time: Time, now: Time) -> bool {
    let last = cron_job.status.last_schedule_time.or(cron_job.metadata.creation_timestamp);
    let deadline = cron_job.spec.starting_deadline_seconds;
    Some(time) > last && deadline.is_none_or(|seconds| now <= time.plus(seconds))
}

/// Deletes the finished Jobs beyond the history limits. `jobs` has the oldest first.
fn old_jobs(cron_job: &CronJob, jobs: &[&Job]) -> Vec<Action> {
    let spec = &cron_job.spec;
    let limits =
        [(COMPLETE, spec.successful_jobs_history_limit), (FAILED, spec.failed_jobs_history_limit)];
    let old = limits.into_iter().flat_map(|(outcome, limit)| {
        let finished = jobs.iter().rev().filter(move |job| job.status.conditions.is_true(outcome));
        finished.skip(limit.unwrap_or_default() as usize)
    });
    old.map(|job| Action::Delete(job.metadata.key(Kind::Job))).collect()
}

fn job_for(cron_job: &CronJob, time: Time) -> Job {
    let (own, template) = (&cron_job.metadata, &cron_job.spec.job_template);
    let mut metadata = Metadata {
        name: format!("{}-{}", own.name, time.0 / 60).into(),
        namespace: own.namespace.clone(),
        labels: template.metadata.labels.clone(),
        annotations: template.metadata.annotations.clone(),
        owner_references: vec![own.as_controller(Kind::CronJob)].into(),
        ..Metadata::default()
    };
    metadata.annotations.insert(SCHEDULED_ANNOTATION.into(), time.to_string());
    Job { metadata, spec: template.spec.clone(), ..Job::default() }
}
