//! Decides when a pod that has a schedule runs, and what its worker should do meanwhile.

use drupe_macros::record;
use drupe_wire::assignment::{Next, Pod, Pull, Restart};
use drupe_wire::report::{PodStatus, State};
use drupe_wire::schedule::{MAX_KEPT_RUNS, Run, Schedule};

use super::restart::backoff_delay;

/// A clock that has moved back by less than this repeats no run. After a larger step, one of the two
/// times was wrong, and the schedule goes on from the new one.
const SMALL_STEP_SECONDS: i64 = 3600;

/// A pod's runs, as the board stores them. All times are seconds since 1970.
#[record]
pub struct Runs {
    /// The oldest comes first. Only the last can be unfinished.
    pub list: Vec<Run>,
    /// No start up to this time is due any more.
    checked: Option<i64>,
    /// When the last run began.
    began: i64,
    /// How many attempts of the last run have failed.
    failures: u32,
    /// When the next attempt starts, during a back-off.
    retry_at: Option<i64>,
    /// The number of attempts of all runs, which tells their containers apart.
    attempts: u64,
}

/// Returns how an attempt has ended, from the status of the pod that [`Runs::goal`] returned.
pub fn outcome(goal: &Pod, status: &PodStatus) -> Option<Result<(), String>> {
    if let Some(stopped) = &status.stopped {
        return Some(Err(stopped.message.clone()));
    }
    let mut outcome = Some(Ok(()));
    let states = goal.containers.iter().zip(&status.containers);
    for (container, status) in
        states.filter(|(it, _)| it.restart == Some(Restart::Never) && !it.is_ephemeral)
    {
        match &status.state {
            State::Exited(exit) if exit.code != 0 => {
                let cause =
                    format!("{} ended with code {}. {}", container.name, exit.code, exit.message);
                return Some(Err(cause.trim_end_matches([' ', '.', '\n']).into()));
            }
            State::Exited(_) => {}
            State::Waiting { .. } | State::Running { .. } => outcome = None,
        }
    }
    outcome
}

impl Runs {
    fn is_unfinished(&self) -> bool {
        self.list.last().is_some_and(|run| run.ended.is_none())
    }

    /// The number of the attempt whose containers should run now.
    pub fn attempt(&self) -> Option<u64> {
        (self.is_unfinished() && self.retry_at.is_none()).then_some(self.attempts)
    }

    /// Ends, retries or starts a run. `outcome` is that of the current attempt, if it has ended.
    pub fn advance(&mut self, schedule: &Schedule, outcome: Option<Result<(), String>>, now: i64) {
        let is_late = |since: i64, limit: Option<u32>| {
            limit.is_some_and(|seconds| now > since + i64::from(seconds))
        };
        match outcome.filter(|_| self.attempt().is_some()) {
            Some(Err(_)) if self.failures < schedule.retries => {
                self.failures += 1;
                self.retry_at = Some(now + backoff_delay(self.failures).as_secs().cast_signed());
            }
            Some(outcome) => self.end(schedule, &outcome.err().unwrap_or_default(), now),
            None if is_late(self.began, schedule.deadline_seconds) => {
                self.end(schedule, "it did not finish before its deadline", now)
            }
            None => {}
        }
        if self.retry_at.take_if(|time| *time <= now || *time > now + SMALL_STEP_SECONDS).is_some()
        {
            self.attempts += 1;
        }
        if self.checked.unwrap_or(schedule.since) > now + SMALL_STEP_SECONDS {
            self.checked = Some(now);
        }
        let is_new = |due: &i64| {
            *due > self.checked.unwrap_or(schedule.since)
                && self.list.iter().all(|run| run.due != *due)
        };
        let due = schedule
            .calendar
            .latest(now)
            .filter(is_new)
            .filter(|due| !is_late(*due, schedule.starting_deadline_seconds));
        if let Some(due) =
            due.filter(|_| !schedule.is_suspended && (schedule.replaces || !self.is_unfinished()))
        {
            self.end(schedule, "the next run replaced it", now);
            self.list.push(Run { due, ..Run::default() });
            (self.checked, self.began, self.failures, self.attempts) =
                (Some(due), now, 0, self.attempts + 1);
        }
    }

    /// Ends the unfinished run, if there is one, and forgets old runs. The latest always stays.
    fn end(&mut self, schedule: &Schedule, failure: &str, now: i64) {
        let Some(run) = self.list.last_mut().filter(|run| run.ended.is_none()) else { return };
        (run.ended, run.failure, self.retry_at) =
            (Some(now), drupe_wire::text::sanitize(failure), None);
        for (has_failed, limit) in
            [(false, schedule.kept_successes), (true, schedule.kept_failures)]
        {
            let is_alike = |run: &Run| run.failure.is_empty() != has_failed;
            let kept =
                limit.clamp((failure.is_empty() != has_failed).into(), MAX_KEPT_RUNS) as usize;
            let mut surplus = kept..self.list.iter().filter(|run| is_alike(run)).count();
            self.list.retain(|run| !is_alike(run) || surplus.next().is_none());
        }
    }

