//! Downloads a release's file from the master, and resumes where the last attempt ended.

use std::fs;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use drupe_wire::address::Endpoint;
use drupe_wire::limits::TEXT_BYTES;
use drupe_wire::upgrade::{MAX_FILE_BYTES, Order, Part, Phase, UpgradeStatus, is_sha256};
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{HOST, RANGE};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::context::Upgrader;
use super::files::{is_intact, release_path};
use super::record::Agents;
use crate::backoff::Backoff;
use crate::net::tls::Trust;
use crate::net::{http, tls};
use crate::state::{RELEASES, State};

/// The timeout for a response, and for each piece of its body.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The file is synced after this many bytes, so a power cut loses no more.
const SYNC_BYTES: u64 = 4 << 20;
/// The disk space that a download leaves free for the pods and the agent's state.
const SPARE_BYTES: u64 = 32 << 20;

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
    let kept = Vec::from_iter(installed.chain(desired.orders.upgrades.iter().map(|it| &it.sha256)));
    for entry in fs::read_dir(release_path(&upgrader.state, "")).into_iter().flatten().flatten() {
        if !kept.iter().any(|sha256| entry.file_name() == ***sha256) {
            _ = fs::remove_file(entry.path());
        }
    }
}

/// Downloads and verifies the order's file. It retries for as long as the master cannot be reached.
pub async fn file(upgrader: &Upgrader, order: &Order) -> anyhow::Result<()> {
    ensure!(
        is_sha256(&order.sha256) && order.bytes <= MAX_FILE_BYTES,
        "the order has an invalid checksum or size"
    );
    let path = release_path(&upgrader.state, &order.sha256);
    // The card may have corrupted an earlier partial download, so after a bad checksum, download
    // once more from the start.
    for _ in 0..2 {
        fs::create_dir_all(upgrader.state.dir().join(RELEASES))?;
        let file = OpenOptions::new().append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        fill(upgrader, order, &file).await?;
        let (name, sha256) = (path.clone(), order.sha256.clone());
        let check = spawn_blocking(move || file.sync_all().map(|()| is_intact(&name, &sha256)));
        if check.await?? {
            return Ok(File::open(upgrader.state.dir().join(RELEASES))?.sync_all()?);
        }
        fs::remove_file(&path)?;
    }
    bail!("the file does not match its checksum; the card may be failing")
}

async fn fill(upgrader: &Upgrader, order: &Order, file: &File) -> anyhow::Result<()> {
    let (mut backoff, mut tries) = (Backoff::up_to(Duration::from_secs(60)), 0);
    loop {
        let offset = file.metadata()?.len();
        let Some(missing @ 1..) = order.bytes.checked_sub(offset) else { return Ok(()) };
        let disk = rustix::fs::fstatvfs(file)?;
        ensure!(
            disk.f_bavail.saturating_mul(disk.f_frsize) > missing + SPARE_BYTES,
            "it needs {} MiB free on the board's disk",
            (missing + SPARE_BYTES) >> 20
        );
        let masters = upgrader.state.membership()?.map(|it| it.masters).unwrap_or_default();
        let master = masters.iter().cycle().nth(tries).context("the board knows no master")?;
        tries = (tries + 1) % masters.len();

        tracing::debug!(%master, offset, bytes = order.bytes, "fetching the release");
        let answer = timeout(TIMEOUT, ask(&upgrader.state, master, order, offset)).await;
        let cause = match answer.unwrap_or_else(|_| Err(anyhow!("no answer"))) {
            Ok(Err(refusal)) => bail!(refusal),
            Ok(Ok(body)) => match save(upgrader, order, body, file, offset).await? {
                length if length >= order.bytes => return Ok(()),
                length => {
                    if length > offset {
                        backoff.reset();
                    }
                    anyhow!("the link was cut at byte {length}")
                }
            },
            Err(cause) => cause,
        };
        let problem = format!("cannot fetch the {} from {master}: {cause}", order.part);
        upgrader.report(order.part, &order.id, Phase::Fetching, &problem);
        backoff.wait(problem).await;
    }
}

/// Requests the file from `offset`. The outer error is worth retrying. The inner error is the
/// master's refusal, which is final.
async fn ask(
    state: &State,
    master: &Endpoint,
    order: &Order,
    offset: u64,
) -> anyhow::Result<Result<Incoming, String>> {
    let stream = tls::connect(master, Trust::saved(state)?.anonymous()).await?;
    let request = hyper::Request::get(&order.path)
        .header(HOST, master.to_string())
        .header(RANGE, format!("bytes={offset}-"));
    let response = http::send(stream, request.body(Default::default())?).await?;
    match response.status() {
        StatusCode::PARTIAL_CONTENT => Ok(Ok(response.into_body())),
        StatusCode::GONE => {
            let body = Limited::new(response.into_body(), 4 * TEXT_BYTES).collect().await;
            Ok(Err(http::error_message(&body.map(|it| it.to_bytes()).unwrap_or_default())))
        }
        status => bail!("it answered {status}"),
    }
}

/// Appends the body to the file, and returns the file's new length. A body that ends early is not
/// an error, but a failure of the disk is.
async fn save(
    upgrader: &Upgrader,
    order: &Order,
    mut body: Incoming,
    mut file: &File,
    mut length: u64,
) -> anyhow::Result<u64> {
    while let Ok(Some(Ok(frame))) = timeout(TIMEOUT, body.frame()).await {
        let (data, before) = (frame.into_data().unwrap_or_default(), length);
        file.write_all(&data).context("cannot write to the board's disk")?;
        length += data.len() as u64;
        if length >= order.bytes {
            break;
        }
        if length / SYNC_BYTES > before / SYNC_BYTES {
            let file = file.try_clone()?;
            spawn_blocking(move || file.sync_data()).await??;
        }
        let percent = u8::try_from(length * 10 / order.bytes * 10)?;
        let (part, id) = (order.part, order.id.clone());
        upgrader.outbox.set_upgrade(UpgradeStatus {
            part,
            id,
            percent,
            ..UpgradeStatus::default()
        });
    }
    Ok(length)
}
