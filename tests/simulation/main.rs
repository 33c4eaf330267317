//! Runs the real logic of the master and the agent under random faults, in virtual time.
//!
//! `SEEDS=0..10000` chooses the seeds, and `SEEDS=7..8` replays one.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

mod applications;
mod board;
mod invariants;
mod workloads;
mod world;

use std::collections::BTreeSet;
use std::time::Duration;

use drupe_core::store::Store;
use drupe_model::{Key, Kind, Node, Pod};
use fastrand::Rng;
use serde_json::json;
use world::World;

#[test]
fn the_fleet_keeps_its_invariants_and_settles() {
    for_each_seed(simulate);
}

#[test]
fn applications_keep_their_invariants_and_finish() {
    for_each_seed(applications::simulate);
}

fn for_each_seed(simulate: fn(u64)) {
    let seeds = std::env::var("SEEDS").unwrap_or("0..80".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is as in 0..100");
    let fails = |seed: &u64| std::panic::catch_unwind(|| simulate(*seed)).is_err();
    let failed: Vec<_> =
        (first.parse().unwrap()..end.parse().unwrap()).filter(fails).take(5).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// What the operator does while the faults go on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    /// Changes nothing, so no container may stop.
    Absent,
    /// Applies versions that can start on no board, so no container may stop either.
    Mistaken,
    /// Applies versions that work, so every rollout must finish, even if one board never comes back.
    Careful,
    /// Applies any version, good or bad.
    Careless,
}

fn change_a_workload(world: &mut World, operator: Operator) {
    let (name, is_deletion) = (world.rng.choice(workloads::NAMES).unwrap(), world.rng.u8(..8) == 0);
    let version = if operator == Operator::Careless { workloads::any } else { workloads::good };
    let manifest = match world.rng.u8(..4) {
        0 => workloads::values(&mut world.rng),
        _ => version(name, &mut world.rng),
    };
    workloads::write(world, &manifest, is_deletion);
}

fn simulate(seed: u64) {
    use Operator::{Absent, Careful, Careless, Mistaken};
    let mut world = World::new(Rng::with_seed(seed));
    let operator = world.rng.choice([Absent, Mistaken, Careful, Careless]).unwrap();
    world.start_stopped();
    world.run_for(60);
    let mut unbroken =
        Vec::from_iter(workloads::NAMES.map(|name| workloads::good(name, &mut world.rng)));
    unbroken.retain(|_| world.rng.u8(..3) > 0);
    workloads::write(&mut world, &workloads::service(), false);
    unbroken.iter().for_each(|manifest| workloads::write(&mut world, manifest, false));
    world.rng.shuffle(&mut unbroken);
    match operator {
        Absent | Mistaken => {
            world.run_for(900);
            world.invariants.freeze();
        }
        // The last board dies, because only the first is sure to have an SSD.
        Careful if world.boards.len() > 1 => {
            world.run_for(60);
            world.dead = Some(world.boards.len() - 1);
            world.crash(world.dead);
            world.run_for(400);
        }
        Careful | Careless => {}
    }

    (world.loss, world.crashes) = (world.rng.u8(..30), world.rng.u8(..10));
    world.restarts = world.rng.choice([0, 2, 10, 30]).unwrap();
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
            // Two kills would fail the trial of a version that works.
            5 | 6 if operator == Careful => {}
            5 => {
                world.crash(Some(index));
                world.boards[index].1.kill_containers(usize::MAX, now);
            }
            6 => world.boards[index].1.kill_containers(1, now),
            7 => {
                world.skew = world.rng.choice([0, -1_800_000_000, -3600, 3600, 60_000_000]).unwrap()
            }
            _ if operator == Mistaken
                && let Some(manifest) = unbroken.pop() =>
            {
                let manifest = workloads::unstartable(manifest, &mut world.rng);
                workloads::write(&mut world, &manifest, false);
            }
            _ if matches!(operator, Careful | Careless) => change_a_workload(&mut world, operator),
            _ => {}
        }
        let seconds = world.rng.u64(..60);
        world.run_for(seconds);
        world.start_stopped();
    }

    (world.loss, world.crashes, world.restarts) = (0, 0, 0);
    world.run_for(3600);
    assert_settled(&mut world, matches!(operator, Absent | Careful));
}

/// Asserts that the fleet has converged. `all_work` says that every version works and fits.
fn assert_settled(world: &mut World, all_work: bool) {
    let (now, master) = (world.time(), world.master.as_mut().unwrap());
    let dead = world.dead.map(|index| &*world.boards[index].0);
    let is_bad = |pod: &&Pod| !pod.running_spec().containers[0].image.starts_with("good");
    for (name, board, _) in world.boards.iter().filter(|(name, ..)| Some(&**name) != dead) {
        assert!(master.store.find("", name).is_some_and(Node::is_ready), "{name} is not ready");
        let mut wanted: Vec<_> = master
            .store
            .pods_on(name)
            .filter(|pod| !is_bad(pod))
            .map(|pod| &pod.metadata.uid)
            .collect();
        // A version that has not passed its trial is not a fallback. It still keeps running until
        // the next version's image is pulled.
        let awaits_image = |uid: &String| {
            master.store.pods_on(name).any(|pod| {
                pod.metadata.uid == *uid
                    && pod.running_spec().containers[0].image.starts_with(board::MISSING)
                    && pod.status.rollout.revision != drupe_model::rollout::revision(&pod.metadata)
            })
        };
        let mut running: Vec<_> =
            board.running().map(|run| &run.pod).filter(|uid| !awaits_image(uid)).collect();
        wanted.sort();
        running.sort();
        assert_eq!(running, wanted, "on {name}");
    }
    let is_alive = |name: &str| Some(name) != dead;
    for (name, board, _) in world.boards.iter().filter(|(name, ..)| is_alive(name)) {
        assert_has_backends(name, board, &master.store);
    }
    let pods = Vec::from_iter(
        master.store.all::<Pod>().filter(|pod| dead.is_none() || pod.node() != dead),
    );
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
        let has_reason = progress.is_halted || progress.failed > 0 || some_wait;
        assert!(
            progress.is_done || (has_reason && !all_work),
            "{key} is stuck: {progress:?}\n{:#?}",
            statuses(&master.store)
        );
    }
}

/// Asserts that the board sends the Service's traffic to exactly the ready pods on other boards.
fn assert_has_backends(name: &str, board: &board::Board, store: &Store) {
    let service = store.find("default", "web").unwrap();
    let ready = store.pods_selected_by(service).filter(|pod| pod.ready_since().is_some());
    let (own, others): (Vec<_>, Vec<_>) = ready.partition(|pod| pod.node() == Some(name));
    let wanted = BTreeSet::from_iter(others.iter().map(|pod| pod.status.addresses[0].ip.unwrap()));
    let endpoints = board.service().unwrap().endpoints;
    let remote = endpoints.iter().filter(|it| it.local_pod.is_empty()).map(|it| it.address);
    // With no ready pod at all, a board keeps those on a silent board as its last resort.
    if !own.is_empty() || !others.is_empty() {
        assert_eq!(BTreeSet::from_iter(remote), wanted, "the backends of {name}");
    }
}

/// Describes each pod, for the message of a failed assertion.
fn statuses(store: &Store) -> Vec<String> {
    let line =
        |pod: &Pod| format!("{} {}: {}", pod.metadata.name, pod.revision(), json!(pod.status));
    store.all::<Pod>().map(line).collect()
}
