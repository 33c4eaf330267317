//! Which nodes to judge. A small fleet is judged whole. A large one is sampled, as kube-scheduler
//! does, but the search ends only when a node fits or none is left.

use drupe_model::node_labels::HOSTNAME_LABEL;

use crate::label_index::{Hosts, shortlist};
use crate::rules::Evaluation;

/// A fleet of up to this many nodes is judged whole.
pub const SMALL_FLEET: usize = 100;
/// The best of so few is nearly the best of all, and each look at a node is a miss of the cache.
const SAMPLE: usize = 16;

impl Evaluation<'_> {
    /// Hosts that fit, in the order of their names.
    pub fn search(&self) -> Vec<usize> {
        let size = self.fleet.hosts().len();
        if size <= SMALL_FLEET {
            return (0..size).filter(|&host| self.fits(host)).collect();
        }
        let mut found = Vec::new();
        // A sample of all could miss the few nodes that the pod is drawn to.
        let info = &self.info;
        let by_label: Vec<_> = (info.pod.spec.affinity.node_affinity.preferred.iter())
            .filter_map(|preferred| {
                shortlist(std::slice::from_ref(&preferred.preference), self.fleet)
            })
            .collect();
        let liked =
            info.weights.iter().filter(|(_, weight)| *weight > 0).map(|(counter, _)| counter);
        let by_pods =
            liked.chain(&info.affinities).map(|&counter| &*self.counts.counters[counter].hosts);
        for hosts in by_label.iter().map(|hosts| &**hosts).chain(by_pods) {
            self.sample(hosts.len(), |place| hosts[place], &mut found);
        }
        let is_by_host = |&counter: &usize| {
            !found.is_empty() && self.counts.counters[counter].key == HOSTNAME_LABEL
        };
        match self.candidates() {
            // No other host could fit.
            _ if !info.is_first_of_group && info.affinities.iter().any(is_by_host) => {}
            Some(hosts) => self.sample(hosts.len(), |place| hosts[place], &mut found),
            None => self.sample(size, |place| place, &mut found),
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Holds every host that fits. Absent if that may be any.
    fn candidates(&self) -> Option<Hosts> {
        let constraints = &self.info.constraints;
        match &constraints.named {
            Some(name) => Some(self.fleet.position(name).into_iter().collect()),
            None => (constraints
                .clauses
                .iter()
                .filter_map(|clause| shortlist(&clause.terms, self.fleet)))
            .min_by_key(|hosts| hosts.len()),
        }
    }

    /// Each pod's sample starts where that of the last one ended, so all hosts get their turn. The
    /// steps are long, so that a sample is not of neighbours by name, which tend to be alike.
    fn sample(&self, size: usize, host_at: impl Fn(usize) -> usize, found: &mut Vec<usize>) {
        let Some(stride) = (size * 5 / 8..=size).find(|&stride| size > 0 && gcd(stride, size) == 1)
        else {
            return;
        };
        let start = (self.fleet.pods as u64 * SAMPLE as u64 * stride as u64) % size as u64;
        let (mut place, before) = (usize::try_from(start).unwrap_or(0), found.len());
        for judged in 1..=size {
            found.extend(Some(host_at(place)).filter(|&host| self.fits(host)));
            if judged >= SAMPLE && found.len() > before {
                return;
            }
            place = (place + stride) % size;
        }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
