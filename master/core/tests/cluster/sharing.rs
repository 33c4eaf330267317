//! No namespace may use up a resource that all namespaces share, on the master or on a board.

use drupe_model::{Kind, Pod};
use drupe_wire::assignment::Assigned;
use serde_json::{Value, json};

use crate::harness::{Harness, deployment, pod};

fn with_two_namespaces() -> Harness {
    let mut harness = Harness::new(&["a"]);
    harness
        .apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "hers" } }));
    harness
}

fn hers(mut manifest: Value) -> Value {
    manifest["metadata"]["namespace"] = json!("hers");
    manifest
}

fn config_map(name: &str, kib: usize) -> Value {
    // Make every line unique, because identical blobs would be sent only once.
    let text: String = (0..kib * 64).map(|line| format!("{name:.5}{line:011}")).collect();
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "namespace": "default" }, "data": { "a": text } })
}

fn mounting(name: &str, maps: &[String]) -> Value {
    let volumes = maps.iter().map(|map| json!({ "name": map, "configMap": { "name": map } }));
    pod(name, json!({ "volumes": Value::from_iter(volumes) }))
}

#[test]
fn the_pod_whose_files_grow_past_the_boards_limit_is_the_one_that_waits() {
    for (own_maps, own_kib, her_maps) in [(1, 200, 8), (6, 500, 3)] {
        let mut harness = with_two_namespaces();
        let names =
            |prefix: &str, count| Vec::from_iter((0..count).map(|n| format!("{prefix}-{n}")));
        let (ours, theirs) = (names("our", own_maps), names("her", her_maps));
        theirs.iter().for_each(|name| harness.apply(hers(config_map(name, 1))));
        harness.apply(hers(mounting("older", &theirs)));
        harness.wait(10);
        ours.iter().for_each(|name| harness.apply(config_map(name, own_kib)));
        harness.apply(mounting("newer", &ours));
        theirs.iter().for_each(|name| harness.apply(hers(config_map(name, 500))));
        let waiting =
            harness.boards["a"].pods().into_iter().filter(|pod| !pod.missing_references.is_empty());
        assert_eq!(Vec::from_iter(waiting.map(|pod| pod.name)), ["older"]);
    }
}

#[test]
fn one_namespace_cannot_take_all_of_a_boards_services() {
    let mut harness = with_two_namespaces();
    harness.downgrade("a");
    let service = |name: &str| json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name, "namespace": "default" }, "spec": { "selector": { "app": "web" }, "ports": [{ "port": 80 }] } });
    (0..40).for_each(|n| harness.write(hers(service(&format!("s{n}")))));
    harness.apply(hers(deployment("v1", 1, json!({}))));
    harness.wait(10);
    harness.apply(service("ours"));
    harness.apply(deployment("v1", 1, json!({})));
    assert!(
        harness.boards["a"]
            .items()
            .any(|item| matches!(item, Assigned::ProxiedService(it) if it.name == "ours"))
    );
}

#[test]
fn one_namespace_cannot_use_up_the_master() {
    let mut harness = with_two_namespaces();
    harness.apply(deployment("v1", 1, json!({})));
    let fill = |harness: &mut Harness, kib| {
        let mut map = hers(config_map("large", kib));
        (0..250_000).find_map(|n| {
            map["metadata"]["name"] = json!(format!("m{kib}-{n}"));
            harness.try_write(map.clone()).err()
        })
    };
    assert!(fill(&mut harness, 0).unwrap().contains("the namespace hers holds its limit"));
    harness.apply(pod("ours", json!({})));
    harness.delete(Kind::Pod, &harness.all::<Pod>()[1].metadata.name);
    assert_eq!(harness.places(), "aa");
    assert!(fill(&mut with_two_namespaces(), 500).unwrap().contains("over 128 MiB"));
}

#[test]
fn a_users_pods_cannot_use_all_of_a_boards_pod_capacity() {
    let mut harness = with_two_namespaces();
    let mut many = hers(deployment("v1", 120, json!({})));
    many["spec"]["template"]["metadata"]["annotations"] =
        json!({ "drupe.io/collections": "/shared" });
    harness.apply(many);
    assert_eq!(harness.places().matches('a').count(), 100);
    harness.apply(pod("ours", json!({})));
    assert_eq!(harness.places().matches('a').count(), 101);
}
