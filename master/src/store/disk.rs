//! The store's file. Intent is written to it; observation never is.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, anyhow, bail};
use drupe_model::meta::Conditions;
use drupe_model::pod::{Phase, PodStatus, SCHEDULED};
use drupe_model::rollout::PodRollout;
use drupe_model::{DaemonSet, Deployment, Key, Kind, Object, Pod, ReplicaSet};
use drupe_wire::sync::Stamp;
use redb::{
    Database, DatabaseError, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition,
    WriteTransaction,
};

use super::Change;
use crate::backup::Backup;

const FORMAT: &str = "1";
/// The format, the number of starts, the stamps, and the cluster's keys.
const SETTINGS: TableDefinition<&str, &str> = TableDefinition::new("settings");
const STAMP: &str = "stamp";
const RUN: &str = "run-";
/// JSON, under `KIND/NAMESPACE/NAME`.
const OBJECTS: TableDefinition<&str, &str> = TableDefinition::new("objects");
/// Objects are read from memory, so the cache serves only writes.
const CACHE_BYTES: usize = 2 * 1024 * 1024;
/// Each start takes the next block of resource versions, so none is given out twice although
/// most are never written.
const VERSIONS_PER_START: u64 = 1_000_000_000_000;

pub struct Disk {
    database: Database,
    path: PathBuf,
    /// Random, for this start.
    run: u64,
    stamp: Mutex<Option<Stamp>>,
}

