//! Selectors, affinity and taints, as in Kubernetes, with the real kubectl.

use super::*;

/// Starts three nodes and three replicas. The node `one` is the control plane, with its taint removed.
fn start() -> impl Sized {
    let fleet = fleet(&[("one", "--role master", ""), ("two", "", ""), ("three", "", "")]);
    kubectl(&format!("taint nodes one {MANAGER}:NoSchedule-")).succeeds();
    kubectl("label node two node-type=infra").succeeds();
    kubectl("label node three node-type=product").succeeds();
    deploy(json!({}));
    wait_for_places("web", &["one", "three", "two"]);
    fleet
}

fn deploy(spec: Value) {
    kubectl("apply -f")
        .arg(sandbox::write("web.json", deployment("web", 3, spec).to_string()))
        .succeeds();
}

fn term(node_type: &str) -> Value {
    json!({ "matchExpressions": [{ "key": "node-type", "operator": "In", "values": [node_type] }] })
}

fn needs_product() -> Value {
    json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term("product")] } } })
}

#[test]
fn the_replicas_spread_one_on_each_node() {
    sandboxed!();
    let _fleet = start();
    assert_has(&drupe("why web").succeeds(), "3/3 nodes are available");
}

#[test]
fn a_no_schedule_taint_moves_nothing_and_keeps_the_replacement_away() {
    sandboxed!();
    let _fleet = start();
    kubectl(&format!("taint nodes one {MANAGER}:NoSchedule")).succeeds();
    wait_for_places("web", &["one", "three", "two"]);
    kubectl("delete pods --field-selector spec.nodeName=one").succeeds();
    wait_for_places("web", &["three", "three", "two"]);
}

#[test]
fn a_node_selector_moves_every_pod() {
    sandboxed!();
    let _fleet = start();
    deploy(json!({ "nodeSelector": { "node-type": "infra" } }));
    wait_for_places("web", &["two"; 3]);
}

#[test]
fn a_required_affinity_takes_the_selectors_place() {
    sandboxed!();
    let _fleet = start();
    deploy(json!({ "nodeSelector": { "node-type": "infra" } }));
    deploy(json!({ "affinity": needs_product() }));
    wait_for_places("web", &["three"; 3]);
}

#[test]
fn with_both_rules_the_new_pod_waits_and_the_old_ones_run_on() {
    sandboxed!();
    let _fleet = start();
    kubectl(&format!("taint nodes one {MANAGER}:NoSchedule")).succeeds();
    deploy(json!({ "nodeSelector": { "node-type": "infra" }, "affinity": needs_product() }));
    wait_for_places("web", &["Pending", "one", "three", "two"]);
    assert_has(
        &kubectl("get events --field-selector reason=FailedScheduling,type=Warning").succeeds(),
        "0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 node(s) didn't match Pod's node affinity/selector.",
    );
    let why = drupe("why deployment/web").succeeds();
    assert_has(&why, "has node-type=product, and the pod wants node-type=infra");
    assert_has(&why, "has node-type=infra, and the pod wants node-type=product");
}

#[test]
fn a_preferred_affinity_is_followed_when_it_can_be_and_never_blocks() {
    sandboxed!();
    let _fleet = start();
    for (node_type, nodes) in [("infra", ["two"; 3]), ("none", ["one", "three", "two"])] {
        let preferred = json!([{ "weight": 1, "preference": term(node_type) }]);
        deploy(
            json!({ "affinity": { "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": preferred } } }),
        );
        wait_for_places("web", &nodes);
    }
}
