//! Links that silently drop large packets, and links that keep disconnecting.

use drupe_harness::{mosquitto, release};

use crate::prelude::*;

/// Drops packets over 1,400 bytes with no ICMP error, so both ends keep an MTU of 1,500.
/// Segmentation offload is turned off, so that packets have the size that they would have on a
/// wire.
fn drop_large_packets(host: &str) {
    sh(&format!(
        "ip link set dev switch gso_max_segs 1; ip -n {host} link set dev eth0 gso_max_segs 1
        drop='iptables -A INPUT -m length --length 1401:65535 -j DROP'
        $drop -i switch; nsenter --net=/run/netns/{host} $drop -i eth0"
    ));
}

/// Runs a pod whose spec and log each take many packets, to test both directions of the link.
fn works_in_both_directions() {
    let filler = "x".repeat(20_000);
    let env = json!([{ "name": "FILLER", "value": filler }]);
    apply(&pod("app", json!({ "containers": { "env": env, "command": script("echo $FILLER") } })));
    wait_for_pods("app", &["Running"]);
    eventually_eq(|| logs("app").trim().len(), filler.len());
}

fn join_over_a_narrow_link(flags: &str) -> Daemon {
    network::make_host("pi", "10.9.0.2");
    drop_large_packets("pi");
    let agent = drupelet("pi", &format!("--token {} --keep-alive 5 {flags}", token("")));
    let agent = Daemon::start("pi", &mut network::inside("pi", &agent));
    wait_for_node("pi", "Ready");
    agent
}

#[test]
fn a_board_joins_works_and_upgrades_over_a_link_that_drops_large_packets() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), network::master());
    drupe("release key").succeeds();
    let agent = join_over_a_narrow_link("--release-certificate release.pem");
    works_in_both_directions();
    assert_eq!(agent.log().matches("connected to").count(), 1);

    let arch = get("node pi")["metadata"]["labels"]["arch"].take();
    let large = format!("touch fetched; exit 1\n#{}", "x".repeat(500_000));
    let release = release::of_script(&large, text(&arch), 2);
    let _upgrade = Daemon::start("upgrade", &mut drupe(&format!("upgrade agent {release}")));
    eventually_eq(|| sandbox::path("fetched").exists(), true);

    // kubectl does not limit the size of its packets, so the master's own limit must be enough.
    sh("sed s/127.0.0.1/10.9.0.1/ master/admin.kubeconfig >far.kubeconfig");
    let far = |words| {
        network::inside("pi", &kubectl(&format!("--kubeconfig far.kubeconfig {words}"))).succeeds()
    };
    far("create configmap large --from-file far.kubeconfig --from-file master/admin.kubeconfig");
    assert!(far("get pod app -o json").len() > 20_000);
}

#[test]
fn a_board_works_through_mosquitto_over_a_link_that_drops_large_packets() {
    sandboxed!();
    let _runtime = Runtime::start(Flavour::Podman);
    network::make_switch();
    let switch = network::SWITCH;
    let _master =
        master_at("0.0.0.0:6443", &format!("--advertise {switch} --broker mqtts://{switch}:1884"));
    let _broker = mosquitto::start(1884);
    let agent = join_over_a_narrow_link("");
    works_in_both_directions();
    assert_eq!(agent.log().matches("connected to").count(), 1);
}

#[test]
fn status_names_a_link_that_keeps_dropping() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let agent = board("pi", "--keep-alive 5");
    for drops in 1..=3 {
        assert!(!drupe("status").succeeds().contains("LinkFlapping"));
        // This resets the connection, as a NAT router does when it has forgotten it.
        sh(r#"own=$(ss -Htnp state established dport = :8883 | awk '/"drupelet/ { print $3 }')
            iptables -A INPUT -p tcp --sport ${own##*:} --dport 8883 -j REJECT --reject-with tcp-reset"#);
        eventually_eq(|| agent.log().matches("connected to").count(), drops + 1);
        wait_for_node("pi", "Ready");
    }
    eventually(
        || drupe("status").succeeds(),
        |status| status.contains("Boards with LinkFlapping: pi"),
    );
    assert_has(&drupe("describe node pi").succeeds(), "keeps dropping");
}
