//! The application that the simulated fleet runs.

use drupe_benchmarks::post_all;
use drupe_harness::fleet::{apply, apply_text, daemon_set};
use drupe_harness::sandbox;
use serde_json::{Value, json};

/// The DaemonSets. Each board has its own variable for the first, which is the one that changes.
pub const SETS: [&str; 5] = ["sensor", "camera", "gateway", "logger", "watchdog"];

pub fn deploy(boards: u32) {
    let replicas = boards.div_ceil(100).to_string();
    apply_text(&include_str!("application.yaml").replace("REPLICAS", &replicas));
    let variable = |number: u32| {
        let node = format!("sim-{number}");
        let env = json!({ "OFFSET": format!("0.{number}") });
        json!({
            "apiVersion": "drupe.io/v1", "kind": "Override", "metadata": { "name": format!("sensor.{node}") },
            "spec": { "daemonSet": "sensor", "nodeName": node, "env": env },
        })
    };
    post_all(
        &sandbox::path("master/admin.kubeconfig"),
        "/apis/drupe.io/v1/namespaces/default/overrides",
        &Vec::from_iter((0..boards).map(variable)),
    );
    SETS.iter().for_each(|name| _ = apply(&version(name, 1)));
}

/// Returns a DaemonSet that updates all boards at once, which is the hardest case for the master.
pub fn version(name: &str, number: u8) -> Value {
    let token = json!({ "secretKeyRef": { "name": "credentials", "key": "token" } });
    let container = json!({
        "image": format!("registry.example/{name}:{number}"),
        "envFrom": [{ "configMapRef": { "name": "variables" } }],
        "env": [{ "name": "TOKEN", "valueFrom": token }],
        "volumeMounts": [{ "name": "settings", "mountPath": "/etc/app" }],
        "resources": { "requests": { "cpu": "100m", "memory": "64Mi" } },
    });
    let volumes = json!([{ "name": "settings", "configMap": { "name": "settings" } }]);
    let mut set = daemon_set(name, json!({ "containers": container, "volumes": volumes }));
    set["spec"]["updateStrategy"] = json!({ "rollingUpdate": { "maxUnavailable": "100%" } });
    set
}
