//! `drupe rollout`.

pub mod history;
pub mod status;
mod steer;

use anyhow::{Context, bail, ensure};
use drupe_model::rollout::{RESTARTED_ANNOTATION, WORKED, outcome};
use drupe_model::steering::{AUTHOR_ANNOTATION, CHANGED_ANNOTATION};
use drupe_model::{Key, Kind, Time};
use serde_json::json;

use self::history::{Version, history};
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
    /// Pause the rollout of a Deployment or a DaemonSet, or an upgrade
    Pause(Workload),
    /// Resume a paused rollout
    Resume(Workload),
    /// Let a DaemonSet's rollout pass the stage at which it waits
    Promote(Workload),
    /// Keep some of a DaemonSet's boards on one revision
    Pin {
        #[command(flatten)]
        workload: Workload,
        #[command(flatten)]
        boards: steer::Boards,
        /// A revision from `drupe rollout history` [default: the one that each board runs]
        #[arg(long, value_name = "NUMBER")]
        revision: Option<u64>,
    },
    /// Let pinned boards follow the DaemonSet again [default: all of them]
    Unpin {
        #[command(flatten)]
        workload: Workload,
        #[command(flatten)]
        boards: steer::Boards,
    },
    /// Make boards go ahead with what waits for the workload's update lock or window [default: all boards]
    Overrule {
        #[command(flatten)]
        workload: Workload,
        #[command(flatten)]
        boards: steer::Boards,
    },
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
        // A name alone is that of a DaemonSet or a Compose stack.
        let keys = match &self.what[..] {
            [name] if !name.contains('/') && crate::select::kind(name).is_err() => {
                vec![client.key(Kind::DaemonSet, name)]
            }
            words => Selector::none().keys(words, client)?,
        };
        match &keys[..] {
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
        Command::Promote(workload) => {
            return steer::promote(&workload.key(&client)?, &mut client).await;
        }
        Command::Pin { workload, boards, revision } => {
            return steer::pin(&workload.key(&client)?, &boards, revision, &mut client).await;
        }
        Command::Unpin { workload, boards } => {
            return steer::unpin(&workload.key(&client)?, &boards, &mut client).await;
        }
        Command::Overrule { workload, boards } => {
            return steer::overrule(&workload.key(&client)?, &boards, &mut client).await;
        }
        Command::Pause(ref workload) | Command::Resume(ref workload)
            if workload.key(&client)?.kind == Kind::DaemonSet =>
        {
            return steer::set_paused(
                &workload.key(&client)?,
                matches!(command, Command::Pause(_)),
                &mut client,
            )
            .await;
        }
        Command::History(workload) => {
            let versions =
                history(&client.get(&workload.key(&client)?).await?, &mut client).await?;
            let row = |Version { number, template, metadata }: &Version| {
                let noted = |key| metadata.annotations.get(key).cloned();
                vec![
                    number.to_string(),
                    if outcome(metadata) == WORKED { "yes" } else { "no" }.into(),
                    template.spec.all_containers().map(|c| &*c.image).collect::<Vec<_>>().join(","),
                    noted(CHANGED_ANNOTATION)
                        .or(metadata.creation_timestamp.map(|it| it.to_string()))
                        .unwrap_or_default(),
                    noted(AUTHOR_ANNOTATION).unwrap_or("<unknown>".into()),
                ]
            };
            let rows =
                [["REVISION", "WORKED", "IMAGES", "DATE", "AUTHOR"].map(String::from).into()]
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
                None => earlier.max_by_key(|each| (outcome(&each.metadata) == WORKED, each.number)),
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
        key.kind != Kind::StatefulSet || spec.get("paused").is_none(),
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
