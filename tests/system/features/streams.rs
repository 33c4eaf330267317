//! exec, attach, cp, logs, port-forward and top, over the board's link.

use std::io::Read;
use std::process::Stdio;

use crate::prelude::*;

on_both_runtimes!(kubectl_execs_copies_attaches_and_measures, drupe_execs_forwards_and_measures,);

fn one_pod(flavour: Flavour, work: &str) -> (Daemon, Daemon, Runtime) {
    let fleet = one_board(flavour);
    apply(&pod("p", json!({ "containers": { "command": script(work) } })));
    wait_for_pods("p", &["Running"]);
    fleet
}

/// Runs a command line at a terminal of 33 rows, and types into it once it has printed `ready`.
pub fn at_terminal(line: &str, ready: &str, keys: &str) -> String {
    let path = format!(
        "{}:$PATH",
        std::path::Path::new(drupe("").get_program()).parent().unwrap().display()
    );
    sh(&format!(
        "export PATH={path} KUBECONFIG=master/admin.kubeconfig; : >screen
        (until grep -q '{ready}' screen; do sleep 0.1; done; printf '{keys}'; until grep -q ^code= screen; do sleep 0.1; done) |
        timeout 90 script -qfc 'stty rows 33 cols 99; {line}; echo; echo code=$?' screen"
    ))
}

fn kubectl_execs_copies_attaches_and_measures(flavour: Flavour) {
    let _fleet = one_pod(flavour, "");
    let output = kubectl("exec p -- sh -c").arg("echo out; echo err >&2; exit 7").output().unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(7), &b"out\n"[..]));
    assert!(output.stderr.starts_with(b"err\n"), "{output:?}");
    let (succeeded, stdout, stderr) = kubectl("exec p -- nonesuch").outcome();
    assert!(!succeeded && (stdout + &stderr).contains("nonesuch"));

    sh("head -c 3000000 /dev/urandom >sent");
    kubectl("cp sent p:/tmp/there").succeeds();
    kubectl("cp p:tmp/there back").succeeds();
    sh("cmp sent back");

    let screen = at_terminal(
        "kubectl exec -it p -- sh",
        "/ #",
        "until stty size | grep 33; do sleep 1; done; exit\\n",
    );
    assert_has(&screen, "33 99");
    let screen = at_terminal(
        &format!("kubectl run once -it --rm --restart=Never --image={IMAGE} --command -- sh"),
        "command prompt",
        "echo $((6*7))th; exit\\n",
    );
    assert_has(&screen, "42th");
    assert_eq!(column("pods", 0), ["p"]);

    let table = kubectl("top pod --no-headers").succeeds();
    assert!(
        matches!(table.split_whitespace().collect::<Vec<_>>()[..], ["p", cpu, memory] if cpu.ends_with('m') && memory.ends_with("Mi")),
        "{table}"
    );
}

fn drupe_execs_forwards_and_measures(flavour: Flavour) {
    let work = "head -c 2000000 /dev/urandom >/tmp/big; httpd -p 127.0.0.1:80 -h /tmp; while :; do :; done &";
    let _fleet = one_pod(flavour, work);
    let mut cat = drupe("exec -i p -- sh -c");
    let output = cat
        .arg("tr a-z A-Z; exit 3")
        .stdin(std::fs::File::open(sandbox::write("in", "abc")).unwrap())
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &*output.stdout, &*output.stderr),
        (Some(3), &b"ABC"[..], &b""[..])
    );
    assert_has(
        &at_terminal(
            "drupe exec -it p -- sh",
            "/ #",
            "until stty size | grep 33; do sleep 1; done; exit\\n",
        ),
        "33 99",
    );
    assert_has(&drupe("exec p -c other -- true").fails(), "has no container \"other\"");

    let forward = Daemon::start("forward", &mut drupe("port-forward p 8080:80 8081:81"));
    forward.wait_for_log("8081 -> 81");
    let sum = || sh("for i in $(seq 12); do curl -s 127.0.0.1:8080/big | md5sum & done | sort -u");
    eventually(sum, |sum| *sum == exec("p", "md5sum </tmp/big"));
    command("curl", "127.0.0.1:8081").fails();
    assert_has(&forward.wait_for_log("warning"), "refused");

    let millicores = |table: String| {
        table.split_whitespace().nth(4).unwrap().trim_end_matches('m').parse::<u32>().unwrap()
    };
    assert!((20..2000).contains(&millicores(drupe("top pods").succeeds())));
    assert!(millicores(drupe("top nodes").succeeds()) >= 20);
}

#[test]
fn kubectl_follows_the_previous_run() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let once = script("test -e /s/ran || { touch /s/ran; echo first; exit 1; }; echo second");
    let container =
        json!({ "command": once, "volumeMounts": [{ "name": "s", "mountPath": "/s" }] });
    apply(&pod(
        "p",
        json!({ "containers": container, "volumes": [{ "name": "s", "emptyDir": {} }] }),
    ));
    eventually_eq(|| logs("p"), "second\n");
    assert_eq!(kubectl("logs p -f --previous").succeeds(), "first\n");
}

