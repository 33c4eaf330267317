//! Measures the network between boards with the builds in a folder, beside wireguard-go.
//!
//! It fails if a target is missed.

mod clients;

use std::time::Duration;

use drupe_benchmarks::mib;
use drupe_harness::board::Board;
use drupe_harness::fleet::{apply, column, get, pod, wait_for_node};
use drupe_harness::internet::{self, Router, Site};
use drupe_harness::network::{inside, namespace_of, shell_in};
use drupe_harness::process::{Daemon, Run, command};
use drupe_harness::sandbox::shell;
use drupe_harness::{eventually, eventually_eq};
use serde_json::{Value, json};

const ASLEEP_AFTER: Duration = Duration::from_secs(300);
/// The boards' keep-alive is 5 s, so this window holds twelve of them, give or take one.
const IDLE_WINDOW: Duration = Duration::from_secs(60);

/// Starts a pod that serves port 8000, and returns its address.
fn start_pod(name: &str, node: &str) -> String {
    let container = json!({ "command": ["httpd", "-f", "-p", "8000"] });
    apply(&pod(name, json!({ "nodeName": node, "containers": container })));
    eventually_eq(|| column(&format!("pod {name}"), 1), ["1/1"]);
    get(&format!("pod {name}"))["status"]["podIP"].as_str().expect("an address").into()
}

/// Joins the boards with wireguard-go, as 10.77.0.1 and 10.77.0.2.
fn wireguard_go(boards: [&Board; 2]) -> [Daemon; 2] {
    shell(
        "for it in 1 2; do (umask 077; wg genkey >$it.key); wg pubkey <$it.key >$it.public; done",
    );
    // Debian 12 calls the program `wireguard`.
    let program = shell("command -v wireguard-go || command -v wireguard");
    [(1, 2), (2, 1)].map(|(own, other): (usize, usize)| {
        let (board, device) = (&boards[own - 1].name, format!("wg{own}"));
        let start = command(program.trim(), &format!("--foreground {device}"));
        let daemon = Daemon::start(&device, &mut inside(board, &start));
        let show = || inside(board, &command("wg", &format!("show {device}"))).outcome().0;
        eventually_eq(show, true);
        let peer = format!("$(cat {other}.public) endpoint {}:51820", boards[other - 1].address);
        shell_in(board, &format!(
            "wg set {device} listen-port 51820 private-key {own}.key peer {peer} allowed-ips 10.77.0.{other}
            ip address add 10.77.0.{own}/24 dev {device}; ip link set {device} up"
        ));
        daemon
    })
}

/// Returns the megabits per second of one TCP stream, over five seconds.
fn megabits(namespace: &str, server: &str) -> f64 {
    let client = command("iperf3", &format!("--json --time 5 --client {server}"));
    let rate = || {
        let result: Value = inside(namespace, &client).outcome().1.parse().unwrap_or_default();
        result["end"]["sum_received"]["bits_per_second"].as_f64()
    };
    eventually(rate, Option::is_some).unwrap_or_default() / 1e6
}

fn median(mut values: [f64; 3]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[1]
}

/// Returns each board's IPv4 bytes in both directions, over [`IDLE_WINDOW`].
fn idle_bytes(boards: [&str; 2]) -> [f64; 2] {
    let count = "nft 'add table ip idle
        add chain ip idle in { type filter hook prerouting priority 0; }
        add chain ip idle out { type filter hook postrouting priority 0; }
        add rule ip idle in iifname eth0 counter; add rule ip idle out oifname eth0 counter'";
    boards.iter().for_each(|board| _ = shell_in(board, count));
    std::thread::sleep(IDLE_WINDOW);
    let sum = "nft list table ip idle | awk '/counter/ { n += $NF } END { print n }'";
    boards.map(|board| shell_in(board, sum).trim().parse().expect("a number"))
}

fn first_byte_seconds(namespace: &str, server: &str) -> f64 {
    let flags =
        format!("--silent --output /dev/null --write-out %{{time_starttransfer}} {server}:8000");
    inside(namespace, &command("curl", &flags)).succeeds().parse().expect("a number")
}

fn main() {
    drupe_benchmarks::begin();
    let _master = internet::master();
    let [lan, remote] = [1, 2].map(|number| Site::new(number, Router::Plain));
    let (a, b) = (lan.board("a", 2, ""), lan.board("b", 3, ""));
    let (_far, mut plain) = (remote.board("far", 2, ""), remote.board("plain", 3, ""));
    plain.stop_agent();
    plain.start_agent("--no-network");
    wait_for_node("plain", "Ready");
    let [client, near, far, _] = ["a", "b", "far", "plain"].map(|node| start_pod(node, node));
    let client = namespace_of(&client);
    first_byte_seconds(&client, &far);

    let peers = wireguard_go([&a, &b]);
    let iperf = || command("iperf3", "--server");
    let _servers =
        [&*namespace_of(&near), "b"].map(|it| Daemon::start("iperf3", &mut inside(it, &iperf())));
    let runs = [(); 3].map(|()| (megabits(&client, &near), megabits("a", "10.77.0.2")));
    let (ours, theirs) = (median(runs.map(|it| it.0)), median(runs.map(|it| it.1)));
    let peak = |board: &Board| {
        let agent = board.agent.as_ref().expect("the agent runs").pid();
        mib(agent, "VmHWM") + mib(board.daemon_pid(), "VmHWM")
    };
    let memory = peak(&a).max(peak(&b));
    let their_memory = peers.map(|it| mib(it.pid(), "VmHWM")).into_iter().fold(0.0, f64::max);

    let pause = std::thread::spawn(|| std::thread::sleep(ASLEEP_AFTER));
    let [small, large] = [100, 1000].map(clients::measure);
    pause.join().expect("sleeping does not fail");
    let [idle, without] = idle_bytes(["a", "plain"]);

    let none = f64::NAN;
    let rows = [
        ("throughput, Mbit/s", ours, 1.25 * theirs, theirs),
        ("peak memory, MiB", memory, 16.0, their_memory),
        ("idle bytes a minute", idle, without * 13.0 / 12.0, none),
        ("  with --no-network", without, none, none),
        ("first byte on the LAN, s", first_byte_seconds(&client, &near), 0.5, none),
        ("first byte through two NATs, s", first_byte_seconds(&client, &far), 0.5, none),
        ("a client's bytes, of 1,000 clients", large.bytes, 1.1 * small.bytes, none),
        ("  of 100", small.bytes, none, none),
        ("master's ms a client, of 1,000", large.millis, 1.5 * small.millis, none),
        ("  of 100", small.millis, none, none),
    ];
    println!("{:36} {:>9} {:>9} {:>12}", "", "Drupe", "target", "wireguard-go");
    for (name, ours, target, theirs) in rows {
        println!("{name:36} {ours:9.3} {target:9.2} {theirs:12.1}");
    }
    let is_missed = ours < 1.25 * theirs || rows[1..].iter().any(|(_, it, most, _)| it > most);
    assert!(!is_missed, "a target is missed");
}
