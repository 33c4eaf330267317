//! Tests the plan in virtual time, against a runtime that is only a list of instances.

use std::time::{Duration, Instant};

use drupe_wire::assignment::{Container, Pin, Pod, Pull, Restart, Trial, Workload};
use drupe_wire::report::{Exit, State};

use super::progress::{Health, Progress};
use super::restart::STABLE_RUN;
use super::step::{Failure, START_ERROR, Step};
use crate::runtime::{Instance, Phase, RunOptions};

struct Board {
    pod: Pod,
    instances: Vec<Instance>,
    progress: Progress,
    now: Instant,
    /// Any step whose description starts with this text fails.
    broken: &'static str,
    has_pulled: bool,
    /// How long a container takes to stop.
    stopping: Duration,
}

impl Board {
    fn running(restart: Restart) -> Self {
        let mut board = Self::new(restart);
        assert_eq!(board.settle(), ["fetch Always", "create 0", "start 0"]);
        board
    }

    fn new(restart: Restart) -> Self {
        let container = Container {
            name: "c".into(),
            image: "a".into(),
            pull: Pull::Always,
            ..Container::default()
        };
        let pod = Pod { restart, grace_seconds: 7, containers: vec![container], ..Pod::default() };
        Self {
            pod,
            instances: Vec::new(),
            progress: Progress::default(),
            now: Instant::now(),
            broken: "nothing",
            has_pulled: false,
            stopping: Duration::ZERO,
        }
    }

    /// Takes steps until there is nothing to do. If the last step is a timed wait, the clock
    /// advances to its end.
    fn settle(&mut self) -> Vec<String> {
        let mut steps = Vec::new();
        loop {
            let (pod, instances) = (self.pod.clone(), self.instances.clone());
            let pod = self.progress.choose(&pod, &instances, self.has_pulled, self.now);
            let step = self.progress.next(Some(pod), &instances, self.now);
            if self.progress.is_due_to_fail(pod, &instances) {
                continue;
            }
            let text = match step {
                Step::Fetch(_, pull) => format!("fetch {pull:?}"),
                Step::Create(_, RunOptions { attempt, .. }) => format!("create {attempt}"),
                Step::Start(run) => format!("start {}", run.id),
                Step::Stop(run, grace) => format!("stop {} in {grace}", run.id),
                Step::Remove(run) => format!("remove {}", run.id),
                Step::Wait(until) => {
                    steps.extend(
                        until.map(|until| format!("wait {}", (until - self.now).as_secs())),
                    );
                    self.now = until.unwrap_or(self.now);
                    return steps;
                }
            };
            let outcome = if text.starts_with(self.broken) {
                let reason = if self.broken == "start" { START_ERROR } else { "ErrImagePull" };
                Err(Failure { reason, message: "no".into() })
            } else {
                self.apply(&step);
                Ok(())
            };
            self.progress.record(&step, outcome, self.now);
            steps.push(text);
        }
    }

    fn apply(&mut self, step: &Step<'_>) {
        match *step {
            Step::Create(container, RunOptions { attempt, failed_trial, .. }) => {
                self.instances.push(Instance {
                    id: attempt.to_string(),
                    container: container.name.clone(),
                    attempt,
                    spec_hash: Pod::default().spec_hash(container),
                    failed_trial,
                    ..Instance::default()
                })
            }
            Step::Start(_) => {
                self.instances.last_mut().unwrap().phase = Phase::Running { started: String::new() }
            }
            Step::Stop(..) => {
                self.now += self.stopping;
                self.exit(143);
            }
            Step::Remove(run) => self.instances.retain(|other| other != run),
            Step::Fetch(..) | Step::Wait(_) => {}
        }
    }

    fn exit(&mut self, code: i32) {
        self.instances.last_mut().unwrap().phase = Phase::Exited(Exit { code, ..Exit::default() });
    }

    fn state(&self) -> State {
        self.progress.status(&self.pod, &self.instances, self.now).containers.remove(0).state
    }
}

#[test]
fn a_crash_loop_backs_off_and_a_long_run_resets_the_back_off() {
    let mut board = Board::running(Restart::Always);
    board.exit(1);
    assert_eq!(board.settle(), ["fetch IfNotPresent", "create 1", "start 1"]);
    for seconds in [10, 20, 40, 80, 160, 300, 300] {
        board.exit(1);
        assert_eq!(board.settle(), [format!("wait {seconds}")]);
        board.settle();
        assert_eq!(board.instances.len(), 2, "only the previous run is kept");
    }
    board.now += STABLE_RUN;
    board.exit(1);
    assert_eq!(board.settle(), ["fetch IfNotPresent", "create 9", "start 9", "remove 7"]);
}

