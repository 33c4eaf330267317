//! The store of a single master: one redb file.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use drupe_model::Object;
use drupe_model::api::backup::Backup;
use redb::{
    Database, DatabaseError, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition,
};

use crate::backend::{Backend, Writes};
use crate::format;
use crate::storage::Storage;

pub const NAME: &str = "store.redb";
/// The file is renamed to this after its contents have moved to etcd.
pub const MOVED_NAME: &str = "store.redb.moved-to-etcd";
const SETTINGS: TableDefinition<&str, &str> = TableDefinition::new("settings");
const OBJECTS: TableDefinition<&str, &str> = TableDefinition::new("objects");
/// The cache is small because it serves only writes. Objects are read from memory.
const CACHE_BYTES: usize = 2 * 1024 * 1024;

pub struct StoreFile {
    database: Database,
    path: PathBuf,
}

/// Opens the store in this directory, and creates it first if there is none.
pub fn load(dir: &Path) -> anyhow::Result<(Storage, Vec<Object>)> {
    let path = dir.join(NAME);
    if !path.try_exists()? {
        StoreFile::create(&path, format::empty_store())?;
    }
    let file = StoreFile::open(&path)?;
    let contents = file.read()?;
    Storage::open(file, contents).with_context(|| format!("cannot open {}", path.display()))
}

impl StoreFile {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (shown, mut builder) = (path.display(), Database::builder());
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        let database = builder.open(path).map_err(|error| match error {
            DatabaseError::DatabaseAlreadyOpen => {
                anyhow!("another master is using {shown}\n  stop it, or choose another --data-dir")
            }
            error => anyhow!("cannot open {shown}: {error}\n  if it is damaged, put back a copy; it has not been changed"),
        })?;
        Ok(Self { database, path: path.into() })
    }

    /// Creates the file under a temporary name and then renames it, so that an empty or partial
    /// store always means damage.
    pub fn create(path: &Path, contents: Backup) -> anyhow::Result<()> {
        let create = || {
            let partial = path.with_added_extension("new");
            OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&partial)?;
            write(&Database::create(&partial)?, contents.into())?;
            std::fs::rename(partial, path)?;
            anyhow::Ok(
                std::fs::File::open(path.parent().context("it has no parent folder")?)?
                    .sync_all()?,
            )
        };
        create().with_context(|| format!("cannot create {}", path.display()))
    }
}

impl Backend for StoreFile {
    fn read(&self) -> anyhow::Result<Backup> {
        let read = || {
            let transaction = self.database.begin_read()?;
            let (settings, objects) = (rows(&transaction, SETTINGS)?, rows(&transaction, OBJECTS)?);
            anyhow::Ok(Backup { settings, objects })
        };
        read().with_context(|| format!("cannot read {}", self.path.display()))
    }

    fn write(&self, writes: Writes) -> anyhow::Result<()> {
        write(&self.database, writes)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn rows(
    transaction: &ReadTransaction,
    table: TableDefinition<&str, &str>,
) -> anyhow::Result<BTreeMap<String, String>> {
    let table = transaction.open_table(table)?;
    let rows = table.iter()?;
    rows.map(|row| Ok(row.map(|(name, value)| (name.value().into(), value.value().into()))?))
        .collect()
}

fn write(database: &Database, writes: Writes) -> anyhow::Result<()> {
    let mut transaction = database.begin_write()?;
    // With one-phase commits, redb would mistake a damaged last commit for an unfinished one, and
    // silently drop it.
    transaction.set_two_phase_commit(true);
    let (mut settings, mut objects) =
        (transaction.open_table(SETTINGS)?, transaction.open_table(OBJECTS)?);
    for (name, value) in writes.settings {
        settings.insert(&*name, &*value)?;
    }
    for (name, json) in writes.objects {
        match json {
            Some(json) => objects.insert(&*name, &*json)?,
            None => objects.remove(&*name)?,
        };
    }
    drop((settings, objects));
    Ok(transaction.commit()?)
}
