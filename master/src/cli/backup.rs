//! `drupe backup`, `drupe restore` and `drupe migrate`.

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use hyper::Method;

use super::client::Client;
use super::output::{remark, say};
use crate::api::authority::BACKUP_PATH;
use crate::etcd::election::Leader;
use crate::etcd::log::Log;
use crate::etcd::{self, Etcd};
use crate::kubeconfig::DEFAULT_DATA_DIR;
use crate::serve::make_data_dir;
use crate::store::backup::{Backup, MAGIC};
use crate::store::disk::{self, Medium};
use crate::store::file::{self, StoreFile};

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
    #[command(flatten)]
    etcd: etcd::Options,
}

#[derive(clap::Args)]
pub struct Migrate {
    /// That of a master that has been stopped
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    #[command(flatten)]
    etcd: etcd::Options,
}

pub async fn save(Save { file }: Save, mut client: Client) -> anyhow::Result<()> {
    let bytes =
        client.open(Method::GET, BACKUP_PATH, "*/*", None).await?.collect().await?.to_bytes();
    let count = Backup::unseal(&bytes).context("the master's answer is no backup")?.objects.len();
    let write = || {
        let path = std::path::absolute(&file)?;
        ensure!(path.is_file() || !path.exists(), "it is no plain file");
        let mut start = Vec::new();
        if path.exists() {
            std::fs::File::open(&path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
        }
        ensure!(
            start.is_empty() || start == MAGIC.as_bytes(),
            "it exists, and is no backup\n  choose another name"
        );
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

pub async fn restore(Restore { file, data_dir, etcd }: Restore) -> anyhow::Result<()> {
    let read = || disk::successor(Backup::unseal(&std::fs::read(&file)?)?);
    let backup = read().with_context(|| format!("cannot restore from {}", file.display()))?;
    let count = backup.objects.len();
    let place = match etcd.load()? {
        Some(etcd) => fill(etcd, backup).await.map(|()| "etcd".into())?,
        None => {
            let store = make_data_dir(&data_dir)?.join(file::NAME);
            ensure!(
                !store.exists(),
                "{} exists\n  move it away, or choose another --data-dir",
                store.display()
            );
            StoreFile::create(&store, backup)?;
            data_dir.display().to_string()
        }
    };
    remark(
        "Start `drupe serve` on it, with the --advertise that the boards know. `drupe get nodes` then shows which wait for you.",
    );
    Ok(say(&format!("{count} objects restored in {place}"))?)
}

pub async fn migrate(Migrate { data_dir, etcd }: Migrate) -> anyhow::Result<()> {
    let etcd = etcd.load()?.context("say where to, with --etcd and --cluster-key-file")?;
    let [path, moved] = [file::NAME, file::MOVED_NAME].map(|name| data_dir.join(name));
    ensure!(path.exists(), "there is no {}\n  name the master's --data-dir", path.display());
    // It stays open, so that no master starts on it meanwhile.
    let store = StoreFile::open(&path)?;
    let contents = store.read()?;
    let count = contents.objects.len();
    fill(etcd, contents).await?;
    std::fs::rename(&path, &moved).with_context(|| format!("cannot rename {}", path.display()))?;
    remark(&format!(
        "Start `drupe serve` with the same flags. {} still holds every Secret; remove it once all is well.",
        moved.display()
    ));
    Ok(say(&format!("{count} objects moved to etcd"))?)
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
