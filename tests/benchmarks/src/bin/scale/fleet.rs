//! A master with a simulated fleet that runs the application.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use drupe_benchmarks::{on_disk, simulated_boards, time_until};
use drupe_harness::fleet::{drupe, kubectl, master_with};
use drupe_harness::process::{Daemon, Run};
use drupe_harness::sandbox::{self, shell};
use hyper::Method;

use crate::application::SETS;
use crate::clients::Api;

const BROKER_PORTS: [u16; 4] = [8884, 8885, 8886, 8887];

pub struct Fleet {
    pub size: u32,
    pub master: Daemon,
    pub boards: Daemon,
    pub brokers: Vec<Daemon>,
    flags: String,
    _disk: tempfile::TempDir,
}

pub fn kubeconfig() -> PathBuf {
    sandbox::path("master/admin.kubeconfig")
}

fn broker(port: u16) -> Daemon {
    drupe(&format!("broker --output-dir mosquitto-{port} --port {port}")).succeeds();
    // Simulated boards share connections, so each connection needs the topics of many.
    shell(&format!("sed -i 's/%u/+/' mosquitto-{port}/drupe.acl"));
    drupe_harness::mosquitto::start_from(&format!("mosquitto-{port}"))
}

/// Waits until each of these counts of each DaemonSet is at least `least`. Returns the seconds
/// since `start`.
pub fn wait_for_sets(sets: &[&str], counts: &[&str], least: u32, start: Instant) -> f64 {
    let mut api = Api::new(&kubeconfig());
    time_until(start, || {
        std::thread::sleep(Duration::from_millis(100));
        sets.iter().all(|name| {
            let path = format!("/apis/apps/v1/namespaces/default/daemonsets/{name}");
            api.send(Method::GET, &path, None).is_some_and(|set| {
                let has = |count: &&str| set["status"][count].as_u64() >= Some(least.into());
                set["status"]["observedGeneration"] == set["metadata"]["generation"]
                    && counts.iter().all(has)
            })
        })
    })
}

/// Waits until every pod of the application is ready.
pub fn wait_until_ready(boards: u32, start: Instant) -> f64 {
    wait_for_sets(&SETS, &["updatedNumberScheduled", "numberReady"], boards, start);
    let mut api = Api::new(&kubeconfig());
    time_until(start, || {
        ["collector", "cache"].iter().all(|name| {
            let path = format!("/apis/apps/v1/namespaces/default/deployments/{name}");
            let deployment = api.send(Method::GET, &path, None);
            deployment.is_some_and(|it| it["status"]["readyReplicas"] == it["spec"]["replicas"])
        })
    })
}

impl Fleet {
    /// Starts the master and the boards, and waits until all are Ready.
    pub fn start(size: u32, has_brokers: bool) -> Self {
        let ports = BROKER_PORTS.iter().filter(|_| has_brokers);
        let flags = match has_brokers {
            true => {
                ports.clone().map(|port| format!("--broker mqtts://127.0.0.1:{port} ")).collect()
            }
            false => "--mqtt 127.0.0.1:8883".to_owned(),
        };
        let (_disk, master) = (on_disk("master"), master_with(&flags));
        let brokers = ports.map(|port| broker(*port)).collect();
        let boards = simulated_boards(size);
        Self { size, master, boards, brokers, flags, _disk }
    }

    pub fn restart_master(&mut self) {
        self.master.end(nix::sys::signal::Signal::SIGKILL);
        self.master = master_with(&self.flags);
    }
}

/// Returns a digest of the name, restarts and node of every pod.
pub fn placement() -> [u8; 32] {
    let table = kubectl("get pods -o wide --no-headers --chunk-size 20000").succeeds();
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    drupe_wire::sha256(String::from_iter(rows.flat_map(|row| [row[0], row[3], row[6]])).as_bytes())
}
