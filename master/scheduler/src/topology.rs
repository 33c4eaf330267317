//! Counts the matching pods in each topology domain, and updates the counts as pods and nodes change.
//!
//! A domain is the set of nodes that have the same value for a label. A counter is made when a pod
//! first needs it, and then kept, so that scheduling a pod costs no more in a larger fleet.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drupe_model::pod_spec::affinity::PodTerm;
use drupe_model::{Node, Pod};

use crate::constraints::{Clause, Tolerance};
use crate::host_table::HostTable;
use crate::pod_selector::{PodSelector, PodsByTag, tags};
use crate::shortlist::shortlist;

/// When this many counters have been made, all are forgotten, since most are of old revisions by
/// then. A table with an entry for each node counts as one counter for each [`NODES_PER_COUNTER`].
const MAX_NEW_COUNTERS: usize = 16_384;
const NODES_PER_COUNTER: usize = 256;

/// A hash of the label's value.
type Domain = u64;

/// The nodes over which a spread is measured.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub keys: Vec<String>,
    pub clauses: Vec<Clause>,
    /// The pod's tolerations, if nodes with taints that it does not tolerate are excluded.
    pub tolerance: Option<Tolerance>,
}

impl Scope {
    /// Whether it has every node that has a domain, so that no node has to be unpacked to tell.
    fn is_whole(&self) -> bool {
        self.keys.len() == 1 && self.clauses.is_empty() && self.tolerance.is_none()
    }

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

/// The number of things in each domain that has any.
#[derive(Clone, Default)]
struct Tally(HashMap<Domain, u32>);

impl Tally {
    /// Adds or subtracts one, and returns the count before and after that.
    fn step(&mut self, domain: Domain, is_added: bool) -> [u32; 2] {
        let before = self.0.remove(&domain).unwrap_or(0);
        let after = if is_added { before + 1 } else { before - 1 };
        self.0.extend((after > 0).then_some((domain, after)));
        [before, after]
    }
}

#[derive(Clone)]
pub struct Counter {
    pub subject: Arc<Subject>,
    pub key: String,
    /// The index of the key in [`TopologyCounts::domains`].
    domains: usize,
    counts: Tally,
    /// For each pod count above zero, the number of domains that have it.
    sizes: BTreeMap<u32, usize>,
    /// The host of each counted pod, if the subject is [`Subject::Matching`].
    pub hosts: Vec<usize>,
}

impl Counter {
    /// Returns the lowest count in any domain. `domains` is the total number of domains, including
    /// empty ones.
    pub fn least(&self, domains: usize) -> u32 {
        self.sizes.keys().next().copied().filter(|_| self.counts.0.len() >= domains).unwrap_or(0)
    }

    fn step(&mut self, host: usize, domains: &[Domains], is_added: bool) {
        let Some(domain) = domains[self.domains].get(host) else { return };
        let [before, after] = self.counts.step(domain, is_added);
        if let Some(peers) = self.sizes.remove(&before).filter(|&peers| peers > 1) {
            self.sizes.insert(before, peers - 1);
        }
        if after > 0 {
            *self.sizes.entry(after).or_default() += 1;
        }
        if is_added && matches!(*self.subject, Subject::Matching(_)) {
            self.hosts.push(host);
        } else if let Some(index) = self.hosts.iter().rposition(|it| *it == host) {
            self.hosts.remove(index);
        }
    }

    fn counts(&self, host: usize, pod: &Pod, table: &HostTable) -> bool {
        match &*self.subject {
            Subject::Matching(pod_selectors) => {
                pod_selectors.iter().all(|pod_selector| pod_selector.has(pod))
            }
            // kube-scheduler counts nothing for an empty selector.
            Subject::Spread(pod_selector, scope) => {
                !pod_selector.requirements.is_empty()
                    && pod_selector.has(pod)
                    && !pod.metadata.is_deleted()
                    && (scope.is_whole() || scope.has(&table.hosts[host].node()))
            }
            Subject::RuleOwners(..) => false,
        }
    }
}

/// Each host's domain for one label.
#[derive(Clone)]
struct Domains {
    key: String,
    hosts: Vec<Option<Domain>>,
}

impl Domains {
    fn get(&self, host: usize) -> Option<Domain> {
        *self.hosts.get(host)?
    }

