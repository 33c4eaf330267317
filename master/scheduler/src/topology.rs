//! Counts the matching pods in each topology domain, and updates the counts as pods are added.
//!
//! A domain is the set of nodes that have the same value for a label. Pods and selectors are
//! indexed by tags, so a new pod is not compared with every selector, nor a new selector with every
//! pod. A tag is the hash of a namespace, or of a namespace and one label.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use drupe_model::pod_spec::affinity::PodTerm;
use drupe_model::selector::{LabelSelector, Operator, Requirement};
use drupe_model::{Node, Pod};

use crate::constraints::{Clause, Tolerance};
use crate::shortlist::shortlist;
use crate::{Fleet, hash};

/// Selects the pods that a rule applies to.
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
            namespaces: selector.map(|_| owner.metadata.namespace.clone()).into_iter().collect(),
            requirements: selector
                .into_iter()
                .flat_map(LabelSelector::requirements)
                .chain(own)
                .collect(),
        }
    }

    pub fn of(term: &PodTerm, owner: &Pod, fleet: &Fleet) -> Self {
        let keys =
            [(Operator::In, &*term.match_label_keys), (Operator::NotIn, &term.mismatch_label_keys)];
        let mut pod_selector = Self::new(owner, term.label_selector.as_ref(), &keys);
        if term.label_selector.is_some()
            && (term.namespace_selector.is_some() || !term.namespaces.is_empty())
        {
            let selected = term.namespace_selector.iter().flat_map(|selector| {
                fleet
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
        self.namespaces.contains(&pod.metadata.namespace)
            && self.requirements.iter().all(|wanted| wanted.matches(&pod.metadata.labels))
    }

    /// Returns the tags under which to index this selector. Every matching pod has exactly one of
    /// them. If several sets would work, it picks the one that the fewest pods have.
    fn index_tags(&self, pods: &TagIndex) -> BTreeSet<u64> {
        let tags = |wanted: &Requirement| -> BTreeSet<_> {
            let pairs = self
                .namespaces
                .iter()
                .flat_map(|namespace| wanted.values.iter().map(move |value| (namespace, value)));
            pairs.map(|(namespace, value)| hash((namespace, &wanted.key, value))).collect()
        };
        (self.requirements.iter().filter(|wanted| wanted.operator == Some(Operator::In)).map(tags))
            .min_by_key(|tags| tags.iter().map(|&tag| pods.get(tag).len()).sum::<usize>())
            .unwrap_or_else(|| self.namespaces.iter().map(hash).collect())
    }
}

fn tags(pod: &Pod) -> impl Iterator<Item = u64> {
    let namespace = &pod.metadata.namespace;
    pod.metadata
        .labels
        .iter()
        .map(move |(key, value)| hash((namespace, key, value)))
        .chain([hash(namespace)])
}

#[derive(Default)]
struct TagIndex(HashMap<u64, Vec<usize>>);

impl TagIndex {
    fn insert(&mut self, tags: impl IntoIterator<Item = u64>, item: usize) {
        tags.into_iter().for_each(|tag| self.0.entry(tag).or_default().push(item));
    }

    fn get(&self, tag: u64) -> &[usize] {
        self.0.get(&tag).map_or(&[], Vec::as_slice)
    }
}

/// The nodes over which a spread is measured.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub keys: Vec<String>,
    pub clauses: Vec<Clause>,
    /// The pod's tolerations, if nodes with taints that it does not tolerate are excluded.
    pub tolerance: Option<Tolerance>,
}

impl Scope {
    fn has(&self, node: &Node) -> bool {
        self.keys.iter().all(|key| node.metadata.labels.contains_key(key))
            && self.clauses.iter().all(|clause| clause.admits(node))
            && self.tolerance.as_ref().is_none_or(|tolerance| {
                node.is_ready()
                    && !tolerance.is_cordoned_off(node)
                    && !node.spec.taints.iter().any(|taint| tolerance.is_blocked_by(taint))
            })
    }
}

/// The effect of a bound pod's affinity rule on pods that are scheduled later.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Influence {
    Forbids,
    Weighs(i64),
}

