//! The compact form in which the master keeps the objects that a fleet has many of.
//!
//! A workload's pods are nearly identical, and so are a fleet's nodes. One object of each such
//! *family* is kept whole, and the others only as their differences from it. A pod then takes about
//! 200 bytes instead of 3,000, and reading it takes a few microseconds.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::kind::Kind;
use crate::object::{Object, Typed};
use crate::rollout::{revision, template_hash};
use crate::schema::diff::Diff;

/// An object, possibly in compact form. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Packed {
    /// It has the same kind and namespace as the object.
    base: Object,
    diff: Option<Arc<[u8]>>,
}

impl From<Object> for Packed {
    fn from(object: Object) -> Self {
        Self { base: object, diff: None }
    }
}

impl Packed {
    pub fn kind(&self) -> Kind {
        self.base.kind()
    }

    pub fn namespace(&self) -> &str {
        &self.base.metadata().namespace
    }

    /// Returns the object, if it is kept whole.
    pub fn whole(&self) -> Option<&Object> {
        self.diff.is_none().then_some(&self.base)
    }

    /// Returns the size of the compact form, if it has one.
    pub fn diff_bytes(&self) -> Option<usize> {
        self.diff.as_ref().map(|diff| diff.len())
    }

    pub fn unpack(&self) -> Object {
        match (&self.base, self.diff.as_deref()) {
            (Object::Pod(base), Some(mut diff)) => Object::Pod(Diff::patch(Some(base), &mut diff)),
            (Object::Node(base), Some(mut diff)) => {
                Object::Node(Diff::patch(Some(base), &mut diff))
            }
            (Object::Override(base), Some(mut diff)) => {
                Object::Override(Diff::patch(Some(base), &mut diff))
            }
            (whole, _) => whole.clone(),
        }
    }

    /// Like [`Self::unpack`], if the object is a `T`.
    pub fn get<T: Typed>(&self) -> Option<Arc<T>> {
        T::from_object(self.unpack())
    }
}

/// Packs objects, and remembers the first member of each family.
#[derive(Default)]
pub struct Packer {
    bases: HashMap<u64, Object>,
    /// The number of families at which those with no members are next forgotten.
    next_cleanup: usize,
    hasher: RandomState,
    buffer: Vec<u8>,
}

impl Packer {
    pub fn pack(&mut self, object: &Object) -> Packed {
        let Some(family) = self.family(object) else { return object.clone().into() };
        if self.bases.len() >= self.next_cleanup {
            self.bases.retain(|_, base| base.is_shared());
            self.next_cleanup = 2 * self.bases.len() + 64;
        }
        let base = self.bases.entry(family).or_insert_with(|| object.clone());
        self.buffer.clear();
        let differs = match (object, &*base) {
            _ if object.metadata().namespace != base.metadata().namespace => false,
            (Object::Pod(it), Object::Pod(base)) => it.diff(Some(base), &mut self.buffer),
            (Object::Node(it), Object::Node(base)) => it.diff(Some(base), &mut self.buffer),
            (Object::Override(it), Object::Override(base)) => it.diff(Some(base), &mut self.buffer),
            _ => false,
        };
        match differs {
            true => Packed { base: base.clone(), diff: Some(self.buffer[..].into()) },
            false => object.clone().into(),
        }
    }

    /// Returns a hash of what the object has in common with those that are most like it. A poor
    /// choice only costs memory.
    fn family(&self, object: &Object) -> Option<u64> {
        let own = (object.kind(), &object.metadata().namespace);
        Some(match object {
            Object::Pod(pod) => {
                let owner = pod.metadata.controller().map(|owner| &owner.uid);
                let image = pod.spec.containers.first().map(|it| &it.image);
                let (status, rollout) = (&pod.status, &pod.status.rollout);
                let fallback = rollout.trial.as_ref().map(|it| revision(&it.fallback.metadata));
                let template = template_hash(pod.revision());
                let has_values = template.len() < pod.revision().len();
                let versions =
                    (template, has_values, fallback.map(template_hash), rollout.pins.len());
                let images = status.container_statuses.first().map(|it| &it.image_id);
                let state = (status.conditions.0.len(), pod.works(), pod.is_unknown(), images);
                self.hasher.hash_one((own, owner, image, versions, state, status.addresses.len()))
            }
            Object::Node(node) => {
                let (status, info) = (&node.status, &node.status.node_info);
                let shape =
                    (node.metadata.labels.len(), status.conditions.0.len(), status.upgrades.len());
                let versions =
                    (&info.kubelet_version, &info.os_image, &status.identity.trust_sha256);
                self.hasher.hash_one((own, node.is_ready(), shape, versions))
            }
            Object::Override(it) => self.hasher.hash_one((
                own,
                &it.spec.daemon_set,
                it.spec.env.len(),
                it.spec.files.len(),
            )),
            _ => return None,
        })
    }
}
