//! Node groups over hours of virtual time, with a provisioner that succeeds immediately.

use drupe_core::kinds::node_group::tasks;
use drupe_model::node_labels::GROUP_LABEL;
use drupe_model::{Kind, NodeGroup};
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set, deployment, pod};

fn group(spec: Value) -> Value {
    let mut group = json!({ "apiVersion": "drupe.io/v1", "kind": "NodeGroup", "metadata": { "name": "g" }, "spec": { "max": 5, "provisioner": "p" } });
    json_patch::merge(&mut group["spec"], &spec);
    group
}

fn requesting(cpu: &str, mut workload: Value) -> Value {
    workload["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({ "requests": { "cpu": cpu } });
    workload
}

/// Runs the provisioner for this many minutes. Returns its calls, such as `+g-1 -g-1` for a start
/// and a stop.
fn run(harness: &mut Harness, minutes: u64, boots: bool) -> String {
    let mut calls = Vec::new();
    for _ in 0..minutes {
        for task in tasks::tasks(&harness.cluster.store) {
            let name = task.node_name();
            calls.push(format!("{}{name}", if task.is_start() { '+' } else { '-' }));
            harness.boards.remove(&name);
            tasks::finish(&mut harness.cluster.store, &task, Ok(()), harness.now.wall);
            if task.is_start() && boots {
                harness.join(&name, [(GROUP_LABEL.into(), "g".into())].into());
            }
            harness.settle();
        }
        harness.wait(60);
    }
    calls.join(" ")
}

#[test]
fn a_group_starts_machines_for_pending_pods_and_stops_them_after_ten_idle_minutes() {
    let mut harness = Harness::new(&[]);
    harness.apply(group(json!({ "min": 1 })));
    assert_eq!(run(&mut harness, 60, true), "+g-1");
    harness.apply(requesting("400m", deployment("v1", 5, json!({}))));
    assert_eq!(run(&mut harness, 60, true), "+g-2 +g-3");
    harness.delete(Kind::Deployment, "web");
    assert_eq!(run(&mut harness, 10, true), "");
    assert_eq!(run(&mut harness, 60, true), "-g-2 -g-3");
}

#[test]
fn a_pod_that_fits_no_machine_does_not_make_the_group_grow_or_flap() {
    // The second pod is too large only together with the DaemonSet's pod.
    for (cpu, calls) in [("2", "+g-1 -g-1"), ("900m", "+g-1")] {
        let mut harness = Harness::new(&[]);
        harness.apply(group(json!({})));
        harness.apply(requesting("200m", daemon_set("v1", json!({}))));
        harness.apply(requesting(cpu, deployment("v1", 1, json!({}))));
        assert_eq!(run(&mut harness, 600, true), calls);
    }
}

#[test]
fn a_machine_that_never_joins_is_stopped_and_tried_again_later() {
    let mut harness = Harness::new(&[]);
    harness.apply(group(json!({ "min": 1 })));
    assert_eq!(run(&mut harness, 20, false), "+g-1 -g-1");
    harness.restart();
    assert_eq!(run(&mut harness, 60, true), "+g-1");
}

#[test]
fn a_machine_that_holds_data_is_never_stopped() {
    let mut harness = Harness::new(&[]);
    harness.apply(group(json!({ "replicas": 2 })));
    run(&mut harness, 1, true);
    let container =
        json!({ "name": "c", "image": "v1", "volumeMounts": [{ "name": "v", "mountPath": "/v" }] });
    let mut database = pod(
        "db",
        json!({ "nodeName": "g-2", "volumes": [{ "name": "v", "hostPath": { "path": "/v" } }] }),
    );
    database["spec"]["containers"] = json!([container]);
    harness.apply(database);
    harness.apply(group(json!({ "replicas": 0 })));
    assert_eq!(run(&mut harness, 60, true), "-g-1");
    assert!(harness.all::<NodeGroup>()[0].status.is_held_by_data);
}

#[test]
fn a_change_on_a_node_outside_the_group_can_start_a_machine() {
    let mut harness = Harness::new(&["b"]);
    harness.label("b", json!({ "site": "barn" }));
    harness.apply(group(json!({ "nodeLabels": { "site": "barn" } })));
    harness.apply(deployment("v1", 1, json!({})));
    // The pending pod's status then names `a` throughout, so the pod itself does not change.
    harness.join("a", Default::default());

    // This pod needs one of the group's machines, at a site that has no `web` pod.
    let term =
        json!({ "labelSelector": { "matchLabels": { "app": "web" } }, "topologyKey": "site" });
    let affinity =
        json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } });
    harness.apply(pod("p", json!({ "nodeSelector": { GROUP_LABEL: "g" }, "affinity": affinity })));
    assert_eq!(run(&mut harness, 5, true), "");
    harness.delete(Kind::Deployment, "web");
    assert_eq!(run(&mut harness, 5, true), "+g-1");
}
