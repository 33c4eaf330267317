//! The real master and the agent's real decisions, under random faults, in virtual time.
//!
//! `SEEDS=0..10000` chooses the seeds, and `SEEDS=7..8` replays one.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

mod board;
mod judge;
mod world;

use std::time::Duration;

use drupe::admission;
use drupe::rights::Rights;
use drupe::store::Store;
use drupe_model::{Key, Kind, Node, Pod};
use drupe_tests::fleet::{daemon_set, deployment};
use fastrand::Rng;
use serde_json::json;
use world::World;

#[test]
fn the_fleet_keeps_its_promises_and_settles() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..60".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is as in 0..100");
    let fails = |seed: &u64| std::panic::catch_unwind(|| simulate(*seed)).is_err();
    let failed: Vec<_> =
        (first.parse().unwrap()..end.parse().unwrap()).filter(fails).take(5).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// Writes or deletes one of three workloads. In a calm run, every version works and fits.
fn change_a_workload(world: &mut World, is_calm: bool) {
    let (now, rng) = (world.time(), &mut world.rng);
    let Some(master) = &mut world.master else { return };
    let name = rng.choice(["web", "db", "each"]).unwrap();
    let image =
        format!("{}:{}", if is_calm || rng.u8(..5) > 0 { "good" } else { board::BAD }, rng.u8(..3));
    let cpu = format!("{}m", if is_calm { 10 } else { rng.choice([10, 100, 400]).unwrap() });
    let selector = if name == "db" { json!({ "ssd": "true" }) } else { json!({}) };
    let spec = json!({ "nodeSelector": selector, "containers": { "image": image, "resources": { "requests": { "cpu": cpu } } } });
    let mut manifest =
        if name == "each" { daemon_set(name, spec) } else { deployment(name, rng.u32(..5), spec) };
    manifest["metadata"]["namespace"] = json!("default");
    if name == "db" {
        manifest["spec"]["strategy"] = json!({ "type": "Recreate" });
    }
    let object = drupe_model::read(&manifest).unwrap().0;
    let (key, store) = (object.key(), &mut master.store);
    let written = if rng.u8(..8) == 0 {
        admission::delete(store, &key, None, now.wall);
        None
    } else {
        let old = store.get(&key).cloned();
        let admitted = admission::admit(
            store,
            &Rights::admin(),
            old.as_ref(),
            object,
            now.wall,
            &mut Vec::new(),
        );
        Some(store.put(admitted.unwrap()))
    };
    if world.commit() {
        world.judge.written.insert(key, written);
    }
}

fn simulate(seed: u64) {
    let mut world = World::new(Rng::with_seed(seed));
    let is_calm = world.rng.bool();
    world.revive();
    for _ in 0..4 {
        world.run_for(60);
        change_a_workload(&mut world, is_calm);
    }
    if is_calm {
        world.run_for(900);
        world.judge.freeze();
    }

    (world.loss, world.crashes) = (world.rng.u8(..30), world.rng.u8(..10));
    for _ in 0..30 {
        let (now, index) = (world.now, world.rng.usize(..world.boards.len()));
        let cut_until = Some(now + Duration::from_secs(world.rng.u64(1..900)));
        match world.rng.u8(..12) {
            0 | 1 => world.boards[index].2.cut_until = cut_until,
            2 if world.rng.bool() => {
                world.boards.iter_mut().for_each(|(.., link)| link.cut_until = cut_until)
            }
            3 => world.crash(None),
            4 => world.crash(Some(index)),
            5 => {
                world.crash(Some(index));
                world.boards[index].1.kill_containers(usize::MAX, now);
            }
            6 => world.boards[index].1.kill_containers(1, now),
            7 => {
                world.skew = world.rng.choice([0, -1_800_000_000, -3600, 3600, 60_000_000]).unwrap()
            }
            _ if !is_calm => change_a_workload(&mut world, false),
            _ => {}
        }
        let seconds = world.rng.u64(..60);
        world.run_for(seconds);
        world.revive();
    }

    (world.loss, world.crashes) = (0, 0);
    world.run_for(3600);
    assert_settled(&mut world, is_calm);
}

fn assert_settled(world: &mut World, is_calm: bool) {
    let (now, master) = (world.time(), world.master.as_mut().unwrap());
    assert!(master.store.all::<Node>().all(Node::is_ready), "a node is not ready");
    let is_bad = |pod: &&Pod| pod.running_spec().containers[0].image.starts_with(board::BAD);
    for (name, board, _) in &world.boards {
        let mut wanted: Vec<_> = master
            .store
            .pods_on(name)
            .filter(|pod| !is_bad(pod))
            .map(|pod| &pod.metadata.uid)
            .collect();
        let mut running: Vec<_> = board.running().map(|run| &run.pod).collect();
        wanted.sort();
        running.sort();
        assert_eq!(running, wanted, "on {name}");
    }
    let pods: Vec<_> = master.store.all::<Pod>().collect();
    assert!(pods.iter().all(|pod| pod.is_active()), "a pod is still being deleted");
    let (crash_loops, some_wait) =
        (pods.iter().any(is_bad), pods.iter().any(|pod| pod.node().is_none()));
    assert!(
        crash_loops || now.steady - world.last_message > Duration::from_secs(600),
        "the links are not quiet"
    );

    let workloads =
        [Kind::Deployment, Kind::DaemonSet].iter().flat_map(|kind| master.store.list(*kind, None));
    for key in workloads.map(|object| object.key()).collect::<Vec<Key>>() {
        let progress = master.progress(&key, now).unwrap();
        let has_excuse = progress.is_halted || progress.failed > 0 || some_wait;
        assert!(
            progress.is_done || (has_excuse && !is_calm),
            "{key} is stuck: {progress:?}\n{:#?}",
            statuses(&master.store)
        );
    }
}

/// What a failure shows of each pod.
fn statuses(store: &Store) -> Vec<String> {
    let line =
        |pod: &Pod| format!("{} {}: {}", pod.metadata.name, pod.revision(), json!(pod.status));
    store.all::<Pod>().map(line).collect()
}
