//! Serves `/metrics` for Prometheus, and `/readyz`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use drupe_core::authorization::Permissions;
use drupe_core::cluster::Cluster;
use drupe_model::rbac::Action;
use drupe_model::trouble::trouble;
use drupe_model::{Key, Kind, Node, Packed, Pod, Upgrade};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::status::Visible;
use super::{Answer, Api};

/// Boards choose the names of their conditions, so only this many of the most common are exported.
const MAX_FAULTS: usize = 64;

/// Runs an empty job on the engine, which fails if this master has lost the store.
pub async fn ready(State(api): State<Arc<Api>>) -> Answer {
    api.engine.call(|_, _| Ok(())).await?;
    Ok("ok".into_response())
}

pub async fn metrics(
    State(api): State<Arc<Api>>,
    Extension(permissions): Extension<Permissions>,
) -> Answer {
    permissions.require(
        &Key::new(Kind::Node, "", ""),
        Action::Path { verb: "get", path: "/metrics" },
        "",
    )?;
    let job = api.engine.call(|cluster, _| {
        let nodes = Vec::from_iter(cluster.store.packed(Kind::Node, None, None).cloned());
        let pods = Visible::new(&cluster.store, Kind::Pod, &Permissions::admin());
        Ok((workload_metrics(cluster), nodes, pods))
    });
    let (mut metrics, nodes, pods) = job.await?;
    let counting = super::in_background(move || {
        add_nodes(&mut metrics, &nodes);
        add_pods(&mut metrics, &pods);
        metrics
    });
    let mut metrics = counting.await?;
    metrics.add(
        "drupe_build_info",
        "The master's version, as a label",
        [(label("version", drupe_model::VERSION), 1)],
    );
    let commits = api.storage.commits();
    metrics.add(
        "drupe_commits_total",
        "Writes to the store since this master became the leader",
        [(String::new(), commits)],
    );
    let usage = getrusage(UsageWho::RUSAGE_SELF).ok();
    let millis = usage.map(|it| (it.user_time() + it.system_time()).num_milliseconds());
    metrics.add(
        "process_cpu_seconds_total",
        "Processor time",
        millis.map(|it| (String::new(), it as f64 / 1000.0)),
    );
    metrics.add(
        "process_resident_memory_bytes",
        "Memory in use",
        resident_bytes().map(|it| (String::new(), it)),
    );
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.0).into_response())
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}

struct Metrics(String);

