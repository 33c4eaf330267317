//! Measures a master under simulated fleets, and fails if a target is missed.
//!
//! Usage: `scale DIR [quick] RUN...`. A run is `binding`, `failover`, or a number of boards. Up to 18,000 boards
//! use the master's own port, and more use brokers, as does a number that starts with `brokers-`.
//! Each follows the same run with a tenth of the boards, to show how the costs grow.
//! `quick` leaves that out, and does not wait ten minutes for the end of the trial.

mod application;
mod clients;
mod failover;
mod fleet;
mod report;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use drupe_benchmarks::{cpu_seconds, mib};
use drupe_harness::fleet::{apply, drupe, kubectl};
use drupe_harness::process::Run;
use drupe_model::rollout::PROVEN_SECONDS;
use nix::sys::signal::Signal;

use self::clients::Probe;
use self::fleet::{Fleet, kubeconfig, placement, wait_for_sets, wait_until_ready};
use self::report::Report;

/// A process may hold 20,000 files.
const MOST_DIRECT: u32 = 18_000;
/// Each board sends two keep-alives in this time, and each flaky board leaves once.
const IDLE: Duration = Duration::from_secs(60);

struct Targets {
    peak_mib: f64,
    change_seconds: f64,
    idle_percent: f64,
    restart_seconds: f64,
    view_seconds: f64,
}

const DIRECT: Targets = Targets {
    peak_mib: 300.0,
    change_seconds: 3.0,
    idle_percent: 5.0,
    restart_seconds: 45.0,
    view_seconds: 1.0,
};
const BY_BROKERS: Targets = Targets {
    peak_mib: 1024.0,
    change_seconds: 15.0,
    idle_percent: 10.0,
    restart_seconds: 60.0,
    view_seconds: 2.0,
};

/// Does the work, and returns its seconds and the master's processor seconds.
fn measure(fleet: &Fleet, work: impl FnOnce()) -> [f64; 2] {
    let (before, start) = (cpu_seconds(fleet.master.pid()), Instant::now());
    work();
    [start.elapsed().as_secs_f64(), cpu_seconds(fleet.master.pid()) - before]
}

fn share_of_core(fleet: &Fleet, time: Duration) -> f64 {
    let [seconds, processor] = measure(fleet, || std::thread::sleep(time));
    processor / seconds
}

/// Changes a DaemonSet on every board, while boards come and go.
fn change(fleet: &Fleet, targets: &Targets, is_quick: bool, report: &mut Report) {
    let probe = Probe::start(&kubeconfig(), fleet.size);
    let background = share_of_core(fleet, IDLE / if is_quick { 6 } else { 1 });
    probe.finish();
    let others = || fleet.brokers.iter().chain([&fleet.boards]).map(|it| cpu_seconds(it.pid()));
    let (probe, before) = (Probe::start(&kubeconfig(), fleet.size), others().sum::<f64>());
    let start = Instant::now();
    let [seconds, processor] = measure(fleet, || {
        apply(&application::version("sensor", 2));
        // At any time, a sixth of the flaky boards are away.
        let present = fleet.size - fleet.size.div_ceil(300);
        wait_for_sets(&["sensor"], &["updatedNumberScheduled", "numberReady"], present, start);
    });
    let (latency, rollout) = (probe.finish(), processor - background * seconds);
    report.note("a change is ready on every board that is online, s", seconds);
    report.cost("  processor time of the master for it, s", rollout, f64::INFINITY);
    report.note("  and of the simulated boards and the brokers, s", others().sum::<f64>() - before);
    report.cost("  slowest 1% of single requests meanwhile, ms", latency.p99 * 1e3, 250.0);
    report.note("  slowest of all, ms", latency.slowest * 1e3);
    if is_quick {
        return;
    }
    std::thread::sleep(Duration::from_secs(PROVEN_SECONDS.into()).saturating_sub(start.elapsed()));
    let probe = Probe::start(&kubeconfig(), fleet.size);
    let [seconds, processor] =
        measure(fleet, || std::thread::sleep(Duration::from_secs_f64(seconds + 15.0)));
    let whole = rollout + processor - background * seconds;
    let pod =
        kubectl("get pods -l app=sensor --field-selector spec.nodeName=sim-0 -o json").succeeds();
    assert!(pod.contains("sensor:2") && !pod.contains("sensor:1"), "the trial has not ended");
    report.cost(
        "processor time for the change, through its trial, s",
        whole,
        targets.change_seconds,
    );
    report.cost(
        "  slowest 1% of single requests as the trial ends, ms",
        probe.finish().p99 * 1e3,
        250.0,
    );
}

