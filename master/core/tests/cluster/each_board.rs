//! Jobs and CronJobs that run on each board.

use drupe_model::kinds::pod::Phase;
use drupe_model::{CronJob, Job, Kind, Labels, Pod};
use serde_json::json;

use crate::harness::{Harness, yaml};

fn job_spec(fields: &str, image: &str) -> String {
    format!(
        "{{completionMode: EachBoard, {fields} template: {{spec: {{restartPolicy: Never, containers: [{{name: c, image: {image}}}]}}}}}}"
    )
}

fn with_job(fields: &str) -> Harness {
    let mut harness = Harness::new(&["a", "b", "c"]);
    harness.disconnect("c");
    harness.apply(yaml(Kind::Job, "fix", &format!("spec: {}", job_spec(fields, "good"))));
    harness
}

fn running(harness: &Harness) -> String {
    let mut nodes = Vec::from_iter(
        harness.all::<Pod>().into_iter().filter(Pod::is_active).map(|pod| pod.spec.node_name),
    );
    nodes.sort();
    nodes.concat()
}

fn end(harness: &mut Harness, node: &str, phase: Phase) -> String {
    let mut pod = harness.cluster.store.pods_on(node).find(|pod| pod.is_active()).unwrap().clone();
    pod.status.phase = Some(phase);
    harness.cluster.store.put(pod.clone());
    harness.settle();
    pod.metadata.name.into()
}

#[test]
fn a_job_runs_once_on_each_board_and_waits_for_one_that_is_offline() {
    let mut harness = with_job("");
    assert_eq!(running(&harness), "ab");
    let first = end(&mut harness, "a", Phase::Succeeded);
    end(&mut harness, "b", Phase::Succeeded);
    harness.delete(Kind::Pod, &first);
    harness.restart();
    ["a", "b"].into_iter().for_each(|name| _ = harness.connect(name));
    harness.wait(7200);
    let job = harness.get::<Job>("fix");
    assert_eq!((&*running(&harness), job.status.succeeded, job.outcome()), ("", 2, None));

    harness.connect("c");
    end(&mut harness, "c", Phase::Succeeded);
    harness.join("late", Labels::new());
    assert_eq!(
        (&*running(&harness), &*harness.get::<Job>("fix").outcome().unwrap().r#type),
        ("", "Complete")
    );
}

#[test]
fn a_board_that_fails_backs_off_and_gives_up_without_stopping_the_others() {
    let mut harness = with_job("backoffLimit: 1, parallelism: 1,");
    assert_eq!(running(&harness), "a");
    end(&mut harness, "a", Phase::Failed);
    assert_eq!(running(&harness), "b");
    end(&mut harness, "b", Phase::Succeeded);
    harness.wait(10);
    end(&mut harness, "a", Phase::Failed);
    harness.wait(1000);
    assert_eq!(
        (&*running(&harness), harness.get::<Job>("fix").status.boards.unwrap().failed_names),
        ("", vec!["a".to_owned()])
    );
    harness.delete(Kind::Node, "c");
    assert_eq!(
        harness.get::<Job>("fix").outcome().unwrap().message,
        "It has failed on 1 of 2 boards"
    );
}

#[test]
fn a_job_stays_on_a_board_that_is_cut_off_and_can_be_suspended() {
    let mut harness = with_job("backoffLimit: 0,");
    harness.connect("c");
    harness.disconnect("a");
    harness.wait(3600);
    assert_eq!(running(&harness), "abc");
    harness.connect("a");
    for (suspend, boards) in [(true, ""), (false, "abc")] {
        harness.patch(Kind::Job, "fix", json!({ "spec": { "suspend": suspend } }));
        assert_eq!(running(&harness), boards);
    }
}

#[test]
fn each_board_gets_a_cron_jobs_schedule_and_keeps_its_pod_through_changes() {
    let mut harness = Harness::new(&["a", "b"]);
    let cron_job = |minute, image| {
        yaml(
            Kind::CronJob,
            "tidy",
            &format!(
                "spec: {{schedule: '{minute} * * * *', jobTemplate: {{spec: {}}}}}",
                job_spec("", image)
            ),
        )
    };
    let held = |harness: &Harness, board: &str| {
        let pod = harness.boards[board].pods().remove(0);
        (pod.uid, pod.schedule.unwrap().calendar.minutes, pod.containers[0].image.clone())
    };
    harness.apply(cron_job(1, "good"));
    let uid = held(&harness, "a").0;
    harness.apply(cron_job(2, "good"));
    assert_eq!(held(&harness, "a").1, 1 << 2);
    harness.disconnect("a");
    harness.apply(cron_job(3, "better"));
    harness.restart();
    harness.connect("a");
    assert_eq!(held(&harness, "a"), (uid, 1 << 3, "better".into()));
    harness.wait(7200);
    assert_eq!(
        (harness.all::<Job>().len(), harness.get::<CronJob>("tidy").status.boards.unwrap().desired),
        (0, 2)
    );

    // An older agent would run the pod at once.
    harness.downgrade("b");
    assert!(
        harness.boards["b"].pods()[0]
            .missing_references
            .contains("too old for a CronJob on each board")
    );
}
