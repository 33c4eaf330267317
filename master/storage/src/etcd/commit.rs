//! What the log in etcd is made of.

use std::collections::HashSet;
use std::io::{Read, Write};

use bytes::Bytes;
use drupe_model::api::backup::{Contents, Settings, Visit};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::{Deserialize, Serialize};

use crate::backend::{ObjectWrites, Writes};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// The number of the previous commit. One that holds the whole store has none.
    pub after: Option<u64>,
    pub settings: Settings,
    pub objects: Batch,
    /// Says that a snapshot is complete. Such a commit has all the settings.
    pub snapshot: Option<Snapshot>,
    /// Format 1 has this in place of `settings` and `objects`.
    #[serde(skip_serializing)]
    pub writes: Option<Writes>,
}

/// The store as it was after the commit `number`, in this many batches.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Snapshot {
    pub number: u64,
    pub batches: usize,
}

/// Writes of objects, compressed. A workload's pods are so alike that they shrink to a tenth.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Batch(pub Bytes);

impl Batch {
    pub fn new(objects: &ObjectWrites) -> anyhow::Result<Self> {
        if objects.is_empty() {
            return Ok(Self::default());
        }
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(2));
        encoder.write_all(&drupe_wire::encode(objects))?;
        Ok(Self(encoder.finish()?.into()))
    }

    fn objects(&self) -> anyhow::Result<ObjectWrites> {
        if self.0.is_empty() {
            return Ok(ObjectWrites::new());
        }
        let mut plain = Vec::new();
        DeflateDecoder::new(&self.0[..]).read_to_end(&mut plain)?;
        Ok(drupe_wire::decode(&plain)?)
    }
}

/// The whole store, still compressed.
#[derive(Clone, Default)]
pub struct Batches {
    pub settings: Settings,
    pub snapshot: Vec<Batch>,
    /// The commits since the snapshot, the oldest first.
    pub commits: Vec<Batch>,
}

impl Contents for Batches {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    /// It reads the newest writes first, so that it needs to remember only the names.
    fn objects(&self, visit: Visit) -> anyhow::Result<()> {
        let mut seen = HashSet::new();
        for batch in self.commits.iter().rev() {
            for (name, json) in batch.objects()? {
                if !seen.contains(&name) {
                    json.map(|json| visit(&name, &json)).transpose()?;
                    seen.insert(name);
                }
            }
        }
        for batch in &self.snapshot {
            for (name, json) in batch.objects()?.iter().filter(|(name, _)| !seen.contains(*name)) {
                json.as_ref().map(|json| visit(name, json)).transpose()?;
            }
        }
        Ok(())
    }
}
