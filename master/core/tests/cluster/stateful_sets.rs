//! StatefulSets: the order of their pods, and that no identity runs twice.

use drupe_model::{Kind, PersistentVolumeClaim, Pod, StatefulSet};
use serde_json::{Value, json};

use crate::harness::Harness;

fn manifest(image: &str, mut spec: Value) -> Value {
    let (labels, containers) = (json!({ "app": "db" }), json!([{ "name": "c", "image": image }]));
    spec["selector"] = json!({ "matchLabels": labels });
    spec["template"] =
        json!({ "metadata": { "labels": labels }, "spec": { "containers": containers } });
    let metadata = json!({ "name": "db", "namespace": "default" });
    json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec })
}

fn with_set(image: &str, spec: Value) -> Harness {
    let mut harness = Harness::new(&["a", "b", "c"]);
    harness.apply(manifest(image, spec));
    harness
}

fn images(harness: &Harness) -> Vec<String> {
    let describe = |pod: Pod| format!("{} {}", pod.metadata.name, pod.spec.containers[0].image);
    harness.all::<Pod>().into_iter().map(describe).collect()
}

#[test]
fn a_pod_that_is_not_ready_holds_up_the_next_unless_they_start_in_parallel() {
    assert_eq!(images(&with_set("broken", json!({ "replicas": 2 }))), ["db-0 broken"]);
    let spec =
        json!({ "replicas": 2, "podManagementPolicy": "Parallel", "ordinals": { "start": 5 } });
    assert_eq!(images(&with_set("broken", spec)), ["db-5 broken", "db-6 broken"]);
}

#[test]
fn an_update_takes_down_one_pod_at_a_time_and_a_bad_one_can_be_undone() {
    let spec = || json!({ "replicas": 3 });
    let mut harness = with_set("v1", spec());
    harness.history.clear();
    harness.apply(manifest("broken", spec()));
    assert_eq!(images(&harness), ["db-0 v1", "db-1 v1", "db-2 broken"]);
    for image in ["v1", "v2"] {
        harness.apply(manifest(image, spec()));
        assert_eq!(images(&harness), [0, 1, 2].map(|ordinal| format!("db-{ordinal} {image}")));
    }
    assert_eq!(harness.history.iter().map(|(_, ready)| *ready).min(), Some(2));
    let status = harness.all::<StatefulSet>().remove(0).status;
    assert_eq!((status.current_revision, status.current_replicas), (status.update_revision, 3));
    let key = drupe_model::Key::new(Kind::StatefulSet, "default", "db");
    assert!(harness.cluster.progress(&key, harness.now).unwrap().is_done);
}

#[test]
fn a_pod_below_the_partition_keeps_its_revision_through_a_deletion_and_a_restart() {
    let spec =
        || json!({ "replicas": 2, "updateStrategy": { "rollingUpdate": { "partition": 1 } } });
    let mut harness = with_set("v1", spec());
    harness.apply(manifest("v2", spec()));
    harness.restart();
    for board in ["a", "b", "c"] {
        harness.connect(board);
    }
    harness.delete(Kind::Pod, "db-0");
    assert_eq!(images(&harness), ["db-0 v1", "db-1 v2"]);
}

#[test]
fn an_identity_waits_for_its_silent_board_even_if_the_set_is_made_anew() {
    let mut harness = with_set("v1", json!({}));
    let board = harness.all::<Pod>().remove(0).spec.node_name;
    harness.disconnect(&board);
    harness.wait(86_400);
    harness.delete(Kind::Pod, "db-0");
    harness.delete(Kind::StatefulSet, "db");
    harness.apply(manifest("v2", json!({})));
    harness.restart();
    for other in ["a", "b", "c"].into_iter().filter(|it| *it != board) {
        harness.connect(other);
    }
    harness.wait(86_400);
    assert_eq!(images(&harness), ["db-0 v1"]);
    harness.connect(&board);
    assert_eq!(images(&harness), ["db-0 v2"]);
}

#[test]
fn claims_outlive_their_pods_and_bring_them_back_to_their_boards() {
    let spec = |replicas| json!({ "replicas": replicas, "volumeClaimTemplates": [{ "metadata": { "name": "data" } }] });
    let mut harness = with_set("v1", spec(3));
    let places = |harness: &Harness| {
        Vec::from_iter(harness.all::<Pod>().into_iter().map(|it| it.spec.node_name))
    };
    let before = places(&harness);
    harness.apply(manifest("v1", spec(0)));
    let claims = harness.all::<PersistentVolumeClaim>().into_iter().map(|it| it.metadata.name);
    assert_eq!(
        (Vec::from_iter(claims), images(&harness).len()),
        (["data-db-0", "data-db-1", "data-db-2"].map(Into::into).into(), 0)
    );
    harness.apply(manifest("v1", spec(3)));
    assert_eq!(places(&harness), before);
}
