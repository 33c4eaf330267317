//! How much of the master's memory each namespace takes.

use std::collections::BTreeMap;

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

#[derive(Default)]
pub(super) struct Accounts(BTreeMap<SmolStr, Usage>);

impl Accounts {
    pub fn get(&self, namespace: &str) -> Usage {
        self.0.get(namespace).copied().unwrap_or_default()
    }

    pub fn count(&mut self, old: Option<&Object>, new: Option<&Object>) {
        // Most changes are pod status updates, which do not affect the size.
        if let (Some(Object::Pod(old)), Some(Object::Pod(new))) = (old, new)
            && let [was, is] = [&old.metadata, &new.metadata]
            && (was.generation, &was.labels, &was.annotations, &was.owner_references)
                == (is.generation, &is.labels, &is.annotations, &is.owner_references)
            && (&was.finalizers, &was.managed_fields) == (&is.finalizers, &is.managed_fields)
        {
            return;
        }
        if let Some((namespace, object)) = new.and_then(account).zip(new) {
            let usage = self.0.entry(namespace).or_default();
            (usage.objects, usage.bytes) = (usage.objects + 1, usage.bytes + bytes(object));
        }
        if let Some((namespace, object)) = old.and_then(account).zip(old) {
            let Usage { objects, bytes: held } = self.get(&namespace);
            match objects {
                0 | 1 => self.0.remove(&namespace),
                _ => self.0.insert(
                    namespace,
                    Usage { objects: objects - 1, bytes: held.saturating_sub(bytes(object)) },
                ),
            };
        }
    }
}
