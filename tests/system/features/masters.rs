//! Several masters on a real etcd. Each machine has one master and one etcd member.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use drupe_harness::control_plane::{Machine, etcd_flags, machines};
use drupe_harness::process::under;

use crate::mqtt_server::fill_with_boards;
use crate::prelude::*;

/// Points the default kubeconfig at this machine's master.
fn prefer(machine: &Machine) {
    machine.wait();
    sh(&format!("mkdir -p master; cp {}.kubeconfig master/admin.kubeconfig", machine.name));
}

fn start<const COUNT: usize>() -> [Machine; COUNT] {
    let mut machines = machines();
    machines.iter_mut().for_each(Machine::start_master);
    machines.iter().for_each(prefer);
    machines
}

fn leader(machines: &[Machine]) -> usize {
    eventually(
        || Vec::from_iter((0..machines.len()).filter(|&i| machines[i].leads())),
        |all| all.len() == 1,
    )[0]
}

fn write(machine: &str, name: &str) -> bool {
    let manifest = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name } });
    let file = sandbox::write(&format!("{machine}.json"), manifest.to_string());
    let apply = drupe(&format!("--kubeconfig {machine}.kubeconfig apply -f {file}"));
    under(&mut command("timeout", "2"), &apply).outcome().0
}

/// Sets the flag when it is dropped, so that the writers stop even if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn the_leader_is_killed_paused_and_cut_off_under_writes_and_nothing_is_lost() {
    sandboxed!();
    let (mut machines, runtime) = (start::<3>(), Runtime::start(Flavour::Podman));
    let _agent = board("pi", "--keep-alive 5");
    apply(&pod("app", json!({})));
    wait_for_pods("app", &["Running"]);
    let (before, is_over, acknowledged) =
        (runtime.starts(), AtomicBool::new(false), Mutex::new(Vec::new()));

    std::thread::scope(|scope| {
        let _end = SetOnDrop(&is_over);
        for machine in ["m1", "m2", "m3"] {
            let (is_over, acknowledged) = (&is_over, &acknowledged);
            scope.spawn(move || {
                for name in (0..)
                    .map(|n| format!("{machine}-{n}"))
                    .take_while(|_| !is_over.load(Ordering::Relaxed))
                {
                    let start = Instant::now();
                    if write(machine, &name) {
                        acknowledged.lock().unwrap().push((name, start));
                    }
                    // This sleep only sets the rate of the writes.
                    std::thread::sleep(std::time::Duration::from_millis(200));
                }
            });
        }
        let resumes = |fault: &str| {
            let start = Instant::now();
            eventually_eq(
                || acknowledged.lock().unwrap().iter().any(|(_, begun)| *begun > start),
                true,
            );
            println!("figure: writes resume {:.1} s after {fault}", start.elapsed().as_secs_f32());
        };

        let killed = leader(&machines);
        machines[killed].master = None;
        resumes("the leader is killed");
        machines[killed].start_master();
        machines[killed].wait();

        let paused = machines[leader(&machines)].master.as_ref().unwrap();
        let terms = paused.log().matches("no longer the leader").count();
        paused.signal(Signal::SIGSTOP);
        resumes("the leader is paused");
        paused.signal(Signal::SIGCONT);
        eventually_eq(|| paused.log().matches("no longer the leader").count(), terms + 1);

        let cut = &machines[leader(&machines)];
        network::plug(&cut.name, false);
        resumes("the leader and its etcd member are cut off");
        eventually_eq(|| cut.leads(), false);
        network::plug(&cut.name, true);
        cut.wait();

        machines[..2].iter_mut().for_each(|machine| machine.etcd = None);
        eventually_eq(|| machines.iter().any(Machine::leads), false);
        assert!(!write("m3", "without-a-quorum"));
        machines[..2].iter_mut().for_each(Machine::start_etcd);
        resumes("the quorum is back");

        for machine in &mut machines {
            assert!(machine.master.take().unwrap().end(Signal::SIGTERM));
            machine.etcd = None;
            resumes("one machine is shut down");
            machine.start_etcd();
            machine.start_master();
            eventually(
                || machine.etcdctl("endpoint health").outcome(),
                |(succeeded, ..)| *succeeded,
            );
            machine.wait();
        }
    });

    wait_for_node("pi", "Ready");
    let stored = eventually(|| column("configmaps", 0), |names| !names.is_empty());
    let lost = Vec::from_iter(
        acknowledged.into_inner().unwrap().into_iter().filter(|(name, _)| !stored.contains(name)),
    );
    assert_eq!((lost, stored.contains(&"without-a-quorum".into())), (Vec::new(), false));
    assert_eq!(runtime.starts(), before);
    eventually_eq(|| exec("app", "echo through any master"), "through any master\n");
}