    /// Returns the pod as an ordinary one: each attempt is a new version, and between attempts the
    /// pod is finished.
    pub fn goal(&self, assigned: &Pod) -> Pod {
        let mut pod = assigned.clone();
        // The images are pulled in advance and only once, because there may be no link later.
        let images = pod.containers.iter().map(|it| (it.image.clone(), it.pull)).collect();
        pod.next = Some(Next { revision: pod.revision().into(), images, pins: Vec::new() });
        (pod.restart, pod.finished) = (Restart::Never, self.attempt().is_none());
        for container in &mut pod.containers {
            container.spec_hash = format!("{}-{}", assigned.spec_hash(container), self.attempts);
            if container.restart != Some(Restart::Always) {
                container.restart = Some(Restart::Never);
            }
            if container.pull == Pull::Always {
                container.pull = Pull::IfNotPresent;
            }
        }
        pod
    }
}

#[cfg(test)]
mod tests {
    use drupe_wire::schedule::Calendar;

    use super::*;

    const DAY: i64 = 86_400;
    const START: i64 = 20_000 * DAY;

    /// Every day at midnight.
    fn daily() -> Schedule {
        let calendar = Calendar {
            minutes: 1,
            hours: 1,
            days: !0,
            months: !0,
            weekdays: !0,
            ..Calendar::default()
        };
        Schedule {
            calendar,
            since: START + 5,
            kept_successes: 2,
            kept_failures: 1,
            ..Schedule::default()
        }
    }

    /// Lets a run succeed at each of these times if one is due, and returns the days of the runs.
    fn days_run(schedule: &Schedule, times: &[i64]) -> Vec<i64> {
        let (mut runs, mut days) = (Runs::default(), Vec::new());
        for &now in times {
            runs.advance(schedule, None, now);
            days.extend(runs.attempt().and(runs.list.last()).map(|run| (run.due - START) / DAY));
            runs.advance(schedule, Some(Ok(())), now);
        }
        assert!(runs.list.len() <= 2);
        days
    }

    #[test]
    fn runs_in_format_1_are_read_whole() {
        let sample = hex::decode("a6646c69737481a363647565183c65656e646564183d676661696c757265626e6f67636865636b6564183c65626567616e183c686661696c75726573016772657472794174184668617474656d70747302").unwrap();
        let list = vec![Run { due: 60, ended: Some(61), failure: "no".into() }];
        let runs = Runs {
            list,
            checked: Some(60),
            began: 60,
            failures: 1,
            retry_at: Some(70),
            attempts: 2,
        };
        assert_eq!(drupe_wire::decode::<Runs>(&sample).unwrap(), runs);
    }

    #[test]
    fn each_start_runs_once_and_only_the_latest_missed_one_is_made_up_for() {
        let times = [10, DAY, DAY + 60, 5 * DAY + 700, 6 * DAY].map(|it| START + it);
        assert_eq!(days_run(&daily(), &times), [1, 5, 6]);
        assert_eq!(
            days_run(&Schedule { starting_deadline_seconds: Some(600), ..daily() }, &times),
            [1, 6]
        );
        assert_eq!(days_run(&Schedule { is_suspended: true, ..daily() }, &times), [0; 0]);
    }

    #[test]
    fn a_wrong_clock_neither_repeats_a_run_nor_stops_the_schedule() {
        assert_eq!(days_run(&daily(), &[START + DAY, START + DAY - 30, START + DAY + 1]), [1]);
        assert_eq!(
            days_run(&daily(), &[START + DAY, 50, DAY, START + DAY + 900, START + 2 * DAY]),
            [1, -19_999, 2]
        );
        assert_eq!(days_run(&daily(), &[START + 900 * DAY, START + 60, START + DAY]), [900, 1]);
    }

    #[test]
    fn a_run_is_retried_until_it_fails_and_holds_up_the_next_unless_that_replaces_it() {
        let (schedule, mut runs) = (Schedule { retries: 1, ..daily() }, Runs::default());
        let mut step = |schedule: &Schedule, has_failed: bool, now: i64| {
            runs.advance(schedule, has_failed.then(|| Err("no".into())), START + now);
            (runs.attempt(), Vec::from_iter(runs.list.iter().map(|run| &*run.failure)).join(","))
        };
        assert_eq!(step(&schedule, false, DAY), (Some(1), "".into()));
        assert_eq!(step(&schedule, true, DAY + 1), (None, "".into()));
        assert_eq!(step(&schedule, false, DAY + 11), (Some(2), "".into()));
        assert_eq!(step(&schedule, false, 2 * DAY), (Some(2), "".into()));
        assert_eq!(step(&schedule, true, 2 * DAY + 1), (Some(3), "no,".into()));
        assert_eq!(
            step(&Schedule { replaces: true, ..daily() }, false, 3 * DAY),
            (Some(4), "the next run replaced it,".into())
        );
        let late = Schedule { deadline_seconds: Some(60), ..daily() };
        assert_eq!(
            step(&late, false, 3 * DAY + 61),
            (None, "it did not finish before its deadline".into())
        );
    }
}
