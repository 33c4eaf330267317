//! Kills the leader of three masters, under a fleet that runs the application.

use std::time::{Duration, Instant};

use drupe_benchmarks::{mib, simulated_boards};
use drupe_harness::control_plane::{Machine, machines};
use drupe_harness::eventually;
use drupe_harness::fleet::apply;
use drupe_harness::sandbox::shell;
use hyper::Method;
use serde_json::json;

use crate::application;
use crate::clients::Api;
use crate::fleet::{kubeconfig, placement, wait_for_sets, wait_until_ready};
use crate::report::Report;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn send_requests_to(machine: &Machine) {
    shell(&format!(
        "rm -rf master; mkdir master; cp {}.kubeconfig master/admin.kubeconfig",
        machine.name
    ));
}

pub fn run(size: u32, report: &mut Report) {
    println!("{size} boards with five pods each, and three masters on etcd");
    let mut all = machines::<3>();
    for machine in &mut all {
        machine.start_master();
        machine.wait();
    }
    let [leader, others @ ..] = &mut all;
    send_requests_to(leader);
    let _boards = simulated_boards(size);
    application::deploy(size);
    wait_until_ready(size, Instant::now());
    // The pods of a change are the largest, because each has its fallback.
    apply(&application::version("sensor", 2));
    wait_for_sets(&["sensor"], &["updatedNumberScheduled", "numberReady"], size, Instant::now());
    let (pods, master) = (placement(), leader.master.take().expect("it runs"));
    report.note("the leader's peak RSS, MiB", mib(master.pid(), "VmHWM"));

    let write = |api: &mut Api, name: &str| {
        let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "generateName": name } });
        api.send(Method::POST, MAPS, Some(&map))
    };
    let last = write(&mut Api::new(&kubeconfig()), "before-").expect("the leader takes a write");
    drop(master);
    let start = Instant::now();
    send_requests_to(&others[0]);
    let mut api = Api::new(&kubeconfig());
    while write(&mut api, "after-").is_none() {
        std::thread::sleep(Duration::from_millis(20));
    }
    report.figure(
        "the leader is killed; writes resume after, s",
        start.elapsed().as_secs_f64(),
        10.0,
    );
    report.note("  all are Ready after, s", wait_until_ready(size, start));
    let path = format!("{MAPS}/{}", last["metadata"]["name"].as_str().unwrap_or_default());
    eventually(|| api.send(Method::GET, &path, None), Option::is_some);
    assert!(placement() == pods, "pods were lost, evicted or restarted");
}
