//! Jobs and CronJobs, in virtual time.

use drupe_model::kinds::job::INDEX_KEY;
use drupe_model::kinds::pod::Phase;
use drupe_model::{CronJob, Job, Kind, Pod, Time};
use serde_json::{Value, json};

use crate::harness::Harness;

fn job_spec(mut spec: Value) -> Value {
    let containers = json!([{ "name": "c", "image": "work" }]);
    spec["template"] = json!({ "spec": { "restartPolicy": "Never", "containers": containers } });
    spec
}

fn manifest(kind: &str, spec: &Value) -> Value {
    let metadata = json!({ "name": "work", "namespace": "default" });
    json!({ "apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec })
}

fn with_job(spec: Value) -> Harness {
    let mut harness = Harness::new(&["a", "b"]);
    harness.apply(manifest("Job", &job_spec(spec)));
    harness
}

fn cron_job(mut spec: Value) -> Value {
    spec["jobTemplate"] = json!({ "spec": job_spec(json!({ "backoffLimit": 0 })) });
    manifest("CronJob", &spec)
}

/// The harness's clock starts at 13:46:40 UTC on 12 January 1970.
fn with_cron_job(spec: Value) -> Harness {
    let mut harness = Harness::new(&["a"]);
    harness.apply(cron_job(spec));
    harness
}

fn active(harness: &Harness) -> Vec<Pod> {
    harness.all::<Pod>().into_iter().filter(Pod::is_active).collect()
}

/// Ends the first active pod, without letting the controllers run.
fn end_unseen(harness: &mut Harness, phase: Phase) -> Pod {
    let mut pod = active(harness).remove(0);
    pod.status.phase = Some(phase);
    harness.cluster.store.put(pod.clone());
    pod
}

fn end(harness: &mut Harness, phase: Phase) {
    end_unseen(harness, phase);
    harness.settle();
}

/// The numbers of active, succeeded and failed pods, and the reason why the Job has finished.
fn progress(harness: &Harness) -> ([u32; 3], String) {
    let job = harness.all::<Job>().remove(0);
    let reason = job.outcome().map(|it| it.reason.clone()).unwrap_or_default();
    ([job.status.active, job.status.succeeded, job.status.failed], reason.into())
}

#[test]
fn each_success_counts_once_through_deletions_and_restarts() {
    let mut harness = with_job(json!({ "completions": 3, "parallelism": 2 }));
    end(&mut harness, Phase::Succeeded);
    harness.restart();
    harness.connect("a");
    harness.connect("b");
    assert_eq!(progress(&harness).0, [2, 1, 0]);
    let pod = end_unseen(&mut harness, Phase::Succeeded);
    harness.delete(Kind::Pod, &pod.metadata.name);
    assert_eq!(progress(&harness).0, [1, 2, 0]);
    end(&mut harness, Phase::Succeeded);
    assert_eq!(progress(&harness), ([0, 3, 0], "CompletionsReached".into()));
    harness.delete(Kind::Job, "work");
    assert_eq!(harness.all::<Pod>(), []);
}

#[test]
fn failures_back_off_until_the_limit() {
    let mut harness = with_job(json!({ "backoffLimit": 2 }));
    for pause in [10, 20] {
        end(&mut harness, Phase::Failed);
        harness.wait(pause);
        assert_eq!(active(&harness).len(), 1);
    }
    let name = active(&harness).remove(0).metadata.name;
    harness.delete(Kind::Pod, &name);
    assert_eq!(progress(&harness), ([0, 0, 3], "BackoffLimitExceeded".into()));
}

#[test]
fn a_failed_pod_is_not_replaced_at_once() {
    let mut harness = with_job(json!({}));
    end_unseen(&mut harness, Phase::Failed);
    harness.cluster.settle(harness.now);
    assert_eq!(progress(&harness).0, [0, 0, 1]);
}

#[test]
fn an_indexed_job_retries_only_the_failed_index() {
    let mut harness =
        with_job(json!({ "completions": 3, "parallelism": 3, "completionMode": "Indexed" }));
    end(&mut harness, Phase::Failed);
    (0..2).for_each(|_| {
        let pods = active(&harness);
        let mut pod = pods.into_iter().next_back().unwrap();
        pod.status.phase = Some(Phase::Succeeded);
        harness.cluster.store.put(pod);
        harness.settle();
    });
    harness.wait(10);
    assert_eq!(harness.all::<Job>()[0].status.completed_indexes, "1,2");
    let [pod] = &active(&harness)[..] else { panic!("one index is left") };
    assert_eq!((&*pod.metadata.labels[INDEX_KEY], &*pod.spec.hostname), ("0", "work-0"));
}

#[test]
fn one_success_ends_a_work_queue_once_the_others_have_finished() {
    let mut harness = with_job(json!({ "parallelism": 2 }));
    end(&mut harness, Phase::Succeeded);
    assert_eq!(progress(&harness), ([1, 1, 0], String::new()));
    end(&mut harness, Phase::Failed);
    assert_eq!(progress(&harness), ([0, 1, 1], "CompletionsReached".into()));
}

#[test]
fn suspending_is_no_failure_and_restarts_the_deadline() {
    let mut harness =
        with_job(json!({ "activeDeadlineSeconds": 100, "ttlSecondsAfterFinished": 50 }));
    for is_suspended in [true, false] {
        harness.wait(90);
        harness.patch(Kind::Job, "work", json!({ "spec": { "suspend": is_suspended } }));
        assert_eq!(progress(&harness), ([(!is_suspended).into(), 0, 0], String::new()));
    }
    harness.wait(100);
    assert_eq!(progress(&harness), ([0, 0, 0], "DeadlineExceeded".into()));
    harness.wait(50);
    assert_eq!((harness.all::<Job>(), harness.all::<Pod>()), (vec![], vec![]));
}

#[test]
fn a_pod_on_a_lost_board_is_replaced() {
    let mut harness = with_job(json!({}));
    harness.join("c", drupe_wire::Labels::new());
    let before = active(&harness).remove(0).spec.node_name;
    harness.disconnect(&before);
    harness.wait(400);
    assert_eq!(progress(&harness).0, [1, 0, 1]);
    assert_ne!(active(&harness)[0].spec.node_name, before);
}

fn job_names(harness: &Harness) -> Vec<String> {
    harness.all::<Job>().into_iter().map(|job| job.metadata.name.to_string()).collect()
}

#[test]
fn the_concurrency_policy_decides_about_a_job_that_still_runs() {
    let cases = [
        ("Allow", &["work-16667", "work-16668"][..]),
        ("Forbid", &["work-16667"]),
        ("Replace", &["work-16668"]),
    ];
    for (policy, expected) in cases {
        let mut harness =
            with_cron_job(json!({ "schedule": "* * * * *", "concurrencyPolicy": policy }));
        harness.wait(90);
        assert_eq!(job_names(&harness), expected, "{policy}");
    }
}

#[test]
fn only_the_latest_missed_start_is_made_up_for_and_only_before_its_deadline() {
    for (deadline, expected) in [(3600, &["work-16800"][..]), (60, &[])] {
        let spec =
            json!({ "schedule": "@hourly", "suspend": true, "startingDeadlineSeconds": deadline });
        let mut harness = with_cron_job(spec);
        harness.wait(3 * 3600);
        harness.patch(Kind::CronJob, "work", json!({ "spec": { "suspend": false } }));
        assert_eq!(job_names(&harness), expected);
    }
}

#[test]
fn the_history_is_limited_and_a_restart_repeats_no_start() {
    let mut harness =
        with_cron_job(json!({ "schedule": "* * * * *", "successfulJobsHistoryLimit": 0 }));
    for phase in [Phase::Failed, Phase::Failed, Phase::Succeeded] {
        harness.wait(60);
        end(&mut harness, phase);
    }
    harness.restart();
    assert_eq!(job_names(&harness), ["work-16668"]);
    assert_eq!(harness.all::<CronJob>()[0].status.last_successful_time, Some(harness.now.wall));
}

#[test]
fn a_schedule_follows_its_time_zone_and_a_bad_one_is_refused() {
    let read = |schedule: &str, zone: &str| {
        drupe_model::read(&cron_job(json!({ "schedule": schedule, "timeZone": zone })))
    };
    let drupe_model::Object::CronJob(cron_job) = read("30 4 * * MON-FRI", "Europe/Oslo").unwrap().0
    else {
        panic!("it is a CronJob")
    };
    let next = |now: &str| {
        cron_job.spec.schedule().unwrap().next(now.parse::<Time>().unwrap()).unwrap().to_string()
    };
    assert_eq!(next("2027-03-25T12:00:00Z"), "2027-03-26T03:30:00Z");
    assert_eq!(next("2027-03-26T12:00:00Z"), "2027-03-29T02:30:00Z");
    read("0/5 * ? * *", "").unwrap();
    for (schedule, zone, path) in [
        ("* * * *", "", "spec.schedule"),
        ("0 0 30 2 *", "", "spec.schedule"),
        ("@daily", "Oslo", "spec.timeZone"),
    ] {
        assert_eq!(read(schedule, zone).unwrap_err()[0].path, path, "{schedule}");
    }
}
