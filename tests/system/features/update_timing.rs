//! Update locks and windows.

use crate::prelude::*;

const LOCK: &str = "/run/drupe/update.lock";

fn version(word: &str, window: &str) -> Value {
    let mut set = daemon_set(
        "valve",
        json!({ "containers": { "env": [{ "name": "VERSION", "value": word }] } }),
    );
    set["metadata"]["annotations"] = json!({ "drupe.io/update-lock": "true", "drupe.io/update-window": window, "drupe.io/trial-seconds": "60" });
    set
}

fn wait_for_hold(what: &str) {
    eventually(
        || drupe("rollout status daemonset/valve --timeout 1s").outcome().1,
        |progress| progress.contains(&format!("pi waits for {what}")),
    );
}

#[test]
fn an_update_waits_for_its_window_and_its_lock_across_a_cut_link_and_a_reboot() {
    sandboxed!();
    let _master = network::master();
    // The board is 14 hours ahead of UTC, and its clock starts at noon in two days.
    sandbox::overlay("/etc");
    sh("ln -sf /usr/share/zoneinfo/Pacific/Kiritimati /etc/localtime");
    let set_clock = |time: &str| {
        let offset = sh(&format!("echo +$(($(date -d '{time} 2 days' +%s) - $(date +%s)))"));
        sandbox::set_clock("pi.clock", &offset);
    };
    set_clock("12:00");
    let mut pi = Board::join("pi", 2, "");
    let running = |pi: &Board| pi.exec("valve", "echo $VERSION");
    apply(&version("v1", "13:00-14:00"));
    rollout("daemonset/valve").succeeds();
    assert_eq!(pi.exec("valve", &format!("touch {LOCK}")), "");

    apply(&version("v2", "13:00-14:00"));
    wait_for_hold("its window 13:00-14:00");
    set_clock("13:10");
    wait_for_hold("its update lock");

    pi.plug(false);
    pi.power_off();
    set_clock("14:10");
    pi.start_agent("");
    eventually_eq(|| running(&pi), "v1\n");
    assert_eq!(pi.exec("valve", &format!("rm {LOCK}")), "", "the lock has outlived the reboot");
    pi.plug(true);
    wait_for_hold("its window");
    assert_eq!(running(&pi), "v1\n");

    pi.plug(false);
    set_clock("13:00 tomorrow");
    eventually_eq(|| running(&pi), "v2\n");
    pi.plug(true);
    wait_for_node("pi", "Ready");
    assert_has(&rollout("daemonset/valve").succeeds(), "1 updated, 0 pending, 0 failed");
}

#[test]
fn a_lock_holds_back_a_reboot_and_cannot_be_taken_while_the_pod_is_stopping() {
    sandboxed!();
    let _fleet = (master(), Runtime::start(Flavour::Podman));
    let path =
        sandbox::path_with_fake("systemctl", "[ $1 != reboot ] || { echo $1 >>calls; exit 1; }");
    let _pi =
        Daemon::start("pi", drupelet("pi", &format!("--token {}", token(""))).env("PATH", path));
    let version = |word: &str| {
        let mut set = version(word, "00:00-24:00");
        let spec = &mut set["spec"]["template"]["spec"];
        let on_stop = format!(
            "touch {LOCK} 2>/dev/null && echo taken >>/out/lock || echo refused >>/out/lock; sleep 2"
        );
        spec["containers"][0]["lifecycle"] =
            json!({ "preStop": { "exec": { "command": ["sh", "-c", on_stop] } } });
        spec["containers"][0]["volumeMounts"] = json!([{ "name": "out", "mountPath": "/out" }]);
        spec["volumes"] = json!([{ "name": "out", "hostPath": { "path": sandbox::path("out"), "type": "DirectoryOrCreate" } }]);
        apply(&set);
    };
    let lock = || assert_eq!(exec("daemonset/valve", &format!("touch {LOCK}")), "");
    wait_for_node("pi", "Ready");
    version("v1");
    rollout("daemonset/valve").succeeds();
    lock();
    version("v2");
    wait_for_hold("its update lock");
    drupe("rollout overrule daemonset/valve --node pi").succeeds();
    rollout("daemonset/valve").succeeds();
    assert_eq!(sh("cat out/lock"), "refused\n");

    eventually(|| kubectl("get pods -o yaml").succeeds(), |pods| !pods.contains("overruled"));
    lock();
    drupe("node reboot pi").succeeds();
    eventually(
        || drupe("describe node pi").succeeds(),
        |node| node.contains("its reboot waits for the update lock of default/valve"),
    );
    assert!(!sandbox::path("calls").exists());
    exec("daemonset/valve", &format!("rm {LOCK}"));
    eventually_eq(|| sh("cat calls || true"), "reboot\n");
}
