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
    assert_eq!(
        kubectl("logs -l job-name=shards").succeeds(),
        "0 on shards-0\n1 on shards-1\n2 on shards-2\n"
    );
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
