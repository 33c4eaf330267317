//! Containers get the same environment on Podman as on Docker.

use crate::prelude::*;

on_both_runtimes!(
    any_user_listens_on_port_80_and_root_has_dockers_capabilities,
    containers_follow_the_boards_name_servers,
    a_probes_command_leaves_nothing_behind,
);

fn any_user_listens_on_port_80_and_root_has_dockers_capabilities(flavour: Flavour) {
    let _fleet = one_board(flavour);
    let report = "httpd -p 80 && cat /proc/sys/net/ipv4/ping_group_range";
    apply(&pod(
        "plain",
        json!({ "securityContext": { "runAsUser": 1000 }, "containers": { "command": script(report) } }),
    ));
    eventually_eq(|| logs("plain"), "0\t2147483647\n");
    let cases = [
        ("root", json!([]), "a80425fb"),
        ("less", json!(["NET_RAW"]), "a80405fb"),
        ("bare", json!(["ALL"]), "00000000"),
    ];
    for (name, dropped, mask) in cases {
        let container = json!({ "command": script("grep CapEff /proc/self/status"), "securityContext": { "capabilities": { "drop": dropped } } });
        apply(&pod(name, json!({ "containers": container })));
        eventually_eq(|| logs(name), format!("CapEff:\t00000000{mask}\n"));
    }
}

fn containers_follow_the_boards_name_servers(flavour: Flavour) {
    sandbox::overlay("/etc");
    let set =
        |text: &str| sh(&format!("rm -f /etc/resolv.conf; printf '{text}' >/etc/resolv.conf"));
    set("");
    let _fleet = one_board(flavour);
    apply(&pod("early", json!({ "dnsPolicy": "Default" })));
    apply(&pod(
        "own",
        json!({ "dnsPolicy": "Default", "containers": { "command": script("echo nameserver 10.7.7.7 >/etc/resolv.conf; echo done") } }),
    ));
    eventually_eq(|| logs("own"), "done\n");
    wait_for_pods("early", &["Running"]);
    let servers = |pod| exec(pod, "grep nameserver /etc/resolv.conf");
    assert_eq!(servers("early"), "");
    set("nameserver 10.0.0.1\\n");
    eventually_eq(|| servers("early"), "nameserver 10.0.0.1\n");
    assert_eq!(servers("own"), "nameserver 10.7.7.7\n");
}

fn a_probes_command_leaves_nothing_behind(flavour: Flavour) {
    let (mut runtime, _master) = (Runtime::start(flavour), master());
    if flavour == Flavour::Podman {
        runtime.on_demand();
    }
    let _agent = board("pi", "");
    let test = "echo \"it's\" >>/dev/shm/tests; test ! -e /tmp/hang || exec sleep 999; test ! -e /tmp/fail";
    let probe = json!({ "exec": { "command": ["sh", "-c", test] }, "periodSeconds": 1, "failureThreshold": 1 });
    apply(&pod("p", json!({ "containers": { "readinessProbe": probe } })));
    eventually_eq(|| column("pods", 1), ["1/1"]);

    // The test does not call the runtime here, so any new process or file comes from the probe.
    let tests = || sh("cat /proc/$(pgrep -xf 'sleep infinity')/root/dev/shm/tests").lines().count();
    let (before, processes) = (tests(), sh("touch stamp; pgrep -c conmon || true"));
    eventually(tests, |now| *now >= before + 5);
    assert_eq!(sh("pgrep -c conmon || true"), processes);
    assert_eq!(sh("find podman/root docker -type f -newer stamp ! -name tests 2>&- || true"), "");

    for fault in ["fail", "hang"] {
        exec("p", &format!("touch /tmp/{fault}"));
        eventually_eq(|| column("pods", 1), ["0/1"]);
        exec("p", &format!("rm /tmp/{fault}"));
        eventually_eq(|| column("pods", 1), ["1/1"]);
    }
    assert_eq!(sh("pgrep -cxf 'sleep 999' || true"), "0\n");
}
