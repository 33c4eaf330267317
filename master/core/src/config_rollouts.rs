//! Rolls out the edits of ConfigMaps and Secrets, and keeps the old versions that are still in use.

use std::collections::BTreeSet;

use drupe_model::config_versions::{self, Versions, for_each_reference, snapshot_name, version};
use drupe_model::meta::Metadata;
use drupe_model::steering::{ROLL_OUT_CONFIG_ANNOTATION, is_true, set_author};
use drupe_model::{Change, Key, Kind, Object, Time};

use crate::store::{Store, snapshots_used_by};

const SNAPSHOT_LABEL: &str = "drupe.io/snapshot";

#[derive(Default)]
pub struct ConfigRollouts {
    /// The changes to the data of ConfigMaps and Secrets that have not been handled yet.
    edits: Vec<Change>,
    /// The snapshots that may no longer be in use.
    released: BTreeSet<Key>,
}

impl ConfigRollouts {
    pub fn observe(&mut self, change: &Change) {
        let is_edit = || {
            change
                .old
                .as_ref()
                .zip(change.new.as_ref())
                .is_none_or(|(old, new)| !old.has_spec_of(new))
        };
        if matches!(change.object().kind(), Kind::ConfigMap | Kind::Secret) && is_edit() {
            self.edits.push(change.clone());
        }
        self.released.extend(change.old.iter().flat_map(snapshots_used_by));
    }

    /// Returns whether it has changed the store.
    pub fn step(&mut self, store: &mut Store, now: Time) -> bool {
        let before = store.version();
        for change in std::mem::take(&mut self.edits) {
            change.old.iter().for_each(|old| keep_if_used(store, old, now));
            change.new.iter().for_each(|new| roll_out(store, new, now));
        }
        for key in std::mem::take(&mut self.released) {
            let is_snapshot =
                store.get(&key).is_some_and(|it| it.metadata().labels.contains_key(SNAPSHOT_LABEL));
            if is_snapshot && !store.is_snapshot_in_use(&key) {
                store.remove(&key);
            }
        }
        store.version() != before
    }
}

fn keep_if_used(store: &mut Store, old: &Object, now: Time) {
    let own = old.metadata();
    let name = snapshot_name(&own.name, &version(own));
    if store.is_snapshot_in_use(&Key::new(old.kind(), &own.namespace, &name)) {
        let (mut snapshot, labels) =
            (old.clone(), [(SNAPSHOT_LABEL.to_owned(), "true".to_owned())].into_iter().collect());
        *snapshot.metadata_mut() = Metadata {
            name: name.into(),
            namespace: own.namespace.clone(),
            labels,
            ..Metadata::default()
        };
        store.init_metadata(&mut snapshot, now);
        store.put(snapshot);
    }
}

/// Gives the new version to each workload that asks for its edits to be rolled out.
fn roll_out(store: &mut Store, edited: &Object, now: Time) {
    let key = edited.key();
    let all = Kind::ALL
        .iter()
        .filter(|kind| kind.has_revisions())
        .flat_map(|kind| store.list(*kind, Some(&key.namespace)));
    let is_concerned = |it: &&Object| {
        is_true(&it.metadata().annotations, ROLL_OUT_CONFIG_ANNOTATION)
            && it.template().is_some_and(|(_, spec)| spec.uses(&key))
    };
    for old in Vec::from_iter(all.filter(is_concerned).cloned()) {
        let (mut new, mut versions) = (
            old.clone(),
            old.template().map(|(template, _)| config_versions::read(template)).unwrap_or_default(),
        );
        versions.remove(&(key.kind, key.name.to_string()));
        set_versions(store, &mut new, &versions);
        if !new.has_spec_of(&old) {
            set_author(&mut new.metadata_mut().annotations, &key.to_string(), now);
            store.put(new);
        }
    }
}

/// Writes the versions into the workload's template. Each of the `known` ones stays if it still exists.
pub fn set_versions(store: &Store, workload: &mut Object, known: &Versions) {
    let Metadata { namespace, annotations, .. } = workload.metadata();
    let (namespace, is_wanted, mut versions) =
        (namespace.clone(), is_true(annotations, ROLL_OUT_CONFIG_ANNOTATION), Versions::new());
    let Some((template, spec)) = workload.template_mut() else { return };
    if is_wanted {
        for_each_reference(spec, |kind, name| {
            let (get, entry) =
                (|name: &str| store.get(&Key::new(kind, &namespace, name)), (kind, name.clone()));
            let kept =
                known.get(&entry).filter(|it| get(&snapshot_name(name, it)).is_some()).cloned();
            versions.extend(
                kept.or_else(|| Some(version(get(name)?.metadata()))).map(|it| (entry, it)),
            );
        });
    }
    config_versions::write(template, &versions);
}
