//! Keeps the store in etcd, as a snapshot and a log of the commits since, all encrypted. When the
//! log has grown, another thread writes a new snapshot, while commits go on.
//!
//! A commit may hold thousands of objects and must be atomic, but an etcd transaction is limited to
//! 128 operations and 1.5 MiB. So a commit is split into pieces, and counts only once its last
//! piece is written. A snapshot counts only once a commit names it.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, ensure};
use drupe_model::api::backup::Contents;
use tokio::runtime::Handle;
use tracing::warn;

use super::commit::{Batch, Batches, Commit, Snapshot};
use super::election::{KEY_CHECK, Leadership, put};
use super::messages::{Operation, Put, Range};
use crate::backend::{Backend, ObjectWrites, Writes};

/// Keys are `drupe/log/NUMBER/PIECE/PIECES` and `drupe/snapshot/NUMBER/BATCH/PIECE/PIECES`. The
/// numbers have fixed widths, so that the keys sort in order.
const LOG: &str = "drupe/log/";
const SNAPSHOTS: &str = "drupe/snapshot/";
const PIECE_BYTES: usize = 256 * 1024;
const PIECES_PER_READ: i64 = 200;
/// The size of a snapshot's batch before it is compressed.
const BATCH_BYTES: usize = 1 << 20;
/// A snapshot is written when the commits since the last one are larger than both that snapshot and
/// this size.
const MIN_SNAPSHOT_INTERVAL_BYTES: usize = 1 << 20;
const INCOMPLETE: &str =
    "part of the store in etcd is missing\n  restore a backup into an empty etcd";

/// The etcd [`Backend`]. Its methods block, so `runtime` must be running on another thread.
#[derive(Clone)]
pub struct Log {
    runtime: Handle,
    leadership: Leadership,
    /// This is locked for the whole of each commit.
    writer: Arc<Mutex<Writer>>,
}

struct Writer {
    leadership: Leadership,
    /// The number of the last complete commit.
    last: Option<u64>,
    /// The highest commit number of any piece, including those of incomplete commits.
    highest: u64,
    /// A copy of what etcd holds. It is `None` until that has been read.
    store: Option<Batches>,
    snapshot_bytes: usize,
    later_bytes: usize,
    is_writing_snapshot: bool,
}

fn name(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:020}")
}

impl Log {
    pub fn new(leadership: Leadership) -> Self {
        let writer = Writer {
            leadership: leadership.clone(),
            last: None,
            highest: 0,
            store: None,
            snapshot_bytes: 0,
            later_bytes: 0,
            is_writing_snapshot: false,
        };
        Self { runtime: Handle::current(), leadership, writer: Mutex::new(writer).into() }
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().expect("the lock is not poisoned")
    }

    /// Gives an empty etcd these contents, and returns the number of objects.
    pub fn fill(&self, contents: &dyn Contents) -> anyhow::Result<usize> {
        let check = put(&self.leadership.etcd, KEY_CHECK.into(), &(), 0);
        self.runtime.block_on(self.leadership.clone().write(check))?;
        let number = self.writer().highest;
        self.writer().store.get_or_insert_default().settings.clone_from(contents.settings());
        self.write_snapshot(contents, number, 0)
    }