impl Disk {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        if !path.try_exists()? {
            let settings = [("format".into(), FORMAT.into())].into();
            create(&builder, path, &Backup { settings, ..Backup::default() })
                .with_context(|| format!("cannot create {shown}"))?;
        }
        let database = builder.open(path).map_err(|error| match error {
            DatabaseError::DatabaseAlreadyOpen => {
                anyhow!("another master is using {shown}\n  stop it, or choose another --data-dir")
            }
            error => anyhow!("cannot open {shown}: {error}\n  if it is damaged, put back a copy; it has not been changed"),
        })?;
        let run = u64::from_le_bytes(drupe_wire::random());
        let mut disk = Self { database, path: path.into(), run, stamp: Mutex::default() };
        disk.stamp =
            Mutex::new(disk.setting(STAMP)?.map(|json| serde_json::from_str(&json)).transpose()?);
        match disk.setting("format")?.as_deref() {
            Some(FORMAT) => Ok(disk),
            Some(other) => {
                bail!("{shown} has format {other}, and this drupe reads {FORMAT}\n  upgrade drupe")
            }
            None => bail!("{shown} is not a store of Drupe's"),
        }
    }

    pub fn restore(path: &Path, mut backup: Backup) -> anyhow::Result<()> {
        let format = backup.settings.get("format").map(String::as_str);
        anyhow::ensure!(format == Some(FORMAT), "the backup is of a newer store; upgrade drupe");
        // The lost master may have started again since, and clients may hold its versions.
        let starts: u64 = backup.settings.get("starts").map_or(Ok(0), |starts| starts.parse())?;
        backup.settings.insert("starts".into(), starts.saturating_add(1000).to_string());
        create(&Database::builder(), path, &backup)
            .with_context(|| format!("cannot create {}", path.display()))
    }

    /// As of one moment, while writes go on.
    pub fn backup(&self) -> anyhow::Result<Backup> {
        let transaction = self.database.begin_read()?;
        Ok(Backup {
            settings: rows(&transaction, SETTINGS)?,
            objects: rows(&transaction, OBJECTS)?,
        })
    }

    /// Of the last commit.
    pub fn stamp(&self) -> Option<Stamp> {
        *self.stamp.lock().expect("nothing panics while holding it")
    }

    /// The last commit of each run that has had one. This run has no last yet.
    pub fn runs(&self) -> anyhow::Result<BTreeMap<u64, u64>> {
        let settings = rows(&self.database.begin_read()?, SETTINGS)?;
        let runs = settings.iter().filter_map(|(name, commit)| {
            Some((name.strip_prefix(RUN)?.parse().ok()?, commit.parse().ok()?))
        });
        Ok(runs.chain([(self.run, u64::MAX)]).collect())
    }

    pub fn setting(&self, name: &str) -> anyhow::Result<Option<String>> {
        let table = self.database.begin_read()?.open_table(SETTINGS)?;
        Ok(table.get(name)?.map(|value| value.value().into()))
    }

    pub fn set(&self, name: &str, value: &str) -> anyhow::Result<()> {
        set(&self.database, name, value)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Returns the first resource version of this run.
    pub fn count_start(&self) -> anyhow::Result<u64> {
        let starts: u64 = self.setting("starts")?.map_or(Ok(0), |starts| starts.parse())?;
        self.set("starts", &(starts + 1).to_string())?;
        Ok(starts * VERSIONS_PER_START)
    }

    pub fn load(&self) -> anyhow::Result<Vec<Object>> {
        let table = self.database.begin_read()?.open_table(OBJECTS)?;
        let read = |name: &str, json: &str| {
            let kind = name
                .split('/')
                .next()
                .and_then(Kind::from_name)
                .context("it is of an unknown kind")?;
            anyhow::Ok(Object::deserialize(kind, &mut serde_json::Deserializer::from_str(json))?)
        };
        let objects = table.iter()?.map(|entry| {
            let (name, json) = entry?;
            let name = name.value();
            read(name, json.value())
                .with_context(|| format!("cannot read {name} in {}", self.path.display()))
        });
        objects.collect()
    }

    /// Makes the changes durable, all or none. If they are only observation, the disk is not touched.
    pub fn commit(&self, changes: &[Change]) -> anyhow::Result<()> {
        let mut ends = BTreeMap::new();
        for change in changes {
            ends.entry(change.object().key()).or_insert((&change.old, &None)).1 = &change.new;
        }
        let writes: Vec<_> = (ends.into_iter())
            .map(|(key, (old, new))| {
                (key, old.as_ref().and_then(intent), new.as_ref().and_then(intent))
            })
            .filter_map(|(key, old, new)| (old != new).then_some((key, new)))
            .collect();
        if writes.is_empty() {
            return Ok(());
        }
        self.write(&writes).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn write(&self, writes: &[(Key, Option<Object>)]) -> anyhow::Result<()> {
        let transaction = begin(&self.database)?;
        let mut table = transaction.open_table(OBJECTS)?;
        for (key, object) in writes {
            let name = format!("{}/{}/{}", key.kind.name(), key.namespace, key.name);
            match object {
                Some(object) => table.insert(&*name, &*serde_json::to_string(object)?)?,
                None => table.remove(&*name)?,
            };
        }
        let commit =
            self.stamp().filter(|last| last.run == self.run).map_or(1, |last| last.commit + 1);
        let (stamp, mut settings) =
            (Stamp { run: self.run, commit }, transaction.open_table(SETTINGS)?);
        settings.insert(STAMP, &*serde_json::to_string(&stamp)?)?;
        settings.insert(&*format!("{RUN}{}", self.run), &*commit.to_string())?;
        drop((table, settings));
        transaction.commit()?;
        *self.stamp.lock().expect("nothing panics while holding it") = Some(stamp);
        Ok(())
    }
}

/// Made under another name first, so that an empty or partial store always means damage.
fn create(builder: &redb::Builder, path: &Path, contents: &Backup) -> anyhow::Result<()> {
    let partial = path.with_added_extension("new");
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    let database = builder.create(&partial)?;
    let transaction = begin(&database)?;
    for (definition, rows) in [(SETTINGS, &contents.settings), (OBJECTS, &contents.objects)] {
        let mut table = transaction.open_table(definition)?;
        rows.iter().try_for_each(|(name, value)| table.insert(&**name, &**value).map(drop))?;
    }
    transaction.commit()?;
    drop(database);
    std::fs::rename(partial, path)?;
    Ok(std::fs::File::open(path.parent().context("it has no folder")?)?.sync_all()?)
}

fn rows(
    transaction: &ReadTransaction,
    table: TableDefinition<&str, &str>,
) -> anyhow::Result<BTreeMap<String, String>> {
    let table = transaction.open_table(table)?;
    table
        .iter()?
        .map(|row| Ok(row.map(|(name, value)| (name.value().into(), value.value().into()))?))
        .collect()
}

/// In one phase, a damaged last commit would look like an unfinished one, and be dropped in silence.
fn begin(database: &Database) -> anyhow::Result<WriteTransaction> {
    let mut transaction = database.begin_write()?;
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

fn set(database: &Database, name: &str, value: &str) -> anyhow::Result<()> {
    let transaction = begin(database)?;
    transaction.open_table(SETTINGS)?.insert(name, value)?;
    Ok(transaction.commit()?)
}

/// What must survive a restart. Boards and controllers supply the rest again.
pub fn intent(object: &Object) -> Option<Object> {
    let mut kept = match object {
        Object::Event(_) | Object::EndpointSlice(_) => return None,
        Object::Pod(pod) if !pod.is_finished() => {
            let binding = pod.status.conditions.get(SCHEDULED).filter(|_| pod.node().is_some());
            let rollout = &pod.status.rollout;
            let status = PodStatus {
                phase: Some(if binding.is_some() { Phase::Unknown } else { Phase::Pending }),
                conditions: Conditions(binding.cloned().into_iter().collect()),
                rollout: PodRollout {
                    trial: rollout.trial.clone(),
                    next: rollout.next.clone(),
                    ..PodRollout::default()
                },
                ..PodStatus::default()
            };
            Pod { metadata: pod.metadata.clone(), spec: pod.spec.clone(), status }.into()
        }
        Object::ReplicaSet(set) => {
            ReplicaSet { status: Default::default(), ..(**set).clone() }.into()
        }
        Object::Deployment(deployment) => {
            Deployment { status: Default::default(), ..(**deployment).clone() }.into()
        }
        Object::DaemonSet(set) => {
            DaemonSet { status: Default::default(), ..(**set).clone() }.into()
        }
        Object::Node(node) => {
            let mut node = (**node).clone();
            node.status.conditions = Conditions::default();
            node.into()
        }
        _ => object.clone(),
    };
    kept.metadata_mut().resource_version.clear();
    Some(kept)
}
