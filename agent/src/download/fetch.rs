//! Downloads one file, and resumes where the last attempt ended.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use drupe_wire::images::{self, MAX_CONFIG_BYTES, Offer};
use drupe_wire::upgrade::sha256_of;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::RANGE;
use hyper::{Request, StatusCode};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{debug, info};

use super::lan::{self, Lan};
use super::master::{Masters, Refusal, TIMEOUT, collect};
use crate::backoff::Backoff;
use crate::state::State;

/// The file is synced after this many bytes, so a power cut loses no more.
const SYNC_BYTES: u64 = 4 << 20;
/// The disk space that a download leaves free for the pods and the agent's state.
const SPARE_BYTES: u64 = 32 << 20;

pub struct Downloads {
    masters: Masters,
    lan: Lan,
}

pub enum Progress<'a> {
    Percent(u8),
    /// Why an attempt has failed. Another follows.
    Problem(&'a str),
}

enum Source {
    Master(Incoming),
    Neighbour(Box<lan::Stream>),
}

impl Source {
    /// Returns `None` at the end, and if the connection is cut.
    async fn next(&mut self) -> Option<Bytes> {
        match self {
            Self::Master(body) => Some(
                timeout(TIMEOUT, body.frame()).await.ok()??.ok()?.into_data().unwrap_or_default(),
            ),
            Self::Neighbour(stream) => stream.next().await,
        }
    }
}

impl Downloads {
    pub fn new(state: Arc<State>) -> Self {
        Self { masters: Masters::new(state), lan: Lan::default() }
    }

    /// Asks for an image, and waits while the master prepares it.
    pub async fn offer(&self, request: &images::Request) -> anyhow::Result<Offer> {
        loop {
            let response =
                self.masters.call(Request::post(images::PATH), drupe_wire::encode(request)).await?;
            if response.status() != StatusCode::ACCEPTED {
                let body =
                    collect(response.into_body(), usize::try_from(2 * MAX_CONFIG_BYTES)?).await?;
                return Ok(drupe_wire::tree::decode(&body)?);
            }
        }
    }

    /// Completes and checks the file at `path`, which neighbours may then have too. Returns whether
    /// any of it came from the master. It gives up after `patience` without progress.
    pub async fn fetch(
        &self,
        wanted: &images::File,
        path: &Path,
        patience: Duration,
        report: &(dyn Fn(Progress) + Sync),
    ) -> anyhow::Result<bool> {
        let dir = path.parent().unwrap_or(path);
        // The card or a neighbour may have damaged the file, so the second attempt starts with
        // nothing, and is from the master.
        for asks_neighbours in [true, false] {
            fs::create_dir_all(dir)?;
            let file = OpenOptions::new().append(true).create(true).open(path);
            let file = file.with_context(|| format!("cannot write {}", path.display()))?;
            let mut search = self.lan.search(wanted, path, asks_neighbours);
            let is_from_master = self.fill(wanted, &file, &mut search, patience, report).await?;
            let (name, sha256) = (path.to_owned(), wanted.sha256.clone());
            if spawn_blocking(move || file.sync_all().map(|()| is_intact(&name, &sha256))).await?? {
                search.share();
                return Ok(File::open(dir)?.sync_all().map(|()| is_from_master)?);
            }
            fs::remove_file(path)?;
        }
        bail!("the file does not match its checksum; the card may be failing")
    }

    async fn fill(
        &self,
        wanted: &images::File,
        file: &File,
        search: &mut lan::Search,
        patience: Duration,
        report: &(dyn Fn(Progress) + Sync),
    ) -> anyhow::Result<bool> {
        let (mut backoff, mut last_progress, mut is_from_master) =
            (Backoff::up_to(Duration::from_secs(60)), Instant::now(), false);
        loop {
            let offset = file.metadata()?.len();
            let Some(missing @ 1..) = wanted.bytes.checked_sub(offset) else {
                return Ok(is_from_master);
            };
            require_space(file, missing)?;
            if let Some(stream) = search.find(offset).await {
                info!(neighbour = %stream.neighbour, bytes = missing, "downloading from a neighbour");
                save(Source::Neighbour(stream.into()), file, wanted.bytes, report).await?;
                continue;
            }
            debug!(offset, bytes = wanted.bytes, "downloading from the master");
            let request = Request::get(&wanted.path).header(RANGE, format!("bytes={offset}-"));
            let cause = match self.masters.call(request, Bytes::new()).await {
                Err(refusal) if Refusal::is_gone(&refusal) => return Err(refusal),
                Err(cause) => cause,
                Ok(response) => {
                    is_from_master = true;
                    let length =
                        save(Source::Master(response.into_body()), file, wanted.bytes, report)
                            .await?;
                    if length >= wanted.bytes {
                        return Ok(true);
                    } else if length > offset {
                        last_progress = Instant::now();
                        backoff.reset();
                    }
                    anyhow!("the link was cut at byte {length}")
                }
            };
            if last_progress.elapsed() > patience {
                return Err(cause);
            }
            search.pause();
            let problem = format!("{cause:#}");
            report(Progress::Problem(&problem));
            backoff.wait(problem).await;
        }
    }
}

/// Appends to the file, and returns its new length. A source that ends early is not an error, but a
/// failure of the disk is.
async fn save(
    mut source: Source,
    mut file: &File,
    bytes: u64,
    report: &(dyn Fn(Progress) + Sync),
) -> anyhow::Result<u64> {
    let mut length = file.metadata()?.len();
    while length < bytes
        && let Some(data) = source.next().await
    {
        file.write_all(&data).context("cannot write to the board's disk")?;
        let before = length;
        length += data.len() as u64;
        if length / SYNC_BYTES > before / SYNC_BYTES {
            let file = file.try_clone()?;
            spawn_blocking(move || file.sync_data()).await??;
        }
        if length < bytes {
            report(Progress::Percent(u8::try_from(length * 10 / bytes * 10)?));
        }
    }
    Ok(length)
}

/// Checks that the disk of this file or folder has room.
pub fn require_space(file: &File, bytes: u64) -> anyhow::Result<()> {
    let (disk, needed) = (rustix::fs::fstatvfs(file)?, bytes.saturating_add(SPARE_BYTES));
    ensure!(
        disk.f_bavail.saturating_mul(disk.f_frsize) > needed,
        "it needs {} MiB free on the board's disk",
        needed >> 20
    );
    Ok(())
}

pub fn is_intact(path: &Path, sha256: &str) -> bool {
    File::open(path).and_then(sha256_of).is_ok_and(|found| found == sha256)
}
