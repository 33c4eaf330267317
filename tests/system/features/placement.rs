//! Where pods go, with real boards and real containers.

use crate::prelude::*;

fn nodes(pods: &[Value]) -> Vec<&str> {
    let mut nodes: Vec<_> = pods.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    nodes.sort();
    nodes
}

#[test]
fn a_workload_runs_on_the_board_with_the_attribute_that_it_selects() {
    sandboxed!();
    let (runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let file = sandbox::write("gateway.toml", "[labels]\npublic_ip = true\nssd = false\n");
    let _boards = [
        board("storage", "--label ssd=true"),
        board("gateway", &format!("--config {file}")),
        board("zero", "--label ssd=false --label arch=armv6"),
    ];
    for (app, key, value, node) in [
        ("db", "ssd", "true", "storage"),
        ("web", "public_ip", "true", "gateway"),
        ("tiny", "arch", "armv6", "zero"),
    ] {
        apply(&deployment(app, 2, json!({ "nodeSelector": { key: value } })));
        let pods = wait_for_pods(app, &["Running"; 2]);
        assert_eq!(nodes(&pods), [node; 2]);
        let id = text(&pods[0]["status"]["containerStatuses"][0]["containerID"])
            .strip_prefix("podman://")
            .unwrap();
        let container = runtime.inspect(id);
        assert_eq!(
            (
                text(&container["State"]["Status"]),
                text(&container["Config"]["Labels"]["io.drupe.node"])
            ),
            ("running", node)
        );
    }
    assert_eq!(runtime.running().len(), 6);
}

#[test]
fn a_pod_that_fits_nowhere_says_why_and_is_placed_once_it_fits() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    apply(&pod("picky", json!({ "nodeSelector": { "site": "barn" } })));
    wait_for_pods("picky", &["Pending"]);
    let why = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector. pi would fit with site=barn";
    assert_has(&drupe("describe pod picky").succeeds(), why);
    assert_has(&drupe("get events").succeeds(), "FailedScheduling");

    drupe("label node pi site=barn").succeeds();
    assert_eq!(nodes(&wait_for_pods("picky", &["Running"])), ["pi"]);
}

#[test]
fn replicas_spread_and_a_changed_deployment_rolls() {
    sandboxed!();
    let (runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let _boards = ["a", "b", "c"].map(|name| board(name, ""));
    let version = |value| {
        deployment("web", 3, json!({ "containers": { "env": [{ "name": "V", "value": value }] } }))
    };
    apply(&version("1"));
    assert_eq!(nodes(&wait_for_pods("web", &["Running"; 3])), ["a", "b", "c"]);

    assert_eq!(apply(&version("2")), "deployment.apps/web configured\n");
    kubectl("rollout status deployment/web --timeout 90s").succeeds();
    assert_eq!(nodes(&wait_for_pods("web", &["Running"; 3])), ["a", "b", "c"]);
    for id in runtime.running() {
        assert_eq!(
            runtime.run(&format!("exec {id} sh -c env")).lines().find(|l| l.starts_with("V=")),
            Some("V=2")
        );
    }

    drupe("delete deployment web").succeeds();
    wait_for_pods("web", &[]);
    assert_eq!(runtime.list("ps --all --quiet"), "");
}

#[test]
fn a_silent_board_goes_not_ready_gets_no_pods_and_comes_back() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let agent = board("pi", "--keep-alive 5");
    // The stopped agent's connection stays open, so the master can only notice the missing keep-alives.
    agent.signal(Signal::SIGSTOP);
    wait_for_node("pi", "NotReady");
    apply(&pod("late", json!({})));
    assert_has(&drupe("describe pod late").succeeds(), "pi would fit if it were Ready");

    agent.signal(Signal::SIGCONT);
    wait_for_pods("late", &["Running"]);
}

#[test]
fn a_node_reports_what_this_machine_is() {
    sandboxed!();
    let add = |words| command("ip", words).succeeds();
    add("link add eth0 type veth peer name eth1");
    add("address add 100.128.0.1/32 dev eth0");
    add("address add 192.168.7.2/32 dev eth1");
    let _fleet = one_board(Flavour::Podman);

    let node = get("node pi");
    let (labels, status) = (&node["metadata"]["labels"], &node["status"]);
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    assert_eq!(
        [&labels["arch"], &labels["public_ip"], &labels["kubernetes.io/hostname"]],
        [arch, "true", "pi"]
    );
    assert_eq!(status["addresses"][0], json!({ "type": "ExternalIP", "address": "100.128.0.1" }));
    assert_eq!(status["addresses"][1], json!({ "type": "InternalIP", "address": "192.168.7.2" }));
    assert_eq!(status["nodeInfo"]["kernelVersion"], command("uname", "-r").succeeds().trim());
    assert_has(text(&status["nodeInfo"]["containerRuntimeVersion"]), "podman://");
    let cores: u32 = command("getconf", "_NPROCESSORS_ONLN").succeeds().trim().parse().unwrap();
    assert_eq!(status["allocatable"]["cpu"], format!("{}m", cores * 1000 - 100));
    assert_ne!(status["allocatable"]["memory"], status["capacity"]["memory"]);
}

#[test]
fn a_plan_predicts_what_the_master_does_and_changes_nothing() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let _boards = [board("a", "--label site=barn"), board("b", ""), board("c", "")];
    apply(&deployment("web", 3, json!({})));
    apply(&deployment("cows", 1, json!({ "nodeSelector": { "site": "barn" } })));
    wait_for_places("web", &["a", "b", "c"]);
    wait_for_places("cows", &["a"]);
    for name in ["web", "cows"] {
        rollout(&format!("deployment/{name}")).succeeds();
    }
    let before = get("all,nodes,audit");

    for flags in ["--drain a", "--lose a"] {
        let plan = drupe(&format!("plan {flags}")).succeeds();
        for part in ["a -> b", "a -> none", "Pods: 1 move, 1 stay pending."] {
            assert_has(&plan, part);
        }
    }
    let changed = deployment("web", 2, json!({ "nodeSelector": { "site": "barn" } }));
    sandbox::write("web.json", changed.to_string());
    assert_has(&drupe("plan -f web.json").succeeds(), "Pods: 1 move, 1 restart, 1 stop.");
    assert_has(&drupe("plan --drain d").fails(), "nodes \"d\" not found");
    assert_eq!(get("all,nodes,audit"), before);

    // The output of `get` describes the whole fleet, so `plan` can work from it with no master.
    sandbox::write("fleet.yaml", drupe("get all,nodes -o yaml").succeeds());
    assert_has(
        &drupe("plan --kubeconfig none -f fleet.yaml -f web.json").succeeds(),
        "Pods: 1 move, 1 restart, 1 stop.",
    );
    apply(&changed);
    wait_for_places("web", &["a", "a"]);
}
