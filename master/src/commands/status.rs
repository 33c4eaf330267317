//! `drupe status`, which summarizes the fleet's problems on one screen.

use drupe_model::kinds::job;
use drupe_model::kinds::service::ServiceType;
use drupe_model::{CronJob, Event, Ingress, Job, Service, Time};
use std::collections::{BTreeMap, BTreeSet};

use drupe_model::api::failure::Failure;
use drupe_model::api::progress::Progress;
use drupe_model::kinds::node::AHEAD;
use drupe_model::kinds::pod::{UPDATE_HELD, pod_status};
use drupe_model::{Key, Kind, Node, Object, Pod, Typed, Upgrade};
use drupe_wire::report::UPDATE_LOCKED;
use hyper::Method;
use serde::Serialize;

use crate::client::{Client, is_not_found, path};
use crate::output;
use crate::output::{Json, print_line};
use crate::stream::CommandFailed;

/// Each problem takes two lines, so this many fit on a screen. `-o json` prints them all.
const PROBLEMS_SHOWN: usize = 9;
const NAMES_SHOWN: usize = 3;
/// A controller tries to create a refused pod again every minute.
const RECENT_SECONDS: u32 = 75;
/// The lowest rank, for what somebody has asked for. It does not change the exit code.
const INTENDED: u8 = 5;
/// The exit code for a fleet with a problem. 1 is for an error, and 2 for a wrong flag.
const PROBLEM_CODE: u8 = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Print every problem, with all the objects that have it
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
    /// Exit with 3 if something is wrong. A cordoned board or a held update does not count
    #[arg(long)]
    exit_code: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    nodes: usize,
    nodes_ready: usize,
    pods: usize,
    pods_ready: usize,
    /// The most serious problem comes first.
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Problem {
    /// A stable name for scripts. For a node condition or a pod status, it is that condition or
    /// status.
    reason: String,
    kind: &'static str,
    what: String,
    names: Vec<String>,
    /// A command that explains or fixes the problem, for the first object in `names`.
    next: String,
    #[serde(skip)]
    rank: u8,
}

/// The problems, sorted by rank, reason, kind and description.
#[derive(Default)]
struct Problems(BTreeMap<(u8, String, Kind, String), Problem>);

impl Problems {
    fn add(&mut self, rank: u8, [reason, what]: [&str; 2], key: &Key, verb: &str) {
        let (kind, own) =
            (key.kind.name(), format!("{}/{}", key.kind.name().to_lowercase(), key.name));
        let (name, next) = match (key.kind, &*key.namespace) {
            (Kind::Node, _) => (key.name.clone(), format!("drupe {verb} {}", key.name)),
            (_, "") => (key.name.clone(), format!("drupe {verb} {own}")),
            (_, space) => {
                (format!("{space}/{}", key.name), format!("drupe {verb} {own} -n {space}"))
            }
        };
        let blank = Problem {
            reason: reason.into(),
            kind,
            what: what.into(),
            names: Vec::new(),
            next,
            rank,
        };
        self.0
            .entry((rank, reason.into(), key.kind, what.into()))
            .or_insert(blank)
            .names
            .push(name);
    }

    fn note_node(&mut self, node: &Node) {
        let mut add = |rank, words: [&str; 2], verb| {
            self.add(rank, words, &node.metadata.key(Kind::Node), verb)
        };
        if node.is_ahead() {
            add(0, [AHEAD, "Boards that know more than the master"], "describe node");
        } else if !node.is_connected() {
            add(0, ["Offline", "Boards that are offline"], "describe node");
        } else if !node.is_ready() {
            add(0, ["RuntimeUnavailable", "Boards whose runtime does not answer"], "node logs");
        } else {
            for fault in node.faults() {
                let rank = if fault == UPDATE_LOCKED { INTENDED } else { 4 };
                add(rank, [fault, &format!("Boards with {fault}")], "describe node");
            }
        }
        if !node.status.identity.replacement_keys.is_empty() {
            add(2, ["Replacement", "Boards that a new one asks to replace"], "node accept");
        }
        if node.spec.unschedulable {
            add(INTENDED, ["Cordoned", "Boards that are cordoned"], "uncordon");
        }
    }

