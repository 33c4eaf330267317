//! `drupe upgrade`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use drupe_model::api::releases::{PATH, UPLOAD_BYTES, UploadProgress};
use drupe_model::int_or_percent::IntOrPercent;
use drupe_model::kinds::upgrade::UpgradeSpec;
use drupe_model::rollout::{STAGES_ANNOTATION, TRIAL_ANNOTATION};
use drupe_model::selector::LabelSelector;
use drupe_model::{Kind, Node, Object, Typed, Upgrade};
use drupe_wire::upgrade::Part;
use hyper::Method;

use super::release::{Artifact, agents, bundle};
use super::rollout::status::{Watch, follow};
use crate::client::{Client, is_not_found};
use crate::output::{print_line, progress};
use crate::values;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  drupe upgrade agent drupelet-0.2.0.release --stages 'canary=true; 10%'
  drupe upgrade os dist/drupe-arm64.raucb -l site=barn --max-unavailable 5")]
pub enum Command {
    /// Roll out a new agent. No container restarts
    Agent {
        /// A file from `drupe release sign`
        release: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    /// Roll out a new operating system to the boards that run Drupe's image. Each board reboots
    Os {
        /// The bundles from `make image`, one for each architecture
        #[arg(value_name = "BUNDLE", required = true)]
        bundles: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// Upgrade only the boards with these labels, as in site=barn [default: all]
    #[arg(short = 'l', long, value_parser = values::selector)]
    selector: Option<LabelSelector>,
    /// The groups of boards to upgrade in turn, as in 'canary=true; 10%; 50%'. The other boards
    /// come last
    #[arg(long)]
    stages: Option<String>,
    /// How many boards install or reboot at once, as in 5 or 10%
    #[arg(long, value_name = "BOARDS", default_value = "1", value_parser = int_or_percent)]
    max_unavailable: IntOrPercent,
    /// How long the new version has to become healthy before a board rolls back, as in 15m
    /// [default: 5m for an agent, 10m for a system]
    #[arg(long, value_name = "TIME", value_parser = values::seconds)]
    trial: Option<u32>,
    /// Also install it on boards that run a newer version
    #[arg(long)]
    allow_downgrade: bool,
    #[command(flatten)]
    watch: Watch,
}

fn int_or_percent(text: &str) -> Result<IntOrPercent, &'static str> {
    let int_or_percent = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(IntOrPercent::Percent),
        None => text.parse().map(IntOrPercent::Pods),
    };
    int_or_percent.or(Err("write a number or a percentage, as in 5 or 10%"))
}

pub async fn run(command: Command, mut client: Client) -> anyhow::Result<()> {
    let about = |path: &PathBuf| format!("cannot use {}", path.display());
    let (part, artifacts, options) = match command {
        Command::Agent { release, options } => {
            (Part::Agent, agents::read(&release).with_context(|| about(&release))?, options)
        }
        Command::Os { bundles, options } => {
            let read = |path: &PathBuf| bundle::read(path).with_context(|| about(path));
            (Part::Os, bundles.iter().map(read).collect::<Result<_, _>>()?, options)
        }
    };
    let upgrade = build_upgrade(part, &artifacts, &options)?;
    let key = upgrade.metadata.key(Kind::Upgrade);
    require_eligible_node(&upgrade, &client.list(&client.key(Kind::Node, ""), &[]).await?)?;
    for artifact in &artifacts {
        upload(artifact, &mut client)
            .await
            .with_context(|| format!("cannot send {}", artifact.path.display()))?;
    }
    // Recreate the Upgrade, so that the boards on which the last one failed try again.
    client
        .delete(&key)
        .await
        .or_else(|error| if is_not_found(&error) { Ok(()) } else { Err(error) })?;
    if !options.watch.is_json() {
        print_line(&format!(
            "Upgrading the {part} to {}. The upgrade continues if you stop watching.",
            upgrade.spec.version
        ))?;
    }
    client.create(upgrade).await?;
    follow(&key, &options.watch, client).await
}

fn build_upgrade(part: Part, artifacts: &[Artifact], options: &Options) -> anyhow::Result<Upgrade> {
    let version = artifacts.first().map(|artifact| artifact.version.clone()).unwrap_or_default();
    ensure!(
        artifacts.iter().all(|artifact| artifact.version == version),
        "the bundles have different versions\n  build each with the same VERSION"
    );
    let mut upgrade = Upgrade::default();
    upgrade.metadata.name = part.name().into();
    let annotations = [
        (STAGES_ANNOTATION, options.stages.clone()),
        (TRIAL_ANNOTATION, options.trial.map(|seconds| seconds.to_string())),
    ];
    upgrade
        .metadata
        .annotations
        .extend(annotations.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
    upgrade.spec = UpgradeSpec {
        version,
        files: artifacts.iter().map(|artifact| artifact.file.clone()).collect(),
        selector: options.selector.clone().unwrap_or_default(),
        max_unavailable: Some(options.max_unavailable),
        allow_downgrade: options.allow_downgrade,
        paused: false,
    };
    drupe_model::read(&Object::from(upgrade.clone()).to_json())
        .map_err(|problems| anyhow!("{}", problems[0]))?;
    Ok(upgrade)
}

/// Refuses an upgrade that no board would install. It is probably a mistake, and it would replace
/// an upgrade that is in progress.
fn require_eligible_node(upgrade: &Upgrade, nodes: &[Object]) -> anyhow::Result<()> {
    let selected = (nodes.iter().filter_map(Node::of))
        .filter(|node| upgrade.spec.selector.matches(&node.metadata.labels));
    let skipped = selected.map(|node| {
        upgrade
            .reason_to_skip(node)
            .map(|why| format!("{} is left out, because {why}", node.metadata.name))
    });
    let Some(reasons) = skipped.collect::<Option<Vec<_>>>() else { return Ok(()) };
    let first = reasons.first().map_or("none matches the selector", String::as_str);
    Err(anyhow!("no board would install {}\n  {first}", upgrade.spec.version))
}

/// Uploads a file, and resumes from the part that the master already has.
async fn upload(
    Artifact { file, path, offset, .. }: &Artifact,
    client: &mut Client,
) -> anyhow::Result<()> {
    let (source, url) = (File::open(path)?, format!("{PATH}/{}", file.sha256));
    let bar = progress(&format!("Sending the file for {}", file.platform), file.bytes);
    let mut held: UploadProgress =
        serde_json::from_value(client.send(Method::GET, &url, None).await?)?;
    while !held.is_whole {
        bar.set_position(held.bytes);
        held.bytes = held.bytes.min(file.bytes - 1);
        let rest = file.bytes - held.bytes;
        let mut piece = vec![0; usize::try_from(rest).unwrap_or(usize::MAX).min(UPLOAD_BYTES)];
        source.read_exact_at(&mut piece, offset + held.bytes)?;
        held =
            serde_json::from_value(client.put_piece(&url, held.bytes, file.bytes, piece).await?)?;
    }
    Ok(())
}
