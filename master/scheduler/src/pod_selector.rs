//! Selects the pods that a rule applies to, and finds them by tags.
//!
//! A tag is the hash of a namespace, or of a namespace and one label. With tags, a new pod is not
//! compared with every selector, nor a new selector with every pod.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use drupe_model::pod_spec::affinity::PodTerm;
use drupe_model::rollout::REVISION_LABEL;
use drupe_model::selector::{LabelSelector, Operator, Requirement};
use drupe_model::{Packed, Pod};

use crate::hash;
use crate::host::BoundPod;
use crate::host_table::HostTable;
use crate::label_index::narrow;

/// The tag of the pods that have pod affinity or anti-affinity.
const HAS_AFFINITY: u64 = 0;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PodSelector {
    namespaces: BTreeSet<String>,
    pub requirements: Vec<Requirement>,
}

impl PodSelector {
    /// Creates the selector for a rule of `owner`. `keys` lists the labels whose values other pods
    /// must share with `owner` (`In`), or must not share (`NotIn`).
    pub fn new(
        owner: &Pod,
        selector: Option<&LabelSelector>,
        keys: &[(Operator, &[String])],
    ) -> Self {
        let own = keys.iter().flat_map(|(operator, keys)| {
            keys.iter().filter_map(|key| {
                Some(Requirement::new(key, *operator, [owner.metadata.labels.get(key)?]))
            })
        });
        Self {
            namespaces: selector
                .map(|_| owner.metadata.namespace.to_string())
                .into_iter()
                .collect(),
            requirements: selector
                .into_iter()
                .flat_map(LabelSelector::requirements)
                .chain(own)
                .collect(),
        }
    }

    pub fn of(term: &PodTerm, owner: &Pod, table: &HostTable) -> Self {
        let keys =
            [(Operator::In, &*term.match_label_keys), (Operator::NotIn, &term.mismatch_label_keys)];
        let mut pod_selector = Self::new(owner, term.label_selector.as_ref(), &keys);
        if term.label_selector.is_some()
            && (term.namespace_selector.is_some() || !term.namespaces.is_empty())
        {
            let selected = term.namespace_selector.iter().flat_map(|selector| {
                table
                    .namespaces
                    .iter()
                    .filter(|(_, labels)| selector.matches(labels))
                    .map(|(name, _)| name)
            });
            pod_selector.namespaces = selected.chain(&term.namespaces).cloned().collect();
        }
        pod_selector
    }

    pub fn has(&self, pod: &Pod) -> bool {
        self.namespaces.contains(&*pod.metadata.namespace)
            && self.requirements.iter().all(|wanted| wanted.matches(&pod.metadata.labels))
    }

    /// Returns tags of labels, of which every matching pod has exactly one. If several sets would
    /// work, it picks the one that the fewest pods have.
    fn label_tags(&self, pods: &PodsByTag) -> Option<BTreeSet<u64>> {
        let tags = |wanted: &Requirement| -> BTreeSet<_> {
            let pairs = self
                .namespaces
                .iter()
                .flat_map(|namespace| wanted.values.iter().map(move |value| (namespace, value)));
            pairs.map(|(namespace, value)| hash((namespace, &wanted.key, value))).collect()
        };
        let count = |tag: &u64| pods.0.get(tag).map_or(0, BTreeSet::len);
        let is_usable = |it: &&Requirement| it.operator == Some(Operator::In) && is_tagged(&it.key);
        self.requirements
            .iter()
            .filter(is_usable)
            .map(tags)
            .min_by_key(|tags| tags.iter().map(count).sum::<usize>())
    }

    /// Returns the tags under which to index this selector.
    pub fn index_tags(&self, pods: &PodsByTag) -> BTreeSet<u64> {
        self.label_tags(pods).unwrap_or_else(|| self.namespaces.iter().map(hash).collect())
    }

    /// Calls `visit` with a superset of the matching pods, each with its host.
    pub fn visit(&self, pods: &PodsByTag, table: &HostTable, mut visit: impl FnMut(usize, &Pod)) {
        if let Some(tags) = self.label_tags(pods) {
            let found = tags.into_iter().flat_map(|tag| pods.get(tag, table));
            return found.for_each(|(host, pod)| visit(host, &pod));
        }
        for &host in &table.order {
            let all = table.hosts[host].bound.iter();
            all.filter(|it| self.namespaces.contains(it.packed.namespace()))
                .for_each(|it| visit(host, &it.pod()));
        }
    }
}

/// A board that has values of its own also has a revision of its own, which would take a tag each.
fn is_tagged(label: &str) -> bool {
    label != REVISION_LABEL
}

fn label_tags(pod: &Pod) -> impl Iterator<Item = u64> {
    let labels = pod.metadata.labels.iter().filter(|(key, _)| is_tagged(key));
    labels.map(|(key, value)| hash((&pod.metadata.namespace, key, value)))
}

/// Returns the tags under which the selectors that match the pod are indexed.
pub fn tags(pod: &Pod) -> impl Iterator<Item = u64> {
    label_tags(pod).chain([hash(&pod.metadata.namespace)])
}

/// The bound pods, each as its host and its serial number.
#[derive(Clone, Default)]
pub struct PodsByTag(HashMap<u64, BTreeSet<(u32, u32)>>);

impl PodsByTag {
    pub fn set(&mut self, host: usize, serial: u32, pod: &Pod, is_bound: bool) {
        for tag in label_tags(pod).chain(has_pod_affinity(pod).then_some(HAS_AFFINITY)) {
            let (pods, entry) = (self.0.entry(tag).or_default(), (narrow(host), serial));
            if is_bound {
                pods.insert(entry);
            } else if pods.remove(&entry) && pods.is_empty() {
                self.0.remove(&tag);
            }
        }
    }

    pub fn with_affinity(&self, table: &HostTable) -> Vec<(usize, Packed)> {
        self.bound(HAS_AFFINITY, table).map(|(host, it)| (host, it.packed.clone())).collect()
    }

    fn get(&self, tag: u64, table: &HostTable) -> impl Iterator<Item = (usize, Arc<Pod>)> {
        self.bound(tag, table).map(|(host, it)| (host, it.pod()))
    }

    fn bound<'a>(
        &self,
        tag: u64,
        table: &'a HostTable,
    ) -> impl Iterator<Item = (usize, &'a BoundPod)> {
        self.0.get(&tag).into_iter().flatten().filter_map(|&(host, serial)| {
            let mut all = table.hosts[host as usize].bound.iter();
            Some((host as usize, all.find(|it| it.serial == serial)?))
        })
    }
}

fn has_pod_affinity(pod: &Pod) -> bool {
    let affinity = &pod.spec.affinity;
    [&affinity.pod_affinity, &affinity.pod_anti_affinity]
        .iter()
        .any(|rules| !rules.required.is_empty() || !rules.preferred.is_empty())
}
