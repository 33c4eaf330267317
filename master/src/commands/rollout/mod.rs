//! `drupe rollout`.

pub mod status;

use anyhow::{Context, bail, ensure};
use drupe_model::kinds::deployment::REVISION_ANNOTATION;
use drupe_model::pod_spec::PodTemplate;
use drupe_model::rollout::{RESTARTED_ANNOTATION, TEMPLATE_HASH_LABEL, WORKED, outcome};
use drupe_model::{Key, Kind, Object, Time};
use serde::Deserialize;
use serde_json::json;

use crate::client::Client;
use crate::output::{format_table, print_line};
use crate::select::Selector;

#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  drupe rollout status daemonset/sensor\n  drupe rollout undo deployment/web"
)]
pub enum Command {
    /// Watch a rollout until every online board is updated, or one has failed
    Status(status::Options),
    /// List the revisions that `undo` can roll back to
    History(Workload),
    /// Roll back to an earlier revision
    Undo {
        #[command(flatten)]
        workload: Workload,
        /// A revision from `drupe rollout history` [default: the last one that worked, or else the
        /// previous one]
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<u64>,
    },
    /// Restart every pod, in a rolling update
    Restart(Workload),
    /// Pause a Deployment's rollout, or an upgrade
    Pause(Workload),
    /// Resume a paused rollout
    Resume(Workload),
    /// Stop a DaemonSet on every board at once. It keeps its data and its history
    Stop(Workload),
    /// Start a stopped DaemonSet again
    Start(Workload),
}

#[derive(clap::Args)]
pub struct Workload {
    /// A Deployment, a DaemonSet, a StatefulSet, upgrade/agent or upgrade/os
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    what: Vec<String>,
}

impl Workload {
    fn key(&self, client: &Client) -> anyhow::Result<Key> {
        match &Selector::none().keys(&self.what, client)?[..] {
            [key]
                if matches!(
                    key.kind,
                    Kind::Deployment | Kind::DaemonSet | Kind::StatefulSet | Kind::Upgrade
                ) && !key.name.is_empty() =>
            {
                Ok(key.clone())
            }
            _ => bail!(
                "name one workload, as deployment/NAME, daemonset/NAME or statefulset/NAME, or upgrade/agent or upgrade/os"
            ),
        }
    }
}

pub async fn run(command: Command, mut client: Client) -> anyhow::Result<()> {
    if let Command::History(workload)
    | Command::Undo { workload, .. }
    | Command::Restart(workload) = &command
    {
        ensure!(
            workload.key(&client)?.kind != Kind::Upgrade,
            "an upgrade has no earlier versions\n  run `drupe upgrade` with the release that you want, and --allow-downgrade"
        );
    }
    let (key, spec, verb) = match command {
        Command::Status(options) => return status::run(options, client).await,
        Command::History(workload) => {
            let versions =
                history(&client.get(&workload.key(&client)?).await?, &mut client).await?;
            let row = |Version { number, has_worked, template }: &Version| {
                vec![
                    number.to_string(),
                    if *has_worked { "yes" } else { "no" }.into(),
                    template.spec.all_containers().map(|c| &*c.image).collect::<Vec<_>>().join(","),
                ]
            };
            let rows = [vec!["REVISION".into(), "WORKED".into(), "IMAGES".into()]]
                .into_iter()
                .chain(versions.iter().map(row));
            return Ok(print_line(&format_table(&rows.collect::<Vec<_>>()))?);
        }
        Command::Undo { workload, to_revision } => {
            let key = workload.key(&client)?;
            let object = client.get(&key).await?;
            let versions = history(&object, &mut client).await?;
            let current = object.to_json()["spec"]["template"].take();
            let earlier = versions.iter().filter(|each| json!(each.template) != current);
            let Version { template, .. } = match to_revision.filter(|number| *number > 0) {
                Some(wanted) => versions.iter().find(|each| each.number == wanted),
                None => earlier.max_by_key(|each| (each.has_worked, each.number)),
            }
            .with_context(|| format!("{key} has no such earlier version\n  `drupe rollout history` lists its revisions"))?;
            let mut template = json!(template);
            template["$patch"] = "replace".into();
            (key, json!({ "template": template }), "rolled back")
        }
        Command::Restart(workload) => {
            let metadata = json!({ "annotations": { RESTARTED_ANNOTATION: Time::now() } });
            (workload.key(&client)?, json!({ "template": { "metadata": metadata } }), "restarted")
        }
        Command::Pause(workload) => (workload.key(&client)?, json!({ "paused": true }), "paused"),
        Command::Resume(workload) => {
            (workload.key(&client)?, json!({ "paused": false }), "resumed")
        }
        Command::Stop(workload) => (workload.key(&client)?, json!({ "suspend": true }), "stopped"),
        Command::Start(workload) => {
            (workload.key(&client)?, json!({ "suspend": false }), "started")
        }
    };
    ensure!(
        !matches!(key.kind, Kind::DaemonSet | Kind::StatefulSet) || spec.get("paused").is_none(),
        "a {} cannot be paused\n  set its updateStrategy.type to OnDelete, and back to RollingUpdate to resume",
        key.kind.name()
    );
    ensure!(
        key.kind == Kind::DaemonSet || spec.get("suspend").is_none(),
        "only a DaemonSet can be stopped and started\n  use `drupe scale` for a Deployment, and `drupe rollout pause` for an upgrade"
    );
    client.patch(&key, json!({ "spec": spec })).await?;
    Ok(print_line(&format!("{key} {verb}"))?)
}

/// Lists the objects of `kind` that match the workload's selector.
async fn selected(
    workload: &Object,
    kind: Kind,
    client: &mut Client,
) -> anyhow::Result<Vec<Object>> {
    let selector = workload.selector().map(ToString::to_string).unwrap_or_default();
    client
        .list(&Key::new(kind, &workload.metadata().namespace, ""), &[("labelSelector", &selector)])
        .await
}

struct Version {
    number: u64,
    has_worked: bool,
    template: PodTemplate,
}

/// Returns the workload's revisions, oldest first.
async fn history(workload: &Object, client: &mut Client) -> anyhow::Result<Vec<Version>> {
    let kind = if workload.kind() == Kind::Deployment {
        Kind::ReplicaSet
    } else {
        Kind::ControllerRevision
    };
    let version = |object: &Object| match object {
        _ if object.metadata().controller()?.uid != workload.metadata().uid => None,
        Object::ControllerRevision(each) => {
            let template = PodTemplate::deserialize(&each.data["spec"]["template"]).ok()?;
            Some(Version {
                number: each.revision,
                has_worked: outcome(&each.metadata) == WORKED,
                template,
            })
        }
        Object::ReplicaSet(set) => {
            let mut template = set.spec.template.clone();
            template.metadata.labels.remove(TEMPLATE_HASH_LABEL);
            let marks = &set.metadata.annotations;
            let number = marks.get(REVISION_ANNOTATION)?.parse().ok()?;
            Some(Version { number, has_worked: outcome(&set.metadata) == WORKED, template })
        }
        _ => None,
    };
    let mut versions: Vec<_> =
        selected(workload, kind, client).await?.iter().filter_map(version).collect();
    versions.sort_by_key(|each| each.number);
    Ok(versions)
}
