//! An index of nodes by label, so that a selector need not be tested against every node.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drupe_model::Labels;
use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::selector::{Operator, Requirement};
use smol_str::SmolStr;

/// Indexes of the fleet's hosts, sorted by their names.
pub type Hosts = Arc<[usize]>;

#[derive(Clone, Default)]
pub struct LabelIndex {
    /// The hosts by key and value, in no order.
    labels: BTreeMap<SmolStr, BTreeMap<SmolStr, Vec<u32>>>,
    pub shortlists: RefCell<HashMap<Vec<NodeTerm>, Hosts>>,
}

/// Shortens the index of a host, for the lists that have an entry for each.
pub fn narrow(host: usize) -> u32 {
    host.try_into().expect("the number of nodes is limited")
}

impl LabelIndex {
    pub fn insert<'a>(
        &mut self,
        host: usize,
        labels: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) {
        self.shortlists.get_mut().clear();
        for (key, value) in labels {
            let values = self.labels.entry(key.into()).or_default();
            values.entry(value.into()).or_default().push(narrow(host));
        }
    }

    /// Removes those of the host's `labels` that are not among the `kept` ones.
    pub fn remove(&mut self, host: usize, labels: &Labels, kept: &Labels) {
        self.shortlists.get_mut().clear();
        for (key, value) in labels.iter().filter(|(key, value)| kept.get(*key) != Some(value)) {
            let Some(values) = self.labels.get_mut(&**key) else { continue };
            let Some(hosts) = values.get_mut(&**value) else { continue };
            hosts.iter().rposition(|it| *it == narrow(host)).map(|index| hosts.swap_remove(index));
            if hosts.is_empty() && values.remove(&**value).is_some() && values.is_empty() {
                self.labels.remove(&**key);
            }
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.labels.keys().map(SmolStr::as_str)
    }

    /// Each value of the label, with the hosts that have it.
    pub fn values(&self, key: &str) -> impl Iterator<Item = (&str, &[u32])> + use<'_> {
        self.labels.get(key).into_iter().flatten().map(|(value, hosts)| (&**value, &**hosts))
    }

    /// Returns the hosts that have the label and meet the requirement, as one list for each label
    /// value.
    pub fn passing(&self, wanted: &Requirement) -> Vec<&[u32]> {
        if wanted.operator == Some(Operator::In) {
            let hosts = |value: &String| Some(&**self.labels.get(&*wanted.key)?.get(&**value)?);
            return wanted.values.iter().filter_map(hosts).collect();
        }
        let values = self.values(&wanted.key).filter(|(value, _)| wanted.admits(Some(value)));
        values.map(|(_, hosts)| hosts).collect()
    }
}