#[test]
fn the_restart_policy_decides_whether_an_exit_is_final() {
    let cases = [
        (Restart::Always, 0, true),
        (Restart::OnFailure, 0, false),
        (Restart::OnFailure, 1, true),
        (Restart::Never, 1, false),
    ];
    for (policy, code, again) in cases {
        let mut board = Board::running(policy);
        board.exit(code);
        assert_eq!(!board.settle().is_empty(), again, "{policy:?} {code}");
        assert_eq!(matches!(board.state(), State::Exited(_)), !again);
    }
}

#[test]
fn a_new_agent_adopts_what_runs() {
    let mut board = Board::running(Restart::Always);
    board.progress = Progress::default();
    assert_eq!(board.settle(), [""; 0]);
}

#[test]
fn the_old_version_runs_until_the_new_image_is_there() {
    let mut board = Board::running(Restart::Always);
    (board.pod.containers[0].image, board.progress, board.broken) =
        ("b".into(), Progress::default(), "fetch");
    assert_eq!(board.settle(), ["fetch Always", "wait 10"]);
    assert_eq!(board.settle(), ["fetch Always", "wait 20"]);
    assert!(matches!(board.state(), State::Running { .. }));
    let failure = |it: &Board| it.progress.status(&it.pod, &it.instances, it.now).failure;
    assert_eq!(failure(&board), "no");

    board.broken = "nothing";
    assert_eq!(board.settle(), ["fetch Always", "stop 0 in 7", "create 1", "start 1"]);
    assert_eq!(failure(&board), "");
}

#[test]
fn a_failing_create_backs_off_and_does_not_pull_each_time() {
    let mut board = Board { broken: "create", ..Board::new(Restart::Always) };
    assert_eq!(board.settle(), ["fetch Always", "create 0", "wait 10"]);
    assert_eq!(board.settle(), ["fetch IfNotPresent", "create 0", "wait 20"]);
}

#[test]
fn a_pod_that_never_restarts_fails_if_it_cannot_start() {
    let mut board = Board { broken: "start", ..Board::new(Restart::Never) };
    assert_eq!(board.settle(), ["fetch Always", "create 0", "start 0"]);
    assert!(matches!(board.state(), State::Exited(Exit { code: 128, .. })));
}

#[test]
fn a_pod_stops_and_waits_while_its_data_disk_is_missing() {
    let mut board = Board::running(Restart::Always);
    board.progress.missing_hardware =
        Some(Failure { reason: "DataDiskMissing", message: String::new() });
    assert_eq!(board.settle(), ["stop 0 in 7"]);
    assert!(matches!(board.state(), State::Waiting { reason, .. } if reason == "DataDiskMissing"));
    board.progress.missing_hardware = None;
    assert_eq!(board.settle(), ["fetch IfNotPresent", "create 1", "start 1"]);
}

#[test]
fn a_finished_pod_is_not_run_again_when_its_container_is_pruned() {
    let mut board = Board::new(Restart::Never);
    board.pod.finished = true;
    assert_eq!(board.settle(), [""; 0]);
}

#[test]
fn a_deleted_pod_is_stopped_removed_and_only_then_reported_as_removed() {
    let mut board = Board::running(Restart::Always);
    board.pod.deleted = true;
    assert!(!board.progress.status(&board.pod, &board.instances, board.now).removed);
    assert_eq!(board.settle(), ["stop 0 in 7", "remove 0"]);
    assert!(board.progress.status(&board.pod, &board.instances, board.now).removed);
}

/// Returns a board that ran image `a`, and has just pulled and started `b` in its place.
fn in_trial() -> Board {
    let mut board = Board::running(Restart::Always);
    board.pod.trial = Some(Trial { id: 2, seconds: 90, fallback: Box::new(board.pod.clone()) });
    (board.pod.containers[0].image, board.progress) = ("b".into(), Progress::default());
    let prepull =
        board.progress.images_to_prepull(&board.pod).into_iter().map(|it| (it.name, it.pull));
    assert_eq!(Vec::from_iter(prepull), [("b".into(), Pull::Always)]);
    board.exit(1);
    assert_eq!(
        board.settle(),
        ["fetch IfNotPresent", "create 1", "start 1"],
        "the old version is looked after meanwhile"
    );
    board.has_pulled = true;
    assert_eq!(
        board.settle(),
        ["fetch IfNotPresent", "stop 1 in 7", "create 2", "start 2", "remove 0", "wait 3"]
    );
    board
}

