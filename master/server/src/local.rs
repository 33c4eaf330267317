//! The commands that need the master's own code, but no running master.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
pub use drupe_core::explain::plan::{Planner, run as make_ready};
use drupe_model::Object;
use drupe_model::api::backup::Backup;
use drupe_storage::disk::Backend;
use drupe_storage::etcd::Etcd;
pub use drupe_storage::etcd::Options as EtcdOptions;
use drupe_storage::etcd::election::Leader;
use drupe_storage::etcd::log::Log;
pub use drupe_storage::file::NAME as STORE_FILE;
use drupe_storage::file::StoreFile;
use drupe_storage::{disk, file};

pub use crate::pki::release_key;
use crate::serve::make_data_dir;
pub use crate::serve::prepare;

/// A planner for a fleet that is described by files, and whose author counts as its administrator.
pub fn planner(objects: Vec<Object>) -> Planner {
    Planner::new(objects, drupe_core::authorization::Permissions::admin(), crate::engine::now())
}

/// Makes a new store from a backup. Returns the number of objects, and where they now are.
pub async fn restore(
    file: &Path,
    data_dir: &Path,
    etcd: &EtcdOptions,
) -> anyhow::Result<(usize, String)> {
    let read = || disk::successor(Backup::unseal(&std::fs::read(file)?)?);
    let backup = read().with_context(|| format!("cannot restore from {}", file.display()))?;
    let count = backup.objects.len();
    if let Some(etcd) = etcd.load()? {
        fill(etcd, backup).await?;
        return Ok((count, "etcd".into()));
    }
    let store = make_data_dir(data_dir)?.join(file::NAME);
    ensure!(
        !store.exists(),
        "{} exists\n  move it away, or choose another --data-dir",
        store.display()
    );
    StoreFile::create(&store, backup)?;
    Ok((count, data_dir.display().to_string()))
}

/// Moves a single master's store to etcd. Returns the number of objects, and the old file's new name.
pub async fn migrate(data_dir: &Path, etcd: &EtcdOptions) -> anyhow::Result<(usize, PathBuf)> {
    let etcd = etcd.load()?.context("say where to, with --etcd and --cluster-key-file")?;
    let [path, moved] = [file::NAME, file::MOVED_NAME].map(|name| data_dir.join(name));
    ensure!(path.exists(), "there is no {}\n  name the master's --data-dir", path.display());
    // The file stays open, so that no master starts on it meanwhile.
    let store = StoreFile::open(&path)?;
    let contents = store.read()?;
    let count = contents.objects.len();
    fill(etcd, contents).await?;
    std::fs::rename(&path, &moved).with_context(|| format!("cannot rename {}", path.display()))?;
    Ok((count, moved))
}

async fn fill(mut etcd: Etcd, contents: Backup) -> anyhow::Result<()> {
    let term = etcd.stand(&Leader::default()).await?;
    let term = term.context("a master is using that etcd\n  stop it, or use another etcd")?;
    let log = Log::new(term.clone());
    let filling = tokio::task::spawn_blocking(move || {
        ensure!(
            log.read()?.settings.is_empty(),
            "that etcd has a store already\n  to discard it, run `etcdctl del --prefix drupe/`"
        );
        log.write(contents.into())
    });
    let outcome = tokio::select! {
        outcome = filling => outcome?,
        Err(cause) = term.hold() => Err(cause),
    };
    term.resign().await;
    outcome
}
