//! Rollouts of bad versions to three boards, each with its own network and Podman.

use crate::prelude::*;

const PORT: u16 = 8080;

/// The boards come first in the tuple, so that they are dropped before the master.
fn three_boards() -> ([Board; 3], Daemon) {
    let master = network::master();
    ([Board::join("a", 2, ""), Board::join("b", 3, ""), Board::join("c", 4, "")], master)
}

/// Returns a workload with one pod on each board. The pod runs the script `first`, and then serves
/// its version.
fn version(kind: &str, name: &str, first: &str) -> Value {
    let container = json!({
        "command": script(&format!("echo {name} >/tmp/index.html; {first}\nhttpd -h /tmp")),
        "ports": [{ "containerPort": 80, "hostPort": PORT }],
        "readinessProbe": { "httpGet": { "port": 80 }, "periodSeconds": 1 },
    });
    let spec = json!({ "containers": container });
    let mut workload =
        if kind == "daemonset" { daemon_set("web", spec) } else { deployment("web", 3, spec) };
    if kind == "deployment" {
        workload["spec"]["strategy"] =
            json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } });
    }
    workload
}

fn with_short_trial(mut workload: Value) -> Value {
    workload["metadata"]["annotations"] = json!({ "drupe.io/trial-seconds": "8" });
    workload
}

fn status(kind: &str) -> std::process::Command {
    drupe(&format!("rollout status {kind}/web --timeout 120s"))
}

fn bad_versions_end_with_the_old_one_serving_on_all_three(kind: &str) {
    let (boards, _master) = &three_boards();
    let (pages, running) = (
        || boards.each_ref().map(|board| board.page(PORT)),
        || boards.each_ref().map(Board::running),
    );
    apply(&version(kind, "v1", ""));
    assert_has(&status(kind).succeeds(), "3 updated, 0 pending, 0 failed, 0 offline");

    let mut no_image = version(kind, "v2", "");
    no_image["spec"]["template"]["spec"]["containers"][0]["image"] =
        json!(format!("{REGISTRY}/absent:2"));
    let failing_probe = with_short_trial(version(kind, "v2", "rm /tmp/index.html"));
    // Each case ends with the number of boards that may stop the old version.
    let cases = [
        (no_image.clone(), "cannot be pulled", 0),
        (version(kind, "v2", "exit 3"), "ended with code 3", 1),
        (failing_probe, "not ready within 8 s", 1),
    ];
    for (bad, cause, touched) in cases {
        let before = running();
        apply(&bad);
        let (succeeded, progress, error) = status(kind).outcome();
        assert!(!succeeded && error.contains("is halted"), "{progress}{error}");
        assert_has(&progress, cause);
        eventually_eq(pages, ["v1\n"; 3]);
        assert_eq!(
            running().iter().zip(before).filter(|(now, before)| *now != before).count(),
            touched,
            "{cause}"
        );

        kubectl(&format!("rollout undo {kind}/web")).succeeds();
        status(kind).succeeds();
    }
    // When a fix fails too, `undo` must skip both bad versions.
    for first in ["exit 4", "exit 5"] {
        apply(&version(kind, "v2", first));
        status(kind).fails();
    }
    drupe(&format!("rollout undo {kind}/web")).succeeds();
    status(kind).succeeds();
    eventually_eq(pages, ["v1\n"; 3]);

    // A good version must not be marked as failed because of the version before it.
    apply(&no_image);
    status(kind).fails();
    apply(&version(kind, "v3", ""));
    status(kind).succeeds();
    kubectl(&format!("rollout status {kind}/web --timeout 120s")).succeeds();
    assert_eq!(pages(), ["v3\n"; 3]);
}

#[test]
fn a_daemon_set_survives_a_bad_image_a_crash_loop_and_a_failing_probe() {
    sandboxed!();
    bad_versions_end_with_the_old_one_serving_on_all_three("daemonset");
}

#[test]
fn a_deployment_survives_a_bad_image_a_crash_loop_and_a_failing_probe() {
    sandboxed!();
    bad_versions_end_with_the_old_one_serving_on_all_three("deployment");
}

#[test]
fn an_offline_board_catches_up_and_one_that_an_update_cuts_off_rolls_back_by_itself() {
    sandboxed!();
    let ([a, b, c], _master) = &three_boards();
    apply(&version("daemonset", "v1", ""));
    status("daemonset").succeeds();
    c.plug(false);
    wait_for_node("c", "NotReady");
    apply(&version("daemonset", "v2", ""));
    assert_has(&status("daemonset").succeeds(), "2 updated, 0 pending, 0 failed, 1 offline");
    assert_eq!(c.page(PORT), "v1\n");
    c.plug(true);
    eventually_eq(|| c.page(PORT), "v2\n");

    // The new version takes the board's network down, and never becomes ready.
    let mut fatal =
        with_short_trial(version("daemonset", "v3", "rm /tmp/index.html; ip link set eth0 down"));
    fatal["metadata"]["annotations"]["drupe.io/stages"] = json!("kubernetes.io/hostname=b");
    let spec = &mut fatal["spec"]["template"]["spec"];
    spec["hostNetwork"] = json!(true);
    spec["containers"][0]["securityContext"] = json!({ "privileged": true });
    spec["containers"][0]["ports"] = json!([]);
    let before = [a.running(), b.running(), c.running()];
    apply(&fatal);
    wait_for_node("b", "NotReady");
    eventually(|| (b.running(), b.page(PORT)), |(id, page)| *id != before[1] && page == "v2\n");

    sh("ip -n b link set eth0 up");
    wait_for_node("b", "Ready");
    wait_for_rollout_note("daemonset/web", "b keeps the last good version");
    assert_eq!([a.running(), c.running()], [&*before[0], &before[2]]);
}

#[test]
fn a_version_that_lacks_a_device_or_a_secret_stops_nothing_and_an_init_container_restarts_the_rest()
{
    sandboxed!();
    let (_agent, _master, runtime) = &one_board(Flavour::Podman);
    let web = |word: &str, extra: Value| {
        let mounts = json!([{ "name": "s", "mountPath": "/s" }]);
        let mut container = json!({ "command": script("cat /s/word"), "volumeMounts": mounts, "envFrom": [{ "configMapRef": { "name": word, "optional": true } }] });
        container.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap());
        let init = json!([{ "name": "init", "image": IMAGE, "command": ["sh", "-c", format!("echo {word} >/s/word")], "volumeMounts": mounts }]);
        daemon_set(
            "web",
            json!({ "containers": container, "initContainers": init, "volumes": [{ "name": "s", "emptyDir": {} }] }),
        )
    };
    kubectl("create configmap one").succeeds();
    apply(&web("one", json!({})));
    status("daemonset").succeeds();
    let before = runtime.starts();
    let lacking = [
        (json!({ "envFrom": [{ "secretRef": { "name": "typo" } }] }), "Secret typo"),
        (json!({ "compose": { "devices": { "/dev/a": "/dev/typo" } } }), "/dev/typo"),
    ];
    for (extra, cause) in lacking {
        apply(&web("two", extra));
        eventually(|| status("daemonset").outcome().1, |progress| progress.contains(cause));
        assert_eq!(runtime.starts(), before);
    }
    assert_has(&kubectl("delete configmap one").fails(), "needs it to roll back");

    for word in ["three", "four"] {
        apply(&web(word, json!({ "envFrom": [] })));
        eventually_eq(|| logs("daemonset/web"), format!("{word}\n"));
    }
}
