//! ResourceQuotas and LimitRanges.

use drupe_model::{Kind, Pod, ResourceQuota};
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set, deployment, pod, yaml};

fn used(harness: &Harness) -> Value {
    json!(harness.get::<ResourceQuota>("team").status.used)
}

#[test]
fn a_quota_counts_what_exists_and_refuses_what_would_pass_it() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(pod("first", json!({ "resources": { "limits": { "memory": "100Mi" } } })));
    harness.apply(yaml(
        Kind::ResourceQuota,
        "team",
        "spec: {hard: {requests.memory: 256Mi, pods: 3, count/deployments.apps: 1}}",
    ));
    assert_eq!(
        used(&harness),
        json!({ "requests.memory": "100Mi", "pods": "1", "count/deployments.apps": "0" })
    );
    let refusal = harness
        .try_write(pod("big", json!({ "resources": { "requests": { "memory": "200Mi" } } })))
        .unwrap_err();
    assert!(refusal.ends_with("exceeded quota: team, requested: requests.memory=200Mi, used: requests.memory=100Mi, limited: requests.memory=256Mi"), "{refusal}");
    assert!(
        harness
            .try_write(pod("vague", json!({})))
            .unwrap_err()
            .ends_with("must specify requests.memory for: c")
    );

    harness.apply(yaml(
        Kind::LimitRange,
        "usual",
        "spec: {limits: [{type: Container, defaultRequest: {memory: 10Mi}}]}",
    ));
    harness.apply(deployment("good", 5, json!({})));
    let full = json!({ "requests.memory": "120Mi", "pods": "3", "count/deployments.apps": "1" });
    assert_eq!(used(&harness), full);
    assert!(harness.events("FailedCreate").contains("exceeded quota"));
    harness.restart();
    harness.connect("a");
    assert_eq!(used(&harness), full);
    harness.delete(Kind::Pod, "first");
    harness.wait(61);
    assert_eq!(used(&harness)["requests.memory"], "30Mi");
}

#[test]
fn a_scope_narrows_a_quota_to_some_pods() {
    let mut harness = Harness::new(&["a"]);
    let scope = "scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]}";
    harness.apply(yaml(
        Kind::ResourceQuota,
        "team",
        &format!("spec: {{hard: {{pods: 0}}, {scope}}}"),
    ));
    harness.apply(pod("plain", json!({})));
    assert!(
        harness
            .try_write(pod("vital", json!({ "priorityClassName": "system-node-critical" })))
            .is_err()
    );
}

#[test]
fn an_update_in_place_gets_the_defaults_and_keeps_to_the_quota() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(yaml(
        Kind::LimitRange,
        "usual",
        "spec: {limits: [{type: Container, max: {cpu: 800m}, default: {cpu: 100m}}]}",
    ));
    harness.apply(yaml(Kind::ResourceQuota, "team", "spec: {hard: {limits.cpu: 500m}}"));
    let running = |harness: &Harness| json!(harness.all::<Pod>()[0].spec.containers[0]);
    for image in ["good", "better"] {
        harness.apply(daemon_set(image, json!({})));
        assert_eq!(
            [&running(&harness)["image"], &running(&harness)["resources"]["limits"]["cpu"]],
            [image, "100m"]
        );
    }
    for (limit, cause) in [
        ("600m", "exceeded quota"),
        ("900m", "must have a limit of at most 800m of cpu, by the LimitRange usual"),
    ] {
        let mut set = daemon_set("greedy", json!({}));
        set["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({ "limits": { "cpu": limit } });
        harness.apply(set);
        assert_eq!(running(&harness)["image"], "better");
        assert!(harness.events("FailedCreate").contains(cause));
    }
}
