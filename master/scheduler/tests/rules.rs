//! Checks the scheduler against a simple reference implementation that tries every pod on every
//! node.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::collections::BTreeSet;
use std::sync::Arc;

use drupe_model::{Node, Pod, Time};
use drupe_scheduler::Fleet;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const KEYS: [&str; 2] = ["kubernetes.io/hostname", "zone"];
const PODS_PER_NODE: usize = 4;

#[derive(Clone, Debug)]
struct Board {
    cores: u64,
    ssd: bool,
    tainted: bool,
    zone: Option<usize>,
}

/// A generated pod. Each affinity rule is an app and an index into `KEYS`.
#[derive(Clone, Debug)]
struct TestPod {
    app: u8,
    cores: u64,
    wants_ssd: bool,
    tolerant: bool,
    port: u16,
    affinity: Option<(u8, usize)>,
    anti_affinity: Option<(u8, usize)>,
    /// An index into `KEYS`, and the maximum skew.
    spread: Option<(usize, usize)>,
}

fn boards(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Board>> {
    let parts =
        (1..5u64, any::<bool>(), prop::bool::weighted(0.2), prop::option::weighted(0.8, 0..3usize));
    prop::collection::vec(
        parts.prop_map(|(cores, ssd, tainted, zone)| Board { cores, ssd, tainted, zone }),
        count,
    )
}

/// Generates pods, each with a flag that says whether to remove the oldest pod before placing it.
fn test_pods(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<(TestPod, bool)>> {
    let rule = |share| prop::option::weighted(share, (0..3u8, 0..2usize));
    let spread = prop::option::weighted(0.3, (0..2usize, 1..3usize));
    let parts =
        (0..3u8, 0..3u64, any::<bool>(), any::<bool>(), 0..3u16, rule(0.2), rule(0.2), spread);
    let test_pod = parts.prop_map(
        |(app, cores, wants_ssd, tolerant, port, affinity, anti_affinity, spread)| TestPod {
            app,
            cores,
            wants_ssd,
            tolerant,
            port,
            affinity,
            anti_affinity,
            spread,
        },
    );
    prop::collection::vec((test_pod, prop::bool::weighted(0.2)), count)
}

fn name(board: usize) -> String {
    format!("n{board:03}")
}

fn node(index: usize, board: &Board) -> Arc<Node> {
    let mut node: Node = serde_json::from_value(json!({
        "metadata": { "name": name(index), "labels": { "ssd": board.ssd.to_string(), KEYS[0]: name(index) } },
        "spec": { "taints": Vec::from_iter(board.tainted.then(|| json!({ "key": "t", "effect": "NoSchedule" }))) },
        "status": { "allocatable": { "cpu": board.cores, "memory": "1Gi", "pods": PODS_PER_NODE } },
    }))
    .unwrap();
    node.metadata.labels.extend(board.zone.map(|zone| ("zone".into(), zone.to_string())));
    node.status.conditions.set("Ready", true, "", "", Time(0));
    Arc::new(node)
}

fn pod(index: usize, test_pod: &TestPod) -> Pod {
    let of = |app: u8| json!({ "matchLabels": { "app": app.to_string() } });
    let terms = |rule: Option<(u8, usize)>| {
        let terms: Vec<Value> = rule
            .iter()
            .map(|&(app, key)| json!({ "labelSelector": of(app), "topologyKey": KEYS[key] }))
            .collect();
        json!({ "requiredDuringSchedulingIgnoredDuringExecution": terms })
    };
    let spread = test_pod.spread.map(|(key, skew)| json!({ "maxSkew": skew, "topologyKey": KEYS[key], "labelSelector": of(test_pod.app) }));
    serde_json::from_value(json!({
        "metadata": { "name": format!("p{index}"), "labels": { "app": test_pod.app.to_string() } },
        "spec": {
            "nodeSelector": if test_pod.wants_ssd { json!({ "ssd": "true" }) } else { json!({}) },
            "tolerations": Vec::from_iter(test_pod.tolerant.then(|| json!({ "operator": "Exists" }))),
            "containers": [{ "resources": { "requests": { "cpu": test_pod.cores } }, "ports": [{ "hostPort": test_pod.port }] }],
            "affinity": { "podAffinity": terms(test_pod.affinity), "podAntiAffinity": terms(test_pod.anti_affinity) },
            "topologySpreadConstraints": Vec::from_iter(spread),
        },
    }))
    .unwrap()
}

fn fits(test_pod: &TestPod, n: usize, boards: &[Board], bound: &[(usize, TestPod, Pod)]) -> bool {
    let domain = |n: usize, key| if key == 0 { Some(n) } else { boards[n].zone };
    let near = |other, key| domain(n, key).is_some() && domain(n, key) == domain(other, key);
    let here = || bound.iter().filter(|(m, ..)| *m == n).map(|(_, other, _)| other);
    let of = |app| bound.iter().filter(move |(_, other, _)| other.app == app).map(|(m, ..)| *m);
    let is_selected = |n: &usize| boards[*n].ssd || !test_pod.wants_ssd;

    let meets_affinity = |(app, key)| {
        let is_first = app == test_pod.app && of(app).all(|m| domain(m, key).is_none());
        domain(n, key).is_some() && (is_first || of(app).any(|m| near(m, key)))
    };
    let is_even = |(key, skew): (usize, usize)| {
        let count = |place| {
            of(test_pod.app).filter(is_selected).filter(|&m| domain(m, key) == Some(place)).count()
        };
        let places: BTreeSet<_> =
            (0..boards.len()).filter(is_selected).filter_map(|m| domain(m, key)).collect();
        domain(n, key).is_some_and(|own| {
            count(own) + 1 - places.into_iter().map(count).min().unwrap() <= skew
        })
    };
    is_selected(&n)
        && (test_pod.tolerant || !boards[n].tainted)
        && here().count() < PODS_PER_NODE
        && here().map(|other| other.cores).sum::<u64>() + test_pod.cores <= boards[n].cores
        && (test_pod.port == 0 || here().all(|other| other.port != test_pod.port))
        && test_pod.affinity.is_none_or(meets_affinity)
        && test_pod.anti_affinity.is_none_or(|(app, key)| !of(app).any(|m| near(m, key)))
        && !bound.iter().any(|(m, other, _)| {
            other.anti_affinity.is_some_and(|(app, key)| app == test_pod.app && near(*m, key))
        })
        && test_pod.spread.is_none_or(is_even)
}

/// Schedules every pod, checks each placement, and returns the chosen nodes. The nodes join in
/// `order`.
fn place_all(
    boards: &[Board],
    test_pods: &[(TestPod, bool)],
    order: impl Iterator<Item = usize>,
) -> Vec<Option<String>> {
    let (mut fleet, mut bound, mut chosen) =
        (Fleet::default(), Vec::<(usize, TestPod, Pod)>::new(), Vec::new());
    order.for_each(|index| fleet.set_node(node(index, &boards[index]), None));
    let mut boards = boards.to_vec();
    for run in test_pods.chunk_by(|_, (_, another_leaves)| !another_leaves) {
        if !bound.is_empty() {
            fleet.release(&bound.remove(0).2).unwrap();
        }
        // The counts must follow a board whose labels change, or that leaves and joins again.
        let changed = chosen.len() % boards.len();
        if chosen.len() % 3 == 0 {
            fleet.remove_node(&name(changed));
            bound.retain(|(n, ..)| *n != changed);
        }
        let board = &mut boards[changed];
        (board.ssd, board.zone) = (!board.ssd, Some(chosen.len() % 4).filter(|zone| *zone < 3));
        fleet.set_node(node(changed, board), None);
        for (test_pod, _) in run {
            let mut pod = pod(chosen.len(), test_pod);
            let (verdict, fits) =
                (fleet.place(&pod), |n: &usize| fits(test_pod, *n, &boards, &bound));
            if let Some(feasible) = &verdict.feasible {
                assert_eq!(*feasible, (0..boards.len()).filter(fits).map(name).collect::<Vec<_>>());
            }
            match &verdict.node {
                None => {
                    assert_eq!((0..boards.len()).find(fits), None, "a pod that fits was not placed")
                }
                Some(node) => {
                    let n = node[1..].parse().unwrap();
                    assert!(fits(&n), "{test_pod:?} breaks a rule on {node}");
                    pod.spec.node_name = node.into();
                    fleet.bind(Arc::new(pod.clone()), None);
                    bound.push((n, test_pod.clone(), pod));
                }
            }
            chosen.push(verdict.node);
        }
    }
    chosen
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_pod_is_placed_exactly_when_it_breaks_no_rule(boards in boards(1..6), test_pods in test_pods(1..30)) {
        let forwards = place_all(&boards, &test_pods, 0..boards.len());
        prop_assert_eq!(forwards, place_all(&boards, &test_pods, (0..boards.len()).rev()));
    }
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn a_sampled_fleet_follows_the_same_rules(boards in boards(101..140), test_pods in test_pods(300..500)) {
        let chosen = place_all(&boards, &test_pods, 0..boards.len());
        prop_assert!(chosen.contains(&None) && chosen.iter().flatten().count() > 50);
    }
}
