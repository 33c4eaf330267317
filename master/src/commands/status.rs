//! `drupe status`, which summarizes the fleet's problems on one screen.

use std::collections::BTreeSet;

use drupe_model::api::failure::Failure;
use drupe_model::api::progress::Progress;
use drupe_model::api::status::{self, INTENDED, Problem, Problems, Status};
use drupe_model::kinds::service::ServiceType;
use drupe_model::{CronJob, Event, Ingress, Job, Key, Kind, Object, Service, Time, Typed, Upgrade};
use hyper::Method;

use crate::client::{Client, is_not_found, path};
use crate::output;
use crate::output::{Json, print_line};
use crate::stream::CommandFailed;

/// Each problem takes two lines, so this many fit on a screen. `-o json` prints them all.
const PROBLEMS_SHOWN: usize = 9;
const NAMES_SHOWN: usize = 3;
/// A controller tries to create a refused pod again every minute.
const RECENT_SECONDS: u32 = 75;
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

/// Lists all objects of a kind. A kind that the user may not read gives an empty list.
async fn all(kind: Kind, client: &mut Client) -> anyhow::Result<Vec<Object>> {
    match client.list(&Key::new(kind, "", ""), &[]).await {
        Err(error) if error.downcast_ref::<Failure>().is_some_and(|it| it.code == 403) => {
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
    let status: Status =
        serde_json::from_value(client.send(Method::GET, status::PATH, None).await?)?;
    let mut problems = Problems::from(status.problems);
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
    Ok(Status { problems: problems.into_sorted(), ..status })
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
