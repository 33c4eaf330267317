//! HorizontalPodAutoscalers, with a load that the pods share evenly.

use drupe_model::{Deployment, HorizontalPodAutoscaler, Kind, Pod};
use drupe_wire::report::{ContainerUsage, Usage};
use serde_json::json;

use crate::harness::{Harness, deployment, pod, yaml};

/// Each pod requests 20 millicores, and the target is half of that.
fn with_autoscaler(fields: &str) -> Harness {
    let (mut harness, mut web) = (Harness::new(&["a", "b"]), deployment("good", 2, json!({})));
    web["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({ "requests": { "cpu": "20m" } });
    web["spec"]["template"]["spec"]["nodeName"] = json!("a");
    harness.apply(web);
    let metric = "{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}";
    let spec = format!(
        "spec: {{scaleTargetRef: {{kind: Deployment, name: web}}, maxReplicas: 20, metrics: [{metric}], {fields}}}"
    );
    harness.apply(yaml(Kind::HorizontalPodAutoscaler, "web", &spec));
    harness
}

/// Returns the replicas after each round of measurements, which `board` reports.
fn under_load(harness: &mut Harness, board: &str, millis: u64, rounds: usize) -> Vec<u32> {
    let round = |_| {
        harness.wait(15);
        let pods = harness.all::<Pod>();
        let share = |pod: &Pod| ContainerUsage {
            pod: pod.metadata.uid.to_string(),
            name: "c".into(),
            cpu_millis: millis / pods.len() as u64,
            memory_bytes: 0,
        };
        harness.cluster.set_usage(vec![(
            board.into(),
            Usage { containers: pods.iter().map(share).collect(), ..Usage::default() },
        )]);
        harness.settle();
        harness.get::<Deployment>("web").spec.replicas.unwrap()
    };
    (0..rounds).map(round).collect()
}

#[test]
fn it_scales_up_at_once_within_its_limits_and_down_after_five_minutes() {
    let mut harness = with_autoscaler("minReplicas: 2");
    harness.keeps_controller_state = true;
    assert_eq!(under_load(&mut harness, "a", 22, 2), [2, 2]);
    assert_eq!(under_load(&mut harness, "a", 1200, 4), [6, 12, 20, 20]);
    let status = harness.get::<HorizontalPodAutoscaler>("web").status;
    assert_eq!(status.conditions.get("ScalingLimited").unwrap().reason, "TooManyReplicas");
    let falling = under_load(&mut harness, "a", 40, 21);
    assert_eq!((falling[18], falling[19], falling[20]), (20, 4, 4));
}

#[test]
fn its_behavior_sets_the_pace() {
    let policy = "policies: [{type: Pods, value: 1, periodSeconds: 30}]";
    let mut harness = with_autoscaler(&format!(
        "behavior: {{scaleUp: {{{policy}}}, scaleDown: {{stabilizationWindowSeconds: 0, selectPolicy: Disabled}}}}"
    ));
    harness.keeps_controller_state = true;
    assert_eq!(under_load(&mut harness, "a", 1200, 5), [3, 3, 4, 4, 5]);
    assert_eq!(under_load(&mut harness, "a", 0, 2), [5, 5]);
}

#[test]
fn only_its_pods_boards_are_asked_and_believed() {
    let mut harness = with_autoscaler("");
    harness.apply(pod("other", json!({ "nodeName": "b" })));
    assert_eq!(Vec::from_iter(harness.cluster.boards_to_measure()), ["a"]);
    assert_eq!(under_load(&mut harness, "b", 9000, 1), [2]);
    let status = harness.get::<HorizontalPodAutoscaler>("web").status;
    assert_eq!(status.conditions.get("ScalingActive").unwrap().reason, "FailedGetResourceMetric");
    harness.delete(Kind::HorizontalPodAutoscaler, "web");
    assert!(harness.cluster.boards_to_measure().is_empty());
}
