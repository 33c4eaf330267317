//! `drupe upgrade`.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use drupe_model::api::releases::{PATH, UPLOAD_BYTES, UploadProgress};
use drupe_model::int_or_percent::IntOrPercent;
use drupe_model::kinds::upgrade::{MAX_DELTAS, ReleaseDelta, ReleaseFile, UpgradeSpec};
use drupe_model::quantity::megabytes;
use drupe_model::rollout::{STAGES_ANNOTATION, TRIAL_ANNOTATION};
use drupe_model::selector::LabelSelector;
use drupe_model::{Kind, Node, Object, Typed, Upgrade};
use drupe_wire::level::Feature;
use drupe_wire::upgrade::Part;
use hyper::Method;
use tempfile::NamedTempFile;

use super::release::{Artifact, agents, bundle, deltas};
use super::rollout::status::{Watch, follow};
use crate::client::{Client, is_not_found};
use crate::images::downloads;
use crate::output::{print_line, print_note, progress};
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
    /// Only say what the boards would download
    #[arg(long)]
    dry_run: bool,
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
    let mut upgrade = build_upgrade(part, &artifacts, &options)?;
    let key = upgrade.metadata.key(Kind::Upgrade);
    let nodes = client.list(&client.key(Kind::Node, ""), &[]).await?;
    require_eligible_node(&upgrade, &nodes)?;
    for (index, artifact) in artifacts.iter().enumerate() {
        let made = make_deltas(&upgrade, artifact, &nodes);
        if options.dry_run {
            continue;
        }
        let ReleaseFile { sha256, bytes, platform, .. } = &artifact.file;
        let sent = upload(
            &artifact.path,
            artifact.offset,
            (sha256, *bytes),
            &format!("the file for {platform}"),
            &mut client,
        )
        .await;
        sent.with_context(|| format!("cannot send {}", artifact.path.display()))?;
        for (delta, file) in made {
            upload(
                file.path(),
                0,
                (&delta.sha256, delta.bytes),
                &format!("the delta from {}", delta.from),
                &mut client,
            )
            .await?;
            upgrade.spec.files[index].deltas.push(delta);
        }
    }
    if options.dry_run {
        return Ok(());
    }
    client.warnings.iter().for_each(|warning| print_note(&format!("warning: {warning}")));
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

/// Makes a delta for each version that the file's boards run, and says what they will download.
fn make_deltas(
    upgrade: &Upgrade,
    artifact: &Artifact,
    nodes: &[Object],
) -> Vec<(ReleaseDelta, NamedTempFile)> {
    let (part, mut counts, mut made) = (upgrade.part(), BTreeMap::<_, usize>::new(), Vec::new());
    let gets_it = |node: &&Node| {
        upgrade.spec.selector.matches(&node.metadata.labels)
            && upgrade.reason_to_skip(node).is_none()
            && node.version(part) != artifact.version
            && upgrade.file_for(node).is_some_and(|it| it.platform == artifact.file.platform)
    };
    for node in nodes.iter().filter_map(Node::of).filter(gets_it) {
        *counts.entry((node.version(part), node.supports(Feature::Deltas))).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for ((from, has_deltas), count) in counts {
        let delta = match () {
            () if !has_deltas => Err(anyhow!("the agent is too old for deltas")),
            () if made.len() == MAX_DELTAS => {
                Err(anyhow!("an upgrade has at most {MAX_DELTAS} deltas"))
            }
            () => deltas::make(part, artifact, from),
        };
        let whole = megabytes(artifact.file.bytes);
        let amount = match &delta {
            Ok((delta, _)) => format!("{} of its {whole}", megabytes(delta.bytes)),
            Err(cause) => format!("all its {whole} ({cause:#})"),
        };
        let (boards, platform) = (downloads::each_of(count), &artifact.file.platform);
        print_note(&format!(
            "Download of {} to {boards} with {platform} {from}: {amount}",
            artifact.version
        ));
        made.extend(delta);
    }
    made
}

/// Uploads the part of a file from `offset` that has this hash and size, and resumes from what the
/// master already has.
async fn upload(
    path: &Path,
    offset: u64,
    (sha256, bytes): (&str, u64),
    title: &str,
    client: &mut Client,
) -> anyhow::Result<()> {
    let (source, url) = (File::open(path)?, format!("{PATH}/{sha256}"));
    let bar = progress(&format!("Sending {title}"), bytes);
    let mut held: UploadProgress =
        serde_json::from_value(client.send(Method::GET, &url, None).await?)?;
    while !held.is_whole {
        bar.set_position(held.bytes);
        held.bytes = held.bytes.min(bytes - 1);
        let mut piece =
            vec![0; usize::try_from(bytes - held.bytes).unwrap_or(usize::MAX).min(UPLOAD_BYTES)];
        source.read_exact_at(&mut piece, offset + held.bytes)?;
        held = serde_json::from_value(client.put_piece(&url, held.bytes, bytes, piece).await?)?;
    }
    Ok(())
}
