//! Tracks deleted PersistentVolumes. Each one stays until every board that may have its data has
//! erased it.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::{Key, Kind, Node, PersistentVolume, Time};
use drupe_wire::assignment::{Erasure, MAX_ERASURES};
use drupe_wire::report::Reported;
use drupe_wire::sync::Set;

use crate::admission::finish_deletion;
use crate::store::Store;

/// Maps a volume's name to its uid and the boards that have confirmed the erasure. This is not
/// persisted: after a restart the boards are asked again, and they remember what they have erased.
#[derive(Default)]
pub struct Erasures(BTreeMap<String, (String, BTreeSet<String>)>);

impl Erasures {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, volume: &PersistentVolume) {
        self.0
            .entry(volume.metadata.name.to_string())
            .or_insert((volume.metadata.uid.to_string(), BTreeSet::new()));
    }

    pub fn orders(&self, store: &Store, node: &str) -> Vec<Erasure> {
        let due = self.0.iter().filter(|(_, (_, done))| !done.contains(node));
        let volumes = due.filter_map(|(name, _)| store.find::<PersistentVolume>("", name));
        let own = volumes.filter(|volume| volume.node().is_none_or(|own| own == node));
        let order = |it: &PersistentVolume| Erasure {
            id: it.metadata.uid.to_string(),
            claim: it.spec.handle.clone(),
        };
        own.take(MAX_ERASURES).map(order).collect()
    }

    /// Records the erasures that the report confirms, and returns whether any are new.
    pub fn confirm(&mut self, node: &str, report: &Set) -> bool {
        let mut is_new = false;
        for item in report.items() {
            if let Ok(Reported::Erased(id)) = drupe_wire::decode(item)
                && let Some((_, done)) = self.0.values_mut().find(|(uid, _)| *uid == id)
            {
                is_new |= done.insert(node.into());
            }
        }
        is_new
    }

    /// Removes the volumes that every board concerned has erased.
    pub fn finish(&mut self, store: &mut Store, now: Time) {
        self.0.retain(|name, (_, done)| {
            let is_awaited = match store
                .find::<PersistentVolume>("", name)
                .map(PersistentVolume::node)
            {
                Some(Some(node)) => !done.contains(node) && store.find::<Node>("", node).is_some(),
                Some(None) => {
                    done.len() < store.count(Kind::Node)
                        || store
                            .keys(Kind::Node, None, None)
                            .any(|node| !done.contains(&*node.name))
                }
                None => false,
            };
            if !is_awaited {
                finish_deletion(store, &Key::new(Kind::PersistentVolume, "", name), now);
            }
            is_awaited
        });
    }
}
