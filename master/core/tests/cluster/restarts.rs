//! Missing information never makes the master stop a pod or report a rollout as done.

use drupe_model::{Event, Kind, Labels, Pod};
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set, deployment};
use crate::images;

fn recreate(image: &str) -> Value {
    deployment(image, 1, json!({ "strategy": { "type": "Recreate" } }))
}

fn selecting(image: &str, selector: Value) -> Value {
    let mut set = daemon_set(image, json!({}));
    set["spec"]["template"]["spec"]["nodeSelector"] = selector;
    set
}

#[test]
fn a_version_that_cannot_start_stops_nothing_after_a_restart_or_a_disconnect() {
    let mut too_large = recreate("v2");
    too_large["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({ "requests": { "cpu": "9" } });
    let faults: [fn(&mut Harness); 2] = [Harness::restart, |harness| harness.disconnect("a")];
    for (bad, fault) in
        [too_large, recreate("missing")].iter().flat_map(|bad| faults.map(|it| (bad, it)))
    {
        let mut harness = Harness::new(&["a", "b"]);
        harness.apply(recreate("v1"));
        harness.apply(bad.clone());
        fault(&mut harness);
        harness.connect("b");
        harness.wait(120);
        harness.connect("a");
        assert_eq!(images(&harness), ["v1"]);
        assert!(harness.all::<Pod>()[0].is_active());
    }
}

#[test]
fn recreate_does_not_wait_again_for_a_dead_board_after_a_restart() {
    let mut harness = Harness::new(&["a", "b"]);
    harness.apply(recreate("v1"));
    harness.disconnect("a");
    harness.wait(300);
    harness.restart();
    harness.connect("b");
    harness.apply(recreate("v2"));
    assert!(harness.progress(Kind::Deployment).is_done);
}

#[test]
fn after_a_restart_a_rollout_waits_for_boards_that_have_not_reported() {
    let set = |image| {
        let mut set = daemon_set(image, json!({ "rollingUpdate": { "maxUnavailable": "100%" } }));
        set["metadata"]["annotations"] = json!({ "drupe.io/stages": "30%" });
        set
    };
    let mut harness = Harness::new(&["a", "b", "c"]);
    harness.apply(set("v1"));
    harness.apply(set("broken"));
    harness.restart();
    ["c", "b", "a"].into_iter().for_each(|name| _ = harness.connect(name));
    assert_eq!(images(&harness), ["broken", "v1", "v1"]);
}

#[test]
fn a_selector_that_matches_no_board_stops_nothing_and_halts() {
    let mut harness = Harness::new(&["a", "b"]);
    harness.apply(daemon_set("v1", json!({})));
    harness.apply(selecting("v1", json!({ "typo": "true" })));
    harness.restart();
    ["a", "b"].into_iter().for_each(|name| _ = harness.connect(name));
    harness.wait(3600);
    let progress = harness.progress(Kind::DaemonSet);
    assert_eq!((&*harness.places(), progress.is_halted, progress.is_done), ("ab", true, false));

    harness.patch(Kind::DaemonSet, "web", json!({ "spec": { "suspend": true } }));
    assert_eq!((&*harness.places(), harness.progress(Kind::DaemonSet).is_done), ("", true));
}

#[test]
fn deselected_boards_lose_their_pods_one_at_a_time_and_only_once_the_new_version_works() {
    let mut harness = Harness::new(&["a", "b", "c", "d"]);
    harness.label("a", json!({ "site": "barn", "canary": "true" }));
    harness.label("d", json!({ "canary": "true" }));
    let set = |image| {
        let mut set = selecting(image, json!({ "site": "barn" }));
        set["metadata"]["annotations"] = json!({ "drupe.io/stages": "canary=true" });
        set
    };
    harness.apply(daemon_set("v1", json!({})));
    harness.apply(set("broken"));
    assert_eq!(harness.places(), "abcd");

    harness.history.clear();
    harness.apply(set("v2"));
    harness.history.dedup_by_key(|(active, _)| *active);
    assert_eq!(Vec::from_iter(harness.history.iter().map(|(active, _)| *active)), [4, 3, 2, 1]);
    assert!(harness.progress(Kind::DaemonSet).is_done);
}

#[test]
fn a_rollout_is_not_done_until_its_version_has_been_seen_to_work() {
    let mut too_young = daemon_set("v1", json!({}));
    too_young["spec"]["minReadySeconds"] = json!(60);
    for (kind, workload) in [
        (Kind::DaemonSet, too_young),
        (Kind::DaemonSet, daemon_set("broken", json!({}))),
        (Kind::Deployment, deployment("broken", 1, json!({}))),
    ] {
        let mut harness = Harness::new(&["a"]);
        harness.apply(workload);
        harness.disconnect("a");
        assert!(!harness.progress(kind).is_done);
    }
}

#[test]
fn the_first_board_pins_a_revision_for_all_and_a_restart_of_the_master_keeps_that() {
    let digest = |digit: &str| format!("sha256:{}", digit.repeat(64));
    let pins =
        |harness: &Harness, board: &str| harness.boards[board].pods()[0].pins[0].digests.clone();
    let mut harness = Harness::new(&["a"]);
    harness.boards.get_mut("a").unwrap().image = digest("1");
    harness.apply(daemon_set("app", json!({})));
    harness.restart();
    harness.join("b", Labels::new());
    harness.boards.get_mut("b").unwrap().image = digest("2");
    harness.settle();
    assert_eq!(pins(&harness, "b"), [digest("1")]);

    harness.wait(60);
    let restarted = json!({ "annotations": { "kubectl.kubernetes.io/restartedAt": "now" } });
    harness.patch(
        Kind::DaemonSet,
        "web",
        json!({ "spec": { "template": { "metadata": restarted } } }),
    );
    assert_eq!(pins(&harness, "b"), [digest("2")]);
    assert_eq!(
        harness.boards["b"].pods()[0].trial.as_ref().unwrap().fallback.pins[0].digests,
        [digest("1")]
    );
}

#[test]
fn the_first_board_to_join_is_no_sign_that_the_fleet_is_down() {
    let mut harness = Harness::new(&[]);
    harness.settle();
    harness.join("a", Labels::new());
    assert!(harness.all::<Event>().iter().all(|event| event.reason != "FleetDown"));
}
