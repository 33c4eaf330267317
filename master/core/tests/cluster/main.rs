//! Tests the controllers, the scheduler and the board sessions together, in virtual time.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

mod autoscalers;
mod daemons;
mod deletion;
mod each_board;
mod groups;
mod harness;
mod images;
mod ingress;
mod jobs;
mod large_fleet;
mod levels;
mod network;
mod outages;
mod overrides;
mod priorities;
mod quotas;
mod restarts;
mod services;
mod sharing;
mod stateful_sets;
mod static_volumes;
mod steering;
mod stored;
mod upgrades;
mod volumes;

use drupe_model::{Deployment, Key, Kind, Node, Pod, ReplicaSet};
use drupe_wire::message::Up;
use drupe_wire::report::{Condition, PodStatus, Reported};
use harness::{Harness, deployment, node, pod};
use serde_json::json;

fn images(harness: &Harness) -> Vec<String> {
    let mut images: Vec<_> =
        harness.all::<Pod>().iter().map(|pod| pod.spec.containers[0].image.clone()).collect();
    images.sort();
    images
}

fn progress(harness: &Harness) -> String {
    harness.all::<Deployment>()[0].status.conditions.get("Progressing").unwrap().reason.to_string()
}

#[test]
fn a_rollout_respects_max_surge_and_max_unavailable() {
    for replicas in 1..=6 {
        for (surge, unavailable) in [(0, 1), (1, 0), (1, 1), (3, 0), (0, 2), (2, 3)] {
            let spec = || json!({ "strategy": { "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } } });
            let mut harness = Harness::new(&["a", "b"]);
            harness.apply(deployment("v1", replicas, spec()));
            harness.history.clear();
            harness.apply(deployment("v2", replicas, spec()));

            assert_eq!(images(&harness), vec!["v2"; replicas]);
            let (most, fewest) = (
                harness.history.iter().map(|h| h.0).max(),
                harness.history.iter().map(|h| h.1).min(),
            );
            assert!(
                most <= Some(replicas + surge)
                    && fewest >= Some(replicas.saturating_sub(unavailable))
            );
        }
    }
}

#[test]
fn a_broken_version_stalls_beside_the_old_one_and_rolling_back_restarts_nothing() {
    let mut harness = Harness::new(&["a", "b", "c"]);
    harness.apply(deployment("good", 3, json!({})));
    let before = harness.all::<Pod>();
    harness.apply(deployment("broken", 3, json!({})));
    harness.wait(599);
    assert_eq!(progress(&harness), "ReplicaSetUpdated");
    harness.wait(1);
    assert_eq!(progress(&harness), "ProgressDeadlineExceeded");

    // A master that has just started knows of no ready pods, and must not delete any because of
    // that.
    harness.restart();
    assert_eq!(images(&harness), ["broken", "good", "good", "good"]);
    for name in ["a", "b", "c"] {
        harness.connect(name);
    }

    harness.apply(deployment("good", 3, json!({})));
    let uids = |pods: &[Pod]| pods.iter().map(|pod| pod.metadata.uid.clone()).collect::<Vec<_>>();
    assert_eq!(uids(&harness.all()), uids(&before));
    assert_eq!(
        harness.all::<Deployment>()[0].metadata.annotations["deployment.kubernetes.io/revision"],
        "3"
    );
}

#[test]
fn min_ready_seconds_paces_a_rollout_and_a_pause_holds_it() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(deployment("v1", 2, json!({})));
    harness.wait(60);
    harness.apply(deployment("v2", 2, json!({ "minReadySeconds": 30, "paused": true })));
    assert_eq!(images(&harness), ["v1", "v1"]);
    harness.apply(deployment("v2", 2, json!({ "minReadySeconds": 30 })));
    harness.wait(29);
    assert_eq!(images(&harness), ["v1", "v1", "v2"]);
    harness.wait(31);
    assert_eq!(images(&harness), ["v2", "v2"]);
}

#[test]
fn recreate_waits_for_the_new_image_and_not_for_a_lost_board() {
    let recreate = || json!({ "strategy": { "type": "Recreate" } });
    let mut harness = Harness::new(&["a", "b"]);
    harness.apply(deployment("v1", 1, recreate()));
    harness.apply(deployment("missing", 1, recreate()));
    assert_eq!(images(&harness), ["v1"]);
    harness.disconnect("a");
    harness.wait(299);
    assert_eq!(images(&harness), ["v1"], "the pod may well be working");
    harness.wait(1);
    harness.apply(deployment("v2", 1, recreate()));
    assert_eq!(images(&harness), ["v1", "v2"]);
    harness.connect("a");
    assert_eq!(images(&harness), ["v2"]);
}

#[test]
fn no_working_pod_is_stopped_for_one_that_could_not_start() {
    let faults = [
        json!({ "envFrom": [{ "secretRef": { "name": "typo" } }] }),
        json!({ "resources": { "requests": { "memory": "512Gi" } } }),
    ];
    let strategies = [
        json!({ "type": "Recreate" }),
        json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } }),
    ];
    for (fault, strategy) in
        faults.iter().flat_map(|fault| strategies.iter().map(move |it| (fault, it)))
    {
        let (mut harness, web) =
            (Harness::new(&["a"]), |image| deployment(image, 1, json!({ "strategy": strategy })));
        harness.apply(web("v1"));
        let mut bad = web("v2");
        json_patch::merge(&mut bad["spec"]["template"]["spec"]["containers"][0], fault);
        harness.apply(bad);
        harness.wait(60);
        assert_eq!(images(&harness), ["v1"], "{fault} {strategy}");
        harness.apply(web("v3"));
        assert_eq!(images(&harness), ["v3"]);
    }
}

