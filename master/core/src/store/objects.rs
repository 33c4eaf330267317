//! The table of objects. Pods, nodes and Overrides are kept [`Packed`], and unpacked when read.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound::{Excluded, Included, Unbounded};

use drupe_model::{Key, Kind, Object, Packed};
use hashbrown::hash_table::{HashTable, OccupiedEntry};
use slab::Slab;
use smol_str::SmolStr;

/// Stands for an object for as long as it exists.
pub type Id = u32;

type FullName<'a> = (Kind, Option<&'a str>, &'a str);

pub struct Entry {
    pub name: SmolStr,
    pub packed: Packed,
    /// It finds the object with a uid among a few, without unpacking the others.
    pub uid_hash: u32,
    /// What the object counts towards its namespace's memory.
    pub bytes: u32,
    unpacked: OnceCell<Object>,
}

pub fn uid_hash(uid: &str) -> u32 {
    uid.bytes().fold(0, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}

pub struct Objects {
    entries: Slab<Entry>,
    /// For each kind, the ids by namespace and then by name.
    ids: Vec<BTreeMap<SmolStr, BTreeMap<SmolStr, Id>>>,
    /// The same ids. In a large fleet, finding one here takes far fewer reads of memory.
    by_hash: HashTable<Id>,
    hasher: RandomState,
    /// The entries that may have an unpacked copy.
    unpacked: RefCell<Vec<Id>>,
}

/// A cluster-scoped object is found under any namespace.
fn full_name<'a>(kind: Kind, namespace: &'a str, name: &'a str) -> FullName<'a> {
    (kind, kind.is_namespaced().then_some(namespace), name)
}

impl Entry {
    pub fn full_name(&self) -> FullName<'_> {
        full_name(self.packed.kind(), self.packed.namespace(), &self.name)
    }

    pub fn key(&self) -> Key {
        Key::new(self.packed.kind(), self.packed.namespace(), &self.name)
    }

    /// Returns the object, and keeps no copy of it.
    pub fn read(&self) -> Object {
        self.unpacked.get().cloned().unwrap_or_else(|| self.packed.unpack())
    }
}

impl Objects {
    pub fn new() -> Self {
        let ids = vec![BTreeMap::new(); Kind::ALL.len()];
        let (entries, by_hash, hasher, unpacked) = Default::default();
        Self { entries, ids, by_hash, hasher, unpacked }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn id(&self, kind: Kind, namespace: &str, name: &str) -> Option<Id> {
        let wanted = full_name(kind, namespace, name);
        let is_it = |id: &Id| self.entry(*id).full_name() == wanted;
        self.by_hash.find(self.hasher.hash_one(wanted), is_it).copied()
    }

    pub fn counts_by_namespace(&self, kind: Kind) -> impl Iterator<Item = (&str, usize)> {
        self.ids[kind as usize].iter().map(|(namespace, names)| (&**namespace, names.len()))
    }

    pub fn key(&self, id: Id) -> Option<Key> {
        self.entries.get(id as usize).map(Entry::key)
    }

    pub fn entry(&self, id: Id) -> &Entry {
        &self.entries[id as usize]
    }

    /// Returns the object, and keeps its unpacked copy until the next [`Self::release`].
    pub fn get(&self, id: Id) -> &Object {
        let entry = self.entry(id);
        entry.packed.whole().unwrap_or_else(|| {
            entry.unpacked.get_or_init(|| {
                self.unpacked.borrow_mut().push(id);
                entry.packed.unpack()
            })
        })
    }

    /// Returns the ids of a kind in one namespace or in all, sorted by key. `after` is the namespace
    /// and name of the last one to skip.
    pub fn range<'a>(
        &'a self,
        kind: Kind,
        namespace: Option<&'a str>,
        after: Option<(&'a str, &'a str)>,
    ) -> impl Iterator<Item = Id> + 'a {
        let first =
            namespace.max(after.map(|(namespace, _)| namespace)).map_or(Unbounded, Included);
        (self.ids[kind as usize].range::<str, _>((first, Unbounded)))
            .take_while(move |(own, _)| namespace.is_none_or(|wanted| *own == wanted))
            .flat_map(move |(own, names)| {
                let first =
                    after.filter(|(it, _)| own == it).map_or(Unbounded, |it| Excluded(it.1));
                names.range::<str, _>((first, Unbounded)).map(|(_, id)| *id)
            })
    }

    /// Replaces the object that has this id, or adds one. Returns the id and the replaced object.
    pub fn set(
        &mut self,
        id: Option<Id>,
        object: &Object,
        packed: Packed,
        bytes: u32,
    ) -> (Id, Option<Packed>) {
        let unpacked = packed.whole().map_or(object.clone().into(), |_| OnceCell::new());
        let (name, uid_hash) =
            (SmolStr::new(&object.metadata().name), uid_hash(&object.metadata().uid));
        let entry = Entry { name, packed, uid_hash, bytes, unpacked };
        let (id, old) = match id {
            Some(id) => (id, Some(std::mem::replace(&mut self.entries[id as usize], entry).packed)),
            None => {
                let id =
                    self.entries.vacant_key().try_into().expect("the number of objects is limited");
                let names = self.ids[object.kind() as usize].entry(entry.packed.namespace().into());
                names.or_default().insert(entry.name.clone(), id);
                self.entries.insert(entry);
                let hash = |id: &Id| self.hasher.hash_one(self.entries[*id as usize].full_name());
                self.by_hash.insert_unique(hash(&id), id, hash);
                (id, None)
            }
        };
        self.unpacked.get_mut().push(id);
        (id, old)
    }

    pub fn remove(&mut self, id: Id) -> Entry {
        let entry = self.entries.remove(id as usize);
        let hash = self.hasher.hash_one(entry.full_name());
        _ = self.by_hash.find_entry(hash, |it| *it == id).map(OccupiedEntry::remove);
        let (namespaces, namespace) =
            (&mut self.ids[entry.packed.kind() as usize], entry.packed.namespace());
        if namespaces
            .get_mut(namespace)
            .is_some_and(|it| it.remove(&entry.name).is_some() && it.is_empty())
        {
            namespaces.remove(namespace);
        }
        entry
    }

    /// Frees the unpacked copies, if there are more than `most`.
    pub fn release(&mut self, most: usize) {
        if self.unpacked.get_mut().len() > most {
            for id in self.unpacked.take() {
                self.entries.get_mut(id as usize).map(|entry| entry.unpacked.take());
            }
        }
    }
}
