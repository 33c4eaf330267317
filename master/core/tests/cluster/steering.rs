//! Pauses, gates, pins, locks and tolerated failures in a DaemonSet's rollout.

use drupe_model::{Crash, DaemonSet, Kind, Pod};
use drupe_wire::report::{self, Exit, Reported};
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set};

fn annotate(harness: &mut Harness, annotations: Value) {
    harness.patch(Kind::DaemonSet, "web", json!({ "metadata": { "annotations": annotations } }));
}

fn set_image(harness: &mut Harness, image: &str) {
    let spec = daemon_set(image, json!({}))["spec"]["template"].take();
    harness.patch(Kind::DaemonSet, "web", json!({ "spec": { "template": spec } }));
}

/// Returns the image that each board has been told to run.
fn images(harness: &Harness) -> String {
    let pods = harness.boards.values().flat_map(|board| board.pods());
    Vec::from_iter(pods.map(|pod| pod.containers[0].image.clone())).join(" ")
}

fn fleet(annotations: Value) -> Harness {
    let mut harness = Harness::new(&["a", "b", "c", "d"]);
    harness.apply(daemon_set("v1", json!({})));
    annotate(&mut harness, annotations);
    harness
}

#[test]
fn a_pause_holds_a_rollout_until_it_is_resumed() {
    let mut harness = fleet(json!({ "drupe.io/paused": "true" }));
    set_image(&mut harness, "v2");
    harness.wait(3600);
    assert_eq!(images(&harness), "v1 v1 v1 v1");
    annotate(&mut harness, json!({ "drupe.io/paused": null }));
    assert_eq!(images(&harness), "v2 v2 v2 v2");
}

#[test]
fn a_stage_waits_for_a_person_or_a_time_and_an_undo_waits_for_neither() {
    let mut harness = fleet(json!({ "drupe.io/stages": "25%; wait; 50%; wait 30m" }));
    let updated = |harness: &Harness, image| images(harness).matches(image).count();
    for image in ["v2", "v3"] {
        set_image(&mut harness, image);
        harness.wait(86_400);
        assert_eq!(updated(&harness, image), 1, "the last promotion does not count again");
        let gate = harness.get::<DaemonSet>("web").status.gate;
        annotate(&mut harness, json!({ "drupe.io/promoted": gate }));
        harness.wait(900);
        harness.restart();
        ["a", "b", "c", "d"].into_iter().for_each(|name| _ = harness.connect(name));
        harness.wait(899);
        assert_eq!(updated(&harness, image), 2);
        harness.wait(1);
        assert_eq!(updated(&harness, image), 4);
    }
    set_image(&mut harness, "v2");
    assert_eq!(images(&harness), "v2 v2 v2 v2");
}

#[test]
fn a_pinned_board_keeps_its_revision_and_never_runs_two() {
    let mut harness = Harness::new(&["a", "b", "c"]);
    harness.label("b", json!({ "site": "oslo" }));
    let mut set =
        daemon_set("v1", json!({ "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } }));
    set["spec"]["revisionHistoryLimit"] = json!(1);
    harness.apply(set.clone());
    set["metadata"]["annotations"] = json!({ "drupe.io/pins": "site=oslo@7" });
    assert!(harness.try_write(set).is_err_and(|error| error.contains("revision 7")));

    annotate(&mut harness, json!({ "drupe.io/pins": "site=oslo@1" }));
    harness.history.clear();
    ["v2", "v3", "v4"].into_iter().for_each(|image| set_image(&mut harness, image));
    harness.delete(Kind::Pod, &harness.boards["b"].pods()[0].name);
    assert_eq!(images(&harness), "v4 v1 v4");
    assert!(harness.progress(Kind::DaemonSet).is_done);

    harness.label("c", json!({ "site": "oslo" }));
    assert_eq!(images(&harness), "v4 v1 v1");
    annotate(&mut harness, json!({ "drupe.io/pins": "" }));
    assert_eq!(images(&harness), "v4 v4 v4");
    assert!(harness.history.iter().all(|(pods, _)| *pods <= 3));
}

#[test]
fn a_rollout_halts_only_past_its_share_of_failures() {
    let mut harness = fleet(json!({ "drupe.io/max-failures": "25%" }));
    set_image(&mut harness, "crashing");
    harness.wait(3600);
    assert_eq!(images(&harness), "crashing crashing v1 v1");
    assert!(harness.progress(Kind::DaemonSet).is_halted);
    annotate(&mut harness, json!({ "drupe.io/max-failures": "2" }));
    assert_eq!(images(&harness), "crashing crashing crashing v1");
}

#[test]
fn a_locked_board_holds_up_no_other_and_says_since_when_it_waits() {
    let mut harness = fleet(json!({ "drupe.io/update-lock": "true" }));
    harness.wait(3600);
    harness.boards.get_mut("b").unwrap().is_locked = true;
    let since = harness.now.wall;
    set_image(&mut harness, "v2");
    harness.wait(86_400);
    harness.restart();
    ["a", "b", "c", "d"].into_iter().for_each(|name| _ = harness.connect(name));
    let progress = harness.progress(Kind::DaemonSet);
    assert_eq!((progress.updated, progress.failed, progress.is_done), (3, 0, false));
    assert_eq!(progress.notes, [format!("b waits for its update lock, since {since}")]);

    annotate(&mut harness, json!({ "drupe.io/paused": "true" }));
    harness.boards.get_mut("b").unwrap().is_locked = false;
    harness.settle();
    assert_eq!(harness.progress(Kind::DaemonSet).updated, 3, "a pause reaches a board that waits");
    annotate(&mut harness, json!({ "drupe.io/paused": null }));
    assert!(harness.progress(Kind::DaemonSet).is_done);
}

#[test]
fn a_pod_keeps_its_last_five_crashes_and_only_its_own_board_reports_them() {
    let mut harness = fleet(json!({}));
    let pod = harness.boards["a"].pods().remove(0);
    for (board, code) in (1..=7).map(|code| ("a", code)).chain([("b", 8)]) {
        let exit = Exit { code, message: "\x1b[2Jlast words\n".into(), ..Exit::default() };
        let crash = report::Crash {
            pod: pod.uid.clone(),
            container: "c".into(),
            id: code.to_string(),
            exit,
        };
        harness.boards.get_mut(board).unwrap().extra_items = vec![Reported::Crash(crash)];
        harness.wait(1);
    }
    harness.restart();
    let mut crashes = harness.all::<Crash>();
    crashes.sort_by_key(|it| it.exit_code);
    assert_eq!(Vec::from_iter(crashes.iter().map(|it| it.exit_code)), [3, 4, 5, 6, 7]);
    assert!(crashes[0].lines[0].ends_with("last words") && !crashes[0].lines[0].contains('\x1b'));

    harness.connect("a");
    harness.delete(Kind::DaemonSet, "web");
    assert!(
        harness.all::<Pod>().iter().all(|it| it.spec.node_name != "a")
            && harness.all::<Crash>().is_empty()
    );
}