#[test]
fn a_halted_deployment_can_be_scaled() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(deployment("v1", 2, json!({})));
    for (replicas, expected) in
        [(2, &["crashing", "v1", "v1"][..]), (4, &["crashing", "v1", "v1", "v1"]), (0, &[])]
    {
        harness.apply(deployment("crashing", replicas, json!({})));
        assert_eq!(images(&harness), expected);
    }
}

#[test]
fn history_is_trimmed_and_scaling_down_keeps_the_spread() {
    let mut harness = Harness::new(&["a", "b", "c"]);
    for version in 0..6 {
        harness.apply(deployment(&format!("v{version}"), 7, json!({ "revisionHistoryLimit": 2 })));
    }
    assert_eq!(harness.all::<ReplicaSet>().len(), 3);
    assert!(["aaabbcc", "aabbbcc", "aabbccc"].contains(&&*harness.places()));
    harness.apply(deployment("v5", 3, json!({})));
    assert_eq!(harness.places(), "abc");
}

#[test]
fn a_pod_waits_for_room_even_on_the_node_that_it_names() {
    let mut harness = Harness::new(&["a", "b"]);
    let large = || json!({ "nodeName": "b", "resources": { "limits": { "cpu": "600m" } } });
    harness.apply(pod("first", large()));
    harness.apply(pod("second", large()));
    harness.restart();
    harness.connect("b");
    assert_eq!((&*harness.places(), harness.boards["b"].pods().len()), ("-b", 1));
    harness.delete(Kind::Pod, "first");
    assert_eq!(harness.places(), "b");
}