/// What a [`Counter`] counts.
#[derive(PartialEq, Eq, Hash)]
pub enum Subject {
    /// Pods that match all of these selectors.
    Matching(Vec<PodSelector>),
    /// Pods that match the selector, are not being deleted, and are on a node in the scope.
    Spread(PodSelector, Scope),
    /// Pods that have an affinity rule with this selector and this effect.
    RuleOwners(PodSelector, Influence),
}

pub struct Counter {
    pub subject: Rc<Subject>,
    pub key: String,
    /// Each host's domain.
    domains: Rc<[Option<usize>]>,
    counts: BTreeMap<usize, u32>,
    /// For each pod count, the number of domains that have it.
    sizes: BTreeMap<u32, usize>,
    /// The host of each counted pod.
    pub hosts: Vec<usize>,
}

impl Counter {
    pub fn domain(&self, host: usize) -> Option<usize> {
        self.domains[host]
    }

    /// Returns the count in the host's domain, or `None` if the host lacks the topology label.
    pub fn count(&self, host: usize) -> Option<u32> {
        self.domain(host).map(|domain| self.counts.get(&domain).copied().unwrap_or(0))
    }

    /// Returns the lowest count in any domain. `domains` is the total number of domains, including
    /// empty ones.
    pub fn least(&self, domains: usize) -> u32 {
        self.sizes.keys().next().copied().filter(|_| self.counts.len() >= domains).unwrap_or(0)
    }

    fn add(&mut self, host: usize) {
        let Some(domain) = self.domain(host) else { return };
        let count = self.counts.entry(domain).or_default();
        if let Some(peers) = self.sizes.remove(count).filter(|&peers| peers > 1) {
            self.sizes.insert(*count, peers - 1);
        }
        *count += 1;
        *self.sizes.entry(*count).or_default() += 1;
        self.hosts.push(host);
    }

    fn add_if_counted(&mut self, host: usize, pod: &Pod, fleet: &Fleet) {
        let is_counted = match &*self.subject {
            Subject::Matching(pod_selectors) => {
                pod_selectors.iter().all(|pod_selector| pod_selector.has(pod))
            }
            // kube-scheduler counts nothing for an empty selector.
            Subject::Spread(pod_selector, scope) => {
                !pod_selector.requirements.is_empty()
                    && pod_selector.has(pod)
                    && !pod.metadata.is_deleted()
                    && scope.has(&fleet.hosts()[host].node)
            }
            Subject::RuleOwners(..) => false,
        };
        if is_counted {
            self.add(host);
        }
    }
}

/// The counters for one round. Counting starts only when some pod has pod affinity or a spread
/// constraint.
#[derive(Default)]
pub struct TopologyCounts {
    is_active: bool,
    pods: Vec<(usize, Arc<Pod>)>,
    pods_by_tag: TagIndex,
    pub counters: Vec<Counter>,
    /// The counters, indexed by the tags of the pods that they select.
    counters_by_tag: TagIndex,
    known: HashMap<(Rc<Subject>, String), usize>,
    domains: HashMap<String, Rc<[Option<usize>]>>,
    scope_sizes: HashMap<(Scope, String), usize>,
}

impl TopologyCounts {
    pub fn activate(&mut self, fleet: &Fleet) {
        if !std::mem::replace(&mut self.is_active, true) {
            for (index, host) in fleet.hosts().iter().enumerate() {
                host.pods().for_each(|pod| self.add(index, pod, fleet));
            }
        }
    }

    pub fn add(&mut self, host: usize, pod: &Arc<Pod>, fleet: &Fleet) {
        if !self.is_active {
            return;
        }
        for tag in tags(pod) {
            for &counter in self.counters_by_tag.get(tag) {
                self.counters[counter].add_if_counted(host, pod, fleet);
            }
            self.pods_by_tag.insert([tag], self.pods.len());
        }
        self.pods.push((host, pod.clone()));

        let affinity = &pod.spec.affinity;
        let influences =
            (affinity.pod_anti_affinity.required.iter().map(|term| (term, Influence::Forbids)))
                // As in kube-scheduler, a required affinity also gives the pods that it selects a
                // small preference for this domain.
                .chain(
                    affinity.pod_affinity.required.iter().map(|term| (term, Influence::Weighs(1))),
                )
                .chain(preferences(pod).map(|(term, weight)| (term, Influence::Weighs(weight))));
        for (term, influence) in influences {
            let counter = self.counter(
                Subject::RuleOwners(PodSelector::of(term, pod, fleet), influence),
                &term.topology_key,
                fleet,
            );
            self.counters[counter].add(host);
        }
    }