    /// Notes the Jobs that have failed, unless a later Job of the same CronJob has succeeded.
    fn note_jobs(&mut self, jobs: &[&Job]) {
        for job in jobs.iter().filter(|job| job.outcome().is_none()) {
            self.note_boards(&job.metadata.key(Kind::Job), job.status.boards.as_ref());
        }
        for job in jobs.iter().filter(|job| job.status.conditions.is_true(job::FAILED)) {
            let is_later_success = |other: &&Job| {
                other.metadata.controller().is_some_and(|it| Some(it) == job.metadata.controller())
                    && other.metadata.creation_timestamp > job.metadata.creation_timestamp
                    && other.status.completion_time.is_some()
            };
            if !jobs.iter().any(is_later_success) {
                let key = job.metadata.key(Kind::Job);
                self.add(3, ["JobFailed", "Jobs that have failed"], &key, "describe");
            }
        }
    }

    /// Notes the problems of a Job or a CronJob that runs on each board.
    fn note_boards(&mut self, key: &Key, boards: Option<&job::BoardCounts>) {
        let kind = key.kind.name();
        if boards.is_some_and(|it| it.desired == 0) {
            self.add(2, ["Unplaced", &format!("{kind}s that match no board")], key, "why");
        } else if boards.is_some_and(|it| it.failed > 0) {
            self.add(
                3,
                ["JobFailed", &format!("{kind}s that have failed on some boards")],
                key,
                "describe",
            );
        }
    }

    /// Notes a pod's problems. If its board is down, its status is not reported, because the board
    /// already is.
    fn note_pod(&mut self, pod: &Pod, is_up: impl Fn(&str) -> bool) {
        let mut add = |rank, words: [&str; 2], verb: &str| {
            self.add(rank, words, &pod.metadata.key(Kind::Pod), verb)
        };
        let Some(node) = pod.node() else {
            return add(2, ["Unplaced", "Pods that fit on no board"], "why");
        };
        let lacks = &pod.status.rollout.missing_references;
        if !lacks.is_empty() {
            add(3, ["ConfigMissing", &format!("Pods for which {lacks}")], "describe");
        }
        let is_held = pod.status.conditions.is_true(UPDATE_HELD);
        if is_held && is_up(node) {
            add(
                INTENDED,
                [UPDATE_HELD, "Pods whose update waits for a lock or a window"],
                "describe",
            );
        }
        match &*pod_status(pod) {
            _ if !is_up(node) || pod.works() => {}
            "Completed" | "Idle" => {}
            "Running" if is_held && pod.ready_since().is_some() => {}
            // The CronJob is listed itself if the run fails.
            "Error" if pod.status.schedule.is_some() => {}
            // The Job may yet succeed, and is listed itself if it fails.
            _ if pod.is_finished() && pod.metadata.is_controlled_by(Kind::Job) => {}
            "Running" => add(3, ["NotReady", "Pods that run, but are not ready"], "describe"),
            status @ "CrashLoopBackOff" => {
                let waiting =
                    pod.status.container_statuses.iter().find(|it| it.state.waiting.is_some());
                let container = waiting.map(|it| format!(" -c {}", it.name)).unwrap_or_default();
                add(3, [status, "Pods that keep crashing"], &format!("logs --previous{container}"));
            }
            status => add(3, [status, &format!("Pods with the status {status}")], "describe"),
        }
    }
}

/// Lists all objects of a kind. Except for nodes, a kind that the user may not read gives an empty
/// list.
async fn all(kind: Kind, client: &mut Client) -> anyhow::Result<Vec<Object>> {
    match client.list(&Key::new(kind, "", ""), &[]).await {
        Err(error)
            if kind != Kind::Node
                && error.downcast_ref::<Failure>().is_some_and(|it| it.code == 403) =>
        {
            Ok(Vec::new())
        }
        listed => listed,
    }
}

/// Returns the workloads that a quota, a LimitRange or a missing class keeps from creating pods.
async fn blocked_workloads(client: &mut Client) -> BTreeSet<Key> {
    let events = client
        .list(&Key::new(Kind::Event, "", ""), &[("fieldSelector", "reason=FailedCreate")])
        .await
        .unwrap_or_default();
    let is_recent = |event: &&Event| {
        event.last_timestamp.is_some_and(|time| !time.is_older_than(RECENT_SECONDS, Time::now()))
    };
    let subjects =
        events.iter().filter_map(Event::of).filter(is_recent).map(|event| &event.involved_object);
    subjects
        .filter_map(|it| Some(Key::new(Kind::from_name(&it.kind)?, &it.namespace, &it.name)))
        .collect()
}

