//! StatefulSets, Jobs, CronJobs, an autoscaler, priorities and a quota, under the same faults.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drupe_core::store::Store;
use drupe_harness::fleet::deployment;
use drupe_model::{
    CronJob, Deployment, Job, Key, Kind, Pod, PodDisruptionBudget, ResourceQuota, StatefulSet,
};
use drupe_wire::report::{ContainerUsage, Usage};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::board::TASK;
use crate::workloads::write;
use crate::world::World;

const MAX_PODS: usize = 60;
const COMPLETIONS: u32 = 4;
const CRON_MINUTES: u32 = 10;

fn object(kind: Kind, name: &str, spec: Value) -> Value {
    let mut object = json!({ "apiVersion": kind.api_version(), "kind": kind.name(), "metadata": { "name": name, "namespace": "default" } });
    object["spec"] = spec;
    object
}

fn workload(kind: Kind, name: &str, replicas: u32, version: u8, mut spec: Value) -> Value {
    spec["containers"]["image"] = json!(format!("good:{version}"));
    object(kind, name, deployment(name, replicas, spec)["spec"].take())
}

fn database(rng: &mut Rng) -> Value {
    workload(Kind::StatefulSet, "db", rng.u32(1..4), rng.u8(..3), json!({ "containers": {} }))
}

/// Its pods take more than half of a board, as those of `batch` do.
fn urgent(rng: &mut Rng) -> Value {
    let spec = json!({ "priorityClassName": "system-cluster-critical", "containers": { "resources": { "requests": { "cpu": "600m" } } } });
    workload(Kind::Deployment, "urgent", rng.u32(..2), 0, spec)
}

fn task(name: &str, mut spec: Value) -> Value {
    spec["template"] = json!({ "spec": { "restartPolicy": "Never", "containers": [{ "name": "c", "image": format!("{TASK}:{name}") }] } });
    spec
}

fn manifests(rng: &mut Rng) -> [Value; 11] {
    let every = |spec| json!({ "schedule": format!("*/{CRON_MINUTES} * * * *"), "concurrencyPolicy": "Forbid", "jobTemplate": { "spec": spec } });
    let requesting = |cpu| json!({ "containers": { "resources": { "requests": { "cpu": cpu } } } });
    [
        object(Kind::ResourceQuota, "all", json!({ "hard": { "pods": MAX_PODS } })),
        database(rng),
        object(
            Kind::PodDisruptionBudget,
            "db",
            json!({ "maxUnavailable": 1, "selector": { "matchLabels": { "app": "db" } } }),
        ),
        workload(Kind::Deployment, "batch", 5, 0, requesting("600m")),
        urgent(rng),
        workload(Kind::Deployment, "web", 1, 0, requesting("10m")),
        object(
            Kind::HorizontalPodAutoscaler,
            "web",
            json!({ "scaleTargetRef": { "kind": "Deployment", "name": "web" }, "maxReplicas": 6 }),
        ),
        object(
            Kind::Job,
            "some",
            task(
                "some",
                json!({ "completions": COMPLETIONS, "parallelism": 2, "backoffLimit": 99 }),
            ),
        ),
        object(Kind::Job, "each", task("each", json!({ "completionMode": "EachBoard" }))),
        object(Kind::CronJob, "central", every(task("central", json!({})))),
        object(
            Kind::CronJob,
            "local",
            every(task("local", json!({ "completionMode": "EachBoard" }))),
        ),
    ]
}

/// Lets the pods of `web` share this many millicores, for one round of measurements.
fn measure(world: &mut World, millis: u64) {
    let Some(master) = &mut world.master else { return };
    let pods = Vec::from_iter(
        master
            .store
            .all::<Pod>()
            .filter(|pod| pod.is_active() && pod.metadata.name.starts_with("web")),
    );
    let share = |pod: &&Pod| ContainerUsage {
        pod: pod.metadata.uid.to_string(),
        name: "main".into(),
        cpu_millis: millis / pods.len() as u64,
        memory_bytes: 0,
    };
    let usage = Usage { containers: pods.iter().map(share).collect(), ..Usage::default() };
    master.set_usage(
        master.boards_to_measure().into_iter().map(|board| (board, usage.clone())).collect(),
    );
}

