//! What a pod's spec means to the runtime. Every test here runs on Podman and on Docker.

use std::io::Read;
use std::net::TcpListener;

use crate::prelude::*;

on_both_runtimes!(
    command_args_and_env_mean_what_they_do_in_kubernetes,
    an_image_is_pulled_from_a_registry_and_cached,
    a_crashed_container_restarts_while_another_pods_pull_hangs,
    the_restart_policy_ends_a_pod_for_good,
    ports_and_the_host_network_are_reachable,
    a_pod_gets_the_privileges_that_it_asks_for_and_no_others,
    host_paths_are_mounted_as_asked,
    limits_reach_the_kernel,
    a_deleted_pod_gets_sigterm_and_then_sigkill,
    logs_stream_whole_and_are_capped,
    a_killed_agent_adopts_its_containers_and_leaves_others_alone,
);

fn shell(name: &str, script: &str, mut spec: Value) -> Value {
    spec["containers"]["command"] = json!(["sh", "-c", script]);
    pod(name, spec)
}

fn container_status(name: &str) -> Value {
    get(&format!("pod {name}"))["status"]["containerStatuses"][0].take()
}

fn command_args_and_env_mean_what_they_do_in_kubernetes(flavour: Flavour) {
    let _fleet = one_board(flavour);
    let env = json!([{ "name": "A", "value": "x=1 é" }, { "name": "B", "value": "$(A)!" }]);
    let cases = [
        ("neither", json!({ "command": null }), "entry default\n"),
        ("args", json!({ "command": null, "args": ["a  b", "c"] }), "entry a  b c\n"),
        ("command", json!({ "command": ["printf", "[%s]", "a b", ""] }), "[a b][]"),
        (
            "both",
            json!({ "command": ["echo"], "args": ["$(B)", "$$(B)", "$(C)", "`id`;"], "env": env }),
            "x=1 é! $(B) $(C) `id`;\n",
        ),
        (
            "context",
            json!({ "command": ["sh", "-c", "echo $B $PWD; hostname"], "env": env, "workingDir": "/etc" }),
            "x=1 é! /etc\ncontext\n",
        ),
    ];
    for (name, container, _) in &cases {
        apply(&pod(name, json!({ "restartPolicy": "Never", "containers": container })));
    }
    for (name, _, output) in cases {
        wait_for_pods(name, &["Completed"]);
        assert_eq!(logs(name), output);
    }
}

fn an_image_is_pulled_from_a_registry_and_cached(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let image = format!("{REGISTRY}/tools/busybox");
    let registry = registry(json!({ "addr": REGISTRY }));
    runtime.publish(IMAGE, &image);
    assert_eq!(runtime.list("images --quiet"), "");

    apply(&pod("missing", json!({ "containers": { "image": format!("{image}:absent") } })));
    apply(&pod("first", json!({ "containers": { "image": image } })));
    wait_for_pods("first", &["Running"]);
    assert_has(&drupe("describe pod first").succeeds(), &format!("Pulled image {image}"));
    let waiting = eventually(
        || container_status("missing")["state"]["waiting"].take(),
        |w| w["message"].is_string(),
    );
    assert!(["ErrImagePull", "ImagePullBackOff"].contains(&text(&waiting["reason"])), "{waiting}");
    assert_has(text(&waiting["message"]), "manifest unknown");

    // An image with no tag is always pulled, but the pod must still start when the registry is down.
    drop(registry);
    apply(&pod("second", json!({ "containers": { "image": image } })));
    wait_for_pods("second", &["Running"]);
}

fn a_crashed_container_restarts_while_another_pods_pull_hangs(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let silent_registry = TcpListener::bind(REGISTRY).unwrap();
    apply(&pod("stuck", json!({ "containers": { "image": format!("{REGISTRY}/never:1") } })));
    let _held = silent_registry.accept().unwrap();

    apply(&shell("app", "echo run; exec sleep infinity", json!({})));
    wait_for_pods("app", &["Running"]);
    runtime.run(&format!("kill {}", runtime.running()[0]));
    let status =
        eventually(|| container_status("app"), |s| s["restartCount"] == 1 && s["ready"] == true);
    assert_eq!(status["lastState"]["terminated"]["exitCode"], 137);
    assert_eq!(drupe("logs app --previous").succeeds(), "run\n");

    // After a second crash in a row, the container restarts only after a backoff.
    runtime.run(&format!("kill {}", runtime.running()[0]));
    wait_for_pods("app", &["CrashLoopBackOff"]);
    eventually(|| container_status("app"), |s| s["restartCount"] == 2 && s["ready"] == true);
    drupe("delete pod stuck").succeeds();
}

