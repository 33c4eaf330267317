//! The interface that the redb file and etcd both implement.

use std::collections::BTreeMap;

use drupe_model::api::backup::Backup;
use serde::{Deserialize, Serialize};

/// Where the data is kept: a redb file, or etcd.
pub trait Backend: Send + Sync {
    /// Reads everything, as a consistent snapshot.
    fn read(&self) -> anyhow::Result<Backup>;

    /// Applies all of the writes, or none of them.
    fn write(&self, writes: Writes) -> anyhow::Result<()>;

    /// Fails if this master may no longer be the only writer.
    fn require_current(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Writes {
    /// The store's own records: its format, the number of starts, the commit stamps and the
    /// cluster's keys.
    pub(crate) settings: BTreeMap<String, String>,
    /// Each object's JSON under the key `KIND/NAMESPACE/NAME`. `None` deletes the object.
    pub(crate) objects: BTreeMap<String, Option<String>>,
}

impl Writes {
    pub(crate) fn apply(self, contents: &mut Backup) {
        contents.settings.extend(self.settings);
        for (name, json) in self.objects {
            match json {
                Some(json) => contents.objects.insert(name, json),
                None => contents.objects.remove(&name),
            };
        }
    }
}

impl From<Backup> for Writes {
    fn from(Backup { settings, objects }: Backup) -> Self {
        Self {
            settings,
            objects: objects.into_iter().map(|(name, json)| (name, Some(json))).collect(),
        }
    }
}