#[test]
fn two_of_five_may_be_down() {
    sandboxed!();
    let mut machines = start::<5>();
    assert!(eventually(|| write("m1", "before"), |written| *written));
    let first = leader(&machines);
    for index in [first, (first + 1) % 5] {
        (machines[index].master, machines[index].etcd) = (None, None);
    }
    for machine in machines.iter().filter(|machine| machine.master.is_some()) {
        eventually_eq(|| write(&machine.name, &machine.name), true);
        assert_has(&machine.drupe("get configmaps").succeeds(), "before");
    }
}

#[test]
fn a_former_leader_cannot_write_even_before_it_knows() {
    sandboxed!();
    let [machine] = &start::<1>();
    let master = machine.master.as_ref().unwrap();
    // The master's lease is still valid, so only etcd's refusal can stop its write.
    machine.etcdctl("del drupe/leader").succeeds();
    assert!(!write("m1", "fenced"));
    master.wait_for_log("etcd has refused its write");
    machine.wait();
    assert_eq!(column("configmaps", 0), [""; 0]);
}

#[test]
fn a_single_master_moves_to_etcd_and_its_boards_learn_of_masters_that_come_later() {
    sandboxed!();
    let ([first, second, third], runtime) = (&mut machines::<3>(), Runtime::start(Flavour::Podman));
    let alone = || network::inside("m1", &drupe("serve --data-dir m1"));
    first.master = Some(Daemon::start("alone", &mut alone()));
    prefer(first);
    let _agent = board("pi", "");
    kubectl("create secret generic door --from-literal code=hunter2").succeeds();
    apply(&pod(
        "app",
        json!({ "containers": { "envFrom": [{ "secretRef": { "name": "door" } }] } }),
    ));
    wait_for_pods("app", &["Running"]);
    let (before, migrate) =
        (runtime.starts(), || drupe(&format!("migrate --data-dir m1 {}", etcd_flags(3))));

    assert_has(&migrate().fails(), "another master is using");
    first.master = None;
    assert_has(&first.serve().fails(), "drupe migrate");
    migrate().succeeds();
    assert_has(&alone().fails(), "add --etcd");
    // A first start with the wrong key must leave nothing behind that blocks a start with the right key.
    sh("mv cluster.key right.key; openssl rand -hex 32 >cluster.key");
    assert_has(&first.serve().fails(), "the cluster key does not open");
    sh("mv right.key cluster.key");
    for machine in [&mut *first, second] {
        machine.start_master();
        machine.wait();
    }
    eventually(|| sh("cat pi/membership"), |known| known.contains("10.9.0.12:8883"));
    let dump = first.etcdctl("get --prefix drupe").succeeds();
    assert!(
        dump.contains("drupe/log/")
            && ["PRIVATE", "hunter2", "aHVudGVyMg"].iter().all(|secret| !dump.contains(secret))
    );

    (first.master, first.etcd) = (None, None);
    prefer(second);
    wait_for_node("pi", "Ready");
    assert_eq!((exec("app", "echo $code"), runtime.starts()), ("hunter2\n".into(), before));

    sh("openssl rand -hex 32 >cluster.key");
    assert_has(&third.serve().fails(), "the cluster key does not open");
}

