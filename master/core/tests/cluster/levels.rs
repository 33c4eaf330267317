//! Boards whose agents are at different levels of the protocol.

use drupe_model::{Kind, Node, Pod};
use drupe_wire::assignment::{Assigned, LogLevel};
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set, deployment, node, pod};

fn set_level(harness: &mut Harness, name: &str, level: u32) {
    harness.boards.get_mut(name).unwrap().level = level;
    harness.connect(name);
}

fn sharing_memory(mut workload: Value) -> Value {
    let spec = &mut workload["spec"]["template"]["spec"];
    spec["volumes"] = json!([{ "name": "shared", "emptyDir": { "medium": "Memory" } }]);
    spec["containers"][0]["volumeMounts"] =
        json!([{ "name": "shared", "mountPath": "/a" }, { "name": "shared", "mountPath": "/b" }]);
    workload
}

#[test]
fn a_pod_waits_for_an_agent_that_can_run_it_and_why_says_to_upgrade() {
    let mut confined = deployment("v1", 1, json!({}));
    confined["spec"]["template"]["metadata"]["annotations"] =
        json!({ "drupe.io/collections": "/shared" });
    for workload in [sharing_memory(deployment("v1", 1, json!({}))), confined] {
        let mut harness = Harness::new(&["a"]);
        set_level(&mut harness, "a", 1);
        harness.apply(workload);
        assert_eq!(harness.places(), "-");
        let why = harness.why(Kind::Deployment, "web").explanation;
        assert_eq!(why.summary, "0/1 nodes are available: 1 node(s) had an agent that is too old");
        assert_eq!(why.advice, "a would fit if you upgrade the agent, with `drupe upgrade agent`");

        harness.restart();
        assert_eq!(harness.all::<Node>()[0].status.protocol_level, 1);
        set_level(&mut harness, "a", 2);
        assert_eq!(harness.places(), "a");
    }
}

#[test]
fn a_daemon_set_keeps_its_old_revision_on_an_old_board_until_that_is_upgraded() {
    let mut harness = Harness::new(&["a", "b"]);
    set_level(&mut harness, "a", 1);
    harness.apply(daemon_set("v1", json!({})));
    harness.apply(sharing_memory(daemon_set("v2", json!({}))));
    let image = |harness: &Harness, board: &str| {
        harness.boards[board].pods()[0].containers[0].image.clone()
    };
    assert_eq!([image(&harness, "a"), image(&harness, "b")], ["v1", "v2"]);
    set_level(&mut harness, "a", 2);
    assert_eq!(image(&harness, "a"), "v2");
}

#[test]
fn an_old_board_is_sent_no_field_that_it_would_ignore() {
    let mut harness = Harness::new(&["a", "b"]);
    set_level(&mut harness, "a", 1);
    let mut set = daemon_set("v1", json!({}));
    set["spec"]["template"]["spec"]["securityContext"] = json!({ "fsGroup": 7 });
    harness.apply(set);
    let new_fields = |board: &str| {
        let pod = harness.boards[board].pods().remove(0);
        (pod.fs_group, pod.namespace_uid.is_empty(), pod.workload.unwrap().uid.is_empty())
    };
    assert_eq!([new_fields("a"), new_fields("b")], [(None, true, true), (Some(7), false, false)]);
}

#[test]
fn a_running_pod_stays_when_its_agent_reports_an_older_level() {
    let mut harness = Harness::new(&["a"]);
    let mut confined = pod("p", json!({}));
    confined["metadata"]["annotations"] = json!({ "drupe.io/collections": "/shared" });
    harness.apply(confined);
    set_level(&mut harness, "a", 1);
    assert!(harness.all::<Pod>()[0].is_active());
    assert_eq!(harness.boards["a"].pods()[0].missing_references, "");
}

#[test]
fn a_log_level_is_sent_only_to_an_agent_that_supports_it() {
    let mut harness = Harness::new(&["a", "b"]);
    set_level(&mut harness, "a", 1);
    let with_level = |name: &str, level: &str| {
        let mut node = node(name, json!({}));
        node["metadata"]["annotations"] = json!({ "drupe.io/log-level": level });
        node
    };
    assert!(harness.try_write(with_level("a", "debug")).unwrap_err().contains("upgrade the agent"));
    assert!(
        harness
            .try_write(with_level("b", "loud"))
            .unwrap_err()
            .contains("must be info, debug or trace")
    );
    harness.apply(with_level("b", "debug"));
    assert!(harness.boards["b"].items().any(|item| item == Assigned::LogLevel(LogLevel::Debug)));
    set_level(&mut harness, "b", 1);
    assert_eq!(harness.boards["b"].items().count(), 0);
}