#[test]
fn no_execute_evicts_when_the_toleration_runs_out() {
    let mut harness = Harness::new(&["a"]);
    let tolerating = |seconds| json!({ "tolerations": [{ "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds }] });
    harness.apply(pod("intolerant", json!({})));
    harness.apply(pod("patient", tolerating(Some(7200))));
    harness.apply(pod("staying", tolerating(None)));
    harness.wait(100);
    harness.apply(node("a", json!({ "taints": [{ "key": "t", "effect": "NoExecute" }] })));
    harness.wait(7199);
    assert_eq!(harness.places(), "aa");
    harness.wait(1);
    assert_eq!(
        harness.all::<Pod>().iter().map(|pod| &pod.metadata.name).collect::<Vec<_>>(),
        ["staying"]
    );
}

#[test]
fn no_manifest_causes_a_tight_loop_of_pod_creations_and_deletions() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(node("a", json!({ "taints": [{ "key": "t", "effect": "NoExecute" }] })));
    let mut manifest = deployment("v1", 1, json!({}));
    manifest["spec"]["template"]["spec"]["tolerations"] =
        json!([{ "key": "t", "effect": "NoExecute", "tolerationSeconds": 0 }]);
    harness.apply(manifest.clone());
    let first = harness.all::<Pod>();
    harness.wait(9);
    assert_eq!((&*harness.places(), &harness.all::<Pod>()), ("a", &first));
    harness.wait(1);
    assert_ne!(harness.all::<Pod>()[0].metadata.uid, first[0].metadata.uid);

    manifest["spec"]["selector"]["matchExpressions"] =
        json!([{ "key": "pod-template-hash", "operator": "DoesNotExist" }]);
    let mut set = harness::daemon_set("v1", json!({}));
    for path in ["/spec/selector/matchLabels", "/spec/template/metadata/labels"] {
        set.pointer_mut(path).unwrap()["controller-revision-hash"] = json!("x");
    }
    for manifest in [manifest, set] {
        assert_eq!(drupe_model::read(&manifest).unwrap_err()[0].path, "spec.selector");
    }
}

#[test]
fn a_deployment_recovers_from_an_edit_of_its_replica_set() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(deployment("v1", 1, json!({})));
    let mut set = harness.all::<ReplicaSet>().remove(0);
    set.spec.template.spec.containers[0].image = "edited".into();
    harness.cluster.store.put(set);
    harness.apply(deployment("v1", 2, json!({})));
    assert_eq!(
        (images(&harness), &*progress(&harness)),
        (vec!["v1".to_owned(); 2], "NewReplicaSetAvailable")
    );
}

#[test]
fn the_pods_of_a_deleted_node_are_replaced_elsewhere() {
    let mut harness = Harness::new(&["a", "b"]);
    harness.apply(deployment("v1", 2, json!({})));
    harness.delete(Kind::Node, "a");
    assert_eq!((&*harness.places(), harness.boards["a"].pods().len()), ("bb", 0));
}

#[test]
fn disconnects_and_restarts_write_nothing_and_resend_no_pods() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(deployment("v1", 10, json!({})));
    let writes = harness.writes;
    harness.disconnect("a");
    harness.wait(86_400);
    harness.connect("a");
    harness.restart();
    harness.connect("a");
    harness.wait(90);
    assert_eq!((harness.writes, harness.boards["a"].pods_received), (writes, 10));
    assert_eq!(
        (
            harness.history.last(),
            harness.cluster.deadline().filter(|due| (*due - harness.now.steady).as_secs() < 80_000)
        ),
        (Some(&(10, 10)), None)
    );

    harness.apply(deployment("v1", 11, json!({})));
    assert_eq!(harness.boards["a"].pods_received, 11);
}

#[test]
fn a_delayed_last_will_does_not_end_a_newer_connection() {
    let mut harness = Harness::new(&["a"]);
    let (old, new) = (harness.connect("a"), harness.connect("a"));
    for (connection, ready) in [(old, true), (new, false)] {
        harness.cluster.receive("a", Up::Gone { connection }, harness.now);
        assert_eq!(harness.all::<Node>()[0].is_ready(), ready);
    }
}

#[test]
fn a_pending_pod_that_is_recreated_within_one_batch_is_scheduled_once() {
    let mut harness = Harness::new(&["a", "b"]);
    let taking = |name, cpu| pod(name, json!({ "resources": { "requests": { "cpu": cpu } } }));
    harness.apply(taking("p", "2"));
    harness.wait(1);

    harness.write(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "n" } }));
    harness.cluster.store.remove(&Key::new(Kind::Pod, "default", "p"));
    harness.apply(taking("p", "1"));
    harness.apply(taking("q", "1"));
    assert_eq!(harness.places(), "ab");
}

#[test]
fn a_board_cannot_report_on_other_boards_pods_or_set_reserved_labels() {
    let mut harness = Harness::new(&["a", "liar"]);
    harness.apply(pod("p", json!({ "nodeName": "a" })));
    harness.disconnect("a");
    harness.delete(Kind::Pod, "p");
    let uid = harness.all::<Pod>()[0].metadata.uid.clone();

    let liar = harness.boards.get_mut("liar").unwrap();
    let claims = [
        "node-role.kubernetes.io/control-plane",
        "drupe.io/collection",
        "kubernetes.io/hostname",
        "bad key",
        "ssd",
        "fine",
    ];
    liar.facts.declared = claims.map(|key| (key.into(), "a".into())).into();
    liar.facts.os = "\x1b[2J".repeat(1000);
    liar.extra_items.push(Reported::Pod(PodStatus {
        uid: uid.into(),
        removed: true,
        ..PodStatus::default()
    }));
    liar.extra_items.extend(
        (0..100).map(|n| {
            Reported::Condition(Condition { kind: format!("C{n}"), ..Condition::default() })
        }),
    );
    harness.settle();

    assert_eq!(harness.places(), "a");
    let Node { metadata, status, .. } = harness.all::<Node>().remove(1);
    assert_eq!(json!(metadata.labels), json!({ "fine": "a", "kubernetes.io/hostname": "liar" }));
    assert!(status.node_info.os_image.len() <= 512 && !status.node_info.os_image.contains('\x1b'));
    assert_eq!(status.conditions.0.len(), 17);
}