    fn set(&mut self, host: usize, domain: Option<Domain>) {
        self.hosts.resize(self.hosts.len().max(host + 1), None);
        self.hosts[host] = domain;
    }
}

#[derive(Clone, Default)]
pub struct TopologyCounts {
    pods_by_tag: PodsByTag,
    /// The number of counters that the bound pods' rules needed when all were last made. It is
    /// `None` while they must be made again, and there are none.
    baseline: Option<usize>,
    pub counters: Vec<Counter>,
    /// The counters, indexed by the tags of the pods that they select.
    counters_by_tag: HashMap<u64, Vec<usize>>,
    known: HashMap<(Arc<Subject>, String), usize>,
    domains: Vec<Domains>,
    /// For a scope and an index into `domains`, the nodes of that scope in each domain.
    scopes: HashMap<(Scope, usize), Tally>,
    has_tolerant_scope: bool,
}

impl TopologyCounts {
    /// Forgets every counter.
    pub fn invalidate(&mut self) {
        *self = Self { pods_by_tag: std::mem::take(&mut self.pods_by_tag), ..Self::default() };
    }

    /// Makes sure that the rules of the bound pods have their counters.
    pub fn refresh(&mut self, table: &HostTable) {
        let tables = (self.domains.len() + self.scopes.len()) * table.hosts.len();
        let size = self.counters.len() + tables / NODES_PER_COUNTER;
        if self.baseline.is_some_and(|baseline| size <= 2 * baseline + MAX_NEW_COUNTERS) {
            return;
        }
        self.invalidate();
        for (host, packed) in self.pods_by_tag.with_affinity(table) {
            packed.get().inspect(|pod| self.count_rules(host, pod, true, table));
        }
        let tables = self.domains.len() * table.hosts.len();
        self.baseline = Some(self.counters.len() + tables / NODES_PER_COUNTER);
    }

    pub fn domain(&self, counter: &Counter, host: usize) -> Option<Domain> {
        self.domains[counter.domains].get(host)
    }

    /// Returns the count in the host's domain, or `None` if the host lacks the topology label.
    pub fn count(&self, counter: &Counter, host: usize) -> Option<u32> {
        self.domain(counter, host).map(|it| counter.counts.0.get(&it).copied().unwrap_or(0))
    }

    /// Whether a node's taints, cordon or readiness can change any count.
    pub fn depends_on_taints(&self) -> bool {
        self.has_tolerant_scope
    }

    pub fn add_pod(&mut self, host: usize, serial: u32, pod: &Pod, table: &HostTable) {
        self.pods_by_tag.set(host, serial, pod, true);
        self.count_pod(host, pod, true, table);
    }

    pub fn remove_pod(&mut self, host: usize, serial: u32, pod: &Pod, table: &HostTable) {
        self.pods_by_tag.set(host, serial, pod, false);
        self.count_pod(host, pod, false, table);
    }

    /// Counts the node and its pods.
    pub fn add_host(&mut self, host: usize, node: &Node, table: &HostTable) {
        for domains in &mut self.domains {
            domains.set(host, node.metadata.labels.get(&domains.key).map(|it| table.id_of(&**it)));
        }
        self.count_host(host, node, true, table);
    }

    /// Takes the node and its pods out of the counts. The fleet must still have it as it was counted.
    pub fn remove_host(&mut self, host: usize, node: &Node, table: &HostTable) {
        self.count_host(host, node, false, table);
    }

    fn count_host(&mut self, host: usize, node: &Node, is_added: bool, table: &HostTable) {
        for ((scope, key), nodes) in &mut self.scopes {
            let domain = self.domains[*key].get(host).filter(|_| scope.has(node));
            domain.map(|domain| nodes.step(domain, is_added));
        }
        if !self.counters.is_empty() {
            table.hosts[host].pods().for_each(|pod| self.count_pod(host, &pod, is_added, table));
        }
    }