impl Metrics {
    fn add(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n");
        for (labels, value) in samples {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            self.0 += &format!("{name}{labels} {value}\n");
        }
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// Returns the board's name and the labels that people gave it, for alerts to be routed by. The
/// names are formed as kube-state-metrics forms them. Detected labels are left out, because they
/// would multiply the size of a scrape.
fn board_labels(node: &Node) -> String {
    let given = node.status.attributes.declared.iter().chain(&node.status.attributes.operator);
    // Two keys may give the same name, which must appear only once.
    let named = BTreeMap::from_iter(
        given.map(|(key, value)| (key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"), value)),
    );
    named.iter().fold(label("node", &node.metadata.name), |all, (key, value)| {
        all + "," + &label(&format!("label_{key}"), value)
    })
}

/// The number of things with each value of a label.
struct Counts(&'static str, BTreeMap<String, usize>);

impl Counts {
    /// The `usual` values are exported even at zero, so that alerts on them have data.
    fn new(name: &'static str, usual: &[&str]) -> Self {
        Self(name, usual.iter().map(|value| (label(name, value), 0)).collect())
    }

    fn add(&mut self, value: &str, count: usize) {
        *self.1.entry(label(self.0, value)).or_default() += count;
    }
}

fn add_nodes(metrics: &mut Metrics, nodes: &[Packed]) {
    let (mut ready, mut labels, mut each_fault) = (Vec::new(), Vec::new(), Vec::new());
    let mut states = Counts::new("status", &["Ready", "NotReady"]);
    let mut faults = Counts::new("condition", &["DiskPressure", "MemoryPressure", "UnderVoltage"]);
    for node in nodes.iter().filter_map(Packed::get::<Node>) {
        let own = board_labels(&node);
        for fault in node.faults() {
            faults.add(fault, 1);
            each_fault.extend(
                node.is_connected().then(|| (format!("{own},{}", label("condition", fault)), 1)),
            );
        }
        ready.push((label("node", &node.metadata.name), u8::from(node.is_ready())));
        labels.push((own, 1));
        states.add(if node.is_ready() { "Ready" } else { "NotReady" }, 1);
    }
    metrics.add("drupe_node_ready", "1 if the board is connected and its runtime answers", ready);
    metrics.add("drupe_node_labels", "The labels that people gave the board", labels);
    metrics.add("drupe_node_fault", "1 for each fault of a connected board", each_fault);
    metrics.add("drupe_nodes", "Boards", states.1);
    let mut faults = Vec::from_iter(faults.1);
    faults.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    metrics.add(
        "drupe_nodes_faulty",
        "Boards that have the condition",
        faults.into_iter().take(MAX_FAULTS),
    );
}

fn add_pods(metrics: &mut Metrics, pods: &Visible) {
    let mut phases =
        Counts::new("phase", &["Pending", "Running", "Succeeded", "Failed", "Unknown"]);
    let (mut unplaced, mut troubled) = (0, BTreeMap::<_, usize>::new());
    phases.add("Running", pods.settled);
    for pod in pods.unsettled.iter().filter_map(Packed::get::<Pod>) {
        pod.status.phase.inspect(|phase| phases.add(&format!("{phase:?}"), 1));
        unplaced += usize::from(pod.is_active() && pod.node().is_none());
        if let Some(reason) = trouble(&pod) {
            let labels = [label("namespace", &pod.metadata.namespace), label("reason", &reason)];
            *troubled.entry(labels.join(",")).or_default() += 1;
        }
    }
    metrics.add("drupe_pods", "Pods", phases.1);
    metrics.add("drupe_pods_unplaced", "Pods that wait for a board", [(String::new(), unplaced)]);
    metrics.add("drupe_pods_troubled", "Pods that fail or wait, by the reason", troubled);
}

fn workload_metrics(cluster: &Cluster) -> Metrics {
    let (store, mut metrics) = (&cluster.store, Metrics(String::new()));
    metrics.add(
        "drupe_nodes_unconfirmed",
        "Connected boards that have not yet confirmed their latest assignment",
        [(String::new(), cluster.unconfirmed_boards())],
    );
    let workloads = [Kind::Deployment, Kind::DaemonSet, Kind::StatefulSet]
        .into_iter()
        .flat_map(|kind| store.list(kind, None));
    let (wanted, available): (Vec<_>, Vec<_>) = workloads
        .filter_map(|object| {
            let (Key { kind, namespace, name }, [wanted, available]) =
                (object.key(), object.availability()?);
            let labels =
                [label("kind", kind.name()), label("namespace", &namespace), label("name", &name)]
                    .join(",");
            Some(((labels.clone(), wanted), (labels, available)))
        })
        .unzip();
    metrics.add("drupe_workload_pods_wanted", "Pods that the workload should have", wanted);
    metrics.add(
        "drupe_workload_pods_available",
        "Pods of the workload that are available",
        available,
    );

    let upgrades = store.all::<Upgrade>().flat_map(|upgrade| {
        let (part, it) = (label("part", &upgrade.metadata.name), &upgrade.status);
        [
            ("updated", it.updated),
            ("pending", it.pending),
            ("failed", it.failed),
            ("offline", it.offline),
            ("skipped", it.skipped),
        ]
        .map(|(state, count)| (format!("{part},{}", label("state", state)), count))
    });
    metrics.add("drupe_upgrade_nodes", "Boards in an upgrade", upgrades);
    let objects = Kind::ALL.iter().map(|&kind| (label("kind", kind.name()), store.count(kind)));
    metrics.add("drupe_objects", "Objects in the master's memory", objects);
    metrics
}
