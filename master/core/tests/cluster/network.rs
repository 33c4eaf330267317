//! What boards are told about the network, and how that grows with the fleet.

use std::collections::BTreeSet;

use drupe_model::{EndpointSlice, Kind, Node, Pod, Service};
use drupe_wire::assignment::Assigned;
use drupe_wire::message::Up;
use drupe_wire::network::{self as wire, Lookup, PeerRequest, Subnet};
use drupe_wire::report::Address;
use drupe_wire::{Labels, encode};
use serde_json::{Value, json};

use crate::harness::{Harness, daemon_set, deployment, pod};

pub fn service(name: &str, mut spec: Value) -> Value {
    (spec["selector"], spec["ports"]) =
        (json!({ "app": "web" }), json!([{ "name": "web", "port": 80 }]));
    json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name, "namespace": "default" }, "spec": spec })
}

fn fleet(size: usize) -> Harness {
    let mut harness = Harness::new(&[]);
    for number in 0..size {
        harness.join(
            &format!("b{number:03}"),
            Labels::from([("site".into(), format!("s{}", number / 10))]),
        );
    }
    harness
}

fn look_up_web(harness: &mut Harness) {
    let lookup = Lookup::Name { namespace: "default".into(), name: "web".into() };
    harness.boards.values_mut().for_each(|board| board.lookups = vec![lookup.clone()]);
    harness.settle();
}

fn web_on(harness: &Harness, board: &str) -> Option<wire::Service> {
    harness.boards[board]
        .items()
        .find_map(|item| if let Assigned::Name(name) = item { name.service } else { None })
}

fn subnet(harness: &Harness, node: &str) -> Subnet {
    harness.cluster.store.find::<Node>("", node).unwrap().subnet().unwrap()
}

/// Runs `change`, and returns the boards that were sent anything because of it.
fn told(harness: &mut Harness, change: impl FnOnce(&mut Harness)) -> Vec<String> {
    harness.boards.values_mut().for_each(|board| board.items_received = 0);
    change(harness);
    harness
        .boards
        .iter()
        .filter(|(_, board)| board.items_received > 0)
        .map(|(name, _)| name.clone())
        .collect()
}

#[test]
fn a_boards_state_does_not_grow_with_the_fleet() {
    let size_in = |boards| {
        let mut harness = fleet(boards);
        harness.apply(daemon_set("v1", json!({})));
        harness.apply(service("web", json!({})));
        look_up_web(&mut harness);
        let bytes: usize = harness.boards["b000"].items().map(|item| encode(&item).len()).sum();
        (harness, bytes)
    };
    let ((_, small), (mut harness, large)) = (size_in(30), size_in(150));
    assert!(large < small + 100, "{small} bytes, and then {large}");

    // Every backend has clients, and the loss of one concerns only those.
    let endpoints =
        harness.boards.keys().flat_map(|board| web_on(&harness, board).unwrap().endpoints);
    let remote =
        BTreeSet::from_iter(endpoints.filter(|it| it.local_pod.is_empty()).map(|it| it.address));
    assert_eq!(remote.len(), 150);
    let gone = subnet(&harness, "b070");
    let uses_it = |harness: &Harness, board: &str| {
        board != "b070"
            && web_on(harness, board)
                .unwrap()
                .endpoints
                .iter()
                .any(|it| Subnet::of(it.address) == gone)
    };
    let clients =
        Vec::from_iter(harness.boards.keys().filter(|board| uses_it(&harness, board)).cloned());
    assert!((1..40).contains(&clients.len()), "{clients:?}");
    assert_eq!(told(&mut harness, |harness| harness.disconnect("b070")), clients);
    assert!(!harness.boards.keys().any(|board| uses_it(&harness, board)));
}

#[test]
fn a_board_that_has_not_asked_hears_nothing_of_a_service() {
    let mut harness = fleet(5);
    harness.apply(deployment("v1", 1, json!({})));
    let backend = harness.places();
    assert_eq!(told(&mut harness, |harness| harness.apply(service("web", json!({})))), [backend]);
}

#[test]
fn a_restart_of_the_master_and_a_flapping_backend_change_no_assignment() {
    let mut harness = fleet(4);
    harness.apply(deployment("v1", 2, json!({})));
    harness.apply(service("web", json!({})));
    look_up_web(&mut harness);
    let restart = |harness: &mut Harness| {
        harness.restart();
        Vec::from_iter(harness.boards.keys().rev().cloned())
            .iter()
            .for_each(|board| _ = harness.connect(board));
        harness.wait(200);
    };
    assert_eq!(told(&mut harness, restart), [""; 0]);

    harness.patch(Kind::Deployment, "web", json!({ "spec": { "replicas": 1 } }));
    let backend = harness.places();
    assert_eq!(told(&mut harness, |harness| harness.disconnect(&backend)), [""; 0]);
}

#[test]
fn a_backend_that_does_not_return_after_a_restart_is_dropped() {
    let mut harness = fleet(3);
    harness.apply(daemon_set("v1", json!({})));
    harness.apply(service("web", json!({})));
    look_up_web(&mut harness);
    harness.restart();
    ["b000", "b001"].iter().for_each(|board| _ = harness.connect(board));
    assert_eq!(web_on(&harness, "b000").unwrap().endpoints.len(), 3);
    harness.wait(100);
    assert_eq!(web_on(&harness, "b000").unwrap().endpoints.len(), 2);
}

