//! `drupe backup`, `drupe restore` and `drupe migrate`.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use drupe_model::api::authority::BACKUP_PATH;
use drupe_model::api::backup::{self, MAGIC};
use drupe_server::kubeconfig::DEFAULT_DATA_DIR;
use drupe_server::local;
use drupe_server::local::EtcdOptions;
use http_body_util::BodyExt;
use hyper::Method;
use tempfile::NamedTempFile;

use crate::client::Client;
use crate::output::{print_line, print_note};

#[derive(clap::Args)]
pub struct Save {
    /// The file to write, which only you can read. An existing backup is replaced once the new one
    /// is complete
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `drupe backup`
    file: PathBuf,
    /// The directory for the restored store. It must not have a store yet
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    #[command(flatten)]
    etcd: EtcdOptions,
}

#[derive(clap::Args)]
pub struct Migrate {
    /// The data directory of the master, which must be stopped
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    #[command(flatten)]
    etcd: EtcdOptions,
}

/// Checks that the file may be replaced. Returns its absolute path, and a new file beside it.
fn prepare(file: &Path) -> anyhow::Result<(PathBuf, NamedTempFile)> {
    let path = std::path::absolute(file)?;
    ensure!(path.is_file() || !path.exists(), "it is no plain file");
    let mut start = Vec::new();
    if path.exists() {
        std::fs::File::open(&path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    }
    ensure!(
        start.is_empty() || start == MAGIC.as_bytes(),
        "it exists, and is no backup\n  choose another name"
    );
    let partial = NamedTempFile::new_in(path.parent().context("it has no parent folder")?)?;
    Ok((path, partial))
}

pub async fn save(Save { file }: Save, mut client: Client) -> anyhow::Result<()> {
    let cannot_write = || format!("cannot write {}", file.display());
    let (path, mut partial) = prepare(&file).with_context(cannot_write)?;
    let mut body = client.open(Method::GET, BACKUP_PATH, "*/*", None).await?;
    while let Some(frame) = body.frame().await {
        let frame = frame.context("the master has not sent the whole backup")?;
        partial.write_all(&frame.into_data().unwrap_or_default()).with_context(cannot_write)?;
    }
    let mut count = 0;
    let mut visit = |_: &str, _: &str| {
        count += 1;
        Ok(())
    };
    backup::read(partial.reopen()?, &mut visit).context("the master's answer is no backup")?;
    partial.as_file().sync_all().with_context(cannot_write)?;
    partial.persist(path).with_context(cannot_write)?;
    print_note(
        "The backup holds the CA's key and every Secret, so protect it as you would a password.",
    );
    Ok(print_line(&format!("{count} objects saved in {}", file.display()))?)
}

pub async fn restore(Restore { file, data_dir, etcd }: Restore) -> anyhow::Result<()> {
    let (count, place) = local::restore(&file, &data_dir, &etcd).await?;
    print_note(
        "Start `drupe serve` on the restored store, with the --advertise that the boards know. `drupe get nodes` then shows which boards need `drupe node accept`.",
    );
    Ok(print_line(&format!("{count} objects restored in {place}"))?)
}

pub async fn migrate(Migrate { data_dir, etcd }: Migrate) -> anyhow::Result<()> {
    let (count, moved) = local::migrate(&data_dir, &etcd).await?;
    print_note(&format!(
        "Start `drupe serve` with the same flags. {} still holds every Secret; remove it once the fleet works.",
        moved.display()
    ));
    Ok(print_line(&format!("{count} objects moved to etcd"))?)
}
