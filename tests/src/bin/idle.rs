//! Measures what ten idle containers cost with the builds in a folder, beside Docker Swarm.
//!
//! It fails if a target is missed.

use std::time::Duration;

use drupe_tests::fleet::{
    self, apply, board, deployment, drupe, master, wait_for_node, wait_for_pods,
};
use drupe_tests::process::Run;
use drupe_tests::runtime::{Flavour, Runtime};
use drupe_tests::sandbox::{self, shell};

/// Two of the long keep-alives.
const MINUTES: f64 = 10.0;
const WINDOW: Duration = Duration::from_secs(600);

fn number(script: &str) -> f64 {
    shell(script).trim().parse().expect("the script prints a number")
}

/// Of the processes whose whole name fits the pattern.
fn pss_mib(names: &str) -> f64 {
    number(&format!(
        "for p in $(pgrep -x '{names}'); do cat /proc/$p/smaps_rollup; done | awk '/^Pss:/ {{ n += $2 }} END {{ print n }}'"
    )) / 1024.0
}

fn cpu_seconds(pid: u32) -> f64 {
    number(&format!(
        "cat /proc/{pid}/task/*/schedstat | awk '{{ n += $1 }} END {{ print n / 1e9 }}'"
    ))
}

/// IP bytes in both directions, as counted by the rule with this comment.
fn traffic(mark: &str) -> f64 {
    number(&format!("iptables -vnxL OUTPUT | awk '/{mark} / {{ n += $2 }} END {{ print n }}'"))
}

fn main() {
    let dir = std::fs::canonicalize(std::env::args().nth(1).expect("usage: idle DIR"))
        .expect("the folder exists");
    if !sandbox::is_inside() {
        return print!("{}", sandbox::run_again(&[&dir.to_string_lossy()]));
    }
    fleet::BINARIES.get_or_init(|| dir.clone());
    let (mut podman, master, swarm) =
        (Runtime::start(Flavour::Podman), master(), Runtime::swarm_of_ten());
    podman.on_demand();
    let agent = board("pi", "--runtime unix:///run/podman/podman.sock");
    apply(&deployment("idle", 10, serde_json::json!({ "nodeName": "pi" })));
    wait_for_pods("idle", &["Running"; 10]);
    std::thread::sleep(Duration::from_secs(30));
    let memory = [pss_mib("drupelet|conmon|podman"), pss_mib("dockerd|containerd|containerd-shim")];

    // A second board for the long keep-alive. Each one's packets are counted by its own port.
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
