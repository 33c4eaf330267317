//! A fleet that is too large for one round's batch of work.

use drupe_core::admission;
use drupe_core::authorization::Permissions;
use drupe_core::budgets::check_eviction;
use drupe_core::store::Term;
use drupe_model::api::options::Propagation;
use drupe_model::{DaemonSet, Key, Kind, Node, Pod, PodDisruptionBudget};
use serde_json::json;

use crate::harness::{Harness, daemon_set, deployment, yaml};
use crate::images;

const BOARDS: usize = 150;

fn fleet() -> Harness {
    let names = Vec::from_iter((0..BOARDS).map(|number| format!("board-{number}")));
    let mut harness = Harness::new(&Vec::from_iter(names.iter().map(String::as_str)));
    // The harness expects one round to rebuild a controller's state.
    harness.keeps_controller_state = true;
    harness
}

#[test]
fn a_rollout_takes_many_rounds_and_keeps_to_max_unavailable() {
    let set = |image| daemon_set(image, json!({ "rollingUpdate": { "maxUnavailable": 40 } }));
    let mut harness = fleet();
    harness.history.clear();
    harness.apply(set("v1"));
    assert!(harness.history.iter().any(|(all, _)| (1..BOARDS).contains(all)));
    assert_eq!(images(&harness), ["v1"; BOARDS]);

    harness.history.clear();
    harness.apply(set("v2"));
    assert_eq!(images(&harness), ["v2"; BOARDS]);
    assert!(harness.history.iter().all(|&(all, ready)| all == BOARDS && ready >= BOARDS - 40));
    harness.apply(set("broken"));
    assert_eq!(images(&harness).iter().filter(|image| *image == "broken").count(), 40);
}

#[test]
fn a_rollout_is_neither_done_nor_halted_before_its_boards_are_counted() {
    let mut harness = fleet();
    harness.write(daemon_set("v1", json!({})));
    while harness.all::<Pod>().is_empty() {
        let progress = harness.progress(Kind::DaemonSet);
        assert_eq!((progress.is_done, progress.is_halted, progress.notes), (false, false, vec![]));
        harness.cluster.settle(harness.now);
    }
}

#[test]
fn a_restart_in_the_middle_of_a_sweep_creates_each_pod_once() {
    let mut harness = fleet();
    harness.write(daemon_set("v1", json!({})));
    while harness.all::<Pod>().is_empty() {
        harness.cluster.settle(harness.now);
        assert!(harness.cluster.has_backlog());
    }
    harness.restart();
    for name in Vec::from_iter(harness.boards.keys().cloned()) {
        harness.connect(&name);
    }
    assert!(harness.boards.values().all(|board| board.pods().len() == 1));
    let status = harness.get::<DaemonSet>("web").status;
    assert_eq!((status.number_ready as usize, harness.all::<Pod>().len()), (BOARDS, BOARDS));
}

#[test]
fn a_daemon_sets_pods_take_under_400_bytes_each() {
    let mut harness = fleet();
    harness.apply(daemon_set("v1", json!({})));
    harness.apply(daemon_set("v2", json!({})));
    let pods = harness.cluster.store.packed(Kind::Pod, None, None);
    let sizes = Vec::from_iter(pods.map(|pod| pod.diff_bytes()));
    assert!(sizes.iter().filter(|size| size.is_none()).count() <= 1, "{sizes:?}");
    assert!(sizes.iter().flatten().all(|size| *size < 400), "{sizes:?}");
}