fn runs_the_old_version(board: &Board) -> bool {
    let (run, old) = (board.instances.last().unwrap(), &board.pod.trial.as_ref().unwrap().fallback);
    run.is_running() && run.spec_hash == old.spec_hash(&old.containers[0])
}

#[test]
fn a_version_that_crashes_twice_is_rolled_back_and_a_new_agent_knows_it() {
    let mut board = in_trial();
    for falls_back in [false, true] {
        board.exit(1);
        board.settle();
        assert_eq!(runs_the_old_version(&board), falls_back);
    }
    board.progress = Progress::default();
    assert_eq!(board.settle(), [""; 0]);
}

#[test]
fn a_version_that_failed_is_tried_again_in_a_new_trial() {
    let mut board = in_trial();
    for _ in 0..2 {
        board.exit(1);
        board.settle();
    }
    assert!(runs_the_old_version(&board));
    board.pod.trial.as_mut().unwrap().id += 2;
    board.settle();
    board.settle();
    assert!(!runs_the_old_version(&board));
}

#[test]
fn a_version_that_is_never_ready_is_rolled_back_at_its_deadline() {
    let mut board = in_trial();
    board.progress.health.insert("2".into(), Health::default());
    assert_eq!(board.settle(), ["wait 87"]);
    board.settle();
    assert!(runs_the_old_version(&board));
}

#[test]
fn a_version_that_has_passed_its_trial_stays_whatever_happens() {
    let mut board = in_trial();
    board.settle();
    board.now += STABLE_RUN;
    for _ in 0..4 {
        board.settle();
        board.settle();
        assert!(!runs_the_old_version(&board));
        board.exit(1);
    }
}

#[test]
fn the_time_that_the_old_version_takes_to_stop_is_no_part_of_the_trial() {
    let mut board = Board::running(Restart::Always);
    board.pod.trial = Some(Trial { id: 2, seconds: 10, fallback: Box::new(board.pod.clone()) });
    (board.pod.containers[0].image, board.progress) = ("b".into(), Progress::default());
    (board.has_pulled, board.stopping) = (true, Duration::from_secs(20));
    assert_eq!(
        board.settle(),
        ["fetch IfNotPresent", "stop 0 in 7", "create 1", "start 1", "wait 3"]
    );
    board.settle();
    assert!(!runs_the_old_version(&board));
}

#[test]
fn a_first_version_is_not_ready_until_it_has_run_for_a_while() {
    let mut board = Board::new(Restart::Always);
    board.pod.workload = Some(Default::default());
    let (start, is_ready) = (board.now, |board: &Board, now| {
        board.progress.status(&board.pod, &board.instances, now).containers[0].ready
    });
    assert_eq!(board.settle(), ["fetch Always", "create 0", "start 0", "wait 3"]);
    assert!(!is_ready(&board, start) && is_ready(&board, board.now));
}

#[test]
fn a_pin_replaces_only_an_instance_that_was_started_for_its_revision() {
    for (revision, is_replaced) in [(Some("r1"), true), (Some("r0"), false), (None, false)] {
        let mut board = Board::running(Restart::Always);
        board.pod.workload = Some(Workload { revision: "r1".into(), ..Workload::default() });
        board.pod.pins = vec![Pin {
            container: "c".into(),
            image_id: "new".into(),
            digests: vec!["d".into()],
            other_arch: false,
        }];
        board.instances[0].revision = revision.map(Into::into);
        assert_eq!(board.settle().contains(&"stop 0 in 7".into()), is_replaced, "{revision:?}");
    }
}

#[test]
fn an_instance_that_was_stopped_for_another_version_does_not_count_as_completed() {
    let mut board = Board::running(Restart::OnFailure);
    board.exit(0);
    board.instances[0].was_replaced = true;
    assert_eq!(board.settle(), ["fetch IfNotPresent", "create 1", "start 1"]);
}
