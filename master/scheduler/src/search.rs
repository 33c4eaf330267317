//! Chooses which nodes to filter. In a small fleet, that is every node. A large fleet is sampled,
//! as in kube-scheduler, but the search continues until a node fits or none is left.

use drupe_model::node_labels::HOSTNAME_LABEL;

use crate::label_index::Hosts;
use crate::rules::Evaluation;
use crate::shortlist::shortlist;

/// In a fleet of up to this many nodes, every node is evaluated.
pub const SMALL_FLEET: usize = 100;
/// The sample size. It is small because the best of a few nodes is nearly as good as the best
/// overall, and each node read is a CPU cache miss.
const SAMPLE: usize = 16;

impl Evaluation<'_> {
    /// Returns hosts that fit, sorted by name.
    pub fn search(&self) -> Vec<usize> {
        let (all, is_small) =
            (&self.fleet.table.order, self.fleet.table.order.len() <= SMALL_FLEET);
        if let Some(named) = self.named_hosts().filter(|it| is_small || it.len() <= SAMPLE) {
            return named.into_iter().filter(|&host| self.fits(host)).collect();
        } else if is_small {
            return all.iter().copied().filter(|&host| self.fits(host)).collect();
        }
        let mut found = Vec::new();
        // Sample the preferred nodes first, because a sample of the whole fleet could miss them.
        let info = &self.info;
        let by_label: Vec<_> = (info.pod.spec.affinity.node_affinity.preferred.iter())
            .filter_map(|preferred| {
                shortlist(std::slice::from_ref(&preferred.preference), &self.fleet.table)
            })
            .collect();
        let preferred_pods =
            info.weights.iter().filter(|(_, weight)| *weight > 0).map(|(counter, _)| counter);
        let by_pods = preferred_pods
            .chain(&info.affinities)
            .map(|&counter| &*self.counts.counters[counter].hosts);
        for hosts in by_label.iter().map(|hosts| &**hosts).chain(by_pods) {
            self.sample(hosts, &mut found);
        }
        let is_by_host = |&counter: &usize| {
            !found.is_empty() && self.counts.counters[counter].key == HOSTNAME_LABEL
        };
        match self.candidates() {
            // The pod must share a host with other pods, and those hosts were sampled above.
            _ if !info.is_first_of_group && info.affinities.iter().any(is_by_host) => {}
            Some(hosts) => self.sample(&hosts, &mut found),
            None => self.sample(all, &mut found),
        }
        found.sort_unstable_by_key(|&host| self.fleet.table.hosts[host].name());
        found.dedup();
        found
    }

    /// Returns the hosts to which the pod is limited by their names, if it is.
    fn named_hosts(&self) -> Option<Vec<usize>> {
        let position = |name: &str| self.fleet.table.position(name);
        match &self.info.constraints.named {
            Some(name) => Some(Vec::from_iter(position(name))),
            None => Some(self.info.listed.as_ref()?.iter().filter_map(|it| position(it)).collect()),
        }
    }

    /// Returns a superset of the hosts that fit, or `None` if any host might.
    pub fn candidates(&self) -> Option<Hosts> {
        let clauses = self.info.constraints.clauses.iter();
        clauses
            .filter_map(|clause| shortlist(&clause.terms, &self.fleet.table))
            .min_by_key(|it| it.len())
    }

    /// Adds a sample of the hosts that fit to `found`. Each pod's sample starts where the previous
    /// one ended, so every host is considered in turn. The stride is long, because hosts with
    /// adjacent names tend to be alike.
    fn sample(&self, hosts: &[usize], found: &mut Vec<usize>) {
        let size = hosts.len();
        let Some(stride) = (size * 5 / 8..=size).find(|&stride| size > 0 && gcd(stride, size) == 1)
        else {
            return;
        };
        let start = (self.fleet.pods as u64 * SAMPLE as u64 * stride as u64) % size as u64;
        let (mut place, before) = (usize::try_from(start).unwrap_or(0), found.len());
        for evaluated in 1..=size {
            found.extend(Some(hosts[place]).filter(|&host| self.fits(host)));
            if evaluated >= SAMPLE && found.len() > before {
                return;
            }
            place = (place + stride) % size;
        }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