#[test]
fn a_deleted_daemon_set_or_namespace_loses_its_pods_in_batches_even_across_a_restart() {
    for (key, policy) in [
        (Key::new(Kind::DaemonSet, "farm", "web"), Propagation::Background),
        (Key::new(Kind::DaemonSet, "farm", "web"), Propagation::Foreground),
        (Key::new(Kind::Namespace, "", "farm"), Propagation::Background),
    ] {
        let (mut harness, mut set) = (fleet(), daemon_set("v1", json!({})));
        harness.apply(
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "farm" } }),
        );
        set["metadata"]["namespace"] = "farm".into();
        harness.apply(set);
        admission::delete_with(&mut harness.cluster.store, &key, None, policy, harness.now.wall);
        let stopping =
            |harness: &Harness| harness.all::<Pod>().iter().filter(|it| !it.is_active()).count();
        while stopping(&harness) == 0 {
            harness.cluster.settle(harness.now);
        }
        assert!(stopping(&harness) < BOARDS);

        harness.restart();
        assert_eq!(stopping(&harness), BOARDS);
        let waits_for_boards = key.kind == Kind::Namespace || policy == Propagation::Foreground;
        assert_eq!(harness.cluster.store.get(&key).is_some(), waits_for_boards, "{key}");
        for name in Vec::from_iter(harness.boards.keys().cloned()) {
            harness.connect(&name);
        }
        assert!(harness.all::<Pod>().is_empty() && harness.cluster.store.get(&key).is_none());
        assert_eq!(harness.cluster.store.count(Kind::ControllerRevision), 0);
    }
}

fn delete_web(harness: &mut Harness, policy: Propagation) {
    let key = Key::new(Kind::DaemonSet, "default", "web");
    admission::delete_with(&mut harness.cluster.store, &key, None, policy, harness.now.wall);
}

/// Creates the DaemonSet as the API does, and runs no controller.
fn create_web(harness: &mut Harness) {
    harness.write(daemon_set("v1", json!({})));
    let set = harness.get::<DaemonSet>("web").into();
    admission::adopt_orphans(&mut harness.cluster.store, &Permissions::admin(), &set);
}

#[test]
fn pods_are_orphaned_and_adopted_in_batches_even_across_a_rewrite_and_a_restart() {
    let mut harness = fleet();
    harness.apply(daemon_set("v1", json!({})));
    let uids = |it: &Harness| Vec::from_iter(it.all::<Pod>().into_iter().map(|it| it.metadata.uid));
    let orphans = |it: &Harness| it.cluster.store.count_with(Kind::Pod, &Term::Bare);
    let interrupt = |harness: &mut Harness| {
        let before = orphans(harness);
        while orphans(harness) == before {
            harness.cluster.settle(harness.now);
        }
        assert!((1..BOARDS).contains(&orphans(harness)));
        // This manifest has no finalizers.
        harness.write(daemon_set("v1", json!({})));
        harness.restart();
    };
    let before = uids(&harness);

    delete_web(&mut harness, Propagation::Orphan);
    interrupt(&mut harness);
    assert_eq!((orphans(&harness), harness.cluster.store.count(Kind::DaemonSet)), (BOARDS, 0));

    create_web(&mut harness);
    interrupt(&mut harness);
    for name in Vec::from_iter(harness.boards.keys().cloned()) {
        harness.connect(&name);
    }
    let set = harness.get::<DaemonSet>("web");
    assert_eq!((set.status.number_ready as usize, set.metadata.finalizers.len()), (BOARDS, 0));
    assert_eq!((orphans(&harness), uids(&harness)), (0, before));
}

#[test]
fn a_deletion_during_an_adoption_covers_the_pods_that_are_not_yet_adopted() {
    for (policy, left) in
        [(Propagation::Background, 0), (Propagation::Foreground, 0), (Propagation::Orphan, BOARDS)]
    {
        let mut harness = fleet();
        harness.apply(daemon_set("v1", json!({})));
        delete_web(&mut harness, Propagation::Orphan);
        harness.settle();
        create_web(&mut harness);
        delete_web(&mut harness, policy);
        harness.settle();
        let store = &harness.cluster.store;
        assert_eq!((store.count(Kind::DaemonSet), store.count(Kind::Pod)), (0, left));
        assert_eq!(store.count_with(Kind::Pod, &Term::Bare), left);
    }
}

#[test]
fn a_manifest_cannot_ask_for_an_adoption_with_the_finalizer() {
    let (mut harness, mut set) = (Harness::new(&[]), daemon_set("v1", json!({})));
    set["metadata"]["finalizers"] = json!(["drupe.io/adopting-pods", "example.com/keep"]);
    harness.write(set);
    assert_eq!(harness.get::<DaemonSet>("web").metadata.finalizers, ["example.com/keep"]);
}

