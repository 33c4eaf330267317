//! How any Job starts, backs off, ends and expires, whatever its completion mode.

use drupe_model::kinds::job::{COMPLETE, FAILED, SUSPENDED};
use drupe_model::{Job, Kind, Pod, Time};

use crate::action::Action;
use crate::store::NewEvent;

const FIRST_BACKOFF_SECONDS: u32 = 10;
const MAX_BACKOFF_SECONDS: u32 = 600;

/// What a Job's pods say of it.
pub enum Verdict {
    Unfinished,
    Complete,
    Failed(String),
}

/// Returns the pause after this many failures in a row. It doubles with each.
pub fn backoff_seconds(failures: u32) -> u32 {
    let doubled =
        2_u32.saturating_pow(failures.saturating_sub(1)).saturating_mul(FIRST_BACKOFF_SECONDS);
    doubled.min(MAX_BACKOFF_SECONDS)
}

pub fn counted(pod: &Pod) -> Action {
    let mut pod = pod.clone();
    pod.status.counted = true;
    Action::Update(pod.into())
}

pub fn deadline(job: &Job) -> Option<Time> {
    Some(job.status.start_time?.plus(job.spec.active_deadline_seconds?))
}

/// Updates the conditions of an unfinished Job, and returns an event if it finishes.
pub fn update_conditions(job: &mut Job, verdict: Verdict, now: Time) -> Option<Action> {
    let (is_late, Job { metadata, spec, status }) =
        (deadline(job).is_some_and(|end| end <= now), job);
    let (kinds, reason, message) = match verdict {
        Verdict::Failed(message) => (["FailureTarget", FAILED], "BackoffLimitExceeded", message),
        Verdict::Complete => {
            status.completion_time = Some(now);
            (
                ["SuccessCriteriaMet", COMPLETE],
                "CompletionsReached",
                "Enough of its pods have succeeded".into(),
            )
        }
        Verdict::Unfinished if spec.suspend == Some(true) => {
            status.start_time = None;
            status.conditions.set(SUSPENDED, true, "JobSuspended", "It is suspended", now);
            return None;
        }
        Verdict::Unfinished if is_late => (
            ["FailureTarget", FAILED],
            "DeadlineExceeded",
            "It did not finish before its deadline".into(),
        ),
        Verdict::Unfinished => {
            if status.conditions.is_true(SUSPENDED) {
                status.conditions.set(SUSPENDED, false, "JobResumed", "It has resumed", now);
            }
            status.start_time.get_or_insert(now);
            return None;
        }
    };
    kinds.into_iter().for_each(|kind| status.conditions.set(kind, true, reason, &message, now));
    let event = if kinds[1] == FAILED { NewEvent::warning } else { NewEvent::normal };
    Some(Action::Record(metadata.key(Kind::Job), event("controller", reason, message)))
}

pub fn expire(job: &Job, finished: Option<Time>, now: Time) -> Vec<Action> {
    let end = finished.zip(job.spec.ttl_seconds_after_finished).map(|(time, ttl)| time.plus(ttl));
    let delete = || Action::Delete(job.metadata.key(Kind::Job));
    Vec::from_iter(end.map(|end| if end <= now { delete() } else { Action::WakeAt(end) }))
}
