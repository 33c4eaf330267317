//! An index of nodes by label, so that a selector need not be tested against every node.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::selector::{Operator, Requirement};

use crate::host::Host;

/// Sorted indexes into the fleet's hosts.
pub type Hosts = Arc<[usize]>;

#[derive(Clone, Debug)]
pub struct LabelIndex {
    labels: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    pub shortlists: RefCell<HashMap<Vec<NodeTerm>, Hosts>>,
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
    pub fn passing(&self, wanted: &Requirement) -> Vec<&[usize]> {
        if wanted.operator == Some(Operator::In) {
            let hosts = |value| Some(&**self.labels.get(&wanted.key)?.get(value)?);
            return wanted.values.iter().filter_map(hosts).collect();
        }
        let values = self.values(&wanted.key).filter(|(value, _)| wanted.admits(Some(value)));
        values.map(|(_, hosts)| hosts).collect()
    }
}
