//! A running fleet of the last release gets a new master, and then a new agent. `make test-upgrade` runs this.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::process::Command;
use std::time::{Duration, Instant};

use drupe_harness::fleet::*;
use drupe_harness::process::{Daemon, Run, command};
use drupe_harness::runtime::{Flavour, REGISTRY, Runtime, publish_version, registry};
use drupe_harness::sandbox::{self, shell};
use drupe_harness::{eventually, eventually_eq, release, sandboxed};
use nix::sys::signal::Signal;

const APP: &str = "127.0.0.1:5000/app:latest";

const MANIFESTS: &str = r#"
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: hunter2}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {type: NodePort, selector: {app: db}, ports: [{port: 80, targetPort: 8000, nodePort: 30080}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 0
      securityContext: {runAsUser: 1000, fsGroup: 2000}
      containers:
        - name: db
          image: APP
          command: [httpd, -f, -p, "8000", -h, /db]
          envFrom: [{secretRef: {name: key}}]
          readinessProbe: {exec: {command: ["true"]}, periodSeconds: 1}
          volumeMounts:
            - {name: data, mountPath: /db, subPath: db}
            - {name: data, mountPath: /logs, subPath: db/logs}
            - {name: scratch, mountPath: /scratch, subPath: part}
            - {name: memory, mountPath: /memory}
            - {name: key, mountPath: /key}
        - name: backup
          image: APP
          command: [sleep, infinity]
          volumeMounts: [{name: data, mountPath: /all}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: scratch, emptyDir: {}}
        - {name: memory, emptyDir: {medium: Memory}}
        - {name: key, secret: {secretName: key, defaultMode: 0400}}
"#;

const STACK: &str = r#"
services:
  hen:
    image: APP
    command: [sleep, infinity]
    stop_grace_period: 0s
    environment: {PASSWORD: "${PASSWORD:-hunter2}"}
    volumes: [named:/named, ./data:/data, ./conf:/conf, /anonymous]
volumes:
  named:
"#;

/// Each container, with the folders in which it keeps a file.
const FOLDERS: [(&str, &str); 3] = [
    ("deploy/db -c db", "db logs scratch"),
    ("deploy/db -c backup", "all"),
    ("ds/farm", "named data conf anonymous"),
];

/// Returns the same command, but with the program of the last release.
fn old(new: &Command) -> Command {
    let name = std::path::Path::new(new.get_program()).file_name().unwrap();
    let mut old = with_programs(sandbox::project("target/last-release/debug").join(name));
    old.args(new.get_args());
    old
}

fn page() -> String {
    command("curl", "--silent --max-time 2 127.0.0.1:30080/mark").outcome().1
}

/// Runs the step, and returns the longest time for which the Service gave no answer during it.
fn longest_silence<T: Send>(step: impl FnOnce() -> T + Send) -> (Duration, T) {
    std::thread::scope(|scope| {
        let (step, mut answered, mut longest) = (scope.spawn(step), None, Duration::ZERO);
        while !step.is_finished() || answered.is_some() {
            let asked = Instant::now();
            answered = if page() == "db\n" { None } else { answered.or(Some(asked)) };
            longest =
                longest.max(answered.map_or(Duration::ZERO, |since: Instant| since.elapsed()));
            assert!(longest < Duration::from_secs(60), "the Service no longer answers");
            std::thread::sleep(Duration::from_millis(50));
        }
        (longest, step.join().unwrap())
    })
}

#[track_caller]
fn assert_data_is_there() {
    for (container, folders) in FOLDERS {
        let read = format!("for it in {folders}; do cat /$it/mark; done | xargs; echo $V");
        eventually_eq(|| exec(container, &read), format!("{folders}\none\n"));
    }
    assert_eq!(exec("deploy/db -c db", "cat /key/key; echo \" $key\""), "hunter2 hunter2\n");
    assert_eq!(exec("ds/farm", "cat /conf/settings; echo $PASSWORD"), "shipped\nhunter2\n");
    eventually_eq(page, "db\n");
}

fn wait_for_rollouts() {
    for workload in ["deployment/db", "daemonset/farm"] {
        drupe(&format!("rollout status {workload} --timeout 120s")).succeeds();
    }
}

fn upgrade(flavour: Flavour) {
    let (runtime, _registry) =
        (Runtime::start(flavour), registry(serde_json::json!({ "addr": REGISTRY })));
    publish_version(APP, "one", "");
    drupe("release key").succeeds();
    let serve = drupe(&format!("serve --data-dir master --api {API} --mqtt 127.0.0.1:8883"));
    let mut old_master = Daemon::start("old-master", &mut old(&serve));
    let token =
        eventually(|| old(&drupe("token create")).outcome(), |(succeeded, ..)| *succeeded).1;
    let join = drupelet("pi", &format!("--token {token} --release-certificate release.pem"));
    let _agent = Daemon::start("pi", &mut old(&join));

    shell("mkdir -p farm/conf; echo shipped >farm/conf/settings");
    sandbox::write("farm/compose.yaml", STACK.replace("APP", APP));
    sandbox::write("db.yaml", MANIFESTS.replace("APP", APP));
    old(&drupe("apply -f db.yaml")).succeeds();
    old(&drupe("apply -f farm/compose.yaml --node-selector !spare")).succeeds();
    eventually_eq(|| column("pods", 1), ["2/2", "1/1"]);
    for (container, folders) in FOLDERS {
        assert_eq!(
            exec(container, &format!("for it in {folders}; do echo $it >/$it/mark; done")),
            ""
        );
    }
    assert_data_is_there();
    let before = runtime.starts();
    let page_at = |host: &str| exec("ds/farm", &format!("timeout 3 wget -qO- {host}/mark"));
    let former_address = eventually(
        || exec("ds/farm", "awk '/db.default/ { printf $1 }' /etc/hosts"),
        |it| !it.is_empty(),
    );
    eventually_eq(|| page_at(&former_address), "db\n");
    // The tag moves to a new image, which no step of the upgrade may start.
    publish_version(APP, "two", "");

    let (silence, _master) = longest_silence(|| {
        assert!(old_master.end(Signal::SIGTERM));
        let master = master();
        wait_for_node("pi", "Ready");
        wait_for_rollouts();
        master
    });
    assert_eq!((silence, runtime.starts()), (Duration::ZERO, before.clone()));
    assert_eq!(page_at("db"), "db\n");
    assert_data_is_there();

    command("strip", "-o drupelet").arg(drupelet("", "").get_program()).succeeds();
    let signed = release::of_agent(&sandbox::path("drupelet"), 9, "release");
    let (silence, _) = longest_silence(|| {
        drupe(&format!("upgrade agent {signed} --trial 24s --timeout 180s")).succeeds()
    });
    println!(
        "figure: on {flavour:?}, the Service was silent for {silence:.1?} while the agent was replaced"
    );
    wait_for_rollouts();
    eventually_eq(
        || exec("deploy/db -c backup", "cat /all/db/mark /all/db/logs/mark"),
        "db\nlogs\n",
    );
    assert_eq!(exec("deploy/db -c db", "stat -c '%g %a' /key/key"), "2000 440\n");
    assert_eq!(runtime.starts(), before);
    // The running containers are now on the network, and a program that remembers the Service's
    // former address still reaches it.
    drupe("reach daemonset/farm db").succeeds();
    assert_eq!([page_at("db"), page_at(&former_address)], ["db\n"; 2]);
    assert_data_is_there();

    runtime.run(&format!("kill {}", runtime.running().join(" ")));
    eventually(
        || runtime.running(),
        // The Service's pause container is no longer needed.
        |now| now.len() + 1 >= before.len() && before.iter().all(|(id, _)| !now.contains(id)),
    );
    assert_data_is_there();
    publish_version(APP, "one", "");
    drupe("apply -f farm/compose.yaml").succeeds();
    wait_for_rollouts();
    assert_eq!(column("daemonsets", 6), ["!spare"]);
    assert_data_is_there();
    drupe("rollout undo daemonset/farm").succeeds();
    wait_for_rollouts();
    assert_data_is_there();
    // The data has moved out of the old volumes, so removing them must lose nothing.
    runtime.run("volume prune --force");
    assert_data_is_there();
}

#[test]
fn on_podman() {
    sandboxed!();
    upgrade(Flavour::Podman);
}

#[test]
fn on_docker() {
    sandboxed!();
    upgrade(Flavour::Docker);
}

#[test]
fn a_board_that_cannot_join_the_network_goes_back_and_keeps_its_services() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    drupe("release key").succeeds();
    let join = drupelet("pi", &format!("--token {} --release-certificate release.pem", token("")));
    let _agent =
        Daemon::start("pi", old(&join).env("PATH", sandbox::path_with_fake("nft", "exit 1")));
    let serve = script("echo db >/tmp/mark; httpd -p 8000 -h /tmp");
    apply(&deployment("db", 1, serde_json::json!({ "containers": { "command": serve } })));
    apply_text(MANIFESTS.split("---").nth(2).unwrap());
    eventually_eq(page, "db\n");

    command("strip", "-o drupelet").arg(drupelet("", "").get_program()).succeeds();
    let signed = release::of_agent(&sandbox::path("drupelet"), 9, "release");
    drupe(&format!("upgrade agent {signed} --trial 24s --timeout 180s")).fails();
    eventually_eq(page, "db\n");
}
