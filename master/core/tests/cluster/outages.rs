//! Boards that go offline, one at a time and all at once.

use drupe_model::identity::is_of_unknown_age;
use drupe_model::{Event, Kind, Pod, Time, Token};
use drupe_wire::message;
use drupe_wire::message::{Hello, Up};
use serde_json::json;

use crate::harness::{Harness, daemon_set, deployment, pod};

fn one_on_each() -> Harness {
    let mut harness = Harness::new(&["a", "b", "c"]);
    harness.apply(deployment("v1", 3, json!({})));
    harness
}

#[test]
fn a_lost_boards_replica_is_replaced_after_five_minutes_whatever_the_clock_does() {
    let mut harness = one_on_each();
    harness.disconnect("a");
    harness.now.wall = harness.now.wall.plus(86_400);
    harness.wait(299);
    assert_eq!(harness.places(), "abc");
    harness.wait(1);
    assert_eq!(harness.places(), "abbc");
    harness.connect("a");
    assert_eq!(harness.places(), "bbc");
}

#[test]
fn a_pod_that_cannot_move_stays_on_its_lost_board() {
    let mount = json!([{ "name": "v", "mountPath": "/v" }]);
    let specs = [
        json!({ "nodeSelector": { "kubernetes.io/hostname": "a" } }),
        json!({ "tolerations": [{ "key": "node.kubernetes.io/unreachable", "operator": "Exists" }] }),
        json!({ "volumes": [{ "name": "v", "hostPath": { "path": "/v" } }], "containers": [{ "name": "c", "image": "v1", "volumeMounts": mount }] }),
        json!({ "containers": [{ "name": "c", "image": "v1", "resources": { "limits": { "devices.drupe.io/i2c-1": 1 } } }] }),
    ];
    let replica = |spec| {
        let mut web = deployment("v1", 1, json!({}));
        json_patch::merge(&mut web["spec"]["template"]["spec"], spec);
        web
    };
    for manifest in
        specs.iter().map(replica).chain([pod("bare", json!({})), daemon_set("v1", json!({}))])
    {
        let mut harness = Harness::new(&["a", "b"]);
        harness.boards.values_mut().for_each(|board| board.facts.devices = vec!["i2c-1".into()]);
        harness.settle();
        harness.apply(manifest.clone());
        harness.disconnect("a");
        harness.wait(86_400);
        harness.connect("a");
        assert!(harness.places().starts_with('a'), "{manifest}");
    }
}

#[test]
fn a_fleet_wide_outage_moves_no_pods_and_the_timeout_restarts_when_it_ends() {
    let mut harness = one_on_each();
    ["a", "b"].into_iter().for_each(|name| harness.disconnect(name));
    harness.wait(3600);
    harness.connect("b");
    harness.wait(299);
    assert_eq!(harness.places(), "abc");
    harness.wait(1);
    assert_eq!(harness.places(), "abbc");

    // A board that was lost long ago does not make the next failure look like a fleet-wide outage.
    harness.disconnect("b");
    harness.wait(300);
    assert_eq!(harness.places(), "abbccc");
}

#[test]
fn a_clock_that_is_set_back_revives_no_token() {
    let mut harness = Harness::new(&[]);
    harness.apply(json!({ "apiVersion": "drupe.io/v1", "kind": "Token", "metadata": { "name": "t" }, "spec": { "ttlSeconds": 7200 } }));
    harness.wait(7199);
    assert!(!harness.all::<Token>()[0].is_expired(harness.now.wall));
    harness.wait(1);
    harness.now.wall = Time(0);
    harness.restart();
    assert!(harness.all::<Token>()[0].is_expired(harness.now.wall));

    // If the master had been off when the token expired, it would know only that the clock is
    // wrong.
    let made = &harness.all::<Token>()[0].metadata;
    assert!(is_of_unknown_age(made, Some(7200), Time(0)));
    assert!(!is_of_unknown_age(made, Some(365 * 86_400), Time(0)));
    harness.patch(Kind::Token, "t", json!({ "spec": { "ttlSeconds": 7201 } }));
    assert!(!harness.all::<Token>()[0].is_expired(harness.now.wall));
}

#[test]
fn only_as_many_pods_leave_a_lost_board_as_have_room_elsewhere() {
    let mut harness = Harness::new(&["a", "b", "c"]);
    let mut web = deployment("v1", 7, json!({}));
    web["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({ "requests": { "cpu": "300m" } });
    harness.apply(web);
    assert_eq!(harness.places(), "aaabbcc");
    harness.disconnect("a");
    harness.wait(3600);
    harness.connect("a");
    assert_eq!(harness.places(), "abbbccc");
}

#[test]
fn eviction_waits_for_boards_with_a_long_keep_alive() {
    let mut harness = one_on_each();
    for name in ["b", "c"] {
        harness.disconnect(name);
        harness.patch(
            Kind::Node,
            name,
            json!({ "metadata": { "annotations": { "drupe.io/keep-alive": "900" } } }),
        );
        harness.connect(name);
    }
    harness.disconnect("a");
    harness.wait(1349);
    assert_eq!(harness.places(), "abc");
    harness.wait(60);
    assert_eq!(harness.places(), "abbc");
}

#[test]
fn boards_lost_long_ago_do_not_count_as_an_outage_after_a_restart() {
    let mut harness = Harness::new(&["a", "b", "x", "y"]);
    for name in ["x", "y"] {
        harness.disconnect(name);
        harness.wait(300);
    }
    harness.apply(deployment("v1", 2, json!({})));
    harness.restart();
    harness.connect("b");
    harness.wait(300);
    assert_eq!(harness.places(), "abb");
}

#[test]
fn a_flood_of_events_and_sessions_is_rate_limited() {
    let mut harness = one_on_each();
    let pod = harness.all::<Pod>().into_iter().find(|pod| pod.node() == Some("a")).unwrap();
    harness.wait(1);
    for round in 0..5000 {
        let (pod, reason, message) = (pod.metadata.uid.clone(), "Noise".into(), round.to_string());
        let event = message::Event { pod: pod.into(), warning: false, reason, message };
        harness.cluster.receive("a", Up::Event(event), harness.now);
        harness.cluster.receive(
            "a",
            Up::Hello(Hello { session: round, ..Hello::default() }),
            harness.now,
        );
    }
    let messages = harness.cluster.settle(harness.now).messages;
    assert!((30..=41).contains(&messages.len()), "{}", messages.len());
    assert_eq!(harness.all::<Event>().iter().filter(|event| event.reason == "Noise").count(), 200);
}

#[test]
fn a_board_that_keeps_changing_its_facts_cannot_wear_out_the_masters_card() {
    let mut harness = Harness::new(&["a"]);
    let before = harness.writes;
    for round in 0..1000 {
        harness.boards.get_mut("a").unwrap().facts.declared.insert("n".into(), round.to_string());
        harness.settle();
    }
    assert!(harness.writes - before <= 11, "{}", harness.writes - before);
    harness.wait(60);
    assert_eq!(harness.all::<drupe_model::Node>()[0].metadata.labels["n"], "999");
}
