//! Measures a master under simulated fleets. Usage: `scale DIR [binding] BOARDS...`
//!
//! It fails if a target is missed.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use drupe_benchmarks::{cpu_seconds, mib, time_until};
use drupe_harness::fleet::{apply, column, daemon_set, get, kubectl, master, with_programs};
use drupe_harness::process::Run;
use drupe_harness::sandbox;
use serde_json::{Value, json};

/// This is long enough for one keep-alive from each board.
const IDLE: Duration = Duration::from_secs(30);

fn version(name: &str, number: u8) -> Value {
    let mut set =
        daemon_set(name, json!({ "containers": { "image": format!("{name}:{number}") } }));
    set["spec"]["updateStrategy"] = json!({ "rollingUpdate": { "maxUnavailable": "100%" } });
    set
}

/// Says whether each of these counts in the DaemonSet's status equals the number of boards.
fn has_all(name: &str, counts: &[&str], boards: u32) -> bool {
    let set = get(&format!("daemonset {name}"));
    set["status"]["observedGeneration"] == set["metadata"]["generation"]
        && counts.iter().all(|count| set["status"][count] == boards)
}

/// Prints a figure, and says whether it is within its limit.
fn report(name: &str, figure: f64, most: f64) -> bool {
    let target = if most.is_finite() { format!("target {most}") } else { String::new() };
    println!("  {name:58} {figure:9.2}   {target}{}", if figure > most { ": missed" } else { "" });
    figure <= most
}

fn fleet(boards: u32) -> bool {
    println!("{boards} boards, with three pods each");
    let (_disk, mut running) = (drupe_benchmarks::on_disk("master"), master());
    let processes = drupe_benchmarks::simulated_boards(boards);
    report("master's RSS with no pods, MiB", mib(running.pid(), "VmRSS"), f64::INFINITY);
    let simulator_seconds =
        || processes.iter().map(|process| cpu_seconds(process.pid())).sum::<f64>();
    for name in ["a", "b", "c"] {
        apply(&version(name, 1));
        time_until(Instant::now(), || has_all(name, &["numberReady"], boards));
    }
    let mut met = report("master's RSS, MiB", mib(running.pid(), "VmRSS"), 400.0);
    let before = cpu_seconds(running.pid());
    std::thread::sleep(IDLE);
    let share = (cpu_seconds(running.pid()) - before) / IDLE.as_secs_f64();
    met &= report("master when idle, % of a core", 100.0 * share, 5.0);

    let mut browser = with_programs("node");
    let times =
        browser.arg(sandbox::project("tests/web/large.js")).arg(boards.to_string()).succeeds();
    let steps = ["the web page shows all boards, s", "  groups them, s", "  and shows a change, s"];
    for (step, seconds) in
        steps.into_iter().zip(serde_json::from_str::<[f64; 3]>(&times).expect("its figures"))
    {
        report(step, seconds, f64::INFINITY);
    }

    let (before, start) = ([cpu_seconds(running.pid()), simulator_seconds()], Instant::now());
    apply(&version("a", 2));
    let seconds = time_until(start, || {
        // The metrics have a line for each board, so asking often would slow the master.
        std::thread::sleep(Duration::from_micros(25) * boards);
        kubectl("get --raw /metrics").succeeds().contains("\ndrupe_nodes_unconfirmed 0\n")
    });
    report("a DaemonSet's change has every board's receipt, s", seconds, f64::INFINITY);
    let seconds = time_until(start, || has_all("a", &["updatedNumberScheduled"], boards));
    met &= report("  and all say that they run it, s", seconds, 5.0);
    report(
        "  processor time of the master meanwhile, s",
        cpu_seconds(running.pid()) - before[0],
        f64::INFINITY,
    );
    report("  and of the simulated boards, s", simulator_seconds() - before[1], f64::INFINITY);
    let seconds =
        time_until(start, || has_all("a", &["updatedNumberScheduled", "numberReady"], boards));
    report("  and all are ready, which takes 3 s of running, s", seconds, f64::INFINITY);
    report("  master's peak RSS, MiB", mib(running.pid(), "VmHWM"), f64::INFINITY);

    let (pods, start) = (column("pods", 0), Instant::now());
    drop(running);
    running = master();
    let seconds = time_until(start, || has_all("b", &["numberReady"], boards));
    met &= report("all are Ready after the master is killed and started, s", seconds, 60.0);
    report("  master's RSS then, MiB", mib(running.pid(), "VmRSS"), f64::INFINITY);
    assert!(column("pods", 0) == pods, "pods were evicted");
    met
}

fn binding() -> bool {
    println!("5,000 pods on 1,000 nodes");
    let (rate, peak) = drupe_benchmarks::bind_on_drupe();
    report("created and bound durably, s", 5000.0 / rate, 1.0)
        & report("master's peak RSS, MiB", peak, 100.0)
}

fn main() -> ExitCode {
    let mut met = true;
    for trial in drupe_benchmarks::begin() {
        met &= trial.parse().map_or_else(|_| binding(), fleet);
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
