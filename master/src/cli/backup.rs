//! `drupe backup` and `drupe restore`.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use hyper::Method;

use super::client::Client;
use super::output::{remark, say};
use crate::backup::{Backup, PATH};
use crate::kubeconfig::DEFAULT_DATA_DIR;
use crate::serve::STORE_FILE;
use crate::store::disk::Disk;

#[derive(clap::Args)]
pub struct Save {
    /// Only you can read it. An earlier one is replaced once the new one is whole
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// From `drupe backup`
    file: PathBuf,
    /// It must have no store yet
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
}

pub async fn save(Save { file }: Save, mut client: Client) -> anyhow::Result<()> {
    let bytes = client.open(Method::GET, PATH, "*/*", None).await?.collect().await?.to_bytes();
    let count = Backup::unseal(&bytes).context("the master's answer is no backup")?.objects.len();
    let write = || {
        let path = std::path::absolute(&file)?;
        ensure!(path.is_file() || !path.exists(), "it is no plain file");
        let mut partial =
            tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
        partial.write_all(&bytes)?;
        partial.as_file().sync_all()?;
        anyhow::Ok(partial.persist(path)?)
    };
    write().with_context(|| format!("cannot write {}", file.display()))?;
    remark("It holds the CA's key and every Secret, so keep it as you would a password.");
    Ok(say(&format!("{count} objects saved in {}", file.display()))?)
}

pub fn restore(Restore { file, data_dir }: Restore) -> anyhow::Result<()> {
    let read = || Backup::unseal(&std::fs::read(&file)?);
    let backup = read().with_context(|| format!("cannot restore from {}", file.display()))?;
    let store = std::path::absolute(data_dir.join(STORE_FILE))?;
    ensure!(
        !store.exists(),
        "{} exists\n  move it away, or choose another --data-dir",
        store.display()
    );
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&data_dir)
        .with_context(|| format!("cannot make {}", data_dir.display()))?;
    let count = backup.objects.len();
    Disk::restore(&store, backup)?;
    remark(
        "Start `drupe serve` there, with the --advertise that the boards know. `drupe get nodes` then shows which wait for you.",
    );
    Ok(say(&format!("{count} objects restored in {}", data_dir.display()))?)
}
