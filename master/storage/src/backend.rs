//! The interface that the redb file and etcd both implement.

use std::collections::BTreeMap;

use drupe_model::api::backup::{Contents, Settings};
use serde::Deserialize;

/// Where the data is kept: a redb file, or etcd.
pub trait Backend: Send + Sync {
    /// Returns a consistent snapshot. Writes can go on while it is read.
    fn read(&self) -> anyhow::Result<Box<dyn Contents>>;

    /// Applies all of the writes, or none of them.
    fn write(&self, writes: Writes) -> anyhow::Result<()>;

    /// Fails if this master may no longer be the only writer.
    fn require_current(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

/// Each object's JSON under the key `KIND/NAMESPACE/NAME`. `None` deletes the object.
pub(crate) type ObjectWrites = BTreeMap<String, Option<String>>;

#[derive(Default, Deserialize)]
pub struct Writes {
    pub(crate) settings: Settings,
    pub(crate) objects: ObjectWrites,
}
