//! Checks the scheduler against a simple reference implementation that tries every pod on every
//! node.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::collections::BTreeSet;
use std::sync::Arc;

use drupe_model::{Node, Pod, Time};
use drupe_scheduler::{Fleet, Round};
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

/// A generated pod. `beside` and `apart` each hold an app and an index into `KEYS`.
#[derive(Clone, Debug)]
struct Work {
    app: u8,
    cores: u64,
    wants_ssd: bool,
    tolerant: bool,
    port: u16,
    beside: Option<(u8, usize)>,
    apart: Option<(u8, usize)>,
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
fn works(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<(Work, bool)>> {
    let rule = |share| prop::option::weighted(share, (0..3u8, 0..2usize));
    let spread = prop::option::weighted(0.3, (0..2usize, 1..3usize));
    let parts =
        (0..3u8, 0..3u64, any::<bool>(), any::<bool>(), 0..3u16, rule(0.2), rule(0.2), spread);
    let work = parts.prop_map(|(app, cores, wants_ssd, tolerant, port, beside, apart, spread)| {
        Work { app, cores, wants_ssd, tolerant, port, beside, apart, spread }
    });
    prop::collection::vec((work, prop::bool::weighted(0.2)), count)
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

fn pod(index: usize, work: &Work) -> Pod {
    let of = |app: u8| json!({ "matchLabels": { "app": app.to_string() } });
    let terms = |rule: Option<(u8, usize)>| {
        let terms: Vec<Value> = rule
            .iter()
            .map(|&(app, key)| json!({ "labelSelector": of(app), "topologyKey": KEYS[key] }))
            .collect();
        json!({ "requiredDuringSchedulingIgnoredDuringExecution": terms })
    };
    let spread = work.spread.map(|(key, skew)| json!({ "maxSkew": skew, "topologyKey": KEYS[key], "labelSelector": of(work.app) }));
    serde_json::from_value(json!({
        "metadata": { "name": format!("p{index}"), "labels": { "app": work.app.to_string() } },
        "spec": {
            "nodeSelector": if work.wants_ssd { json!({ "ssd": "true" }) } else { json!({}) },
            "tolerations": Vec::from_iter(work.tolerant.then(|| json!({ "operator": "Exists" }))),
            "containers": [{ "resources": { "requests": { "cpu": work.cores } }, "ports": [{ "hostPort": work.port }] }],
            "affinity": { "podAffinity": terms(work.beside), "podAntiAffinity": terms(work.apart) },
            "topologySpreadConstraints": Vec::from_iter(spread),
        },
    }))
    .unwrap()
}

fn fits(work: &Work, n: usize, boards: &[Board], bound: &[(usize, Work, Pod)]) -> bool {
    let domain = |n: usize, key| if key == 0 { Some(n) } else { boards[n].zone };
    let near = |other, key| domain(n, key).is_some() && domain(n, key) == domain(other, key);
    let here = || bound.iter().filter(|(m, ..)| *m == n).map(|(_, other, _)| other);
    let of = |app| bound.iter().filter(move |(_, other, _)| other.app == app).map(|(m, ..)| *m);
    let is_selected = |n: &usize| boards[*n].ssd || !work.wants_ssd;

    let has_partner = |(app, key)| {
        let is_first = app == work.app && of(app).all(|m| domain(m, key).is_none());
        domain(n, key).is_some() && (is_first || of(app).any(|m| near(m, key)))
    };
    let is_even = |(key, skew): (usize, usize)| {
        let count = |place| {
            of(work.app).filter(is_selected).filter(|&m| domain(m, key) == Some(place)).count()
        };
        let places: BTreeSet<_> =
            (0..boards.len()).filter(is_selected).filter_map(|m| domain(m, key)).collect();
        domain(n, key).is_some_and(|own| {
            count(own) + 1 - places.into_iter().map(count).min().unwrap() <= skew
        })
    };
    is_selected(&n)
        && (work.tolerant || !boards[n].tainted)
        && here().count() < PODS_PER_NODE
        && here().map(|other| other.cores).sum::<u64>() + work.cores <= boards[n].cores
        && (work.port == 0 || here().all(|other| other.port != work.port))
        && work.beside.is_none_or(has_partner)
        && work.apart.is_none_or(|(app, key)| !of(app).any(|m| near(m, key)))
        && !bound.iter().any(|(m, other, _)| {
            other.apart.is_some_and(|(app, key)| app == work.app && near(*m, key))
        })
        && work.spread.is_none_or(is_even)
}

/// Schedules every pod, checks each placement, and returns the chosen nodes. The nodes join in
/// `order`.
fn place_all(
    boards: &[Board],
    works: &[(Work, bool)],
    order: impl Iterator<Item = usize>,
) -> Vec<Option<String>> {
    let (mut fleet, mut bound, mut chosen) =
        (Fleet::default(), Vec::<(usize, Work, Pod)>::new(), Vec::new());
    order.for_each(|index| fleet.set_node(node(index, &boards[index])));
    for run in works.chunk_by(|_, (_, another_leaves)| !another_leaves) {
        if !bound.is_empty() {
            fleet.release(&bound.remove(0).2).unwrap();
        }
        let mut round = Round::new(&mut fleet);
        for (work, _) in run {
            let mut pod = pod(chosen.len(), work);
            let (verdict, fits) = (round.place(&pod), |n: &usize| fits(work, *n, boards, &bound));
            if let Some(feasible) = &verdict.feasible {
                assert_eq!(*feasible, (0..boards.len()).filter(fits).map(name).collect::<Vec<_>>());
            }
            match &verdict.node {
                None => {
                    assert_eq!((0..boards.len()).find(fits), None, "a pod that fits was not placed")
                }
                Some(node) => {
                    let n = node[1..].parse().unwrap();
                    assert!(fits(&n), "{work:?} breaks a rule on {node}");
                    pod.spec.node_name.clone_from(node);
                    round.bind(Arc::new(pod.clone()));
                    bound.push((n, work.clone(), pod));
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
    fn a_pod_is_placed_exactly_when_it_breaks_no_rule(boards in boards(1..6), works in works(1..30)) {
        let forwards = place_all(&boards, &works, 0..boards.len());
        prop_assert_eq!(forwards, place_all(&boards, &works, (0..boards.len()).rev()));
    }
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn that_holds_in_a_fleet_that_is_only_sampled(boards in boards(101..140), works in works(300..500)) {
        let chosen = place_all(&boards, &works, 0..boards.len());
        prop_assert!(chosen.contains(&None) && chosen.iter().flatten().count() > 50);
    }
}
