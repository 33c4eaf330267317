//! Gets a release's file onto the board: by a delta if the order has one, and otherwise whole.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, ensure};
use drupe_delta::Patch;
use drupe_wire::images;
use drupe_wire::network::Key;
use drupe_wire::upgrade::{
    DELTA_QUERY, Delta, MAX_FILE_BYTES, Order, Part, Phase, UpgradeStatus, is_sha256,
};
use rustix::fs::{major, minor};
use tokio::task::spawn_blocking;
use tracing::warn;

use super::context::Upgrader;
use super::files::release_path;
use super::record::Agents;
use crate::download::{Progress, is_intact, require_space};

/// Removes the files that no order or installed agent needs.
pub fn remove_unused_files(upgrader: &Upgrader) {
    let (agents, desired) = (Agents::read(&upgrader.state), upgrader.desired.borrow());
    // Keep the file of an order that was withdrawn before it was installed. Such an order is often
    // repeated, and a metered link should carry the file only once.
    let was_waiting =
        |part| upgrader.outbox.upgrade(part).is_some_and(|it| it.phase <= Phase::Fetched);
    if desired.orders.upgrades.is_empty() && Part::ALL.into_iter().any(was_waiting) {
        return;
    }
    let installed = agents.installed.iter().map(|agent| &agent.sha256);
    let kept = Vec::from_iter(installed.chain(desired.orders.upgrades.iter().flat_map(hashes)));
    for entry in fs::read_dir(release_path(&upgrader.state, "")).into_iter().flatten().flatten() {
        if !kept.iter().any(|sha256| entry.file_name() == ***sha256) {
            _ = fs::remove_file(entry.path());
        }
    }
}

fn hashes(order: &Order) -> impl Iterator<Item = &String> {
    let of_delta = order.delta.iter().flat_map(|delta| [&delta.sha256, &delta.result_sha256]);
    of_delta.chain([&order.sha256])
}

/// Returns the path of the order's file, which matches its checksum. It retries for as long as the
/// master cannot be reached.
pub async fn file(upgrader: &Upgrader, order: &Order) -> anyhow::Result<PathBuf> {
    ensure!(
        hashes(order).all(|it| is_sha256(it)) && order.bytes <= MAX_FILE_BYTES,
        "the order has an invalid checksum or size"
    );
    // Once the whole file has been begun, the delta has failed or is not needed.
    let is_begun = release_path(&upgrader.state, &order.sha256).exists();
    if let Some(delta) = order.delta.as_ref().filter(|_| !is_begun) {
        match patched(upgrader, order, delta).await {
            Ok(path) => return Ok(path),
            Err(error) => {
                warn!(error = %format_args!("{error:#}"), "cannot use the delta; downloading the whole file")
            }
        }
    }
    download(upgrader, order, order.path.clone(), &order.sha256, order.bytes).await
}

async fn download(
    upgrader: &Upgrader,
    order: &Order,
    path: String,
    sha256: &str,
    bytes: u64,
) -> anyhow::Result<PathBuf> {
    let report = |progress: Progress| match progress {
        Progress::Percent(percent) => {
            let (part, id) = (order.part, order.id.clone());
            upgrader.outbox.set_upgrade(UpgradeStatus {
                part,
                id,
                percent,
                ..UpgradeStatus::default()
            });
        }
        Progress::Problem(cause) => {
            upgrader.report(
                order.part,
                &order.id,
                Phase::Fetching,
                &format!("cannot fetch the {}: {cause}", order.part),
            );
        }
    };
    // Only the boards in this upgrade know its id.
    let key = Key::derive(order.id.as_bytes(), &[sha256.as_bytes()]);
    let (file, place) = (
        images::File { path, sha256: sha256.into(), bytes, key },
        release_path(&upgrader.state, sha256),
    );
    upgrader.downloads.fetch(&file, &place, Duration::MAX, &report).await.map(|_| place)
}

async fn patched(upgrader: &Upgrader, order: &Order, delta: &Delta) -> anyhow::Result<PathBuf> {
    // An agent is started, and its signature checked, by the order's own hash.
    ensure!(
        order.part == Part::Os || delta.result_sha256 == order.sha256,
        "it makes another agent"
    );
    let result = release_path(&upgrader.state, &delta.result_sha256);
    if !result.exists() {
        require_space(&File::open(upgrader.state.dir())?, delta.result_bytes)?;
    }
    let patch = download(
        upgrader,
        order,
        format!("{}?{DELTA_QUERY}", order.path),
        &delta.sha256,
        delta.bytes,
    )
    .await?;
    let (part, delta) = (order.part, delta.clone());
    spawn_blocking(move || apply(part, &delta, &patch, &result).map(|()| result)).await?
}

fn apply(part: Part, delta: &Delta, patch: &Path, result: &Path) -> anyhow::Result<()> {
    // The work for an order that has changed may still be running.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().expect("the lock is not poisoned");
    if is_intact(result, &delta.result_sha256) {
        return Ok(());
    }
    let source = match part {
        Part::Agent => "/proc/self/exe".into(),
        Part::Os => fs::metadata("/")
            .map(|root| format!("/dev/block/{}:{}", major(root.dev()), minor(root.dev())))?,
    };
    let partial = result.with_extension("new");
    let rebuild = || {
        let (source, mut file) =
            (File::open(&source).context(source.clone())?, File::create(&partial)?);
        Patch::open(File::open(patch)?)?.apply(&source, &mut file, delta.result_bytes)?;
        file.sync_all()?;
        ensure!(
            is_intact(&partial, &delta.result_sha256),
            "the board runs another build of its version"
        );
        fs::rename(&partial, result)?;
        Ok(File::open(result.with_file_name(""))?.sync_all()?)
    };
    rebuild().inspect_err(|_| _ = fs::remove_file(&partial))
}
