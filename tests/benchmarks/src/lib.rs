//! Shared by the benchmarks: measurements of processes, and load for a master.

use std::path::Path;
use std::time::{Duration, Instant};

use drupe::client::Client;
use hyper::Method;
use nix::sys::signal::Signal;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;
use serde_json::{Value, json};

use drupe_harness::fleet::{BINARIES, drupe, token};
use drupe_harness::process::{Daemon, Run, command};
use drupe_harness::sandbox::shell;
use drupe_harness::{TIMEOUT_SECONDS, eventually_eq, sandbox};

pub use drupe_harness::process::mib;

const CONNECTIONS: usize = 64;

/// Takes the folder of the programs to measure from the command line, and returns the other arguments.
///
/// Outside a sandbox, this function runs the program again inside one, and then exits.
pub fn begin() -> Vec<String> {
    let mut arguments: Vec<_> = std::env::args().skip(1).collect();
    let dir = arguments.first().and_then(|dir| std::fs::canonicalize(dir).ok());
    let dir = dir.expect("the first argument is the folder of the programs");
    arguments[0] = dir.display().to_string();
    if !sandbox::is_inside() {
        let status = sandbox::with_command(&arguments, |command| command.status());
        std::process::exit(status.ok().and_then(|status| status.code()).unwrap_or(1));
    }
    BINARIES.get_or_init(|| dir);
    TIMEOUT_SECONDS.store(600, std::sync::atomic::Ordering::Relaxed);
    arguments.split_off(1)
}

pub fn number(script: &str) -> f64 {
    shell(script).trim().parse().expect("the script prints a number")
}

/// Returns the total PSS, in MiB, of the processes whose whole name matches the pattern.
pub fn pss_mib(names: &str) -> f64 {
    let each = format!("for p in $(pgrep -x '{names}'); do cat /proc/$p/smaps_rollup; done");
    number(&format!("{each} | awk '/^Pss:/ {{ n += $2 }} END {{ print n }}'")) / 1024.0
}

pub fn cpu_seconds(pid: u32) -> f64 {
    // Unlike the counters in /proc, this clock is finer than 10 ms.
    let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed()));
    Duration::from(clock.and_then(ClockId::now).expect("the process runs")).as_secs_f64()
}

pub fn file_megabytes(pid: u32) -> f64 {
    number(&format!("stat -L -c %s /proc/{pid}/exe")) / 1e6
}

/// Puts a folder of the sandbox on a real disk, so that a sync has its real cost. The folder is
/// deleted when the result is dropped.
pub fn on_disk(name: &str) -> tempfile::TempDir {
    let dir =
        tempfile::tempdir_in(sandbox::project("target")).expect("the build folder is writable");
    shell(&format!("rm -rf {name}; ln -s '{}' {name}", dir.path().display()));
    dir
}

/// Returns the seconds from `start` until the condition holds, to within 2%.
pub fn time_until(start: Instant, mut is_so: impl FnMut() -> bool) -> f64 {
    while !is_so() {
        assert!(start.elapsed().as_secs() < 600, "gave up waiting");
        std::thread::sleep((start.elapsed() / 50).max(Duration::from_millis(2)));
    }
    start.elapsed().as_secs_f64()
}

/// Starts this many simulated boards, and waits until all are Ready.
pub fn simulated_boards(count: u32) -> Daemon {
    let program = std::env::current_exe().expect("this program's path").with_file_name("boards");
    let arguments = format!("master/admin.kubeconfig {} {count}", token(""));
    let boards = Daemon::start("boards", &mut command(&program, &arguments));
    let ready =
        || drupe("status -o json").succeeds().parse::<Value>().expect("JSON")["nodesReady"].clone();
    eventually_eq(ready, count);
    boards
}

/// Posts each object, over many connections at once.
pub fn post_all(kubeconfig: &Path, path: &str, objects: &[Value]) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let share = async |objects: &[Value]| {
        let mut client = Client::new(Some(kubeconfig.into()), None).expect("a kubeconfig");
        for object in objects {
            client.send(Method::POST, path, Some(object)).await.expect("the server takes it");
        }
    };
    runtime.block_on(futures_util::future::join_all(
        objects.chunks(objects.len().div_ceil(CONNECTIONS)).map(share),
    ));
}

/// Creates 5,000 pods, one request each, and returns how many were bound in a second.
pub fn binding_rate(kubeconfig: &Path) -> f64 {
    const PATH: &str = "/api/v1/namespaces/default/pods";
    let pod = |number| {
        let container = json!({ "name": "main", "image": "app:1", "resources": { "requests": { "cpu": "100m", "memory": "64Mi" } } });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": format!("pod-{number}") }, "spec": { "containers": [container] } })
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let mut client = Client::new(Some(kubeconfig.into()), None).expect("a kubeconfig");
    let (pods, start) = (Vec::from_iter((0..5000).map(pod)), Instant::now());
    post_all(kubeconfig, PATH, &pods);
    let unbound = format!("{PATH}?limit=1&fieldSelector=spec.nodeName%3D");
    let all_are_bound = || {
        runtime.block_on(client.send(Method::GET, &unbound, None)).expect("a list")["items"][0]
            .is_null()
    };
    5000.0 / time_until(start, all_are_bound)
}

/// Returns Drupe's binding rate on 1,000 nodes, and its master's peak memory in MiB. The boards are
/// paused meanwhile, so that they take no processor time.
pub fn bind_on_drupe() -> (f64, f64) {
    let (_disk, master) = (on_disk("master"), drupe_harness::fleet::master());
    let boards = simulated_boards(1000);
    boards.signal(Signal::SIGSTOP);
    (binding_rate(&sandbox::path("master/admin.kubeconfig")), mib(master.pid(), "VmHWM"))
}