fn the_restart_policy_ends_a_pod_for_good(flavour: Flavour) {
    let _fleet = one_board(flavour);
    let state = json!({
        "restartPolicy": "OnFailure",
        "volumes": [{ "name": "v", "hostPath": { "path": sandbox::path("state") } }],
        "containers": { "volumeMounts": [{ "name": "v", "mountPath": "/v" }] },
    });
    apply(&shell("retried", "test -e /v/tried || { touch /v/tried; exit 1; }", state));
    apply(&shell("failed", "exit 3", json!({ "restartPolicy": "Never" })));
    apply(&pod(
        "typo",
        json!({ "restartPolicy": "Never", "containers": { "command": ["nonesuch"] } }),
    ));

    for (name, status, phase, code, restarts) in [
        ("retried", "Completed", "Succeeded", 0, 1),
        ("failed", "Error", "Failed", 3, 0),
        ("typo", "StartError", "Failed", 128, 0),
    ] {
        let pod = wait_for_pods(name, &[status]).remove(0);
        let container = &pod["status"]["containerStatuses"][0];
        assert_eq!(pod["status"]["phase"], phase);
        assert_eq!(
            [&container["state"]["terminated"]["exitCode"], &container["restartCount"]],
            [code, restarts]
        );
    }
    assert_has(&drupe("describe pod typo").succeeds(), "executable file");
}

fn a_pod_gets_the_privileges_that_it_asks_for_and_no_others(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let script = "readlink /proc/self/ns/pid; readlink /proc/self/ns/ipc; echo done";
    let own = sandbox::shell(script);
    for (name, asks) in [("plain", false), ("nosy", true)] {
        apply(&shell(
            name,
            script,
            json!({ "restartPolicy": "Never", "hostPID": asks, "hostIPC": asks }),
        ));
        let output = eventually(|| logs(name), |text| text.contains("done"));
        assert!(own.lines().take(2).all(|line| output.contains(line) == asks), "{output}");
    }

    // Docker cannot start a privileged container if the tests lack a capability. So this checks
    // only how the container was created.
    apply(&pod("mighty", json!({ "containers": { "securityContext": { "privileged": true } } })));
    let ids = eventually(|| runtime.list("ps --all --quiet"), |ids| ids.lines().count() == 3);
    let privileged = ids
        .lines()
        .map(|id| runtime.inspect(id))
        .filter(|it| it["HostConfig"]["Privileged"] == true);
    let pods: Vec<_> =
        privileged.map(|it| it["Config"]["Labels"]["io.drupe.pod"].clone()).collect();
    assert_eq!(pods, ["default/mighty"]);
}

fn ports_and_the_host_network_are_reachable(flavour: Flavour) {
    // Runtimes forward the ports of a real interface, which the sandbox lacks.
    for words in [
        "link add eth0 type veth peer name eth1",
        "address add 10.99.0.1/32 dev eth0",
        "link set eth0 up",
    ] {
        command("ip", words).succeeds();
    }
    let _fleet = one_board(flavour);
    let serve = |port| format!("hostname > /tmp/index.html; exec httpd -f -p {port} -h /tmp");
    apply(&shell(
        "mapped",
        &serve(80),
        json!({ "containers": { "ports": [{ "containerPort": 80, "hostPort": 8001 }] } }),
    ));
    apply(&shell("host", &serve(8002), json!({ "hostNetwork": true })));

    let fetch = |address: &str| command("curl", "--silent --max-time 2").arg(address).outcome().1;
    eventually_eq(|| fetch("10.99.0.1:8001"), "mapped\n");
    eventually_eq(|| fetch("127.0.0.1:8002"), command("uname", "-n").succeeds());
    assert_eq!(
        fetch(text(&wait_for_pods("mapped", &["Running"])[0]["status"]["podIP"])),
        "mapped\n"
    );
}

fn host_paths_are_mounted_as_asked(flavour: Flavour) {
    let _fleet = one_board(flavour);
    let (made, settings) = (sandbox::path("new: folder/é"), sandbox::write("settings", "kept\n"));
    let mounting = |volumes: Value| {
        let mounts = json!([{ "name": "a", "mountPath": "/my data" }, { "name": "b", "mountPath": "/b", "readOnly": true }]);
        json!({ "restartPolicy": "Never", "volumes": volumes, "containers": { "volumeMounts": mounts } })
    };
    let volumes = |kind| {
        json!([
            { "name": "a", "hostPath": { "path": made, "type": "DirectoryOrCreate" } },
            { "name": "b", "hostPath": { "path": settings, "type": kind } },
        ])
    };
    apply(&shell("copy", "cp /b '/my data/copy' && ! echo lost > /b", mounting(volumes("File"))));
    wait_for_pods("copy", &["Completed"]);
    for path in [made.join("copy"), settings.clone().into()] {
        assert_eq!(std::fs::read_to_string(path).unwrap(), "kept\n");
    }

    apply(&pod("wrong", mounting(volumes("Directory"))));
    wait_for_pods("wrong", &["CreateContainerError"]);
    assert_has(&drupe("describe pod wrong").succeeds(), "settings is not of the type Directory");
}