#[test]
fn commits_beyond_etcds_limits_are_whole_and_its_log_does_not_grow() {
    sandboxed!();
    let [machine] = &mut start::<1>();
    let watch = Daemon::start("watch", &mut machine.etcdctl("watch --prefix drupe/log/"));
    // Random text cannot be compressed, so the pods of one commit are far more than one piece.
    let padding = sh("openssl rand -hex 60000");
    for replicas in [40, 0, 40, 0, 40] {
        let mut many = deployment("many", replicas, json!({}));
        many["spec"]["template"]["metadata"]["annotations"] = json!({ "padding": padding });
        apply(&many);
        eventually_eq(|| column("pods", 0).len(), replicas as usize);
    }
    // A piece has 256 KiB, and etcd refuses a request of over 1.5 MiB.
    watch.wait_for_log("/00006/");
    let names = column("pods", 0);
    eventually(
        || machine.etcdctl("get --prefix --keys-only drupe/log/").succeeds(),
        |keys| !keys.contains("drupe/log/00000000000000000001/"),
    );
    drupe("backup saved").succeeds();

    machine.master = None;
    machine.start_master();
    machine.wait();
    assert_eq!(column("pods", 0), names);

    machine.master.take().unwrap().end(Signal::SIGTERM);
    let restore = || drupe(&format!("restore saved {}", etcd_flags(1)));
    assert_has(&restore().fails(), "has a store already");
    machine.etcdctl("del --prefix drupe/").succeeds();
    restore().succeeds();
    machine.start_master();
    machine.wait();
    assert_eq!(column("pods", 0), names);
}

#[test]
fn plain_http_is_only_for_loopback() {
    sandboxed!();
    sh("echo a secret of some length >key; echo short >short");
    let serve = |url: &str, key: &str| {
        drupe(&format!("serve --data-dir master --etcd {url} --cluster-key-file {key}"))
    };
    assert_has(&serve("http://192.0.2.1:2379", "key").fails(), "only for loopback");
    assert_has(&serve("https://192.0.2.1", "key").fails(), "--etcd-ca");
    assert_has(&serve("http://127.0.0.1:2379", "short").fails(), "openssl rand");
    let master = Daemon::start("master", &mut serve("http://127.0.0.1:2379", "key"));
    master.wait_for_log("cannot use etcd");
    let _etcd = Daemon::start("etcd", &mut command("etcd", "--data-dir etcd"));
    eventually_eq(|| column("namespaces", 0), ["default", "kube-system"]);
}

#[test]
fn pushed_images_and_the_files_of_an_upgrade_outlive_the_leader() {
    sandboxed!();
    let (mut machines, _runtime) = (start::<3>(), Runtime::start(Flavour::Podman));
    drupe("release key").succeeds();
    let mut agent = board("pi", "--release-certificate release.pem");
    let arch = get("node pi")["metadata"]["labels"]["arch"].take();
    agent.end(Signal::SIGTERM);
    drupe_harness::builder::start();
    drupe_harness::builder::build("app", "COPY Dockerfile /pushed");
    let first = leader(&machines);
    let push = || drupe("push app --builder ./user-podman").outcome();
    let reference =
        eventually(push, |(succeeded, _, notes)| *succeeded && !notes.contains("warning")).1;
    drupe(&format!(
        "upgrade agent {} --watch=false",
        drupe_harness::release::of_script("exit 3", text(&arch), 2)
    ))
    .succeeds();

    machines[first].master = None;
    prefer(&machines[(first + 1) % 3]);
    let agent = drupe_harness::fleet::agent("pi", "--release-certificate release.pem");
    agent.wait_for_log("installing the upgrade");
    apply(&pod("app", json!({ "containers": { "image": reference.trim() } })));
    eventually(|| exec("app", "cat /pushed"), |text| text.starts_with("FROM"));
}

#[test]
fn a_follower_that_is_full_of_boards_refuses_more_and_still_answers() {
    sandboxed!();
    let [mut first, mut follower] = machines();
    first.start_master();
    first.wait();
    follower.start_master();
    follower.wait();
    let _boards = fill_with_boards(follower.master.as_ref().unwrap(), &follower.address);
    follower.drupe("get namespaces").succeeds();
}
