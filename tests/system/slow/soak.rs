//! Long runs of real faults. `make test-soak` runs them.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use drupe_harness::fleet::*;
use drupe_harness::process::{Daemon, Run};
use drupe_harness::runtime::{Flavour, REGISTRY, Runtime, registry};
use drupe_harness::sandbox::shell;
use drupe_harness::{TIMEOUT_SECONDS, eventually_eq, sandboxed};
use serde_json::json;

#[test]
fn two_hundred_kills_under_writes_lose_nothing_and_restart_nothing() {
    sandboxed!();
    let (runtime, mut running_master) = (Runtime::start(Flavour::Podman), Some(master()));
    let mut running_agent = Some(board("pi", ""));
    kubectl("create configmap count --from-literal n=0").succeeds();
    let mounts = json!({ "volumeMounts": [{ "name": "v", "mountPath": "/v" }] });
    apply(&pod(
        "app",
        json!({ "containers": mounts, "volumes": [{ "name": "v", "configMap": { "name": "count" } }] }),
    ));
    wait_for_pods("app", &["Running"]);
    let (before, is_over, mut rng) =
        (runtime.starts(), AtomicBool::new(false), fastrand::Rng::with_seed(1));

    // Each write adds a key, so the board must write to its disk too.
    let write = || {
        let numbers = (0..).take_while(|_| !is_over.load(Ordering::Relaxed));
        let is_acknowledged = |n: &u32| {
            kubectl(&format!(r#"patch configmap count -p {{"data":{{"{}":"{n}"}}}}"#, n % 200))
                .outcome()
                .0
        };
        numbers.filter(is_acknowledged).collect::<Vec<_>>()
    };
    let acknowledged = std::thread::scope(|scope| {
        let writer = scope.spawn(write);
        for _ in 0..200 {
            // This sleep only makes the moment of the kill random.
            std::thread::sleep(Duration::from_millis(rng.u64(..1500)));
            if rng.u8(..3) == 0 {
                drop(running_master.take());
                running_master = Some(master());
            } else {
                drop(running_agent.take());
                running_agent = Some(agent("pi", ""));
            }
        }
        is_over.store(true, Ordering::Relaxed);
        writer.join().unwrap()
    });

    let stored = |key: u32| {
        get("configmap count")["data"][key.to_string()].as_str().unwrap().parse::<u32>().unwrap()
    };
    assert!(acknowledged.len() > 200 && acknowledged.iter().all(|n| stored(n % 200) >= *n));
    let key = acknowledged.last().unwrap() % 200;
    eventually_eq(|| exec("app", &format!("cat /v/{key}")), stored(key).to_string());
    assert_eq!(runtime.starts(), before);
    println!("figure: {} writes acknowledged among 200 kills", acknowledged.len());
}

fn private_kib(daemon: &Daemon) -> u64 {
    let script = format!("awk '/RssAnon/ {{ print $2 }}' /proc/{}/status", daemon.pid());
    shell(&script).trim().parse().unwrap()
}

/// The pods need a Secret that does not exist. So the agent handles each pod but starts no
/// container, which keeps the test quick.
#[test]
fn memory_stays_flat_over_ten_thousand_pod_changes_and_a_thousand_reconnects() {
    sandboxed!();
    let (_runtime, master) = (Runtime::start(Flavour::Podman), master());
    let agent = board("pi", "");
    let (spec, mut sizes) =
        (json!({ "containers": { "envFrom": [{ "secretRef": { "name": "none" } }] } }), Vec::new());
    for round in 0..100 {
        apply(&deployment("churn", 50, spec.clone()));
        wait_for_pods("churn", &["CreateContainerConfigError"; 50]);
        apply(&deployment("churn", 0, spec.clone()));
        wait_for_pods("churn", &[]);
        for turn in 0..10 {
            drupe(&format!("node keep-alive pi {}", 40 + turn)).succeeds();
            eventually_eq(|| agent.log().matches("connected to").count(), 2 + round * 10 + turn);
            wait_for_node("pi", "Ready");
        }
        sizes.push([&agent, &master].map(private_kib));
    }
    // By halfway, the master's events and watch history are full.
    let (half, end) = (sizes[49], sizes[99]);
    println!(
        "figure: private KiB of agent and master: {:?} at first, {half:?} halfway, {end:?} at the end",
        sizes[0]
    );
    assert!(end[0] < half[0] + 512 && end[1] < half[1] + 4096);
}

/// Starts a proxy on the registry's address, which forwards 1 KiB of each answer a second.
fn throttle(to: &'static str) {
    let listener = TcpListener::bind(REGISTRY).unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming() {
            let (mut client, mut server) = (client.unwrap(), TcpStream::connect(to).unwrap());
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            std::thread::spawn(move || {
                let mut piece = [0; 1024];
                while let Ok(length @ 1..) = server.read(&mut piece)
                    && client.write_all(&piece[..length]).is_ok()
                {
                    std::thread::sleep(Duration::from_secs(1));
                }
            });
        }
    });
}

fn a_pull_of_twenty_minutes_ends_while_the_old_version_runs(flavour: Flavour) {
    let (runtime, _master) = (Runtime::start(flavour), master());
    let (agent, image) = (board("pi", ""), format!("{REGISTRY}/app:2"));
    let quick = registry(json!({ "addr": REGISTRY }));
    shell("head -c 300k /dev/urandom >bulk; tar -rf busybox.tar bulk");
    runtime.run("import busybox.tar localhost/new");
    runtime.publish("localhost/new", &image);
    drop(quick);
    let _slow = (registry(json!({ "addr": "127.0.0.1:5001" })), throttle("127.0.0.1:5001"));
    apply(&daemon_set("app", json!({})));
    wait_for_pods("app", &["Running"]);
    let (before, start) = (runtime.running(), Instant::now());

    TIMEOUT_SECONDS.store(2400, Ordering::Relaxed);
    apply(&daemon_set(
        "app",
        json!({ "containers": { "image": image, "command": script("echo new") } }),
    ));
    let has_pulled = || {
        let (running, has_pulled) = (runtime.running(), agent.log().contains("Pulled image"));
        assert!(has_pulled || running == before, "the old version has stopped");
        has_pulled
    };
    eventually_eq(has_pulled, true);
    let minutes = start.elapsed().as_secs() / 60;
    eventually_eq(|| logs("daemonset/app"), "new\n");
    assert!(minutes >= 20, "it took only {minutes} minutes");
    assert_eq!(agent.log().matches("Pulling image").count(), 1);
    println!("figure: a pull of {minutes} minutes on {flavour:?}");
}

#[test]
fn a_slow_pull_on_podman() {
    sandboxed!();
    a_pull_of_twenty_minutes_ends_while_the_old_version_runs(Flavour::Podman);
}

#[test]
fn a_slow_pull_on_docker() {
    sandboxed!();
    a_pull_of_twenty_minutes_ends_while_the_old_version_runs(Flavour::Docker);
}
