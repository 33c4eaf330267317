//! The workloads of a simulated fleet, and the versions that they are given.

use drupe_core::admission;
use drupe_core::authorization::Permissions;
use drupe_harness::fleet::{daemon_set, deployment};
use drupe_model::{Key, Object};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::board::{BAD, MISSING};
use crate::world::World;

pub const NAMES: [&str; 6] = ["web", "slim", "db", "each", "staged", "surging"];

/// Returns the Service in front of the workload `web`.
pub fn service() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": "web", "namespace": "default" },
        "spec": { "selector": { "app": "web" }, "ports": [{ "port": 80 }] },
    })
}

/// Returns a version that works and fits on the boards.
pub fn good(name: &str, rng: &mut Rng) -> Value {
    let selector =
        if name == "db" || rng.u8(..3) == 0 { json!({ "ssd": "true" }) } else { json!({}) };
    let container = json!({ "image": format!("good:{}", rng.u8(..3)), "resources": { "requests": { "cpu": "10m" } } });
    let spec = json!({ "nodeSelector": selector, "containers": container });
    let pace = |surge, unavailable| json!({ "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } });
    let is_daemon = matches!(name, "each" | "staged" | "surging");
    let mut manifest =
        if is_daemon { daemon_set(name, spec) } else { deployment(name, rng.u32(..5), spec) };
    manifest["metadata"]["namespace"] = json!("default");
    match name {
        "slim" => manifest["spec"]["strategy"] = pace(0, 1),
        "db" => manifest["spec"]["strategy"] = json!({ "type": "Recreate" }),
        "staged" => {
            manifest["metadata"]["annotations"] =
                json!({ "drupe.io/stages": "ssd=true; wait 1m; 50%" })
        }
        "surging" => manifest["spec"]["updateStrategy"] = pace(1, 0),
        _ => {}
    }
    manifest
}

/// Returns an Override for one of the DaemonSets.
pub fn values(rng: &mut Rng) -> Value {
    let (set, selector) =
        (NAMES[rng.usize(3..NAMES.len())], rng.choice([json!({}), json!({ "ssd": "true" })]));
    json!({
        "apiVersion": "drupe.io/v1", "kind": "Override", "metadata": { "name": set, "namespace": "default" },
        "spec": { "daemonSet": set, "nodeSelector": { "matchLabels": selector }, "env": { "A": rng.u8(..3).to_string() } },
    })
}

/// Adds a mistake to the version, so that it can start on no board.
pub fn unstartable(mut manifest: Value, rng: &mut Rng) -> Value {
    let spec = &mut manifest["spec"]["template"]["spec"];
    match rng.u8(..3) {
        0 => spec["nodeSelector"] = json!({ "sdd": "true" }),
        1 => spec["containers"][0]["resources"]["requests"]["cpu"] = json!("5"),
        _ => spec["containers"][0]["image"] = json!(format!("{MISSING}:1")),
    }
    manifest
}

/// Returns a version that may work, crash, take too much processor, or start on no board.
pub fn any(name: &str, rng: &mut Rng) -> Value {
    let mut manifest = good(name, rng);
    let container = &mut manifest["spec"]["template"]["spec"]["containers"][0];
    container["resources"]["requests"]["cpu"] = json!(rng.choice(["10m", "100m", "400m"]));
    match rng.u8(..10) {
        0 | 1 => container["image"] = json!(format!("{BAD}:{}", rng.u8(..3))),
        2 => return unstartable(manifest, rng),
        _ => {}
    }
    manifest
}

/// Writes the workload, or with `is_deletion` deletes it. Nothing happens while the master is down.
pub fn write(world: &mut World, manifest: &Value, is_deletion: bool) {
    let now = world.time().wall;
    let Some(master) = &mut world.master else { return };
    let object = drupe_model::read(manifest).unwrap().0;
    let (key, store): (Key, _) = (object.key(), &mut master.store);
    let written: Option<Object> = if is_deletion {
        admission::delete(store, &key, None, now);
        None
    } else {
        let old = store.get(&key).cloned();
        let admitted = admission::admit(
            store,
            &Permissions::admin(),
            old.as_ref(),
            object,
            now,
            &mut Vec::new(),
        );
        Some(store.put(admitted.unwrap()))
    };
    if world.commit() {
        world.invariants.written.insert(key, written);
    }
}
