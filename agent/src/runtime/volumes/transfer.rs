//! Sends a claim's data, or replaces it with data that arrives.
//!
//! An arriving archive is saved and unpacked beside the volume. One rename then puts it in place,
//! so the volume never has a part of it.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use drupe_wire::message::{Transfer, Transferred};
use drupe_wire::transfer::{self, Duplex};
use rustix::fs::{CWD, RenameFlags, renameat_with, statvfs, syncfs};
use tokio::task::spawn_blocking;

use super::archive;
use super::claims::{incoming, is_unfilled, unfilled_mark};
use crate::host::process::Channels;
use crate::runtime::api::Error;
use crate::runtime::files::{clear, make_open_dir, write_durably};
use crate::runtime::handle::Runtime;
use crate::runtime::instance::Instance;
use crate::runtime::names::volume_name;

/// The disk space that an arriving volume leaves free for the pods and the agent's state.
const SPARE_BYTES: u64 = 64 << 20;
const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

async fn remove(path: PathBuf) {
    _ = spawn_blocking(move || clear(&path)).await;
}

async fn sync_disk(dir: &Path) -> anyhow::Result<()> {
    let dir = File::open(dir)?;
    Ok(spawn_blocking(move || syncfs(dir)).await??)
}

async fn until_full(dir: &Path) {
    while statvfs(dir).is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) > SPARE_BYTES) {
        tokio::time::sleep(SPACE_CHECK_INTERVAL).await;
    }
}

impl Runtime {
    /// Checks that the transfer can begin, and returns the volume's folder.
    pub async fn prepare_transfer(&self, job: &Transfer) -> anyhow::Result<PathBuf> {
        self.require_data_disk()?;
        for name in self.names_of(&job.claim).await?.iter().filter(|name| **name != job.claim) {
            ensure!(
                !self.find_claim(name).await?.is_some_and(|dir| dir.is_dir()),
                "a subPath's data is still in a volume of its own; run the claim's pod once more"
            );
        }
        let exists = self.find_claim(&job.claim).await?.is_some_and(|dir| !is_unfilled(&dir));
        ensure!(exists || job.may_create, "the board has no data for this volume");
        let dir = self.create_claim(&job.claim).await?;
        if !exists {
            // If the transfer fails, no pod may take this empty volume for its data.
            write_durably(&unfilled_mark(&dir), b"", 0o600)?;
        }
        let mut entries =
            dir.read_dir().with_context(|| format!("cannot read {}", dir.display()))?;
        ensure!(
            !job.must_be_empty || entries.next().is_none(),
            "the board has other data for this volume, in {}; save that and remove it",
            dir.display()
        );
        self.require_idle(job, &dir).await.map(|()| dir)
    }

    /// The master has checked this too, but a pod that was deleted by force may still be running.
    async fn require_idle(&self, job: &Transfer, dir: &Path) -> anyhow::Result<()> {
        let uses_it = |run: &Instance| {
            run.claims.contains(&job.claim) || run.writable.iter().any(|it| it.starts_with(dir))
        };
        if job.must_be_idle
            && self.instances(None).await?.iter().any(|it| it.is_running() && uses_it(it))
        {
            bail!(transfer::cut("a container still uses the volume"));
        }
        Ok(())
    }

    pub async fn send_volume(
        &self,
        job: &Transfer,
        dir: &Path,
        link: &mut dyn Duplex,
    ) -> anyhow::Result<Transferred> {
        for _ in 0..2 {
            let mut process = archive::pack(dir)?;
            let Channels { mut output, mut errors, .. } = process.channels()?;
            let errors = tokio::spawn(async move { archive::complaints(&mut errors).await });
            if !transfer::send(link, &mut output).await? {
                continue;
            }
            // tar ends with 1 if a file changed while it was read.
            let code = process.exit_code().await?;
            ensure!(
                code == 0 || code == 1 && !job.must_be_idle,
                "cannot pack it: {}",
                errors.await?
            );
            self.require_idle(job, dir).await?;
            transfer::finish(link).await?;
            return Ok(Transferred::default());
        }
        bail!("the receiver did not start again with nothing")
    }

    pub async fn receive_volume(
        &self,
        job: &Transfer,
        dir: &Path,
        link: &mut dyn Duplex,
    ) -> anyhow::Result<Transferred> {
        let staging = incoming(dir);
        DirBuilder::new().recursive(true).mode(0o700).create(&staging)?;
        remove(staging.join("data")).await;
        let result = tokio::select! {
            result = self.replace(job, dir, link) => result,
            () = until_full(&staging) => Err(anyhow::anyhow!(
                "the board's disk is too full; it needs room for the data twice, and {} MiB more",
                SPARE_BYTES >> 20
            )),
        };
        if !result.as_ref().is_err_and(Self::is_passing) {
            remove(staging).await;
        }
        result
    }

    async fn replace(
        &self,
        job: &Transfer,
        dir: &Path,
        link: &mut dyn Duplex,
    ) -> anyhow::Result<Transferred> {
        let (path, data) = (incoming(dir).join("archive"), incoming(dir).join("data"));
        let open = || File::options().read(true).append(true).create(true).open(&path);
        let resumed_at = loop {
            match transfer::receive(link, &mut tokio::fs::File::from_std(open()?)).await? {
                Some(had) => break had,
                None => fs::remove_file(&path)?,
            }
        };
        let bytes = path.metadata()?.len();
        make_open_dir(&data)?;
        archive::unpack(open()?, &data).await?;
        self.use_once(&volume_name(&self.node, &job.claim)).await?;
        sync_disk(&data).await?;
        let _guard = self.start_lock.lock().await;
        self.require_idle(job, dir).await?;
        renameat_with(CWD, &data, CWD, dir, RenameFlags::EXCHANGE)
            .with_context(|| format!("cannot replace {}", dir.display()))?;
        _ = fs::remove_file(unfilled_mark(dir));
        File::open(dir.parent().unwrap_or(dir))?.sync_all()?;
        Ok(Transferred { bytes, resumed_at, refusal: None })
    }

    /// Whether a transfer that failed in this way is worth trying again.
    pub fn is_passing(error: &anyhow::Error) -> bool {
        error.downcast_ref().is_some_and(transfer::is_cut)
            || matches!(error.downcast_ref(), Some(Error::Unreachable { .. } | Error::Stalled(_)))
    }
}
