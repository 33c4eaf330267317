//! The master's clients during the benchmark: a watcher, the web page, and timed single requests.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use drupe::client::Client;
use drupe_harness::fleet::{config_map, with_programs};
use drupe_harness::process::Daemon;
use drupe_harness::sandbox;
use hyper::Method;
use serde_json::Value;
use tokio::runtime::Runtime;

/// One connection to the API.
pub struct Api(Runtime, Client);

impl Api {
    pub fn new(kubeconfig: &Path) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let client = Client::new(Some(kubeconfig.into()), None).expect("a kubeconfig");
        Self(runtime.expect("a runtime"), client)
    }

    /// Returns `None` if the request fails, as while the master restarts.
    pub fn send(&mut self, method: Method, path: &str, body: Option<&Value>) -> Option<Value> {
        self.0.block_on(self.1.send(method, path, body)).ok()
    }
}

/// Watches every pod. It logs a line, with the number of changes, whenever it must start again.
pub fn watcher() -> Daemon {
    let script = r#"while :; do
        version=$(kubectl get --raw '/api/v1/namespaces?limit=1' 2>&1 | grep -o '"resourceVersion":"[0-9]*' | head -1 | cut -d'"' -f4)
        [ -z "$version" ] || kubectl get --raw "/api/v1/pods?watch=true&resourceVersion=$version" 2>/dev/null | wc -l
        sleep 1
    done"#;
    Daemon::start("watcher", with_programs("sh").args(["-c", script]))
}

/// Opens the page and leaves it open. Returns the seconds until its first view, until it has all
/// boards, until it has grouped them, and until it shows a change.
pub fn web_page(boards: u32) -> (Daemon, [f64; 4]) {
    let mut browser = with_programs("node");
    browser.arg(sandbox::project("tests/web/large.js")).arg(boards.to_string());
    let browser = Daemon::start("browser", &mut browser);
    let log = browser.wait_for_log("\n");
    let seconds = serde_json::from_str(&log).unwrap_or_else(|_| panic!("the page failed: {log}"));
    (browser, seconds)
}

/// Reads a node and writes a ConfigMap in turn, ten times a second, and times each request.
pub struct Probe {
    is_done: Arc<AtomicBool>,
    thread: JoinHandle<Vec<Option<Duration>>>,
}

/// What a [`Probe`] has measured.
pub struct Latency {
    /// The time within which 99% of the requests were answered, in seconds.
    pub p99: f64,
    pub slowest: f64,
}

impl Probe {
    pub fn start(kubeconfig: &Path, boards: u32) -> Self {
        let (is_done, mut api) = (Arc::new(AtomicBool::new(false)), Api::new(kubeconfig));
        let flag = is_done.clone();
        let maps = "/api/v1/namespaces/default/configmaps";
        let map = |number: usize| config_map("probe", &number.to_string());
        api.send(Method::POST, maps, Some(&map(0)));
        let thread = std::thread::spawn(move || {
            let mut samples = Vec::new();
            // Each request is timed from when it was due, so a stall counts for all that it delays.
            let mut due = Instant::now();
            while !flag.load(Ordering::Relaxed) {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                let answer = match samples.len() {
                    n if n % 2 == 0 => {
                        let path = format!("/api/v1/nodes/sim-{}", n * 7919 % boards as usize);
                        api.send(Method::GET, &path, None)
                    }
                    n => api.send(Method::PUT, &format!("{maps}/probe"), Some(&map(n))),
                };
                samples.push(answer.is_some().then(|| due.elapsed()));
                due = if answer.is_some() { due } else { Instant::now() }
                    + Duration::from_millis(100);
            }
            samples
        });
        Self { is_done, thread }
    }

    pub fn finish(self) -> Latency {
        self.is_done.store(true, Ordering::Relaxed);
        let samples = self.thread.join().expect("the probe does not panic");
        let mut times = Vec::from_iter(samples.into_iter().flatten());
        times.sort();
        Latency {
            p99: times[times.len() * 99 / 100].as_secs_f64(),
            slowest: times[times.len() - 1].as_secs_f64(),
        }
    }
}
