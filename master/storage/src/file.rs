//! The store of a single master: one redb file.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use drupe_model::api::backup::{Contents, Settings, Visit};
use redb::{
    Database, DatabaseError, ReadTransaction, ReadableDatabase, ReadableTable, Table,
    TableDefinition,
};

use crate::backend::{Backend, Writes};
use crate::format;
use crate::storage::{SavedObjects, Storage};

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
pub fn load(dir: &Path) -> anyhow::Result<(Storage, SavedObjects)> {
    let path = dir.join(NAME);
    if !path.try_exists()? {
        StoreFile::create(&path, &format::empty_store())?;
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
    /// store always means damage. Returns the number of objects.
    pub fn create(path: &Path, contents: &dyn Contents) -> anyhow::Result<usize> {
        let create = || {
            let partial = path.with_added_extension("new");
            OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&partial)?;
            let (database, mut count) =
                (Database::builder().set_cache_size(CACHE_BYTES).create(&partial)?, 0);
            write(&database, contents.settings(), |objects| {
                contents.objects(&mut |name, json| {
                    Ok(objects.insert(name, json).map(|_| count += 1)?)
                })
            })?;
            drop(database);
            std::fs::rename(partial, path)?;
            std::fs::File::open(path.parent().context("it has no parent folder")?)?.sync_all()?;
            anyhow::Ok(count)
        };
        create().with_context(|| format!("cannot create {}", path.display()))
    }
}

struct Snapshot {
    transaction: ReadTransaction,
    settings: Settings,
}

impl Contents for Snapshot {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn objects(&self, visit: Visit) -> anyhow::Result<()> {
        visit_rows(&self.transaction, OBJECTS, visit)
    }
}

impl Backend for StoreFile {
    fn read(&self) -> anyhow::Result<Box<dyn Contents>> {
        let read = || {
            let (transaction, mut settings) = (self.database.begin_read()?, Settings::new());
            visit_rows(&transaction, SETTINGS, &mut |name, value| {
                settings.insert(name.into(), value.into());
                Ok(())
            })?;
            anyhow::Ok(Snapshot { transaction, settings })
        };
        Ok(Box::new(read().with_context(|| format!("cannot read {}", self.path.display()))?))
    }

    fn write(&self, writes: Writes) -> anyhow::Result<()> {
        let written = write(&self.database, &writes.settings, |objects| {
            for (name, json) in &writes.objects {
                match json {
                    Some(json) => objects.insert(&**name, &**json)?,
                    None => objects.remove(&**name)?,
                };
            }
            Ok(())
        });
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn visit_rows(
    transaction: &ReadTransaction,
    table: TableDefinition<&str, &str>,
    visit: Visit,
) -> anyhow::Result<()> {
    for row in transaction.open_table(table)?.iter()? {
        let (name, value) = row?;
        visit(name.value(), value.value())?;
    }
    Ok(())
}

fn write(
    database: &Database,
    settings: &Settings,
    write_objects: impl FnOnce(&mut Table<&str, &str>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut transaction = database.begin_write()?;
    // With one-phase commits, redb would mistake a damaged last commit for an unfinished one, and
    // silently drop it.
    transaction.set_two_phase_commit(true);
    let mut table = transaction.open_table(SETTINGS)?;
    for (name, value) in settings {
        table.insert(&**name, &**value)?;
    }
    drop(table);
    write_objects(&mut transaction.open_table(OBJECTS)?)?;
    Ok(transaction.commit()?)
}