#[test]
fn the_backends_at_the_clients_site_rank_first() {
    let mut harness = fleet(60);
    harness.apply(daemon_set("v1", json!({})));
    harness.apply(service("web", json!({ "trafficDistribution": "PreferSameZone" })));
    look_up_web(&mut harness);
    let first_choice = |harness: &Harness| {
        let endpoints = web_on(harness, "b012").unwrap().endpoints;
        let best = endpoints.iter().map(|it| it.rank).min();
        BTreeSet::from_iter(
            endpoints.iter().filter(|it| Some(it.rank) == best).map(|it| Subnet::of(it.address)),
        )
    };
    let site = |harness: &Harness, first: usize| {
        BTreeSet::from_iter((first..first + 10).map(|it| subnet(harness, &format!("b{it:03}"))))
    };
    assert_eq!(first_choice(&harness), site(&harness, 10));
    harness.label("b012", json!({ "site": "s4" }));
    assert_eq!(first_choice(&harness), &site(&harness, 40) | &[subnet(&harness, "b012")].into());
}

#[test]
fn addresses_are_unique_outlive_a_restart_and_follow_the_range() {
    let mut harness = fleet(2);
    harness.apply(deployment("v1", 200, json!({})));
    harness.apply(service("web", json!({})));
    let addresses = |harness: &Harness| {
        let pods = harness.all::<Pod>().into_iter().map(|pod| pod.status.addresses[0].ip.unwrap());
        BTreeSet::from_iter(pods.chain(harness.all::<Service>()[0].address()))
    };
    let before = addresses(&harness);
    harness.apply(service("web", json!({})));
    harness.restart();
    assert_eq!((addresses(&harness), before.len()), (before, 201));

    let settings = |range| json!({ "apiVersion": "drupe.io/v1", "kind": "Settings", "metadata": { "name": "cluster" }, "spec": { "podRange": range, "serviceRange": "10.43.0.0/24" } });
    assert!(
        harness
            .try_write(settings("10.42.0.0/24"))
            .unwrap_err()
            .contains("holds 1 boards, but the fleet has 2")
    );
    harness.apply(settings("10.42.0.0/23"));
    let after = addresses(&harness);
    assert!(after.len() == 201 && after.iter().all(|ip| ip.octets()[0] == 10), "{after:?}");
}

#[test]
fn a_peer_is_woken_and_its_deletion_reaches_those_who_know_it() {
    let mut harness = fleet(3);
    let subnets = ["b000", "b001"].map(|board| subnet(&harness, board));
    harness.cluster.receive(
        "b000",
        Up::Peer(PeerRequest { subnet: subnets[1], wakes: true }),
        harness.now,
    );
    harness.settle();
    let heard = |harness: &Harness, board: &str| {
        Vec::from_iter(
            harness.boards[board]
                .peers
                .iter()
                .map(|it| (it.subnet, it.key.is_some(), it.is_calling)),
        )
    };
    assert_eq!(heard(&harness, "b001"), [(subnets[0], true, true)]);
    harness.wait(3600);
    harness.boards.remove("b001");
    harness.delete(Kind::Node, "b001");
    assert_eq!(heard(&harness, "b000"), [(subnets[1], true, false), (subnets[1], false, false)]);
    assert_eq!(heard(&harness, "b002"), []);
}

#[test]
fn a_board_cannot_take_another_ones_key() {
    let mut harness = fleet(2);
    harness.boards.get_mut("b001").unwrap().facts.network = harness.boards["b000"].facts.network;
    harness.settle();
    assert_eq!(
        Vec::from_iter(harness.all::<Node>().iter().map(Node::is_on_network)),
        [true, false]
    );
}

#[test]
fn an_old_board_keeps_its_services_and_gets_no_pod_that_a_policy_selects() {
    let mut harness = fleet(1);
    harness.boards.get_mut("b000").unwrap().facts.addresses =
        vec![Address { ip: "192.0.2.1".into(), public: false }];
    harness.downgrade("b000");
    harness.apply(deployment("v1", 1, json!({})));
    harness.apply(service("web", json!({ "type": "NodePort" })));
    assert!(harness.boards["b000"].items().all(|item| item.level() == 1));
    assert!(harness.boards["b000"].items().any(|item| matches!(item, Assigned::ProxiedService(_))));
    let slice = &harness.all::<EndpointSlice>()[0];
    assert_eq!(
        (slice.endpoints[0].addresses[0].to_string(), slice.ports[0].port),
        ("192.0.2.1".into(), 30_000)
    );

    harness.apply(pod("other", json!({})));
    let spec = json!({ "podSelector": { "matchLabels": { "app": "web" } } });
    harness.apply(json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "web", "namespace": "default" }, "spec": spec }));
    assert_eq!(harness.places(), "-b000");
}

#[test]
fn a_node_port_from_the_last_release_opens_on_no_further_board() {
    let mut harness = fleet(1);
    let mut stored: Service =
        serde_json::from_value(service("web", json!({ "type": "NodePort" }))).unwrap();
    stored.spec.ports[0].node_port = 30_000;
    harness.cluster.store.put(stored);
    harness.settle();
    let spec = json!(harness.all::<Service>()[0].spec);
    assert_eq!(spec["externalTrafficPolicy"], "Local");
    assert!(spec["clusterIP"].as_str().unwrap().starts_with("244.0."));
}

#[test]
fn a_namespaces_policies_are_limited_in_size() {
    let policy = |peers: usize| {
        let ports = Vec::from_iter((1..=32).map(|port| json!({ "port": port })));
        let rule = json!({ "from": vec![json!({ "podSelector": {} }); peers], "ports": ports });
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
            "metadata": { "name": "p", "namespace": "default" }, "spec": { "podSelector": {}, "ingress": [rule] },
        })
    };
    let mut harness = fleet(0);
    harness.apply(policy(32));
    assert!(harness.try_write(policy(33)).unwrap_err().contains("1024 pairs of a peer and a port"));
}