    /// Finds or creates a counter, and returns its index in `counters`.
    pub fn counter(&mut self, subject: Subject, key: &str, fleet: &Fleet) -> usize {
        self.activate(fleet);
        let name = (Rc::new(subject), key.to_owned());
        if let Some(&counter) = self.known.get(&name) {
            return counter;
        }
        let (counts, sizes, hosts) = Default::default();
        let domains = self.domains(key, fleet);
        let mut counter =
            Counter { subject: name.0.clone(), key: key.into(), domains, counts, sizes, hosts };
        let index_tags = match &*name.0 {
            Subject::Matching(pod_selectors) => pod_selectors[0].index_tags(&self.pods_by_tag),
            Subject::Spread(pod_selector, _) | Subject::RuleOwners(pod_selector, _) => {
                pod_selector.index_tags(&self.pods_by_tag)
            }
        };
        for &pod in index_tags.iter().flat_map(|&tag| self.pods_by_tag.get(tag)) {
            let (host, pod) = &self.pods[pod];
            counter.add_if_counted(*host, pod, fleet);
        }
        let index = self.counters.len();
        self.counters_by_tag.insert(index_tags, index);
        self.counters.push(counter);
        self.known.insert(name, index);
        index
    }

    /// Returns the affinity rules of bound pods that select this pod.
    pub fn influences_on(&self, pod: &Pod) -> Vec<(usize, Influence)> {
        let counters =
            tags(pod).filter(|_| self.is_active).flat_map(|tag| self.counters_by_tag.get(tag));
        let influence = |&counter: &usize| match &*self.counters[counter].subject {
            Subject::RuleOwners(pod_selector, influence) if pod_selector.has(pod) => {
                Some((counter, *influence))
            }
            _ => None,
        };
        counters.filter_map(influence).collect()
    }

    /// Returns the number of domains that have a node in the scope.
    pub fn count_domains(&mut self, scope: Scope, key: &str, fleet: &Fleet) -> usize {
        let domains = self.domains(key, fleet);
        *self.scope_sizes.entry((scope, key.into())).or_insert_with_key(|(scope, _)| {
            let shortest = scope
                .clauses
                .iter()
                .filter_map(|clause| shortlist(&clause.terms, fleet))
                .min_by_key(|hosts| hosts.len());
            let hosts = shortest.unwrap_or_else(|| (0..fleet.hosts().len()).collect());
            let inside = hosts.iter().filter(|&&host| scope.has(&fleet.hosts()[host].node));
            inside.filter_map(|&host| domains[host]).collect::<BTreeSet<_>>().len()
        })
    }

    fn domains(&mut self, key: &str, fleet: &Fleet) -> Rc<[Option<usize>]> {
        let domains = self.domains.entry(key.into()).or_insert_with(|| {
            let mut domains = vec![None; fleet.hosts().len()];
            for (domain, (_, hosts)) in fleet.label_index().values(key).enumerate() {
                hosts.iter().for_each(|&host| domains[host] = Some(domain));
            }
            domains.into()
        });
        domains.clone()
    }
}

/// Returns the pod's preferred terms with their weights. Anti-affinity weights are negative.
pub fn preferences(pod: &Pod) -> impl Iterator<Item = (&PodTerm, i64)> {
    let affinity = &pod.spec.affinity;
    [(&affinity.pod_affinity, 1), (&affinity.pod_anti_affinity, -1)].into_iter().flat_map(
        |(rules, sign)| {
            rules
                .preferred
                .iter()
                .map(move |each| (&each.pod_affinity_term, sign * i64::from(each.weight)))
        },
    )
}