#[test]
fn when_many_pods_start_at_once_their_reports_are_answered_and_applied_late() {
    let mut harness = fleet();
    let all_at_once = json!({ "rollingUpdate": { "maxUnavailable": "100%" } });
    // No time passes, so these use up the reports that are never deferred.
    (1..8).for_each(|number| harness.apply(daemon_set(&format!("v{number}"), all_at_once.clone())));
    let reported = |harness: &Harness, image: &str| {
        harness
            .all::<Pod>()
            .iter()
            .filter(|pod| pod.status.container_statuses[0].image == image)
            .count()
    };
    assert_eq!(reported(&harness, "v7"), BOARDS, "a pod that is ready is not deferred");

    harness.apply(daemon_set("broken", all_at_once.clone()));
    assert_eq!(reported(&harness, "broken"), 0);
    harness.wait(10);
    assert_eq!(reported(&harness, "broken"), BOARDS);
    harness.apply(daemon_set("v8", all_at_once));
    assert_eq!(harness.get::<DaemonSet>("web").status.number_ready as usize, BOARDS);
}

#[test]
fn many_dependents_do_not_delay_the_deletion_of_a_node() {
    let mut harness = Harness::new(&["a"]);
    let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": "a", "uid": "a" });
    for number in 0..BOARDS {
        let metadata = json!({ "name": format!("pod-{number}"), "namespace": "default", "ownerReferences": [owner] });
        let spec = json!({ "containers": [{ "name": "c", "image": "v1" }] });
        harness.write(
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
        );
    }
    let store = &mut harness.cluster.store;
    admission::delete(store, &Key::new(Kind::Node, "", "a"), None, harness.now.wall);
    assert_eq!((store.count(Kind::Node), store.count(Kind::Pod)), (0, 0));
}

/// Adds nodes that are Ready and have no board, which is quick enough for thousands.
fn add_nodes(harness: &mut Harness, count: usize) {
    let model = harness.all::<Node>().remove(0);
    for number in 0..count {
        let mut node = model.clone();
        node.metadata.name = format!("node-{number}").into();
        (node.metadata.uid, node.status.network) = (node.metadata.name.clone(), None);
        node.spec.pod_cidr = Default::default();
        harness.cluster.store.put(node);
    }
    harness.keeps_controller_state = true;
}

#[test]
fn an_explanation_for_a_daemon_set_of_thousands_does_not_count_its_own_ports_as_taken() {
    let (mut harness, mut set) = (Harness::new(&["a"]), daemon_set("v1", json!({})));
    add_nodes(&mut harness, 2100);
    set["spec"]["template"]["spec"]["containers"][0]["ports"] =
        json!([{ "containerPort": 80, "hostPort": 80 }]);
    harness.apply(set);
    let why = harness.why(Kind::DaemonSet, "web");
    assert_eq!((why.placed, why.pending), (2101, 0));
    let groups = &why.explanation.groups;
    assert!(groups.iter().all(|group| group.score.is_some()), "{}", why.explanation.summary);
    assert!((700..2101).contains(&groups.iter().map(|group| group.nodes.len()).sum::<usize>()));
}

#[test]
fn a_large_budget_is_counted_again_only_after_a_pause() {
    let mut harness = fleet();
    harness.apply(deployment("v1", 1000, json!({})));
    harness.apply(yaml(
        Kind::PodDisruptionBudget,
        "web",
        "spec: {maxUnavailable: 1, selector: {}}",
    ));
    let healthy = |it: &Harness| it.get::<PodDisruptionBudget>("web").status.current_healthy;
    let lost = harness.boards["board-0"].pods().len();
    harness.disconnect("board-0");
    harness.wait(1);
    assert_eq!(healthy(&harness), 1000);
    // An eviction does not rely on the status, which is stale now.
    let pod = harness.all::<Pod>().into_iter().find(|pod| pod.ready_since().is_some()).unwrap();
    assert!(check_eviction(&pod, &harness.cluster.store).is_err());
    harness.wait(1);
    assert_eq!(healthy(&harness) as usize, 1000 - lost);
}
