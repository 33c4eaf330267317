//! Narrows down the nodes that a pod's selector can match.

use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::selector::{Operator, Requirement};

use crate::host_table::HostTable;
use crate::label_index::Hosts;

/// The maximum number of shortlists to cache for later pods with the same terms.
const MAX_CACHED_SHORTLISTS: usize = 1024;

/// Returns a superset of the hosts that match one of the terms, or `None` if the index cannot
/// narrow them down.
pub fn shortlist(terms: &[NodeTerm], table: &HostTable) -> Option<Hosts> {
    let is_listed = |wanted: &&Requirement| wanted.operator == Some(Operator::In);
    let needs_label = |wanted: &&Requirement| !wanted.admits(None);
    let narrows = |term: &NodeTerm| {
        term.match_fields.iter().any(|f| is_listed(&f))
            || term.match_expressions.iter().any(|e| needs_label(&e))
    };
    if !terms.iter().all(narrows) {
        return None;
    }
    let (label_index, mut hosts) = (&table.label_index, Vec::new());
    let mut known = label_index.shortlists.borrow_mut();
    if let Some(hosts) = known.get(terms) {
        return Some(hosts.clone());
    }
    for term in terms {
        if let Some(names) = term.match_fields.iter().find(is_listed) {
            hosts.extend(names.values.iter().filter_map(|name| table.position(name)));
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
        hosts.extend(
            shortest.or_else(any).unwrap_or_default().into_iter().flatten().map(|&it| it as usize),
        );
    }
    hosts.sort_unstable_by_key(|&host| table.hosts[host].name());
    hosts.dedup();
    if known.len() == MAX_CACHED_SHORTLISTS {
        known.clear();
    }
    Some(known.entry(terms.to_vec()).or_insert(hosts.into()).clone())
}