/// Deletes a DaemonSet without its pods, and creates it again, as one does to change its selector.
fn recreate(fleet: &Fleet, report: &mut Report) {
    let probe = Probe::start(&kubeconfig(), fleet.size);
    let [seconds, _] = measure(fleet, || {
        drupe("delete daemonset watchdog --cascade orphan").succeeds();
        apply(&application::version("watchdog", 1));
        wait_until_ready(fleet.size, Instant::now());
    });
    let latency = probe.finish();
    report.note("a DaemonSet's pods are orphaned and adopted, s", seconds);
    report.note("  slowest 1% of single requests meanwhile, ms", latency.p99 * 1e3);
    report.note("  slowest of all, ms", latency.slowest * 1e3);
    report.note("  peak RSS since the restart, MiB", mib(fleet.master.pid(), "VmHWM"));
}

fn run(size: u32, has_brokers: bool, is_quick: bool, report: &mut Report) {
    let (targets, way) = if has_brokers { (BY_BROKERS, "by brokers") } else { (DIRECT, "direct") };
    println!("{size} boards with five pods each, {way}");
    let (start, mut fleet) = (Instant::now(), Fleet::start(size, has_brokers));
    report.note("all have joined, s", start.elapsed().as_secs_f64());
    report.note("  master's RSS, MiB", mib(fleet.master.pid(), "VmRSS"));
    let start = Instant::now();
    application::deploy(size);
    report.note(
        "the application is applied, and all its pods are ready, s",
        wait_until_ready(size, start),
    );
    report.note("  master's RSS, MiB", mib(fleet.master.pid(), "VmRSS"));

    let watcher = clients::watcher();
    let (_browser, [first, all, grouped, changed]) = clients::web_page(size);
    report.cost("the web page's first view, s", first, targets.view_seconds);
    report.note("  it has all boards, s", all);
    report.note("  it groups them, s", grouped);
    report.note("  it shows a change, s", changed);

    fleet.boards.signal(Signal::SIGUSR1);
    let idle = share_of_core(&fleet, IDLE / if is_quick { 3 } else { 1 });
    report.cost("idle, while 1% come and go, % of a core", 100.0 * idle, targets.idle_percent);
    report.note("  master's RSS then, MiB", mib(fleet.master.pid(), "VmRSS"));
    let [seconds, _] = measure(&fleet, || _ = drupe("status").succeeds());
    report.cost("drupe status, s", seconds, targets.view_seconds);

    let [seconds, _] = measure(&fleet, || _ = drupe("why daemonset/camera").succeeds());
    report.note("drupe why, for a DaemonSet, s", seconds);

    change(&fleet, &targets, is_quick, report);
    report.note("times that the watcher fell behind", watcher.log().lines().count() as f64);

    let probe = Probe::start(&kubeconfig(), size);
    let [seconds, _] = measure(&fleet, || _ = drupe("backup master/saved").succeeds());
    report.note("a backup, s", seconds);
    report.cost("  slowest 1% of single requests meanwhile, ms", probe.finish().p99 * 1e3, 250.0);

    fleet.boards.signal(Signal::SIGUSR2);
    wait_until_ready(size, Instant::now());
    let (pods, peak, start) = (placement(), mib(fleet.master.pid(), "VmHWM"), Instant::now());
    fleet.restart_master();
    report.note(
        "the master is killed and started; it answers after, s",
        start.elapsed().as_secs_f64(),
    );
    let probe = Probe::start(&kubeconfig(), size);
    report.cost("  all are Ready after, s", wait_until_ready(size, start), targets.restart_seconds);
    report.cost("  slowest 1% of single requests meanwhile, ms", probe.finish().p99 * 1e3, 250.0);
    assert!(placement() == pods, "pods were evicted or restarted");
    let after = mib(fleet.master.pid(), "VmHWM");
    report.note("  peak RSS since, MiB", after);
    report.cost("master's peak RSS through all that, MiB", peak.max(after), targets.peak_mib);

    recreate(&fleet, report);
    assert!(placement() == pods, "pods were replaced, and not adopted");
}

fn main() -> ExitCode {
    let (mut report, mut is_quick) = (Report::default(), false);
    for word in drupe_benchmarks::begin() {
        if word == "quick" {
            is_quick = true;
        } else if word == "binding" {
            println!("5,000 pods on 1,000 nodes");
            let (rate, peak) = drupe_benchmarks::bind_on_drupe();
            report.figure("created and bound durably, ms", 5e6 / rate, 333.0);
            report.figure("master's peak RSS, MiB", peak, 100.0);
        } else if word == "failover" {
            failover::run(MOST_DIRECT, &mut report);
        } else {
            let size = word.trim_start_matches("brokers-").parse().expect("a number of boards");
            let has_brokers = size > MOST_DIRECT || word.starts_with("brokers-");
            let mut tenth = Report::default();
            if !is_quick {
                run(size / 10, has_brokers, false, &mut tenth);
            }
            run(size, has_brokers, is_quick, &mut report);
            if !is_quick {
                report.growth_from(&tenth);
            }
        }
    }
    if report.has_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
