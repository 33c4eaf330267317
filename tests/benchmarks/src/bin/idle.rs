//! Measures what ten idle containers cost with the builds in a folder, beside Docker Swarm.
//!
//! It fails if a target is missed.

use std::time::Duration;

use drupe_benchmarks::{cpu_seconds, number, pss_mib};
use drupe_harness::fleet::{apply, board, deployment, drupe, master, wait_for_node, wait_for_pods};
use drupe_harness::process::Run;
use drupe_harness::runtime::{Flavour, Runtime};
use drupe_harness::sandbox::shell;

/// The measurement lasts for two keep-alives of 300 s.
const MINUTES: f64 = 10.0;
const WINDOW: Duration = Duration::from_secs(600);

/// Returns the IP bytes in both directions, as counted by the iptables rules with this comment.
fn traffic(mark: &str) -> f64 {
    number(&format!("iptables -vnxL OUTPUT | awk '/{mark} / {{ n += $2 }} END {{ print n }}'"))
}

fn main() {
    drupe_benchmarks::begin();
    let (mut podman, master, swarm) =
        (Runtime::start(Flavour::Podman), master(), Runtime::swarm_of_ten());
    podman.on_demand();
    let agent = board("pi", "--runtime unix:///run/podman/podman.sock");
    apply(&deployment("idle", 10, serde_json::json!({ "nodeName": "pi" })));
    wait_for_pods("idle", &["Running"; 10]);
    std::thread::sleep(Duration::from_secs(30));
    let memory = [pss_mib("drupelet|conmon|podman"), pss_mib("dockerd|containerd|containerd-shim")];

    // A second board measures the long keep-alive. Each board's packets are counted by its port.
    let _slow = board("slow", "--runtime unix:///run/podman/podman.sock");
    drupe("node keep-alive slow 300").succeeds();
    std::thread::sleep(Duration::from_secs(15));
    wait_for_node("slow", "Ready");
    let ports = shell(&format!(
        "ss -Htnp state established dport = :8883 | awk '{{ sub(/.*:/, \"\", $3); print ($5 ~ /pid={},/ ? 0 : 1), $3 }}' | sort | cut -d' ' -f2",
        agent.pid()
    ));
    for (port, mark) in ports.lines().zip(["usual", "long"]) {
        shell(&format!(
            "iptables -A OUTPUT -p tcp -m multiport --ports {port} -m comment --comment {mark}"
        ));
    }
    shell("touch mark");
    let pids = [agent.pid(), swarm.daemon.pid()];
    let before = pids.map(cpu_seconds);
    std::thread::sleep(WINDOW);
    let cpu = [0, 1].map(|i| (cpu_seconds(pids[i]) - before[i]) / MINUTES);
    let per_month = |mark| traffic(mark) / MINUTES * 43_200.0 / 1e6;
    let written = |paths| number(&format!("find {paths} -type f -newer mark | wc -l"));
    let rows = [
        ("MB in 30 days, 30 s keep-alive", per_month("usual"), 25.0, f64::NAN),
        ("MB in 30 days, 300 s keep-alive", per_month("long"), 3.0, f64::NAN),
        ("files written", written("pi* master* podman*"), 0.0, written("docker*")),
        ("board's PSS, MiB", memory[0], 12.0, memory[1]),
        ("agent's CPU, s a minute", cpu[0], 0.02, cpu[1]),
    ];
    println!("{:32} {:>8} {:>8} {:>8}", "", "Drupe", "target", "Swarm");
    for (name, ours, target, theirs) in rows {
        println!("{name:32} {ours:8.3} {target:8.2} {theirs:8.3}");
    }
    swarm.run("swarm leave --force");
    drop(master);
    assert!(rows.iter().all(|(_, ours, target, _)| ours <= target), "a target is missed");
}