/// Checks what must hold at any time. `names` remembers the name of each pod of the StatefulSet.
fn check(world: &World, names: &mut BTreeMap<String, String>) {
    if let Some(store) = world.master.as_ref().map(|it| &it.store) {
        let members =
            store.all::<Pod>().filter(|pod| pod.metadata.is_controlled_by(Kind::StatefulSet));
        names.extend(
            members.map(|pod| (pod.metadata.uid.to_string(), pod.metadata.name.to_string())),
        );
        let charged = store
            .all::<Pod>()
            .filter(|pod| !(pod.is_finished() || pod.metadata.is_deleted() && pod.is_unknown()))
            .count();
        assert_eq!(
            store.find::<ResourceQuota>("default", "all").unwrap().status.used["pods"].to_string(),
            charged.to_string()
        );
    }
    let (mut seen, running) =
        (BTreeSet::new(), world.boards.iter().flat_map(|(_, board, _)| board.running()));
    assert!(
        running.filter_map(|run| names.get(&run.pod)).all(|name| seen.insert(name)),
        "two pods have one identity"
    );
}

pub fn simulate(seed: u64) {
    let (mut world, mut names) = (World::new(Rng::with_seed(seed)), BTreeMap::new());
    world.start_stopped();
    world.run_for(60);
    manifests(&mut world.rng).iter().for_each(|manifest| write(&mut world, manifest, false));
    // The autoscaler changes this one.
    world.invariants.written.remove(&Key::new(Kind::Deployment, "default", "web"));
    let start = world.time().wall;
    (world.loss, world.crashes, world.restarts) =
        (world.rng.u8(..30), world.rng.u8(..10), world.rng.choice([0, 2, 10]).unwrap());
    for _ in 0..40 {
        let (now, index) = (world.now, world.rng.usize(..world.boards.len()));
        match world.rng.u8(..8) {
            0 | 1 => {
                world.boards[index].2.cut_until =
                    Some(now + Duration::from_secs(world.rng.u64(1..900)))
            }
            2 => world.crash(None),
            3 => world.crash(Some(index)),
            4 => world.boards[index].1.kill_containers(1, now),
            choice => {
                let manifest = if choice == 5 { urgent } else { database }(&mut world.rng);
                write(&mut world, &manifest, false);
            }
        }
        let (load, seconds) = (world.rng.u64(..200), world.rng.u64(1..60));
        measure(&mut world, load);
        world.run_for(seconds);
        check(&world, &mut names);
        world.start_stopped();
    }
    (world.loss, world.crashes, world.restarts) = (0, 0, 0);
    world.run_for(1800);
    for _ in 0..30 {
        measure(&mut world, 24);
        world.run_for(15);
    }
    // End between two starts of the CronJobs.
    let period = i64::from(CRON_MINUTES) * 60;
    world.run_for((period + period / 2 - world.time().wall.0 % period).unsigned_abs());
    check(&world, &mut names);
    let starts = usize::try_from(world.time().wall.0 / period - start.0 / period).unwrap();
    for (name, board, _) in &world.boards {
        let count =
            |task: &str| board.completed.iter().filter(|image| image.ends_with(task)).count();
        assert_eq!(count("each"), 1, "on {name}");
        // A board may get its pod only after the first starts, and then makes up for one of them.
        assert!(
            (3..=starts).contains(&count("local")),
            "{name} has made {} of {starts} runs",
            count("local")
        );
    }
    assert_finished(&world.master.as_ref().unwrap().store, world.boards.len());
}

fn assert_finished(store: &Store, boards: usize) {
    let succeeded = |name| {
        store
            .find::<Job>("default", name)
            .filter(|job| job.status.completion_time.is_some())
            .map(|job| job.status.succeeded as usize)
    };
    assert_eq!([succeeded("some"), succeeded("each")], [Some(COMPLETIONS as usize), Some(boards)]);
    let [central, local] =
        ["central", "local"].map(|name| &store.find::<CronJob>("default", name).unwrap().status);
    assert_eq!(
        (central.last_schedule_time, local.boards.as_ref().unwrap().succeeded as usize),
        (local.last_schedule_time, boards)
    );
    let db = store.find::<StatefulSet>("default", "db").unwrap();
    assert_eq!(
        [Some(db.status.ready_replicas), Some(db.status.updated_replicas)],
        [db.spec.replicas; 2]
    );
    assert_eq!(
        store.find::<PodDisruptionBudget>("default", "db").unwrap().status.disruptions_allowed,
        1
    );
    let [urgent, batch, web] =
        ["urgent", "batch", "web"].map(|name| store.find::<Deployment>("default", name).unwrap());
    assert_eq!(Some(urgent.status.ready_replicas), urgent.spec.replicas);
    assert_eq!(
        ((urgent.status.ready_replicas + batch.status.ready_replicas) as usize, web.spec.replicas),
        (boards, Some(3))
    );
}