    fn count_pod(&mut self, host: usize, pod: &Pod, is_added: bool, table: &HostTable) {
        if self.baseline.is_none() {
            return;
        }
        if !self.counters.is_empty() {
            for &index in tags(pod).filter_map(|tag| self.counters_by_tag.get(&tag)).flatten() {
                let counter = &mut self.counters[index];
                if counter.counts(host, pod, table) {
                    counter.step(host, &self.domains, is_added);
                }
            }
        }
        self.count_rules(host, pod, is_added, table);
    }

    fn count_rules(&mut self, host: usize, pod: &Pod, is_added: bool, table: &HostTable) {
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
                Subject::RuleOwners(PodSelector::of(term, pod, table), influence),
                &term.topology_key,
                table,
            );
            self.counters[counter].step(host, &self.domains, is_added);
        }
    }

    /// Finds or creates a counter, and returns its index in `counters`.
    pub fn counter(&mut self, subject: Subject, key: &str, table: &HostTable) -> usize {
        let name = (Arc::new(subject), key.to_owned());
        if let Some(&counter) = self.known.get(&name) {
            return counter;
        }
        let (counts, sizes, hosts) = Default::default();
        let domains = self.domains_of(key, table);
        let mut counter =
            Counter { subject: name.0.clone(), key: key.into(), domains, counts, sizes, hosts };
        let pod_selector = match &*name.0 {
            Subject::Matching(pod_selectors) => &pod_selectors[0],
            Subject::Spread(pod_selector, _) | Subject::RuleOwners(pod_selector, _) => pod_selector,
        };
        if !matches!(*name.0, Subject::RuleOwners(..)) {
            pod_selector.visit(&self.pods_by_tag, table, |host, pod| {
                if counter.counts(host, pod, table) {
                    counter.step(host, &self.domains, true);
                }
            });
        }
        let index = self.counters.len();
        for tag in pod_selector.index_tags(&self.pods_by_tag) {
            self.counters_by_tag.entry(tag).or_default().push(index);
        }
        self.counters.push(counter);
        self.known.insert(name, index);
        index
    }

    /// Returns the affinity rules of bound pods that select this pod.
    pub fn influences_on(&self, pod: &Pod) -> Vec<(usize, Influence)> {
        if self.counters.is_empty() {
            return Vec::new();
        }
        let counters = tags(pod).filter_map(|tag| self.counters_by_tag.get(&tag)).flatten();
        let influence = |&counter: &usize| match &*self.counters[counter].subject {
            Subject::RuleOwners(pod_selector, influence) if pod_selector.has(pod) => {
                Some((counter, *influence))
            }
            _ => None,
        };
        counters.filter_map(influence).collect()
    }

    /// Returns the number of domains that have a node in the scope.
    pub fn count_domains(&mut self, scope: Scope, key: &str, table: &HostTable) -> usize {
        let key = self.domains_of(key, table);
        self.has_tolerant_scope |= scope.tolerance.is_some();
        let nodes = self.scopes.entry((scope, key)).or_insert_with_key(|(scope, _)| {
            let lists = scope.clauses.iter().filter_map(|clause| shortlist(&clause.terms, table));
            let (shortest, mut nodes) = (lists.min_by_key(|hosts| hosts.len()), Tally::default());
            for &host in shortest.as_deref().unwrap_or(&table.order) {
                let domain = self.domains[key].get(host);
                domain
                    .filter(|_| scope.is_whole() || scope.has(&table.hosts[host].node()))
                    .map(|it| nodes.step(it, true));
            }
            nodes
        });
        nodes.0.len()
    }

    fn domains_of(&mut self, key: &str, table: &HostTable) -> usize {
        self.domains.iter().position(|it| it.key == key).unwrap_or_else(|| {
            let mut domains = Domains { key: key.into(), hosts: Vec::new() };
            for (value, hosts) in table.label_index.values(key) {
                let domain = Some(table.id_of(value));
                hosts.iter().for_each(|&host| domains.set(host as usize, domain));
            }
            self.domains.push(domains);
            self.domains.len() - 1
        })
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
