//! Services that do not fit on a board of level 1, and those that span many.

use drupe_model::{EndpointSlice, Event, Kind};
use drupe_wire::report::Address;
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set, deployment};

fn service(name: &str, ports: u16) -> Value {
    let ports: Vec<_> =
        (1..=ports).map(|port| json!({ "name": format!("p{port}"), "port": port })).collect();
    let spec = json!({ "selector": { "app": "web" }, "ports": ports });
    json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name, "namespace": "default" }, "spec": spec })
}

fn is_served(harness: &Harness, name: &str) -> bool {
    harness.boards["a"].pods().iter().any(|pod| pod.name == format!("service-{name}"))
}

fn warnings(harness: &Harness) -> Vec<String> {
    let events = harness.all::<Event>().into_iter().filter(|event| event.reason == "NotServed");
    events.map(|event| format!("{}: {}", event.involved_object.name, event.message)).collect()
}

#[test]
fn a_service_over_the_boards_limit_gets_a_warning_and_is_served_once_there_is_room() {
    let mut harness = Harness::new(&["a"]);
    harness.downgrade("a");
    harness.apply(deployment("good", 1, json!({})));
    (0..32).for_each(|number| harness.apply(service(&format!("old-{number}"), 1)));
    assert_eq!(warnings(&harness), [""; 0]);

    harness.wait(1);
    harness.apply(service("new", 1));
    assert!(!is_served(&harness, "new"));
    let warning = "new: On a, 32 older Services fill the board; delete or merge some";
    assert_eq!(warnings(&harness), [warning]);

    harness.delete(Kind::Service, "old-0");
    assert!(is_served(&harness, "new"));
}

#[test]
fn a_service_that_is_too_large_gets_a_warning_and_is_not_served() {
    let mut harness = Harness::new(&["a"]);
    harness.downgrade("a");
    harness.apply(deployment("good", 100, json!({})));
    harness.apply(service("wide", 16));
    assert!(!is_served(&harness, "wide"));
    let warning = "wide: On a, its ports and pods take more than 64 KiB; split the Service";
    assert_eq!(warnings(&harness), [warning]);
}

#[test]
fn a_large_service_has_several_slices_and_a_board_s_change_rewrites_one() {
    let names = Vec::from_iter((0..120).map(|number| format!("b{number:03}")));
    let mut harness = Harness::new(&Vec::from_iter(names.iter().map(String::as_str)));
    for (number, board) in harness.boards.values_mut().enumerate() {
        board.facts.addresses = vec![Address { ip: format!("192.0.2.{number}"), public: false }];
    }
    harness.apply(daemon_set("v1", json!({ "rollingUpdate": { "maxUnavailable": "100%" } })));
    let spec =
        json!({ "type": "NodePort", "selector": { "app": "web" }, "ports": [{ "port": 80 }] });
    harness.apply(json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": "web", "namespace": "default" }, "spec": spec }));
    let before = harness.all::<EndpointSlice>();
    let mut sizes = Vec::from_iter(before.iter().map(|slice| slice.endpoints.len()));
    sizes.sort_unstable();
    assert_eq!(sizes, [20, 100]);

    harness.disconnect("b110");
    let after = harness.all::<EndpointSlice>();
    assert_eq!(after.iter().filter(|slice| !before.contains(slice)).count(), 1);
    let down = after
        .iter()
        .flat_map(|slice| &slice.endpoints)
        .filter(|it| it.conditions.ready == Some(false));
    assert_eq!(Vec::from_iter(down.map(|it| &*it.node_name)), ["b110"]);
}
