//! An index of nodes by label, so that a selector need not be tested against every node.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::selector::{Operator, Requirement};

use crate::Fleet;
use crate::host::Host;

/// The maximum number of shortlists to cache for later pods with the same terms.
const MAX_CACHED_SHORTLISTS: usize = 1024;

/// Sorted indexes into the fleet's hosts.
pub type Hosts = Arc<[usize]>;

#[derive(Clone, Debug)]
pub struct LabelIndex {
    labels: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    shortlists: RefCell<HashMap<Vec<NodeTerm>, Hosts>>,
}

impl LabelIndex {
    pub fn new(hosts: &[Host]) -> Self {
        let mut keys = BTreeMap::<String, BTreeMap<String, Vec<usize>>>::new();
        for (index, host) in hosts.iter().enumerate() {
            for (key, value) in &host.node.metadata.labels {
                keys.entry(key.clone()).or_default().entry(value.clone()).or_default().push(index);
            }
        }
        Self { labels: keys, shortlists: RefCell::default() }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.labels.keys().map(String::as_str)
    }

    /// Each value of the label, with the hosts that have it.
    pub fn values(&self, key: &str) -> impl Iterator<Item = (&str, &[usize])> + use<'_> {
        self.labels.get(key).into_iter().flatten().map(|(value, hosts)| (&**value, &**hosts))
    }

    /// Returns the hosts that have the label and meet the requirement, as one list for each label
    /// value.
    fn passing(&self, wanted: &Requirement) -> Vec<&[usize]> {
        if wanted.operator == Some(Operator::In) {
            let hosts = |value| Some(&**self.labels.get(&wanted.key)?.get(value)?);
            return wanted.values.iter().filter_map(hosts).collect();
        }
        let values = self.values(&wanted.key).filter(|(value, _)| wanted.admits(Some(value)));
        values.map(|(_, hosts)| hosts).collect()
    }
}

/// Returns a superset of the hosts that match one of the terms, or `None` if the index cannot
/// narrow them down.
pub fn shortlist(terms: &[NodeTerm], fleet: &Fleet) -> Option<Hosts> {
    let is_listed = |wanted: &&Requirement| wanted.operator == Some(Operator::In);
    let needs_label = |wanted: &&Requirement| !wanted.admits(None);
    let narrows = |term: &NodeTerm| {
        term.match_fields.iter().any(|f| is_listed(&f))
            || term.match_expressions.iter().any(|e| needs_label(&e))
    };
    if !terms.iter().all(narrows) {
        return None;
    }
    let (label_index, mut hosts) = (fleet.label_index(), Vec::new());
    let mut known = label_index.shortlists.borrow_mut();
    if let Some(hosts) = known.get(terms) {
        return Some(hosts.clone());
    }
    for term in terms {
        if let Some(names) = term.match_fields.iter().find(is_listed) {
            hosts.extend(names.values.iter().filter_map(|name| fleet.position(name).ok()));
            continue;
        }
        // Prefer `In`, which is a direct lookup. Other operators must test every value of the
        // label.
        let listed = term
            .match_expressions
            .iter()
            .filter(is_listed)
            .map(|wanted| label_index.passing(wanted));
        let shortest =
            listed.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        let any = || {
            term.match_expressions
                .iter()
                .find(needs_label)
                .map(|wanted| label_index.passing(wanted))
        };
        hosts.extend(shortest.or_else(any).unwrap_or_default().concat());
    }
    hosts.sort_unstable();
    hosts.dedup();
    if known.len() == MAX_CACHED_SHORTLISTS {
        known.clear();
    }
    Some(known.entry(terms.to_vec()).or_insert(hosts.into()).clone())
}
