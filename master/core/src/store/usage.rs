//! How much of the master's memory each namespace takes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use drupe_model::Object;
use drupe_model::meta::Metadata;
use drupe_wire::encode;
use smol_str::SmolStr;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub objects: usize,
    pub bytes: usize,
}

/// Returns the namespace whose quota the object counts against. Events and audit records have their
/// own limits.
pub fn account(object: &Object) -> Option<SmolStr> {
    let namespace: SmolStr = match object {
        Object::Event(_) | Object::AuditRecord(_) => return None,
        Object::Grant(_) | Object::Credential(_) => object.home_namespace().into(),
        Object::PersistentVolume(volume) => volume.spec.claim_ref.namespace.as_str().into(),
        _ => object.metadata().namespace.clone(),
    };
    (!namespace.is_empty()).then_some(namespace)
}

/// Returns the size of the parts that a user wrote, directly or through a template.
pub fn bytes(object: &Object) -> usize {
    let metadata = object.metadata();
    let Metadata { labels, annotations, owner_references, finalizers, managed_fields, .. } =
        metadata;
    let owned = managed_fields.iter().map(|it| {
        it.fields_v1.bytes()
            + it.manager.len()
            + it.api_version.len()
            + it.fields_type.len()
            + it.subresource.len()
    });
    encode(&(labels, annotations, owner_references, finalizers)).len()
        + owned.sum::<usize>()
        + object.spec_bytes()
}

/// Returns whether an update leaves the object's [`bytes`] as they were, as that of a status does.
fn keeps_size(old: &Object, new: &Object) -> bool {
    let [before, after] = [old, new].map(Object::metadata).map(|it| {
        let Metadata { labels, annotations, owner_references, finalizers, .. } = it;
        (it.generation, labels, annotations, owner_references, finalizers, &it.managed_fields)
    });
    before == after && account(old) == account(new)
}

#[derive(Default)]
pub(super) struct Accounts(BTreeMap<SmolStr, Usage>);

impl Accounts {
    pub fn get(&self, namespace: &str) -> Usage {
        self.0.get(namespace).copied().unwrap_or_default()
    }

    /// Counts `new` in place of `old`, which was counted with these bytes. Returns those of `new`.
    pub fn replace(&mut self, old: Option<(&Object, u32)>, new: &Object) -> u32 {
        match old {
            Some((old, bytes)) if keeps_size(old, new) => return bytes,
            Some((old, bytes)) => self.subtract(old, bytes),
            None => {}
        }
        let Some(namespace) = account(new) else { return 0 };
        let (usage, size) = (self.0.entry(namespace).or_default(), super::count(bytes(new)));
        (usage.objects, usage.bytes) = (usage.objects + 1, usage.bytes + size as usize);
        size
    }

    pub fn subtract(&mut self, object: &Object, bytes: u32) {
        let Some(namespace) = account(object) else { return };
        let Entry::Occupied(mut entry) = self.0.entry(namespace) else { return };
        let usage = entry.get_mut();
        (usage.objects, usage.bytes) = (usage.objects - 1, usage.bytes - bytes as usize);
        if usage.objects == 0 {
            entry.remove();
        }
    }
}