    /// Writes the contents that the store had after the commit `number`, and deletes what they
    /// replace, which is this many `commits`. Returns the number of objects.
    fn write_snapshot(
        &self,
        contents: &dyn Contents,
        number: u64,
        commits: usize,
    ) -> anyhow::Result<usize> {
        let (mut leadership, prefix) = (self.leadership.clone(), name(SNAPSHOTS, number) + "/");
        leadership.etcd.client = leadership.etcd.client.with_new_connection();
        // An earlier leader may have begun the same snapshot.
        self.runtime.block_on(delete(&mut leadership, &prefix, format!("{prefix}~")))?;
        let (mut batches, mut objects, mut bytes, mut count) =
            (Vec::new(), ObjectWrites::new(), 0, 0);
        let mut flush = |objects: &mut ObjectWrites| {
            let batch = Batch::new(&std::mem::take(objects))?;
            let name = name(&prefix, batches.len() as u64);
            self.runtime.block_on(put_pieces(&mut leadership, &name, &batch))?;
            batches.push(batch);
            anyhow::Ok(())
        };
        contents.objects(&mut |name, json| {
            objects.insert(name.into(), Some(json.into()));
            (bytes, count) = (bytes + json.len(), count + 1);
            if bytes >= BATCH_BYTES {
                bytes = 0;
                flush(&mut objects)?;
            }
            Ok(())
        })?;
        flush(&mut objects)?;

        let mut writer = self.writer();
        let settings = writer.store.iter().flat_map(|it| it.settings.clone()).collect();
        let snapshot = Some(Snapshot { number, batches: batches.len() });
        self.runtime.block_on(writer.append(Commit { settings, snapshot, ..Commit::default() }))?;
        let store = writer.store.get_or_insert_default();
        store.commits.drain(..commits);
        store.snapshot = batches;
        writer.measure();
        drop(writer);

        self.runtime.block_on(async {
            delete(&mut leadership, SNAPSHOTS, name(SNAPSHOTS, number)).await?;
            let revision = delete(&mut leadership, LOG, name(LOG, number + 1)).await?;
            // Without compaction, etcd keeps deleted keys until its quota is full. An error is
            // ignored, because another client may have compacted further.
            _ = leadership.etcd.client.compact(revision).await;
            Ok(count)
        })
    }
}

impl Backend for Log {
    fn read(&self) -> anyhow::Result<Box<dyn Contents>> {
        let mut writer = self.writer();
        if writer.store.is_none() {
            self.runtime.block_on(writer.read())?;
        }
        Ok(Box::new(writer.store.clone().unwrap_or_default()))
    }

    fn write(&self, Writes { settings, objects }: Writes) -> anyhow::Result<()> {
        let commit = Commit { settings, objects: Batch::new(&objects)?, ..Commit::default() };
        let mut writer = self.writer();
        self.runtime.block_on(writer.append(commit))?;
        let is_due = writer.later_bytes > writer.snapshot_bytes.max(MIN_SNAPSHOT_INTERVAL_BYTES);
        if is_due && !std::mem::replace(&mut writer.is_writing_snapshot, true) {
            let (log, store) = (self.clone(), writer.store.clone().unwrap_or_default());
            let number = writer.highest;
            std::thread::spawn(move || {
                if let Err(error) = log.write_snapshot(&store, number, store.commits.len()) {
                    warn!(error = %format!("{error:#}"), "cannot write a snapshot to etcd; retrying later");
                }
                log.writer().is_writing_snapshot = false;
            });
        }
        Ok(())
    }

    fn require_current(&self) -> anyhow::Result<()> {
        self.leadership.check_leader()
    }
}

impl Writer {
    fn measure(&mut self) {
        let bytes = |batches: &[Batch]| batches.iter().map(|it| it.0.len()).sum::<usize>();
        let sizes = self.store.as_ref().map(|it| (bytes(&it.snapshot), bytes(&it.commits)));
        (self.snapshot_bytes, self.later_bytes) = sizes.unwrap_or_default();
    }

