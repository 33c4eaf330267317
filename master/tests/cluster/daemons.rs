//! DaemonSets.

use drupe_model::{DaemonSet, Kind};
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set, node};
use crate::images;

#[test]
fn a_daemon_follows_labels_and_outlasts_a_cordon_and_a_taint() {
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
fn a_daemon_rolls_within_its_margins_and_an_offline_board_catches_up() {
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
