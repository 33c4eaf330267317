//! The hosts, and the ways to find them.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use drupe_model::Labels;
use slab::Slab;
use smol_str::SmolStr;

use crate::host::Host;
use crate::label_index::LabelIndex;

#[derive(Clone, Default)]
pub struct HostTable {
    /// A host keeps its index for as long as its node exists.
    pub hosts: Slab<Host>,
    /// The hosts, sorted by name, so that results do not depend on the order in which nodes joined.
    pub order: Vec<usize>,
    by_name: HashMap<SmolStr, usize>,
    pub label_index: LabelIndex,
    /// The labels of each namespace, by which a rule can select the hosts' pods.
    pub namespaces: BTreeMap<String, Labels>,
    /// It has a random key, so that users cannot choose names with the same hash.
    hasher: RandomState,
}

impl HostTable {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Returns a hash that stands for a name.
    pub fn id_of(&self, name: impl std::hash::Hash) -> u64 {
        self.hasher.hash_one(name)
    }

    fn place_in_order(&self, name: &str) -> usize {
        self.order.partition_point(|&host| self.hosts[host].name() < name)
    }

    /// Adds a host whose node has these labels, and returns its index.
    pub fn insert(&mut self, host: Host, labels: &Labels) -> usize {
        let (name, place) = (host.name().into(), self.place_in_order(host.name()));
        let index = self.hosts.insert(host);
        self.order.insert(place, index);
        self.by_name.insert(name, index);
        self.label_index.insert(index, labels);
        index
    }

    pub fn relabel(&mut self, index: usize, old: &Labels, new: &Labels) {
        self.label_index.remove(index, old, new);
        self.label_index.insert(index, new.iter().filter(|(key, it)| old.get(*key) != Some(it)));
    }

    pub fn remove(&mut self, index: usize, labels: &Labels) {
        self.label_index.remove(index, labels, &Labels::new());
        self.order.remove(self.place_in_order(self.hosts[index].name()));
        self.by_name.remove(self.hosts.remove(index).name());
    }
}