#[test]
fn readers_that_stall_starve_neither_the_boards_status_nor_its_memory() {
    sandboxed!();
    let (agent, master, _runtime) = &one_pod(Flavour::Podman, "");
    let kib = |daemon: &Daemon| {
        sh(&format!("awk '/VmHWM/ {{ print $2 }}' /proc/{}/status", daemon.pid()))
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    let before = [kib(agent), kib(master)];

    // Each session backs up in both directions: the test stops reading its output, and the pod
    // never reads its input.
    let floods = [(); 4].map(|()| {
        let zeros = std::fs::File::open("/dev/zero").unwrap();
        let mut child = kubectl("exec -i p -- cat /dev/zero")
            .stdin(zeros)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut vec![0; 1 << 20]).unwrap();
        child
    });
    apply(&pod("next", json!({})));
    wait_for_pods("next", &["Running"]);
    assert_eq!(exec("next", "echo heard"), "heard\n");
    let growth = [kib(agent) - before[0], kib(master) - before[1]];
    assert!(growth[0] < 8 * 1024 && growth[1] < 32 * 1024, "{growth:?} KiB");
    for mut child in floods {
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

#[test]
fn exec_needs_the_permission_to_create_that_pod() {
    sandboxed!();
    let _fleet = one_pod(Flavour::Podman, "");
    kubectl("create configmap theirs").succeeds();
    let volumes = json!([{ "name": "v", "configMap": { "name": "theirs" } }]);
    apply(&pod("root", json!({ "hostPID": true, "volumes": volumes })));
    wait_for_pods("root", &["Running"]);
    let (viewer, deployer) =
        (User::add("viewer", "--role viewer"), User::add("deployer", "--role deployer"));
    assert_eq!(deployer.kubectl("exec p -- echo in").succeeds(), "in\n");
    assert_has(&deployer.kubectl("exec root -- true").fails(), "hostPID");
    assert_has(
        &deployer.kubectl("label configmap theirs a=b").fails(),
        "privileged pod/root uses it",
    );
    assert_has(&viewer.drupe("exec p -- true").fails(), "viewer");
    assert_has(&drupe("get audit").succeeds(), "exec");
}

#[test]
fn a_user_who_takes_all_the_streams_she_can_leaves_some_for_the_others() {
    sandboxed!();
    let _fleet =
        one_pod(Flavour::Podman, "echo up; httpd -p 80 -h /tmp; echo page >/tmp/index.html");
    let [greedy, other] = ["greedy", "other"].map(|name| User::add(name, "--role deployer"));
    let hold = |mut logs: std::process::Command| {
        let held = Daemon::start("logs", &mut logs);
        held.wait_for_log("\n");
        held
    };
    let mut hers = Vec::from_iter((0..16).map(|_| hold(greedy.drupe("logs -f p"))));
    let served = hers.iter().filter(|held| held.log() == "up\n").count();
    assert_eq!(exec("p", "echo in"), "in\n");
    assert_eq!(logs("p"), "up\n");
    assert!(!drupe("top pods").succeeds().contains("<unknown>"));
    assert_eq!(other.drupe("exec p -- echo in").succeeds(), "in\n");
    assert!(served >= 4, "{served}");
    assert_has(&hers[15].log(), "greedy has a full share of the streams to pi");

    // A forwarded connection waits until one of this user's own streams ends.
    let forward = Daemon::start("forward", &mut greedy.drupe("port-forward p 8080:80"));
    forward.wait_for_log("8080 -> 80");
    let page = Daemon::start("curl", &mut command("curl", "--silent --verbose 127.0.0.1:8080"));
    page.wait_for_log("GET /");
    assert_eq!(hold(drupe("logs -f p")).log(), "up\n");
    drop(hers.remove(0));
    page.wait_for_log("page");
    command("curl", "127.0.0.1:8080").succeeds();
    assert_eq!(drupe("get audit").succeeds().matches("portforward").count(), 1);
}

#[test]
fn a_large_commit_ends_no_users_watch_or_stream() {
    sandboxed!();
    let _fleet =
        one_pod(Flavour::Podman, "echo up; until test -e /tmp/go; do sleep 0.1; done; echo on");
    kubectl("create namespace busy").succeeds();
    kubectl("create configmap before").succeeds();
    let ada = User::add("ada", "--role deployer");
    let version = kubectl("get --raw /api/v1/configmaps").succeeds().parse::<Value>().unwrap()["metadata"]["resourceVersion"].take();
    let watch_from = |version: &str| {
        let path =
            format!("/api/v1/namespaces/default/configmaps?watch=1&resourceVersion={version}");
        Daemon::start("watch", &mut ada.kubectl(&format!("get --raw {path}")))
    };
    let (watch, log) = (watch_from("0"), Daemon::start("logs", &mut ada.drupe("logs -f p")));
    let mut shell = ada.drupe("exec p -- sh -c");
    let shell = Daemon::start(
        "exec",
        shell.arg("echo up; until test -e /tmp/go; do sleep 0.1; done; echo on"),
    );
    watch.wait_for_log("before");
    log.wait_for_log("up");
    shell.wait_for_log("up");

    let mut many = deployment("many", 1500, json!({ "nodeSelector": { "fits": "nowhere" } }));
    many["metadata"]["namespace"] = json!("busy");
    apply(&many);
    eventually_eq(|| column("replicasets -n busy", 2), ["1500"]);
    drupe("delete namespace busy").succeeds();
    kubectl("create configmap after").succeeds();

    for watch in [watch, watch_from(text(&version))] {
        let seen =
            eventually(|| watch.log(), |seen| seen.contains("after") || seen.contains("ERROR"));
        assert!(!seen.contains("ERROR"), "{seen}");
    }
    exec("p", "touch /tmp/go");
    log.wait_for_log("up\non");
    shell.wait_for_log("up\non");
}

#[test]
fn a_workloads_logs_are_those_of_its_own_pod() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    apply(&deployment("web", 1, json!({ "containers": { "command": script("echo own") } })));
    let mut other = daemon_set("web", json!({ "containers": { "command": script("echo other") } }));
    other["metadata"]["name"] = json!("other");
    apply(&other);
    wait_for_pods("web", &["Running"; 2]);
    eventually_eq(|| ["deployment/web", "daemonset/other"].map(logs), ["own\n", "other\n"]);
}
