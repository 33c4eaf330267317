//! Counts the bytes on a board's interface for an update of an image, beside `podman pull` and rdiff.
//! Then it counts what ten boards on one LAN download from outside.
//!
//! It fails if a target is missed.

use drupe_benchmarks::{mib, number};
use drupe_harness::board::Board;
use drupe_harness::builder::{self, REGISTRY, bytes_on, podman};
use drupe_harness::fleet::{apply, daemon_set, drupe, master_at};
use drupe_harness::network::{self, SWITCH, inside, make_host};
use drupe_harness::process::{Run, command};
use drupe_harness::runtime::registry;
use drupe_harness::sandbox::{self, shell};
use serde_json::json;

/// Each application, and the share of the pull that its update may take, in percent.
const TARGETS: [(&str, f64); 5] =
    [("python-edit", 2.0), ("python-patch", 2.0), ("node", 4.0), ("debian", 15.0), ("go", 60.0)];
const BOARD_MIB: f64 = 16.0;
const MASTER_EXTRA_MIB: f64 = 150.0;
const LAN_DOWNLOADS: f64 = 1.2;

/// Returns the image's name. Its last layer is left in `VERSION.tar`.
fn publish(app: &str, version: u8) -> String {
    let (name, files) = (
        format!("{REGISTRY}/{app}:{version}"),
        sandbox::project(&format!("target/app-versions/{app}/{version}")),
    );
    shell(&format!("rm -rf app; mkdir app; cp -a '{}' app/files", files.display()));
    builder::build(&name, "COPY files /app");
    podman(&format!("push {name}")).succeeds();
    shell(&format!(
        "./user-podman save {name} >saved.tar; tar -xOf saved.tar $(tar -xOf saved.tar manifest.json | sed 's/.*\"\\(.*\\.tar\\)\".*/\\1/') >{version}.tar"
    ));
    name
}

/// Returns the kB that pass the interface while `work` runs.
fn kilobytes(interface: &str, work: impl FnOnce()) -> f64 {
    let before = bytes_on(interface);
    work();
    (bytes_on(interface) - before) as f64 / 1000.0
}

fn roll_out(image: &str) {
    apply(&daemon_set("app", json!({ "containers": { "image": image } })));
    drupe("rollout status daemonset/app --timeout 10m").succeeds();
}

fn plain_pull(image: &str) {
    let words = format!("{} pull {image}", sandbox::path("plain").display());
    inside("plain", &command(sandbox::project("scripts/private-podman.sh"), &words)).succeeds();
}

/// The smallest of rdiff's deltas with three sizes of blocks, compressed as a layer is. It has no
/// overhead of a network.
fn rdiff_kilobytes() -> f64 {
    let each = "for block in 512 1024 2048; do rdiff -b $block signature 1.tar | rdiff delta - 2.tar | gzip | wc -c; done";
    number(&format!("{each} | sort -n | head -1")) / 1000.0
}

fn main() {
    drupe_benchmarks::begin();
    builder::start();
    network::make_switch();
    make_host("plain", "10.9.0.99");
    let master =
        master_at("0.0.0.0:6443", &format!("--advertise {SWITCH} --insecure-registry {REGISTRY}"));
    let (_registry, board, mut misses) =
        (registry(json!({ "addr": "0.0.0.0:5000" })), Board::join("pi", 2, ""), Vec::new());
    let (agent, master_mib) =
        (board.agent.as_ref().expect("the agent runs").pid(), mib(master.pid(), "VmRSS"));

    println!(
        "{:14} {:>9} {:>9} {:>9} {:>7} {:>7}",
        "kB", "Drupe", "pull", "rdiff", "share", "target"
    );
    for (app, target) in TARGETS {
        let [old, new] = [1, 2].map(|version| publish(app, version));
        roll_out(&old);
        plain_pull(&old);
        let (ours, pull, rdiff) = (
            kilobytes("pi", || roll_out(&new)),
            kilobytes("plain", || plain_pull(&new)),
            rdiff_kilobytes(),
        );
        let share = ours / pull * 100.0;
        println!("{app:14} {ours:9.0} {pull:9.0} {rdiff:9.0} {share:6.1}% {target:6.0}%");
        misses.extend((share >= target || ours >= rdiff).then_some(app));
    }
    let on_board = mib(agent, "VmHWM") + mib(board.daemon_pid(), "VmHWM");
    let extra = mib(master.pid(), "VmHWM") - master_mib;
    println!("The peak of the agent and its daemon: {on_board:.1} MiB (target {BOARD_MIB})");
    println!("The master's peak above its start: {extra:.0} MiB (target {MASTER_EXTRA_MIB})");
    misses.extend((on_board > BOARD_MIB || extra > MASTER_EXTRA_MIB).then_some("memory"));

    drupe("delete daemonset/app node/pi").succeeds();
    drop(board);
    let _boards =
        Vec::from_iter((10..20).map(|number| Board::join(&format!("lan{number}"), number, "")));
    for (version, what) in [(1, "a new image"), (2, "its update")] {
        let image = format!("{REGISTRY}/debian:{version}");
        let before = Vec::from_iter((10..20).map(|number| received(&format!("lan{number}"))));
        let outside = kilobytes("switch", || roll_out(&image));
        let least = (10..20)
            .zip(before)
            .map(|(number, before)| received(&format!("lan{number}")) - before)
            .fold(f64::MAX, f64::min);
        println!(
            "Ten boards, {what}: {outside:.0} kB from outside, or {:.2} downloads (target {LAN_DOWNLOADS})",
            outside / least
        );
        misses.extend((outside / least > LAN_DOWNLOADS).then_some(what));
    }
    assert!(misses.is_empty(), "missed: {misses:?}");
}

/// The kB that the board has received, from the master and from its neighbours.
fn received(board: &str) -> f64 {
    number(&format!("sed 's/:/ /' /proc/net/dev | awk '$1 == \"{board}\" {{ print $10 / 1000 }}'"))
}
