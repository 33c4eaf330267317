//! Measures the builds in a folder with ten containers running, beside Docker Swarm with the same.
//!
//! The master is measured with three such boards. It fails if a target is missed.

use std::fs::File;
use std::time::Duration;

use drupe_benchmarks::{file_megabytes, mib};
use drupe_harness::fleet::{BINARIES, apply, board, deployment, master, wait_for_pods};
use drupe_harness::process::{Run, command};
use drupe_harness::runtime::{Flavour, Runtime};
use nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED;
use nix::fcntl::posix_fadvise;
use serde_json::json;

/// This is long enough for one keep-alive and one scan of the hardware.
const IDLE: Duration = Duration::from_secs(35);

/// Returns the resident size and the file size of dockerd, as the manager and only node of a swarm.
fn swarm() -> (f64, f64) {
    let docker = Runtime::swarm_of_ten();
    std::thread::sleep(IDLE);
    let figures = (mib(docker.daemon.pid(), "VmRSS"), file_megabytes(docker.daemon.pid()));
    command("docker", "swarm leave --force").succeeds();
    figures
}

/// Makes the kernel read the program from the disk, as after a boot. A file that was just written is
/// cached in larger pieces, and a process then maps several MiB that it never uses.
fn drop_from_cache(program: &str) {
    let file = File::open(BINARIES.wait().join(program)).expect("the program is built");
    file.sync_all().expect("the disk works");
    posix_fadvise(&file, 0, 0, POSIX_FADV_DONTNEED).expect("it is a regular file");
}

fn main() {
    drupe_benchmarks::begin();
    ["drupe", "drupelet"].into_iter().for_each(drop_from_cache);
    let (agent_mib, agent_mb, master_mib) = {
        let (_podman, master) = (Runtime::start(Flavour::Podman), master());
        let agent = board("pi", "");
        apply(&deployment("idle", 10, json!({})));
        wait_for_pods("idle", &["Running"; 10]);
        std::thread::sleep(IDLE);
        let (agent_mib, agent_mb) = (mib(agent.pid(), "VmRSS"), file_megabytes(agent.pid()));
        let _others = ["second", "third"].map(|name| board(name, ""));
        apply(&deployment("idle", 30, json!({})));
        wait_for_pods("idle", &["Running"; 30]);
        std::thread::sleep(IDLE);
        (agent_mib, agent_mb, mib(master.pid(), "VmRSS"))
    };
    let (swarm_mib, swarm_mb) = swarm();
    let rows = [
        ("agent RSS, MiB", agent_mib, 6.5, swarm_mib),
        ("agent file, MB", agent_mb, 4.5, swarm_mb),
        ("master RSS, MiB", master_mib, 25.0, swarm_mib),
    ];
    println!("{:16} {:>7} {:>7} {:>7}", "", "Drupe", "target", "Swarm");
    for (name, ours, target, theirs) in rows {
        println!("{name:16} {ours:7.2} {target:7.1} {theirs:7.1}");
    }
    assert!(rows.iter().all(|(_, ours, target, _)| ours <= target), "a target is missed");
}
