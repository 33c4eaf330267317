//! Every object, in memory, with a journal of what has changed.

mod audit;
mod events;
pub mod usage;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use drupe_model::meta::Metadata;
use drupe_model::settings::SettingsSpec;
use drupe_model::{Change, Key, Kind, Object, Pod, Settings, Time, Typed, settings};

pub use self::events::NewEvent;

/// With no vowels, generated names spell no words.
pub const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub struct Store {
    objects: BTreeMap<Key, Object>,
    /// By the owner's uid.
    dependents: Index,
    /// By the node's name.
    bound_pods: Index,
    /// Oldest first.
    events: VecDeque<Key>,
    keeps_events: bool,
    counts: BTreeMap<Kind, usize>,
    accounts: usage::Accounts,
    version: u64,
    journal: Vec<Change>,
    rng: fastrand::Rng,
}

#[derive(Default)]
struct Index(BTreeMap<String, BTreeSet<Key>>);

impl Index {
    fn set(&mut self, term: &str, key: &Key, present: bool) {
        let keys = self.0.entry(term.into()).or_default();
        if present {
            keys.insert(key.clone())
        } else {
            keys.remove(key)
        };
        if keys.is_empty() {
            self.0.remove(term);
        }
    }

    fn get(&self, term: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.0.get(term).into_iter().flatten()
    }
}

impl Store {
    /// `version` must be above any that an earlier run gave out.
    pub fn new(version: u64, seed: u64) -> Self {
        let (objects, dependents, bound_pods, events, journal) = Default::default();
        Self {
            objects,
            dependents,
            bound_pods,
            events,
            keeps_events: true,
            counts: BTreeMap::new(),
            accounts: usage::Accounts::default(),
            version,
            journal,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn object_count(&self) -> usize {
        self.objects.len()
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.counts.get(&kind).copied().unwrap_or_default()
    }

    pub fn usage(&self, namespace: &str) -> usage::Usage {
        self.accounts.get(namespace)
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.objects.get(key)
    }

    pub fn find<T: Typed>(&self, namespace: &str, name: &str) -> Option<&T> {
        self.get(&Key::new(T::KIND, namespace, name)).and_then(T::of)
    }

    /// In every namespace, if none is given.
    pub fn list<'a>(
        &'a self,
        kind: Kind,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Object> {
        let start =
            Key { kind, namespace: namespace.unwrap_or_default().into(), name: String::new() };
        (self.objects.range(start..))
            .take_while(move |(key, _)| {
                key.kind == kind && namespace.is_none_or(|n| n == key.namespace)
            })
            .map(|(_, object)| object)
    }

    pub fn all<'a, T: Typed + 'a>(&'a self) -> impl Iterator<Item = &'a T> {
        self.list(T::KIND, None).filter_map(T::of)
    }

    pub fn settings(&self) -> SettingsSpec {
        self.find::<Settings>("", settings::NAME).map(|settings| settings.spec).unwrap_or_default()
    }

    pub fn dependents<'a>(&'a self, owner: &'a Metadata) -> impl Iterator<Item = &'a Object> {
        self.dependent_keys(owner).filter_map(|key| self.get(key))
    }

    /// The dependents of one kind whose controller it is.
    pub fn controlled<'a, T: Typed>(&'a self, owner: &'a Metadata) -> Vec<&'a T> {
        (self.dependent_keys(owner).filter(|key| key.kind == T::KIND))
            .filter_map(|key| self.get(key))
            .filter(|object| object.metadata().controller().is_some_and(|c| c.uid == owner.uid))
            .filter_map(T::of)
            .collect()
    }

    /// Ownership does not reach from one namespace into another.
    fn dependent_keys<'a>(&'a self, owner: &'a Metadata) -> impl Iterator<Item = &'a Key> {
        self.dependents.get(&owner.uid).filter(|key| {
            owner.namespace.is_empty()
                || key.namespace.is_empty()
                || key.namespace == owner.namespace
        })
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.bound_pods.get(node).filter_map(|key| self.get(key).and_then(Pod::of))
    }

    /// Gives a new object its uid, its birth time and, if it has only a prefix, its name.
    pub fn init_metadata(&mut self, object: &mut Object, now: Time) {
        let kind = object.kind();
        let metadata = object.metadata_mut();
        while metadata.name.is_empty() {
            let prefix = &metadata.generate_name[..metadata.generate_name.floor_char_boundary(58)];
            let suffix =
                (0..5).map(|_| char::from(NAME_ALPHABET[self.rng.usize(..NAME_ALPHABET.len())]));
            let name: String = prefix.chars().chain(suffix).collect();
            if self.get(&Key::new(kind, &metadata.namespace, &name)).is_none() {
                metadata.name = name;
            }
        }
        let hex = format!("{:032x}", self.rng.u128(..));
        metadata.uid = format!(
            "{}-{}-4{}-8{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[13..16],
            &hex[17..20],
            &hex[20..]
        );
        metadata.creation_timestamp = Some(now);
        metadata.generation = 1;
    }

    /// Stores the object and returns it with its new version. Storing what is there changes nothing.
    pub fn put(&mut self, object: impl Into<Object>) -> Object {
        let mut object = object.into();
        let key = object.key();
        let old = self.objects.get(&key).cloned();
        if let Some(old) = &old {
            let generation = old.metadata().generation + u64::from(!object.has_spec_of(old));
            let metadata = object.metadata_mut();
            metadata.generation = generation;
            metadata.resource_version.clone_from(&old.metadata().resource_version);
            if object == *old {
                return object;
            }
        } else if let Object::Pod(pod) = &mut object
            // A workload's pods have names that begin alike.
            && let Some((_, Object::Pod(sibling))) = self.objects.range(..&key).next_back()
        {
            Arc::make_mut(pod).share_with(sibling);
        }
        self.version += 1;
        object.metadata_mut().resource_version = self.version.to_string();
        // Most changes are of status, and move nothing in an index.
        let place =
            |object| (&Object::metadata(object).owner_references, Pod::of(object).map(Pod::node));
        if old.as_ref().map(place) != Some(place(&object)) {
            old.iter().for_each(|old| self.index(&key, old, false));
            self.index(&key, &object, true);
        }
        self.accounts.count(old.as_ref(), Some(&object));
        self.objects.insert(key, object.clone());
        self.journal.push(Change { version: self.version, old, new: Some(object.clone()) });
        object
    }

    pub fn remove(&mut self, key: &Key) {
        let Some(old) = self.objects.remove(key) else { return };
        self.index(key, &old, false);
        self.accounts.count(Some(&old), None);
        self.version += 1;
        self.journal.push(Change { version: self.version, old: Some(old), new: None });
    }

    /// The changes since this was last called.
    pub fn take_journal(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.journal)
    }

    fn index(&mut self, key: &Key, object: &Object, present: bool) {
        for owner in &object.metadata().owner_references {
            self.dependents.set(&owner.uid, key, present);
        }
        let count = self.counts.entry(key.kind).or_default();
        *count = if present { *count + 1 } else { *count - 1 };
        if let Some(node) = Pod::of(object).and_then(Pod::node) {
            self.bound_pods.set(node, key, present);
        }
    }
}
