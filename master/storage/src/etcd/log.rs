//! Keeps the store in etcd, as a log of encrypted commits. When the log has grown, a snapshot
//! replaces it.
//!
//! A commit may hold thousands of objects and must be atomic, but an etcd transaction is limited to
//! 128 operations and 1.5 MiB. So a commit is split into pieces, and counts only once its last
//! piece is written.

use std::sync::Mutex;

use anyhow::{Context, ensure};
use drupe_model::api::backup::Backup;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::election::{KEY_CHECK, Leadership, put};
use super::messages::{Operation, Put, Range};
use crate::backend::{Backend, Writes};

/// Keys are `drupe/log/NUMBER/PIECE/PIECES`. The numbers have fixed widths, so that the keys sort
/// in order.
const PREFIX: &str = "drupe/log/";
const PIECE_BYTES: usize = 256 * 1024;
const PIECES_PER_READ: i64 = 64;
/// A snapshot is written when the commits since the last one are larger than both that snapshot and
/// this size.
const MIN_SNAPSHOT_INTERVAL_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
struct Commit {
    /// The number of the previous commit. A snapshot has none.
    after: Option<u64>,
    writes: Writes,
}

/// The etcd [`Backend`]. Its methods block, so `runtime` must be running on another thread.
pub struct Log {
    runtime: Handle,
    leadership: Leadership,
    /// This is locked for the whole of each read or write.
    writer: Mutex<Writer>,
}

struct Writer {
    leadership: Leadership,
    tail: Tail,
}

#[derive(Default)]
struct Tail {
    /// The number of the last complete commit.
    last: Option<u64>,
    /// The highest commit number of any piece, including those of incomplete commits.
    highest: u64,
    snapshot_bytes: usize,
    later_bytes: usize,
}

fn name(number: u64) -> String {
    format!("{PREFIX}{number:020}")
}

impl Log {
    pub fn new(leadership: Leadership) -> Self {
        let writer = Mutex::new(Writer { leadership: leadership.clone(), tail: Tail::default() });
        Self { runtime: Handle::current(), leadership, writer }
    }

    fn writer(&self) -> std::sync::MutexGuard<'_, Writer> {
        self.writer.lock().expect("the lock is not poisoned")
    }
}

impl Backend for Log {
    fn read(&self) -> anyhow::Result<Backup> {
        self.runtime.block_on(self.writer().read())
    }

    fn write(&self, writes: Writes) -> anyhow::Result<()> {
        self.runtime.block_on(self.writer().write(writes))
    }

    fn require_current(&self) -> anyhow::Result<()> {
        self.leadership.check_leader()
    }
}

impl Tail {
    fn record(&mut self, number: u64, commit: &Commit, bytes: usize) {
        self.last = Some(number);
        match commit.after {
            Some(_) => self.later_bytes += bytes,
            None => (self.snapshot_bytes, self.later_bytes) = (bytes, 0),
        }
    }
}

impl Writer {
    async fn read(&mut self) -> anyhow::Result<Backup> {
        let (mut contents, mut tail, mut has_gap) = (Backup::default(), Tail::default(), false);
        let (mut sealed, etcd) = (Vec::new(), &mut self.leadership.etcd);
        let mut range =
            Range { key: PREFIX.into(), end: format!("{PREFIX}~"), limit: PIECES_PER_READ };
        loop {
            let page = etcd.client.range(range.clone()).await?;
            for entry in page.entries {
                let parts = entry.key[PREFIX.len()..].split('/').map(|part| part.parse().ok());
                let parts = parts.collect::<Option<Vec<u64>>>().and_then(|all| all.try_into().ok());
                let [number, piece, pieces] = parts
                    .with_context(|| format!("{:?} in etcd was not written by Drupe", entry.key))?;
                range.key = entry.key + "\0";
                // Discard the pieces of an incomplete commit. Its writer lost the leadership, or a
                // retried piece arrived after a snapshot.
                if std::mem::replace(&mut tail.highest, number) != number {
                    sealed.clear();
                }
                let is_in_order = sealed.len() as u64 == piece.saturating_mul(PIECE_BYTES as u64);
                sealed.extend_from_slice(&entry.value);
                if !is_in_order || piece + 1 != pieces {
                    continue;
                }
                let bytes = sealed.len();
                let commit: Commit = etcd.key.open(&name(number), std::mem::take(&mut sealed))?;
                has_gap = commit.after.is_some() && (has_gap || commit.after != tail.last);
                tail.record(number, &commit, bytes);
                if commit.after.is_none() {
                    contents = Backup::default();
                }
                commit.writes.apply(&mut contents);
            }
            if !page.more {
                break;
            }
        }
        ensure!(
            !has_gap,
            "part of the store in etcd is missing\n  restore a backup into an empty etcd"
        );
        self.tail = tail;
        Ok(contents)
    }

    async fn write(&mut self, writes: Writes) -> anyhow::Result<()> {
        if self.tail.last.is_none() {
            self.leadership.write(put(&self.leadership.etcd, KEY_CHECK.into(), &(), 0)).await?;
        }
        self.append(Commit { after: self.tail.last, writes }).await?;
        if self.tail.later_bytes > self.tail.snapshot_bytes.max(MIN_SNAPSHOT_INTERVAL_BYTES) {
            let writes = self.read().await?.into();
            self.append(Commit { after: None, writes }).await?;
            let earlier =
                Range { key: PREFIX.into(), end: name(self.tail.highest), ..Range::default() };
            let revision =
                self.leadership.write(Operation { put: None, delete: Some(earlier) }).await?;
            // Without compaction, etcd keeps deleted keys until its quota is full. An error is
            // ignored, because another client may have compacted further.
            _ = self.leadership.etcd.client.compact(revision).await;
        }
        Ok(())
    }

    async fn append(&mut self, commit: Commit) -> anyhow::Result<()> {
        self.tail.highest += 1;
        let name = name(self.tail.highest);
        let sealed = self.leadership.etcd.key.seal(&name, &commit);
        let pieces = sealed.len().div_ceil(PIECE_BYTES);
        for (piece, value) in sealed.chunks(PIECE_BYTES).enumerate() {
            let put = Put {
                key: format!("{name}/{piece:05}/{pieces:05}"),
                value: sealed.slice_ref(value),
                lease: 0,
            };
            self.leadership.write(Operation { put: Some(put), delete: None }).await?;
        }
        self.tail.record(self.tail.highest, &commit, sealed.len());
        Ok(())
    }
}
