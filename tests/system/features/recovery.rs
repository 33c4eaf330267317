//! What survives the death of the master, the agent and the runtime.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::prelude::*;

#[test]
fn a_killed_master_restarts_no_container() {
    sandboxed!();
    let (_agent, first, runtime) = &mut one_board(Flavour::Podman);
    apply(&deployment("app", 3, json!({})));
    drupe("label node pi site=barn").succeeds();
    wait_for_pods("app", &["Running"; 3]);
    let (containers, pods) = (runtime.starts(), column("pods", 0));

    first.end(Signal::SIGKILL);
    let _second = master();
    assert_eq!(get("node pi")["metadata"]["labels"]["site"], "barn");
    wait_for_pods("app", &["Running"; 3]);
    assert_eq!((runtime.starts(), column("pods", 0)), (containers, pods));
}

#[test]
fn a_master_killed_under_writes_loses_nothing_that_it_acknowledged() {
    sandboxed!();
    let (tried, mut acknowledged) = (AtomicUsize::new(0), Vec::new());
    for round in 1..=5 {
        let mut master = master();
        let write_until_refused = || {
            let attempts = std::iter::repeat_with(|| {
                let name = format!("app-{}", tried.fetch_add(1, Ordering::Relaxed));
                let file = sandbox::write(&name, deployment(&name, 1, json!({})).to_string());
                drupe("apply -f").arg(file).outcome().0.then_some(name)
            });
            attempts.map_while(|name| name).collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            let writers = [(); 4].map(|()| scope.spawn(write_until_refused));
            eventually(|| tried.load(Ordering::Relaxed), |tried| *tried >= round * 30);
            master.end(Signal::SIGKILL);
            acknowledged.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
    }

    let _master = master();
    let stored = column("deployments", 0);
    assert!(acknowledged.len() > 100 && acknowledged.iter().all(|name| stored.contains(name)));
    assert_eq!(column("pods", 0).len(), stored.len(), "each has its one pod");
}

#[test]
fn a_board_starts_its_assignment_with_no_master_even_from_a_damaged_file() {
    sandboxed!();
    let (first, master, runtime) = &mut one_board(Flavour::Podman);
    apply(&deployment("app", 2, json!({})));
    wait_for_pods("app", &["Running"; 2]);

    // This leaves the board as a power cut would: nothing runs, and a file is empty.
    master.end(Signal::SIGKILL);
    first.end(Signal::SIGKILL);
    runtime.run("kill --all");
    sandbox::write("pi/assignment", "");

    let mut second = agent("pi", "");
    second.wait_for_log("using its second copy");
    let running = eventually(|| runtime.running(), |ids| ids.len() == 2);

    // With both copies damaged, the agent cannot know what to run, so it must leave the containers alone.
    second.end(Signal::SIGKILL);
    sandbox::write("pi/assignment", "x");
    sandbox::write("pi/assignment.copy", "x");
    let third = agent("pi", "");
    third.wait_for_log("every container stays as it is");
    let _master = drupe_harness::fleet::master();
    wait_for_pods("app", &["Running"; 2]);
    assert_eq!(runtime.running(), running);
    assert_has(&drupe("describe node pi").succeeds(), "the card may be failing");
}

/// Podman syncs its records, but the files that they describe can be empty after a power cut.
#[test]
fn a_damaged_container_is_replaced_and_a_damaged_image_is_pulled_again() {
    sandboxed!();
    let (pi, _master, runtime) = &mut one_board(Flavour::Podman);
    let (_registry, image) = (registry(json!({ "addr": REGISTRY })), format!("{REGISTRY}/app:1"));
    runtime.publish(IMAGE, &image);
    runtime.run("rmi --all");
    apply(&daemon_set("app", json!({ "containers": { "image": image } })));
    for (files, pulls) in [("lower", 0), ("lower link", 1)] {
        let before = eventually(|| runtime.running(), |ids| ids.len() == 1);
        pi.end(Signal::SIGKILL);
        runtime.run("stop --all");
        sh(&format!("for name in {files}; do truncate --size 0 podman/root/overlay/*/$name; done"));
        assert!(!Flavour::Podman.cli(&format!("inspect {}", before[0])).outcome().0);
        *pi = agent("pi", "");
        eventually(|| runtime.running(), |ids| ids.len() == 1 && *ids != before);
        wait_for_pods("app", &["Running"]);
        assert_eq!(pi.log().matches("Pulled image").count(), pulls);
    }
}

#[test]
fn a_container_that_a_power_cut_left_half_made_is_replaced() {
    sandboxed!();
    let (pi, _master, runtime) = &mut one_board(Flavour::Podman);
    apply(&pod("app", json!({})));
    let before = eventually(|| runtime.running(), |ids| ids.len() == 1);
    pi.end(Signal::SIGKILL);
    runtime.run("stop --all");
    runtime.daemon.end(Signal::SIGKILL);
    // The container's files stay, but Podman's database no longer lists it.
    sh("rm -rf podman/root/libpod podman/root/db.sql");
    runtime.resume();
    agent("pi", "").wait_for_log("is already in use");
    *pi = agent("pi", "");
    eventually(|| runtime.running(), |ids| ids.len() == 1 && *ids != before);
}

#[test]
fn a_board_that_was_away_catches_up() {
    sandboxed!();
    let (first, _master, runtime) = &mut one_board(Flavour::Podman);
    for name in ["kept", "deleted", "forgotten"] {
        apply(&pod(name, json!({})));
        wait_for_pods(name, &["Running"]);
    }
    first.end(Signal::SIGKILL);
    drupe("delete pod deleted --wait=false").succeeds();
    drupe("delete pod forgotten --force").succeeds();
    eventually_eq(|| column("pods", 2), ["Terminating", "NodeNotReady"]);

    let _second = agent("pi", "");
    eventually_eq(|| column("pods", 2), ["Running"]);
    eventually(
        || runtime.list("ps --all --format {{.Names}}"),
        |names| names.lines().count() == 1 && names.contains("kept"),
    );
}

#[test]
fn a_stopped_runtime_is_reported_and_waited_for() {
    sandboxed!();
    let (_agent, _master, runtime) = &mut one_board(Flavour::Podman);
    apply(&pod("app", json!({})));
    wait_for_pods("app", &["Running"]);
    let before = runtime.starts();

    runtime.daemon.end(Signal::SIGKILL);
    wait_for_node("pi", "NotReady");
    assert_has(&drupe("describe node pi").succeeds(), "cannot reach /run/podman/podman.sock");
    assert_eq!(column("pods", 1), ["0/1"]);
    runtime.resume();
    wait_for_node("pi", "Ready");
    assert_eq!(runtime.starts(), before);
}

#[test]
fn a_full_disk_on_the_board_is_reported_and_stops_no_workload() {
    sandboxed!();
    std::fs::create_dir(sandbox::path("pi")).unwrap();
    command("mount", "-t tmpfs -o size=256k tmpfs").arg(sandbox::path("pi")).succeeds();
    let _fleet = one_board(Flavour::Podman);
    let is_unwritable = || {
        get("node pi")["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|c| c["type"] == "StateUnwritable" && c["status"] == "True")
    };

    std::fs::write(sandbox::path("pi/filler"), vec![1; 1 << 20]).unwrap_err();
    apply(&pod("app", json!({})));
    wait_for_pods("app", &["Running"]);
    eventually_eq(is_unwritable, true);
    std::fs::remove_file(sandbox::path("pi/filler")).unwrap();
    eventually_eq(is_unwritable, false);
}

#[test]
fn a_damaged_store_is_refused_and_left_as_it_is() {
    sandboxed!();
    let mut first = master();
    apply(&deployment("precious", 1, json!({})));
    assert_has(&drupe("serve --data-dir master").fails(), "another master is using");
    // Even after an unclean stop, the master must not mistake a damaged last commit for an unfinished one.
    first.end(Signal::SIGKILL);

    let good = std::fs::read(sandbox::path("master/store.redb")).unwrap();
    let mut flipped = good.clone();
    (0..good.len()).filter(|&i| good[i..].starts_with(b"precious")).for_each(|i| flipped[i] ^= 1);
    for bad in [&[][..], &good[..good.len() / 2], &flipped] {
        sandbox::write("master/store.redb", bad);
        let mut next = Daemon::start("master", &mut drupe("serve --data-dir master"));
        assert!(!next.wait());
        assert_has(&next.log(), "if it is damaged, put back a copy");
        assert_eq!(std::fs::read(sandbox::path("master/store.redb")).unwrap().len(), bad.len());
    }
}