    async fn read(&mut self) -> anyhow::Result<()> {
        let (mut commits, highest) = read_values::<Commit>(&mut self.leadership, LOG).await?;
        (self.last, self.highest) = (commits.last().map(|(number, _)| *number), highest);
        let mut store = Batches::default();
        let snapshot = commits.iter().rev().find_map(|(_, commit)| commit.snapshot);
        if let Some(Snapshot { number, batches }) = snapshot {
            let (all, _) =
                read_values(&mut self.leadership, &(name(SNAPSHOTS, number) + "/")).await?;
            ensure!(all.len() == batches, INCOMPLETE);
            store.snapshot = all.into_iter().map(|(_, batch)| batch).collect();
            commits.retain(|(own, _)| *own > number);
        } else if let Some(first) = commits.iter().rposition(|(_, commit)| commit.after.is_none()) {
            commits.drain(..first);
        }
        let mut last = None;
        for (number, mut commit) in commits {
            let follows_snapshot = last.is_none() && commit.after <= snapshot.map(|it| it.number);
            ensure!(follows_snapshot || commit.after == last, INCOMPLETE);
            if let Some(Writes { settings, objects }) = commit.writes {
                (commit.settings, commit.objects) = (settings, Batch::new(&objects)?);
            }
            store.settings.extend(commit.settings);
            store.commits.push(commit.objects);
            last = Some(number);
        }
        self.store = Some(store);
        self.measure();
        Ok(())
    }

    async fn append(&mut self, mut commit: Commit) -> anyhow::Result<()> {
        (commit.after, self.highest) = (self.last, self.highest + 1);
        self.later_bytes +=
            put_pieces(&mut self.leadership, &name(LOG, self.highest), &commit).await?;
        self.last = Some(self.highest);
        let store = self.store.get_or_insert_default();
        store.settings.extend(commit.settings);
        store.commits.push(commit.objects);
        Ok(())
    }
}

/// Encrypts the value, writes it, and returns its size.
async fn put_pieces(
    leadership: &mut Leadership,
    name: &str,
    value: &impl serde::Serialize,
) -> anyhow::Result<usize> {
    let sealed = leadership.etcd.key.seal_binary(name, value);
    let pieces = sealed.len().div_ceil(PIECE_BYTES);
    for (piece, value) in sealed.chunks(PIECE_BYTES).enumerate() {
        let key = format!("{name}/{piece:05}/{pieces:05}");
        let put = Put { key, value: sealed.slice_ref(value), lease: 0 };
        leadership.write(Operation { put: Some(put), delete: None }).await?;
    }
    Ok(sealed.len())
}

async fn delete(leadership: &mut Leadership, start: &str, end: String) -> anyhow::Result<i64> {
    let keys = Range { key: start.into(), end, ..Range::default() };
    leadership.write(Operation { put: None, delete: Some(keys) }).await
}

/// Returns the complete values under the prefix with their numbers, and the highest number of any piece.
async fn read_values<T: serde::de::DeserializeOwned>(
    Leadership { etcd, .. }: &mut Leadership,
    prefix: &str,
) -> anyhow::Result<(Vec<(u64, T)>, u64)> {
    let (mut values, mut sealed, mut highest) = (Vec::new(), Vec::new(), 0);
    let mut range = Range { key: prefix.into(), end: format!("{prefix}~"), limit: PIECES_PER_READ };
    loop {
        let page = etcd.client.range(range.clone()).await?;
        for entry in page.entries {
            let parts = entry.key[prefix.len()..].split('/').map(|part| part.parse().ok());
            let parts = parts.collect::<Option<Vec<u64>>>().and_then(|all| all.try_into().ok());
            let [number, piece, pieces] = parts
                .with_context(|| format!("{:?} in etcd was not written by Drupe", entry.key))?;
            range.key = entry.key + "\0";
            // Discard the pieces of an incomplete commit. Its writer lost the leadership, or a
            // retried piece arrived after a snapshot.
            if std::mem::replace(&mut highest, number) != number {
                sealed.clear();
            }
            let is_in_order = sealed.len() as u64 == piece.saturating_mul(PIECE_BYTES as u64);
            sealed.extend_from_slice(&entry.value);
            if is_in_order && piece + 1 == pieces {
                values.push((
                    number,
                    etcd.key.open(&name(prefix, number), std::mem::take(&mut sealed))?,
                ));
            }
        }
        if !page.more {
            return Ok((values, highest));
        }
    }
}
