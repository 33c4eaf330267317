//! Measures the builds in a folder with ten containers running, beside Docker Swarm with the same.
//!
//! It fails if a target is missed.

use std::path::Path;
use std::time::Duration;

use drupe_tests::fleet::{self, apply, board, deployment, master, wait_for_pods};
use drupe_tests::process::{Run, command};
use drupe_tests::runtime::{Flavour, Runtime};
use drupe_tests::sandbox;
use serde_json::json;

/// Long enough for a keep-alive and a survey of the hardware.
const IDLE: Duration = Duration::from_secs(35);

fn resident_mib(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("the process runs");
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?.trim_end_matches("kB").trim().parse::<f64>().ok()
    });
    kib.expect("it has a resident size") / 1024.0
}

fn megabytes(path: impl AsRef<Path>) -> f64 {
    std::fs::metadata(path).expect("the program exists").len() as f64 / 1e6
}

/// The resident size and the file's size of dockerd, as the manager and only node of a swarm.
fn swarm() -> (f64, f64) {
    let docker = Runtime::swarm_of_ten();
    std::thread::sleep(IDLE);
    let figures = (
        resident_mib(docker.daemon.pid()),
        megabytes(format!("/proc/{}/exe", docker.daemon.pid())),
    );
    command("docker", "swarm leave --force").succeeds();
    figures
}

fn main() {
    let dir = std::env::args().nth(1).expect("usage: footprint DIR");
    let dir = std::fs::canonicalize(dir).expect("the folder exists");
    if !sandbox::is_inside() {
        return print!("{}", sandbox::run_again(&[&dir.to_string_lossy()]));
    }
    fleet::BINARIES.get_or_init(|| dir.clone());

    let (agent_mib, master_mib) = {
        let (_podman, master) = (Runtime::start(Flavour::Podman), master());
        let agent = board("pi", "");
        apply(&deployment("idle", 10, json!({})));
        wait_for_pods("idle", &["Running"; 10]);
        std::thread::sleep(IDLE);
        (resident_mib(agent.pid()), resident_mib(master.pid()))
    };
    let (swarm_mib, swarm_mb) = swarm();
    let rows = [
        ("agent RSS, MiB", agent_mib, 6.0, swarm_mib),
        ("agent file, MB", megabytes(dir.join("drupelet")), 3.5, swarm_mb),
        ("master RSS, MiB", master_mib, 25.0, swarm_mib),
    ];
    println!("{:16} {:>7} {:>7} {:>7}", "", "Drupe", "target", "Swarm");
    for (name, ours, target, theirs) in rows {
        println!("{name:16} {ours:7.2} {target:7.1} {theirs:7.1}");
    }
    assert!(rows.iter().all(|(_, ours, target, _)| ours <= target), "a target is missed");
}
