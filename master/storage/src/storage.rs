//! Writes the cluster's changes to a backend. Only intent, such as specs, is written. Observed
//! state stays in memory.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, mpsc};

use anyhow::Context;
use drupe_model::api::backup::Contents;
use drupe_model::{Change, Kind, Object};
use drupe_wire::sync::Stamp;

use crate::backend::{Backend, Writes};
use crate::format::require_format;

const STAMP: &str = "stamp";
const RUN: &str = "run-";
/// Each start takes a new block of resource versions. So no version is used twice, although most
/// are never written.
const VERSIONS_PER_START: u64 = 1_000_000_000_000;

const OBJECTS_PER_BATCH: usize = 64;

/// The master's durable store. It turns the cluster's changes into writes, and stamps each commit.
pub struct Storage {
    backend: Box<dyn Backend>,
    settings: Mutex<BTreeMap<String, String>>,
    /// A random id for this run of the master.
    run: u64,
    stamp: Mutex<Option<Stamp>>,
}

/// The objects of a store that has just been opened.
pub struct SavedObjects(Box<dyn Contents>);

impl SavedObjects {
    /// Passes the objects to `load` as another thread parses them. If one cannot be read, they end
    /// there, and this fails.
    pub fn read<T>(
        self,
        load: impl FnOnce(&mut dyn Iterator<Item = Object>) -> T,
    ) -> anyhow::Result<T> {
        let (sender, batches) = mpsc::sync_channel(4);
        std::thread::scope(|scope| {
            let parser = scope.spawn(move || {
                let mut batch = Vec::new();
                self.0.objects(&mut |name, json| {
                    batch.push(
                        parse(name, json)
                            .with_context(|| format!("cannot read {name} in the store"))?,
                    );
                    if batch.len() == OBJECTS_PER_BATCH {
                        sender.send(std::mem::take(&mut batch))?;
                    }
                    Ok(())
                })?;
                anyhow::Ok(sender.send(batch)?)
            });
            let loaded = load(&mut batches.into_iter().flatten());
            parser.join().expect("the parser does not panic").map(|()| loaded)
        })
    }
}

fn parse(name: &str, json: &str) -> anyhow::Result<Object> {
    let kind = name.split('/').next().and_then(Kind::from_name);
    let kind = kind.context("it is of an unknown kind; upgrade drupe")?;
    Ok(Object::from_json_text(kind, json)?)
}

impl Storage {
    /// Returns the storage and its objects. `contents` must be what `backend` has just read.
    pub fn open(
        backend: impl Backend + 'static,
        contents: Box<dyn Contents>,
    ) -> anyhow::Result<(Self, SavedObjects)> {
        let settings = contents.settings().clone();
        require_format(&settings)?;
        let stamp = settings.get(STAMP).map(|json| serde_json::from_str(json)).transpose()?;
        let (settings, run) = (Mutex::new(settings), u64::from_le_bytes(drupe_wire::random()));
        let storage = Self { backend: Box::new(backend), settings, run, stamp: Mutex::new(stamp) };
        Ok((storage, SavedObjects(contents)))
    }

    pub fn snapshot(&self) -> anyhow::Result<Box<dyn Contents>> {
        self.backend.read()
    }

    /// Returns the stamp of the last commit.
    pub fn stamp(&self) -> Option<Stamp> {
        *self.stamp.lock().expect("the lock is not poisoned")
    }

    /// Returns the number of commits in this run.
    pub fn commits(&self) -> u64 {
        self.stamp().filter(|last| last.run == self.run).map_or(0, |last| last.commit)
    }

    /// Maps each earlier run to its last commit. The current run maps to `u64::MAX`, because it has
    /// not ended.
    pub fn runs(&self) -> BTreeMap<u64, u64> {
        let settings = self.settings();
        let runs = settings.iter().filter_map(|(name, commit)| {
            Some((name.strip_prefix(RUN)?.parse().ok()?, commit.parse().ok()?))
        });
        runs.chain([(self.run, u64::MAX)]).collect()
    }

    fn settings(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.settings.lock().expect("the lock is not poisoned")
    }

    pub fn setting(&self, name: &str) -> Option<String> {
        self.settings().get(name).cloned()
    }

    pub fn set(&self, name: &str, value: &str) -> anyhow::Result<()> {
        self.backend.write(Writes {
            settings: [(name.into(), value.into())].into(),
            ..Writes::default()
        })?;
        self.settings().insert(name.into(), value.into());
        Ok(())
    }

    fn starts(&self) -> anyhow::Result<u64> {
        Ok(self.setting("starts").map_or(Ok(0), |starts| starts.parse())?)
    }

    /// Returns the first resource version of this run, if it is called before [`Self::record_start`].
    pub fn first_version(&self) -> anyhow::Result<u64> {
        Ok(self.starts()? * VERSIONS_PER_START)
    }

    pub fn record_start(&self) -> anyhow::Result<()> {
        self.set("starts", &(self.starts()? + 1).to_string())
    }

    /// Makes the changes durable, atomically. If only observed state has changed, nothing is
    /// written.
    pub fn commit<'a>(&self, changes: impl IntoIterator<Item = &'a Change>) -> anyhow::Result<()> {
        let (mut net_changes, mut writes) = (BTreeMap::new(), Writes::default());
        for change in changes {
            net_changes.entry(change.object().key()).or_insert((&change.old, &None)).1 =
                &change.new;
        }
        for (key, (old, new)) in net_changes {
            let [old, new] = [old, new].map(|side| side.as_ref().and_then(Object::to_stored));
            if old != new {
                let name = format!("{}/{}/{}", key.kind.name(), key.namespace, key.name);
                writes.objects.insert(name, new.as_ref().map(Object::to_json_text));
            }
        }
        if writes.objects.is_empty() {
            return self.backend.require_current();
        }
        let commit = self.commits() + 1;
        let stamp = Stamp { run: self.run, commit };
        writes.settings.insert(STAMP.into(), serde_json::to_string(&stamp)?);
        writes.settings.insert(format!("{RUN}{}", self.run), commit.to_string());
        self.backend.write(writes)?;
        *self.stamp.lock().expect("the lock is not poisoned") = Some(stamp);
        Ok(())
    }
}
