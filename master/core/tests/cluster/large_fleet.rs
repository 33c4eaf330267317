//! A fleet that is too large for one commit's batch of work.

use drupe_model::{DaemonSet, Kind, Pod};
use serde_json::json;

use crate::harness::{Harness, daemon_set};
use crate::images;

const BOARDS: usize = 150;

fn fleet() -> Harness {
    let names = Vec::from_iter((0..BOARDS).map(|number| format!("board-{number}")));
    let mut harness = Harness::new(&Vec::from_iter(names.iter().map(String::as_str)));
    // The harness expects one commit to rebuild a controller's state.
    harness.keeps_controller_state = true;
    harness
}

#[test]
fn a_rollout_takes_many_commits_and_keeps_to_max_unavailable() {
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
