//! Jobs and CronJobs, with kubectl and real containers.

use crate::prelude::*;

fn job(name: &str, fields: &str, restart: &str, script: &str) {
    apply_text(&format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}}}, spec: {{{fields} template: {{spec: {{
        restartPolicy: {restart}, containers: [{{name: main, image: IMAGE, command: [sh, -c, '{script}']}}]}}}}}}}}"
    ));
}

#[test]
fn jobs_succeed_and_fail_and_a_cron_job_can_be_run_by_hand() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let indexed = "completions: 3, parallelism: 2, completionMode: Indexed,";
    job("shards", indexed, "Never", "echo $JOB_COMPLETION_INDEX on $(hostname)");
    job("doomed", "backoffLimit: 0,", "Never", "echo no disk; exit 3");
    job("looping", "backoffLimit: 1,", "OnFailure", "exit 1");
    kubectl(&format!("create cronjob nightly --image {IMAGE} --schedule @yearly -- echo done"))
        .succeeds();
    kubectl("create job now --from cronjob/nightly").succeeds();

    kubectl("wait --for condition=Complete --timeout 80s job/shards job/now").succeeds();
    kubectl("wait --for condition=Failed --timeout 80s job/doomed job/looping").succeeds();
    // kubectl prints the pods' logs in a random order.
    let shards = kubectl("logs -l job-name=shards").succeeds();
    let mut lines = Vec::from_iter(shards.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["0 on shards-0", "1 on shards-1", "2 on shards-2"]);
    assert_eq!([logs("job/now"), logs("job/doomed")], ["done\n", "no disk\n"]);
    assert_eq!(column("jobs", 1), ["Failed", "Failed", "Complete", "Complete"]);
    assert_has(&kubectl("describe job shards").succeeds(), "0-2");
    assert_has(&kubectl("describe cronjob nightly").succeeds(), "@yearly");
    let status = drupe("status").succeeds();
    assert_has(&status, "Jobs that have failed: default/doomed, default/looping");
    assert!(!status.contains("Error"), "{status}");

    // Applying a finished Job again runs nothing.
    job("doomed", "backoffLimit: 0,", "Never", "echo no disk; exit 3");
    assert_eq!(column("pods -l job-name=doomed", 2), ["Error"]);
    drupe("delete job shards doomed looping now").succeeds();
    eventually_eq(|| column("pods", 0), [""; 0]);
}

#[test]
fn a_fleet_job_waits_for_a_board_and_a_fleet_cron_job_runs_with_no_link() {
    sandboxed!();
    let _master = network::master();
    let set_day = |day: u32| sandbox::set_clock("far.clock", &format!("+{day}d"));
    set_day(0);
    let (_near, mut far) = (Board::join("near", 2, ""), Board::join("far", 3, ""));
    let template = |script: &str| {
        let container = format!(
            "{{name: main, image: IMAGE, command: [sh, -c, '{script}'], volumeMounts: [{{name: out, mountPath: /out}}]}}"
        );
        let volume =
            format!("{{name: out, hostPath: {{path: {}}}}}", sandbox::path("out").display());
        format!(
            "{{completionMode: EachBoard, backoffLimit: 0, template: {{spec: {{restartPolicy: Never, containers: [{container}], volumes: [{volume}]}}}}}}"
        )
    };
    // The schedule is on a weekday that only the far board will reach.
    let weekday = sh("date -u -d '+3 days' +%w");
    let task = template("echo ran >>/out/weekly; test ! -e /out/broken");
    apply_text(&format!(
        "{{apiVersion: batch/v1, kind: CronJob, metadata: {{name: weekly}}, spec: {{schedule: '0 0 * * {}', jobTemplate: {{spec: {task}}}}}}}",
        weekday.trim()
    ));
    eventually_eq(|| column("pods", 2), ["Idle"; 2]);
    assert_has(&drupe("status").succeeds(), "Nothing is wrong");

    far.plug(false);
    far.stop_agent();
    apply_text(&format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: once}}, spec: {}}}",
        template("echo ran >>/out/once")
    ));
    eventually_eq(|| column("job once", 2), ["1/2"]);
    let runs = |file: &str| sh(&format!("cat out/{file} 2>/dev/null | wc -l")).trim().to_owned();
    set_day(3);
    far.start_agent("");
    eventually_eq(|| (runs("weekly"), far.running()), ("1".into(), String::new()));
    sh("touch out/broken");
    set_day(10);
    eventually_eq(|| runs("weekly"), "2");
    eventually(|| sh("grep -l 'code 1' far/pods/*/runs-1 || true"), |saved| !saved.is_empty());
    far.power_off();
    far.start_agent("");

    far.plug(true);
    kubectl("wait --for condition=Complete --timeout 80s job/once").succeeds();
    eventually(
        || drupe("status").succeeds(),
        |status| status.contains("CronJobs that have failed on some boards: default/weekly"),
    );
    assert_eq!(get("cronjob weekly")["status"]["boards"]["failedNames"], json!(["far"]));
    let pods: Value =
        kubectl("get pods -o json --field-selector spec.nodeName=far -l controller-revision-hash")
            .succeeds()
            .parse()
            .unwrap();
    assert_eq!(pods["items"][0]["status"]["runs"][1]["failure"], "main ended with code 1");
    assert_eq!([runs("once"), runs("weekly")], ["2", "2"]);
    drupe("delete cronjob weekly").succeeds();
    eventually_eq(|| column("pods", 2), ["Completed"; 2]);
}