fn limits_reach_the_kernel(flavour: Flavour) {
    let _fleet = one_board(flavour);
    let limited = json!({ "restartPolicy": "Never", "containers": { "resources": { "limits": { "cpu": "250m", "memory": "32Mi" } } } });
    let read = "cd /sys/fs/cgroup; cat memory.max cpu.max 2>/dev/null || cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us";
    apply(&shell("reader", read, limited.clone()));
    apply(&shell("glutton", "exec dd if=/dev/zero of=/dev/null bs=100M count=1", limited));

    wait_for_pods("reader", &["Completed"]);
    assert_eq!(
        logs("reader").split_whitespace().collect::<Vec<_>>(),
        ["33554432", "25000", "100000"]
    );
    eventually_eq(|| container_status("glutton")["state"]["terminated"]["exitCode"].take(), 137);
}

fn a_deleted_pod_gets_sigterm_and_then_sigkill(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let spec = |grace| {
        json!({
            "terminationGracePeriodSeconds": grace,
            "volumes": [{ "name": "v", "hostPath": { "path": sandbox::path("") } }],
            "containers": { "volumeMounts": [{ "name": "v", "mountPath": "/v" }] },
        })
    };
    let slow_to_save = |name| {
        format!("trap 'sleep 3; touch /v/{name}; exit' TERM; echo up; sleep infinity & wait")
    };
    for (name, grace) in [("patient", 60), ("hasty", 1)] {
        apply(&shell(name, &slow_to_save(name), spec(grace)));
        eventually_eq(|| logs(name), "up\n");
    }
    drupe("delete pod patient hasty").succeeds();
    assert_eq!(["patient", "hasty"].map(|name| sandbox::path(name).exists()), [true, false]);
    assert_eq!(runtime.list("ps --all --quiet"), "");
}

fn logs_stream_whole_and_are_capped(flavour: Flavour) {
    let _fleet = one_board(flavour);
    // The log is several flow-control windows long, so it arrives whole only if the reader's credit
    // reaches the board.
    apply(&shell(
        "long",
        "seq 3000 | xargs printf '%0199d\\n'; echo oops >&2",
        json!({ "restartPolicy": "Never" }),
    ));
    wait_for_pods("long", &["Completed"]);
    let expected: String = (1..=3000).map(|n| format!("{n:0199}\n")).collect();
    assert!(logs("long").replacen("oops\n", "", 1) == expected, "the log is not whole");
    assert_eq!(drupe("logs long --tail 2").succeeds().lines().count(), 2);

    apply(&shell(
        "flood",
        "seq 15000 | xargs printf '%0999d\\n'",
        json!({ "restartPolicy": "Never" }),
    ));
    wait_for_pods("flood", &["Completed"]);
    let kept = logs("flood");
    assert!(kept.len() <= 4 << 20 && kept.ends_with("15000\n"), "{} bytes were kept", kept.len());

    // A reader that disconnects must free its stream, because there are only eight.
    apply(&shell("ticker", "while :; do echo tick; sleep 0.1; done", json!({})));
    wait_for_pods("ticker", &["Running"]);
    for _ in 0..10 {
        let mut reader = drupe("logs ticker --follow --tail 0")
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let mut ticks = [0; 10];
        reader.stdout.take().unwrap().read_exact(&mut ticks).unwrap();
        assert_eq!(&ticks, b"tick\ntick\n");
        assert!(reader.wait().unwrap().success(), "a closed pipe is a quiet end");
    }
}

fn a_killed_agent_adopts_its_containers_and_leaves_others_alone(flavour: Flavour) {
    let (first, _master, runtime) = &mut one_board(flavour);
    runtime.run(&format!(
        "run --detach --network none --label io.drupe.node=pi --entrypoint sleep {IMAGE} infinity"
    ));
    let foreign = runtime.running();
    apply(&deployment("app", 3, json!({})));
    wait_for_pods("app", &["Running"; 3]);
    let before = runtime.starts();
    assert_eq!(before.len(), 4, "one container for each pod, and no pause container");

    first.end(Signal::SIGKILL);
    wait_for_node("pi", "NotReady");
    let mut second = agent("pi", "");
    wait_for_pods("app", &["Running"; 3]);
    assert_eq!(runtime.starts(), before);

    assert!(second.end(Signal::SIGTERM));
    assert_eq!(runtime.starts(), before);
    drupelet("pi", "leave").succeeds();
    assert_eq!(runtime.running(), foreign);
}
