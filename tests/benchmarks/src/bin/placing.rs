//! Measures the processor time of `drupe plan`, for a fleet and for one of ten times its size.

use std::path::Path;
use std::process::{Command, ExitCode};

use drupe_harness::process::Run;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const NODES: usize = 1000;
const PODS_PER_NODE: usize = 5;
const MOST_SECONDS: f64 = 1.0;
const MOST_GROWTH: f64 = 12.0;
const RUNS: usize = 5;
const HOST: &str = "kubernetes.io/hostname";

/// Returns a node. Nodes come in four sizes, and are spread over five zones and over sites of ten.
fn node(n: usize) -> Value {
    let name = format!("pi-{n}");
    let labels = json!({
        HOST: name, "arch": if n.is_multiple_of(4) { "armv7" } else { "arm64" }, "ssd": n.is_multiple_of(3).to_string(),
        "zone": format!("z{}", n % 5), "site": format!("s{}", n / 10),
    });
    let allocatable = json!({ "cpu": 4, "memory": format!("{}Gi", 1 << (n % 4)), "pods": 110 });
    json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels }, "status": { "allocatable": allocatable } })
}

fn spec(rule: &str, app: usize) -> Value {
    let peers = |key| json!({ "labelSelector": { "matchLabels": { "app": format!("a{app}") } }, "topologyKey": key });
    let spread = |key| {
        let mut constraint = peers(key);
        (constraint["maxSkew"], constraint["whenUnsatisfiable"]) =
            (json!(1), json!("DoNotSchedule"));
        json!({ "topologySpreadConstraints": [constraint] })
    };
    let mut spec = match rule {
        "selector" => json!({ "nodeSelector": { "site": format!("s{}", app / 5) } }),
        "anti-affinity" => {
            json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [peers(HOST)] } } })
        }
        "spread by zone" => spread("zone"),
        "spread by host" => spread(HOST),
        _ => json!({}),
    };
    let requests = json!({ "cpu": format!("{}m", 50 + app % 100), "memory": "64Mi" });
    spec["containers"] =
        json!([{ "name": "main", "image": "app:1", "resources": { "requests": requests } }]);
    spec
}

/// Returns the workloads to place. Bare pods alternate between the apps, so that no pod is like the
/// one before it.
fn work(rule: &str, pods: usize, apps: usize, is_bare: bool) -> Vec<Value> {
    let labels = |app: usize| json!({ "app": format!("a{app}") });
    let pod = |n: usize| json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": format!("p{n}"), "labels": labels(n % apps) }, "spec": spec(rule, n % apps) });
    let deployment = |app: usize| {
        let template = json!({ "metadata": { "labels": labels(app) }, "spec": spec(rule, app) });
        let spec = json!({ "replicas": pods / apps, "selector": { "matchLabels": labels(app) }, "template": template });
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": format!("a{app}") }, "spec": spec })
    };
    if is_bare { (0..pods).map(pod).collect() } else { (0..apps).map(deployment).collect() }
}

fn children_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("the kernel counts it");
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

fn manifest(nodes: usize, work: Vec<Value>) -> NamedTempFile {
    let file = NamedTempFile::new().expect("a temporary file");
    let items: Vec<_> = (0..nodes).map(node).chain(work).collect();
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": items });
    std::fs::write(&file, list.to_string()).expect("it is writable");
    file
}

/// Returns the processor time of one plan, which must place every pod.
fn seconds(drupe: &Path, nodes: usize, manifest: &NamedTempFile) -> f64 {
    let start = children_seconds();
    let output =
        Command::new(drupe).args(["plan", "-o", "json", "-f"]).arg(manifest.path()).succeeds();
    let (taken, plan) =
        (children_seconds() - start, output.parse::<Value>().expect("it prints JSON"));
    let placed =
        plan["pods"].as_array().into_iter().flatten().filter(|pod| pod["node"].is_string());
    assert_eq!(placed.count(), nodes * PODS_PER_NODE);
    taken
}

fn median(mut times: [f64; RUNS]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[RUNS / 2]
}

fn main() -> ExitCode {
    let drupe = std::env::args().nth(1).expect("usage: placing DRUPE");
    // With `None`, each app has a replica for every node.
    let cases = [
        ("none", Some(10)),
        ("selector", Some(10)),
        ("anti-affinity", Some(10)),
        ("anti-affinity", None),
        ("spread by zone", Some(10)),
        ("spread by host", None),
    ];
    println!(
        "| Rule | Replicas | Given as | {NODES} nodes, s | Ten times, s | Growth |\n|---|---|---|---|---|---|"
    );
    let mut is_met = true;
    for ((rule, replicas), is_bare) in
        cases.into_iter().flat_map(|case| [(case, true), (case, false)])
    {
        let sizes = [NODES, 10 * NODES].map(|nodes| {
            let pods = nodes * PODS_PER_NODE;
            (nodes, manifest(nodes, work(rule, pods, pods / replicas.unwrap_or(nodes), is_bare)))
        });
        // The two sizes take turns, so that a machine whose speed drifts affects both alike.
        let runs = [(); RUNS]
            .map(|()| sizes.each_ref().map(|(nodes, file)| seconds(drupe.as_ref(), *nodes, file)));
        let [small, large] = [0, 1].map(|size| median(runs.map(|run| run[size])));
        let replicas = replicas.map_or("one a node".into(), |count| count.to_string());
        let form = if is_bare { "Pods" } else { "Deployments" };
        println!(
            "| {rule} | {replicas} | {form} | {small:.2} | {large:.2} | {:.1} |",
            large / small
        );
        is_met &= small < MOST_SECONDS && large / small <= MOST_GROWTH;
    }
    println!(
        "Targets: under {MOST_SECONDS} s, and a growth of at most {MOST_GROWTH}. {}",
        if is_met { "Met." } else { "MISSED." }
    );
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
