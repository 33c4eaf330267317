//! DaemonSets.

use drupe_model::rollout::Pin;
use drupe_model::{DaemonSet, Kind};
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set, node};
use crate::images;

#[test]
fn a_daemon_set_follows_labels_and_keeps_its_pods_through_a_cordon_and_a_taint() {
    let mut harness = Harness::new(&["a", "b", "c"]);
    harness.label("a", json!({ "camera": "true" }));
    harness.apply(node("b", json!({ "unschedulable": true })));
    let mut set = daemon_set("v1", json!({}));
    set["spec"]["template"]["spec"]["nodeSelector"] = json!({ "camera": "true" });
    harness.apply(set);
    harness.label("b", json!({ "camera": "true" }));
    assert_eq!(harness.places(), "ab");

    for name in ["a", "c"] {
        harness.patch(
            Kind::Node,
            name,
            json!({ "spec": { "taints": [{ "key": "t", "effect": "NoSchedule" }] } }),
        );
        harness.label(name, json!({ "camera": "true" }));
    }
    harness.label("b", json!({ "camera": null }));
    assert_eq!(harness.places(), "a");
}

#[test]
fn a_daemon_set_respects_max_surge_and_max_unavailable_and_an_offline_board_catches_up() {
    for (surge, unavailable) in [(0, 1), (0, 2), (1, 0)] {
        let set = |image| {
            daemon_set(
                image,
                json!({ "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } }),
            )
        };
        let mut harness = Harness::new(&["a", "b", "c", "d"]);
        harness.apply(set("v1"));
        harness.disconnect("a");
        harness.history.clear();
        harness.apply(set("v2"));
        assert_eq!(images(&harness), ["v1", "v2", "v2", "v2"]);
        assert!(
            harness
                .history
                .iter()
                .all(|&(all, ready)| all <= 4 + surge && ready >= 3 - unavailable)
        );
        harness.connect("a");
        assert_eq!(harness.all::<DaemonSet>()[0].status.updated_number_scheduled, 4);

        harness.apply(set("broken"));
        assert_eq!(images(&harness).iter().filter(|image| *image == "v2").count(), 4 - unavailable);
        harness.apply(set("v2"));
        assert_eq!(images(&harness), ["v2"; 4]);
    }
}

#[test]
fn on_delete_replaces_nothing_by_itself() {
    let strategy = || -> Value { json!({ "type": "OnDelete" }) };
    let mut harness = Harness::new(&["a", "b"]);
    harness.apply(daemon_set("v1", strategy()));
    harness.apply(daemon_set("v2", strategy()));
    harness.delete(Kind::Pod, &harness.all::<drupe_model::Pod>()[0].metadata.name);
    assert_eq!(images(&harness), ["v1", "v2"]);
}

#[test]
fn stages_select_by_label_or_percentage_and_a_failure_halts_them() {
    let set = |image| {
        let mut set = daemon_set(image, json!({ "rollingUpdate": { "maxUnavailable": "100%" } }));
        set["metadata"]["annotations"] = json!({ "drupe.io/stages": "canary=true; 50%" });
        set
    };
    let mut harness = Harness::new(&["a", "b", "c", "d", "e", "f"]);
    let updated = |harness: &Harness, image| -> String {
        let pods = harness
            .all::<drupe_model::Pod>()
            .into_iter()
            .filter(|pod| pod.spec.containers[0].image == image);
        pods.map(|pod| pod.spec.node_name.to_string()).collect()
    };
    harness.apply(set("v1"));
    harness.apply(set("v2"));
    assert_eq!(updated(&harness, "v2"), "", "no board is a canary");
    harness.label("e", json!({ "canary": "true" }));
    assert_eq!(images(&harness), ["v2"; 6]);

    for bad in ["broken", "crashing"] {
        harness.apply(set(bad));
        harness.wait(3600);
        assert_eq!(updated(&harness, bad), "e");
    }
    harness.restart();
    ["a", "b", "c", "d", "e", "f"].into_iter().for_each(|name| _ = harness.connect(name));
    assert_eq!(updated(&harness, "crashing"), "e");

    harness.apply(set("v2"));
    let mut by_share = set("broken");
    by_share["metadata"]["annotations"]["drupe.io/stages"] = json!("30%");
    harness.apply(by_share);
    assert_eq!(updated(&harness, "broken").len(), 2);
}

#[test]
fn a_pod_that_is_down_still_waits_for_its_stage() {
    let mut harness = Harness::new(&["a", "b"]);
    harness.label("a", json!({ "canary": "true" }));
    for image in ["broken", "crashing"] {
        let mut set = daemon_set(image, json!({}));
        set["metadata"]["annotations"] = json!({ "drupe.io/stages": "canary=true" });
        set["spec"]["minReadySeconds"] = json!(60);
        harness.apply(set);
    }
    assert_eq!(images(&harness), ["broken", "crashing"]);
}

#[test]
fn a_rollout_stays_halted_after_the_failed_pod_is_deleted_and_its_replacement_can_roll_back() {
    let mut harness = Harness::new(&["a", "b"]);
    harness.apply(daemon_set("v1", json!({})));
    harness.apply(daemon_set("crashing", json!({})));
    let failed = harness.boards["a"].pods().remove(0);
    harness.delete(Kind::Pod, &failed.name);
    assert_eq!(
        harness.boards["a"].pods()[0].trial.as_ref().unwrap().fallback.containers[0].image,
        "v1"
    );
    harness.delete(Kind::Node, "a");
    assert_eq!(images(&harness), ["v1"]);
}

#[test]
fn a_board_that_cannot_fit_the_new_version_keeps_the_old_one_and_blocks_no_other_board() {
    let mut harness = Harness::new(&["a", "b"]);
    harness.boards.get_mut("b").unwrap().facts.devices = vec!["ttyACM0".into()];
    harness.apply(daemon_set("v1", json!({})));
    let mut set = daemon_set("v2", json!({}));
    set["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({ "limits": { "devices.drupe.io/ttyACM0": 1 } });
    harness.apply(set);
    assert_eq!(images(&harness), ["v1", "v2"]);
    let set = &harness.all::<DaemonSet>()[0];
    let progress =
        harness.cluster.progress(&set.metadata.key(Kind::DaemonSet), harness.now).unwrap();
    assert_eq!(
        (set.status.updated_number_scheduled, progress.failed, progress.is_halted),
        (1, 1, true)
    );
}

#[test]
fn a_node_that_is_deleted_while_the_images_are_pinned_is_no_longer_counted() {
    let mut harness = Harness::new(&["a", "b"]);
    harness.apply(daemon_set("v1", json!({})));

    // The controller sees the first image id and the deletion in the same run.
    let mut pod = harness.cluster.store.pods_on("a").next().unwrap().clone();
    pod.status.rollout.unpinned =
        vec![Pin { container: "c".into(), image: "v1".into(), ..Pin::default() }];
    harness.cluster.store.put(pod);
    harness.delete(Kind::Node, "b");
    assert_eq!(harness.all::<DaemonSet>()[0].status.desired_number_scheduled, 1);
}
