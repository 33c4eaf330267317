//! The interface that the redb file and etcd both implement.

use std::collections::BTreeMap;

use drupe_model::api::backup::Backup;
use serde::{Deserialize, Serialize};

/// A file, or etcd.
pub trait Backend: Send + Sync {
    /// As of one moment.
    fn read(&self) -> anyhow::Result<Backup>;

    /// All or none.
    fn write(&self, writes: Writes) -> anyhow::Result<()>;

    /// Fails if another master may have written since.
    fn require_current(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Writes {
    /// The format, the number of starts, the stamps, and the cluster's keys.
    pub(crate) settings: BTreeMap<String, String>,
    /// JSON under `KIND/NAMESPACE/NAME`, or nothing to delete it.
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
