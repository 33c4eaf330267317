//! The path that a tunnel takes through each kind of router, and the connections that outlive it.

use drupe_harness::internet::{self, Router, Site};

use super::*;

/// Starts a client and a server on two boards, and a Service in front of the server. Returns the
/// pods' addresses.
fn client_and_server() -> [String; 2] {
    service("web", "web", "");
    servers([("client", "client", "a"), ("server", "web", "b")])
}

/// Fetches the server's page through a tunnel that was asleep, and checks the path and the sizes.
fn check(case: &str, [client, server]: &[String; 2], expected: &str) {
    let curl = command(
        "curl",
        &format!(
            "--silent --show-error --max-time 30 --write-out %{{time_starttransfer}} {server}:8000"
        ),
    );
    let output = network::inside(&namespace_of(client), &curl).succeeds();
    let (page, seconds) = output.split_once('\n').unwrap();
    assert_eq!(page, format!("server {client}"));
    eventually_eq(|| path("client", "web"), expected);
    println!("figure: {case}: {expected}; first byte after {seconds} s");
    Connection::open(client, server, &format!("{server}:9000")).exchange(300_000);
    assert_has(&exec("client", &format!("ping -c 1 -s 3000 -W 10 {server}")), "1 packets received");
}

/// Returns the fleet, which is still running.
fn between(a: Router, b: Router, expected: &str) -> ([Board; 2], Daemon) {
    let master = internet::master();
    let boards = [Site::new(1, a).board("a", 2, ""), Site::new(2, b).board("b", 2, "")];
    check(&format!("{a:?} to {b:?}"), &client_and_server(), expected);
    (boards, master)
}

#[test]
fn two_plain_nats_are_punched() {
    sandboxed!();
    between(Router::Plain, Router::Plain, "direct through NAT");
}

#[test]
fn random_ports_need_the_relay() {
    sandboxed!();
    let _fleet = between(Router::RandomPort, Router::Plain, "relayed by the master");
    eventually(
        || drupe("describe node a").succeeds(),
        |page| page.contains("kB relayed") && !page.contains(" 0 kB relayed"),
    );
}

#[test]
fn a_doubled_nat_is_punched() {
    sandboxed!();
    between(Router::Doubled, Router::Plain, "direct through NAT");
}

#[test]
fn a_doubled_nat_is_punched_at_the_second_attempt() {
    sandboxed!();
    between(Router::Plain, Router::Doubled, "direct through NAT");
}

#[test]
fn blocked_udp_goes_over_tcp() {
    sandboxed!();
    between(Router::UdpBlocked, Router::Plain, "relayed by the master, over TCP");
}

#[test]
fn a_link_that_drops_large_packets_carries_everything() {
    sandboxed!();
    between(Router::SmallMtu, Router::RandomPort, "relayed by the master");
}

#[test]
fn ipv6_avoids_the_nats() {
    sandboxed!();
    between(Router::Ipv6, Router::Ipv6, "direct by IPv6");
}

#[test]
fn one_lan_is_direct() {
    sandboxed!();
    let (_master, site) = (internet::master(), Site::new(1, Router::RandomPort));
    let _boards = [site.board("a", 2, ""), site.board("b", 3, "")];
    check("one LAN", &client_and_server(), "direct on the LAN");
}

#[test]
fn a_public_board_relays_in_place_of_the_master() {
    sandboxed!();
    let _master = internet::master();
    let _gate = internet::public_board("gate", 9, "--role public");
    let _boards = [
        Site::new(1, Router::RandomPort).board("a", 2, ""),
        Site::new(2, Router::RandomPort).board("b", 2, ""),
    ];
    check(
        "RandomPort to RandomPort, with a public board",
        &client_and_server(),
        "relayed by the public board at",
    );
}

#[test]
fn a_board_whose_clock_goes_back_to_1970_still_connects() {
    sandboxed!();
    let _master = internet::master();
    sandbox::set_clock("a.clock", "+0");
    let [mut a, _b] = [
        Site::new(1, Router::Plain).board("a", 2, ""),
        Site::new(2, Router::Plain).board("b", 2, ""),
    ];
    let [client, server] = client_and_server();
    eventually_eq(|| answers("client", "web", 1), ["server"]);
    a.power_off();
    sandbox::set_clock("a.clock", "@1970-01-01 00:01:00");
    a.start_agent("");
    eventually_eq(
        || get("pod client")["status"]["containerStatuses"][0]["restartCount"].take(),
        json!(1),
    );
    address_of("client");
    check("Plain to Plain, after a reboot into 1970", &[client, server], "direct through NAT");
}

#[test]
fn a_connection_outlives_a_new_address_a_lost_path_and_restarts() {
    sandboxed!();
    let _master = internet::master();
    let sites = [Site::new(1, Router::Plain), Site::new(2, Router::Plain)];
    let mut boards = [sites[0].board("a", 2, ""), sites[1].board("b", 2, "")];
    let [client, server] = client_and_server();
    let address = service("raw", "web", "ports: [{port: 9, targetPort: 9000}]");
    let connection = Connection::open(&client, &server, &format!("{address}:9"));
    let resumes = |after: &str| {
        let start = std::time::Instant::now();
        connection.exchange(1000);
        println!(
            "figure: after {after}, a connection resumed in {:.1} s",
            start.elapsed().as_secs_f64()
        );
    };
    eventually_eq(|| path("client", "web"), "direct through NAT");

    for board in &mut boards {
        board.stop_agent();
        resumes("an agent stopped");
        board.start_agent("");
    }
    for board in &boards {
        wait_for_node(&board.name, "Ready");
        sh(&format!("kill -9 {}", board.daemon_pid()));
        resumes("a network daemon was killed");
    }
    sites[0].change_address();
    resumes("the client's public address changed");
    eventually_eq(|| path("client", "web"), "direct through NAT");
    sites[1].add_rule("meta l4proto udp drop");
    resumes("the server's router blocked UDP");
    assert_eq!(path("client", "web"), "relayed by the master");
    assert_eq!(column("pods", 3), ["0", "0"]);
}
