//! Services that do not fit on a board.

use drupe_model::{Event, Kind};
use serde_json::{Value, json};

use crate::harness::{Harness, deployment};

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
fn one_too_many_says_so_and_is_served_when_there_is_room() {
    let mut harness = Harness::new(&["a"]);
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
fn one_too_large_says_so_and_is_left_out_whole() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(deployment("good", 100, json!({})));
    harness.apply(service("wide", 16));
    assert!(!is_served(&harness, "wide"));
    let warning = "wide: On a, its ports and pods come to over 64 KiB; split the Service";
    assert_eq!(warnings(&harness), [warning]);
}
