//! Priorities, preemption, and boards under pressure.

use drupe_model::kinds::pod::placement;
use drupe_model::{Kind, Pod};
use drupe_wire::report::{Condition, Reported};
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set, pod, yaml};

fn with_classes(boards: &[&str]) -> Harness {
    let mut harness = Harness::new(boards);
    for (name, fields) in [
        ("low", "value: -1"),
        ("high", "value: 10"),
        ("top", "value: 20"),
        ("polite", "value: 30, preemptionPolicy: Never"),
    ] {
        harness.apply(yaml(Kind::PriorityClass, name, fields));
    }
    harness
}

fn sized(name: &str, class: &str, millis: u32) -> Value {
    let mut pod = pod(
        name,
        json!({ "priorityClassName": class, "resources": { "requests": { "cpu": format!("{millis}m") } } }),
    );
    pod["metadata"]["labels"] = json!({ "app": name });
    pod
}

fn placed(harness: &Harness) -> String {
    Vec::from_iter(
        harness
            .all::<Pod>()
            .iter()
            .map(|it| format!("{}:{}", it.metadata.name, it.node().unwrap_or("-"))),
    )
    .join(" ")
}

#[test]
fn a_pod_preempts_the_fewest_and_lowest_pods_and_only_if_that_makes_room() {
    let mut harness = with_classes(&["a"]);
    for (name, class, millis) in [("cheap", "low", 300), ("plain", "", 300), ("vital", "top", 300)]
    {
        harness.apply(sized(name, class, millis));
    }
    harness.apply(sized("huge", "high", 800));
    harness.apply(sized("patient", "polite", 400));
    assert_eq!(placed(&harness), "cheap:a huge:- patient:- plain:a vital:a");
    harness.delete(Kind::Pod, "patient");

    harness.apply(sized("urgent", "high", 400));
    assert_eq!(placed(&harness), "huge:- plain:a urgent:a vital:a");
    assert!(
        placement(&harness.get("urgent")).ends_with("after preempting 1 pod of a lower priority")
    );
    assert_eq!(harness.events("Preempted"), "Preempted from a by a pod with the priority 10\n");
}

#[test]
fn a_budget_steers_preemption_to_another_board() {
    let mut harness = with_classes(&["a", "b"]);
    harness.apply(sized("guarded", "low", 900));
    harness.apply(sized("plain", "", 900));
    harness.apply(yaml(
        Kind::PodDisruptionBudget,
        "one",
        "spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}",
    ));
    harness.apply(sized("urgent", "high", 900));
    assert_eq!(placed(&harness), "guarded:a urgent:b");
    harness.apply(sized("second", "high", 900));
    assert_eq!(placed(&harness), "second:a urgent:b");
}

#[test]
fn the_room_of_its_victims_is_kept_for_the_pod_through_a_restart() {
    let mut harness = with_classes(&["a"]);
    harness.apply(sized("slow", "", 600));
    harness.write(sized("urgent", "high", 900));
    harness.write(sized("small", "", 300));
    // The board has not yet said that its victim has stopped.
    harness.cluster.settle(harness.now);
    assert_eq!(placed(&harness), "slow:a small:- urgent:-");
    assert_eq!(harness.get::<Pod>("urgent").status.nominated_node_name, "a");
    let why = harness.why(Kind::Pod, "urgent");
    assert_eq!(
        why.explanation.advice,
        "With its priority of 10, it preempts pods of a lower priority on a"
    );
    harness.restart();
    harness.connect("a");
    assert_eq!(placed(&harness), "small:- urgent:a");
}

#[test]
fn a_plan_names_the_pods_that_would_be_preempted() {
    let mut harness = with_classes(&["a"]);
    harness.apply(sized("plain", "", 900));
    let plan = harness.plan(&[sized("urgent", "high", 900)]);
    assert_eq!(
        (plan.pods[0].node.as_deref(), &*plan.stopped[0].name, plan.stopped[0].preempted),
        (Some("a"), "plain", true)
    );
}

#[test]
fn a_pod_gets_its_priority_only_from_a_class() {
    let mut harness = with_classes(&[]);
    assert!(
        harness
            .try_write(sized("p", "nonesuch", 1))
            .unwrap_err()
            .contains("the PriorityClass nonesuch does not exist")
    );
    assert!(
        harness
            .try_write(pod("p", json!({ "priority": 99 })))
            .unwrap_err()
            .contains("not that of its class")
    );
    harness.apply(yaml(Kind::PriorityClass, "usual", "value: 5, globalDefault: true"));
    assert!(harness.try_write(yaml(Kind::PriorityClass, "other", "globalDefault: true")).is_err());
    for _ in 0..2 {
        harness.apply(pod("p", json!({})));
        assert_eq!(*harness.get::<Pod>("p").spec.priority, 5);
    }
}

#[test]
fn pressure_keeps_new_pods_away_but_not_those_of_a_daemon_set() {
    let mut harness = Harness::new(&["a"]);
    let pressure =
        Condition { kind: "DiskPressure".into(), present: Some(true), message: String::new() };
    harness.boards.get_mut("a").unwrap().extra_items.push(Reported::Condition(pressure));
    harness.settle();
    harness.apply(pod("new", json!({})));
    harness.apply(pod("brave", json!({ "tolerations": [{ "key": "node.kubernetes.io/disk-pressure", "operator": "Exists" }] })));
    harness.apply(daemon_set("good", json!({})));
    assert_eq!(harness.places(), "-aa");
    assert!(placement(&harness.get("new")).contains("1 node(s) had DiskPressure"));
    harness.boards.get_mut("a").unwrap().extra_items.clear();
    harness.settle();
    assert_eq!(harness.places(), "aaa");
}