async fn collect_status(client: &mut Client) -> anyhow::Result<Status> {
    let (mut problems, nodes) = (Problems::default(), all(Kind::Node, client).await?);
    let nodes =
        BTreeMap::from_iter(nodes.iter().filter_map(Node::of).map(|it| (&*it.metadata.name, it)));
    nodes.values().for_each(|node| problems.note_node(node));
    let pods = all(Kind::Pod, client).await?;
    let pods =
        Vec::from_iter(pods.iter().filter_map(Pod::of).filter(|pod| !pod.metadata.is_deleted()));
    for pod in &pods {
        problems.note_pod(pod, |name| nodes.get(name).is_some_and(|node| node.is_ready()));
    }
    for upgrade in all(Kind::Upgrade, client).await?.iter().filter_map(Upgrade::of) {
        if upgrade.status.failed > 0 || upgrade.spec.paused && upgrade.status.pending > 0 {
            let key = upgrade.metadata.key(Kind::Upgrade);
            problems.add(
                1,
                ["Halted", "Upgrades that are halted or paused"],
                &key,
                "rollout status",
            );
        }
    }
    problems.note_jobs(&Vec::from_iter(all(Kind::Job, client).await?.iter().filter_map(Job::of)));
    for cron_job in all(Kind::CronJob, client).await?.iter().filter_map(CronJob::of) {
        problems
            .note_boards(&cron_job.metadata.key(Kind::CronJob), cron_job.status.boards.as_ref());
    }
    for key in blocked_workloads(client).await {
        problems.add(2, ["FailedCreate", "Workloads whose pods are refused"], &key, "describe");
    }
    for ingress in all(Kind::Ingress, client).await?.iter().filter_map(Ingress::of) {
        if !ingress.status.problem.is_empty() {
            let what = format!("Ingresses that are not served, because {}", ingress.status.problem);
            problems.add(2, ["NotServed", &what], &ingress.metadata.key(Kind::Ingress), "describe");
        }
    }
    for service in all(Kind::Service, client).await?.iter().filter_map(Service::of) {
        if service.is(ServiceType::LoadBalancer) && service.status.load_balancer.ingress.is_empty()
        {
            let what = "Load balancers that no public board serves";
            problems.add(4, ["NotServed", what], &service.metadata.key(Kind::Service), "describe");
        }
    }
    for kind in [Kind::Deployment, Kind::DaemonSet] {
        for workload in all(kind, client).await? {
            let key = workload.key();
            let progress: Progress =
                match client.send(Method::GET, &(path(&key, &[]) + "/rollout"), None).await {
                    Err(error) if is_not_found(&error) => continue,
                    answer => serde_json::from_value(answer?)?,
                };
            let matches_none = kind == Kind::DaemonSet
                && workload.availability().is_some_and(|[wanted, _]| wanted == 0);
            if progress.is_halted && matches_none {
                problems.add(2, ["Unplaced", "DaemonSets that match no board"], &key, "why");
            } else if progress.is_halted {
                let what = format!("{}s whose rollout is halted or paused", kind.name());
                problems.add(1, ["Halted", &what], &key, "rollout status");
            }
        }
    }
    Ok(Status {
        nodes: nodes.len(),
        nodes_ready: nodes.values().filter(|node| node.is_ready()).count(),
        pods: pods.iter().filter(|pod| !pod.is_finished() && !pod.is_idle()).count(),
        pods_ready: pods.iter().filter(|pod| pod.ready_since().is_some()).count(),
        problems: problems.0.into_values().collect(),
    })
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let status = collect_status(&mut client).await?;
    let is_wrong = status.problems.iter().any(|problem| problem.rank < INTENDED);
    let printed = match options.output {
        Some(Json::Json) => output::json(&status),
        None => print_line(&page(status)),
    };
    // The code comes first, so that a reader that closes the pipe early cannot hide a problem.
    if options.exit_code && is_wrong {
        return Err(CommandFailed(PROBLEM_CODE).into());
    }
    Ok(printed?)
}

fn page(status: Status) -> String {
    let Status { nodes, nodes_ready, pods, pods_ready, problems } = status;
    let mut lines = vec![format!(
        "{nodes_ready} of {nodes} boards and {pods_ready} of {pods} pods are ready.\n"
    )];
    for Problem { what, names, next, .. } in problems.iter().take(PROBLEMS_SHOWN) {
        let (shown, rest) = names.split_at(names.len().min(NAMES_SHOWN));
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        lines.push(format!("{what}: {}{more}\n  {next}", shown.join(", ")));
    }
    match problems.len() {
        _ if nodes == 0 => {
            lines.push("There are no boards yet. `drupe token create` lets one join.".into())
        }
        0 => lines.push("Nothing is wrong.".into()),
        count if count > PROBLEMS_SHOWN => {
            lines.push(format!("`-o json` has {} more.", count - PROBLEMS_SHOWN))
        }
        _ => {}
    }
    lines.join("\n")
}
