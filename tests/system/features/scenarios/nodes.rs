//! Day-to-day work on nodes, as with kubectl.

use std::process::Command;

use super::*;
use crate::streams::at_terminal;

const TWO: [(&str, &str, &str); 2] =
    [("a", "", "--label site=barn"), ("b", "", "--label site=field --label gpu=1")];

#[test]
fn get_nodes_shows_its_columns_and_takes_every_selector() {
    sandboxed!();
    let _fleet = fleet(&TWO);
    let head = kubectl("get nodes -o wide")
        .succeeds()
        .lines()
        .next()
        .unwrap()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert_eq!(
        head,
        "NAME STATUS ROLES AGE VERSION INTERNAL-IP EXTERNAL-IP OS-IMAGE KERNEL-VERSION CONTAINER-RUNTIME NOT-READY-SINCE"
    );
    for (selector, node) in [
        ("gpu", "b"),
        ("!gpu", "a"),
        ("site=barn", "a"),
        ("site in (field,moor)", "b"),
        ("site notin (field)", "a"),
    ] {
        assert_eq!(
            kubectl("get nodes -o name --selector").arg(selector).succeeds(),
            format!("node/{node}\n")
        );
    }
}

#[test]
fn a_node_is_described_measured_and_debugged() {
    sandboxed!();
    let _fleet = fleet(&[("boss", "--role master", "")]);
    apply(&pod("p", json!({ "tolerations": [{ "key": MANAGER }] })));
    kubectl("annotate node boss shelf=3").succeeds();
    let page = kubectl("describe node boss").succeeds();
    for part in [
        "control-plane\nLabels:",
        "shelf: 3",
        "control-plane:NoSchedule",
        "BoardReady",
        "memory:",
        "(1 in total)",
        "NodeReady",
    ] {
        assert_has(&page, part);
    }
    let table = kubectl("top node --no-headers").succeeds();
    assert!(table.starts_with("boss") && table.matches('%').count() == 2, "{table}");

    let mark = sandbox::write("mark", "on the board");
    let screen = at_terminal(
        &format!("kubectl debug node/boss -it --image={IMAGE} -- sh"),
        "command prompt",
        &format!("cat /host{mark}; exit\\n"),
    );
    assert_has(&screen, "on the board");
}

fn cordons_and_drains(client: fn(&str) -> Command) {
    let _fleet = fleet(&TWO);
    assert_eq!(client("cordon a").succeeds(), "node/a cordoned\n");
    assert_eq!(column("nodes", 1), ["Ready,SchedulingDisabled", "Ready"]);
    client("uncordon a").succeeds();
    assert_eq!(column("nodes", 1), ["Ready"; 2]);

    apply(&deployment("web", 2, json!({})));
    apply(&daemon_set("each", json!({})));
    apply(&pod(
        "bare",
        json!({ "nodeName": "a", "terminationGracePeriodSeconds": 3600, "containers": { "command": ["sleep", "infinity"] } }),
    ));
    wait_for_places("bare", &["a"]);
    wait_for_places("web", &["a", "b"]);
    assert_has(&client("drain a --ignore-daemonsets").fails(), "--force");
    assert_has(
        &client("drain a --ignore-daemonsets --force --grace-period 1").succeeds(),
        "node/a drained",
    );
    for (app, places) in [("web", &["b", "b"][..]), ("each", &["a", "b"]), ("bare", &[])] {
        wait_for_places(app, places);
    }

    assert_eq!(client("taint node b power=solar:NoExecute").succeeds(), "node/b tainted\n");
    wait_for_places("web", &["Pending"; 2]);
    assert_has(&client("taint node b power=mains:NoExecute").fails(), "overwrite");
    assert_eq!(client("taint node b power-").succeeds(), "node/b untainted\n");
    wait_for_places("web", &["b"; 2]);
}

#[test]
fn kubectl_cordons_drains_and_taints() {
    sandboxed!();
    cordons_and_drains(kubectl);
}

#[test]
fn drupe_cordons_drains_and_taints() {
    sandboxed!();
    cordons_and_drains(drupe);
}

#[test]
fn the_line_that_the_master_prints_adds_a_node() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let advice = drupe("token create").outcome().2;
    let (_, flags) = advice.lines().find_map(|line| line.split_once("drupelet ")).unwrap();
    let _agent = agent("new", flags);
    kubectl("wait node/new --for create --timeout 90s").succeeds();
    kubectl("wait node/new --for condition=Ready --timeout 90s").succeeds();
}

#[test]
fn pods_are_placed_by_name_selector_affinity_and_toleration() {
    sandboxed!();
    let _fleet = fleet(&TWO);
    let beside = |kind: &str| {
        let term = json!({ "labelSelector": { "matchLabels": { "app": "named" } }, "topologyKey": "site" });
        json!({ "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
    };
    let place = |name: &str, spec, node| {
        kubectl("create -f")
            .arg(sandbox::write("pod.json", pod(name, spec).to_string()))
            .succeeds();
        wait_for_places(name, &[node]);
    };
    place("named", json!({ "nodeName": "b" }), "b");
    place("near", beside("podAffinity"), "b");
    place("far", beside("podAntiAffinity"), "a");
    kubectl("taint node b gpu:NoSchedule").succeeds();
    place("repelled", json!({ "nodeSelector": { "gpu": "1" } }), "Pending");
    place(
        "tolerant",
        json!({ "nodeSelector": { "gpu": "1" }, "tolerations": [{ "key": "gpu" }] }),
        "b",
    );
}
