//! Finalizers, and the three ways to treat a deleted object's dependents.

use drupe_core::admission::{adopt_orphans, delete_with};
use drupe_core::authorization::{Permissions, TokenDigest};
use drupe_model::api::options::Propagation;
use drupe_model::{ConfigMap, Deployment, Key, Kind, Pod, ReplicaSet};
use serde_json::json;

use crate::harness::{Harness, deployment, pod, yaml};

fn delete_web(harness: &mut Harness, policy: Propagation) {
    delete_with(
        &mut harness.cluster.store,
        &Key::new(Kind::Deployment, "default", "web"),
        None,
        policy,
        harness.now.wall,
    );
    harness.settle();
}

#[test]
fn a_finalizer_holds_an_object_and_its_namespace_through_a_restart() {
    let mut harness = Harness::new(&[]);
    harness.apply(yaml(Kind::Namespace, "team", ""));
    let mut held = yaml(Kind::ConfigMap, "held", "metadata: {finalizers: [example.com/keep]}");
    held["metadata"]["namespace"] = json!("team");
    harness.apply(held.clone());
    harness.delete(Kind::Namespace, "team");
    harness.restart();
    assert!(harness.all::<ConfigMap>()[0].metadata.is_deleted());
    held["metadata"]["finalizers"] = json!(["example.com/other"]);
    assert!(harness.try_write(held.clone()).unwrap_err().contains("cannot gain any"));
    held["metadata"]["finalizers"] = json!([]);
    harness.apply(held);
    assert_eq!(harness.cluster.store.get(&Key::new(Kind::Namespace, "", "team")), None);
}

#[test]
fn a_deletion_in_the_foreground_waits_for_the_pods() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(deployment("good", 2, json!({})));
    harness.disconnect("a");
    delete_web(&mut harness, Propagation::Foreground);
    harness.restart();
    assert_eq!(harness.get::<Deployment>("web").metadata.finalizers, ["foregroundDeletion"]);
    assert!(harness.all::<Pod>().iter().all(|pod| pod.metadata.is_deleted()));
    harness.connect("a");
    assert_eq!(
        [
            harness.all::<Deployment>().len(),
            harness.all::<ReplicaSet>().len(),
            harness.all::<Pod>().len()
        ],
        [0; 3]
    );
}

#[test]
fn orphans_keep_running_and_a_new_workload_of_that_name_adopts_them() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(deployment("good", 2, json!({})));
    let uids = |harness: &Harness| {
        Vec::from_iter(harness.all::<Pod>().into_iter().map(|pod| pod.metadata.uid))
    };
    let before = uids(&harness);
    delete_web(&mut harness, Propagation::Orphan);
    harness.write(deployment("good", 2, json!({})));
    let new = harness.get::<Deployment>("web").into();
    adopt_orphans(&mut harness.cluster.store, &Permissions::admin(), &new);
    harness.settle();
    assert_eq!(uids(&harness), before);
    delete_web(&mut harness, Propagation::Background);
    assert_eq!(harness.places(), "");
}

#[test]
fn a_deleted_pods_token_ends_even_if_its_board_never_answers() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(pod("p", json!({})));
    let token = TokenDigest::of(&harness.boards["a"].pods()[0].api_token);
    harness.disconnect("a");
    harness.delete(Kind::Pod, "p");
    for (seconds, is_valid) in [(89, true), (1, false)] {
        harness.wait(seconds);
        assert_eq!(
            Permissions::of(&harness.cluster.store, &token, harness.now.wall).is_ok(),
            is_valid
        );
    }
}
