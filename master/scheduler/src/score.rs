//! Ranks the nodes that can run a pod.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use drupe_model::quantity::{CPU, MEMORY};
use drupe_model::taint::Effect;

use crate::host::{Capacity, owner_hash};
use crate::rules::Evaluation;

/// The overhead added to each pod's request when computing load. Most manifests request nothing,
/// and this makes their pods spread out too.
const CPU_OVERHEAD: u128 = 100;
const MEMORY_OVERHEAD: u128 = 64 * 1024 * 1024 * 1000;

/// A host's rank. Lower is better, and the fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The score for affinity, taints and spread, with kube-scheduler's formulas and weights.
    pub score: Reverse<i64>,
    pub siblings: usize,
    /// The mean of the CPU and memory utilisation with the pod added, in millionths.
    pub load: u128,
    pods: usize,
    /// Its place among the ranked hosts, which are sorted by name.
    place: usize,
    pub host: usize,
}

impl Evaluation<'_> {
    /// Ranks the hosts that fit. Each score is normalised against the other hosts in the list.
    pub fn rank(&self, hosts: &[usize]) -> Vec<Rank> {
        let mut scores = vec![0; hosts.len()];
        let parts = [
            (3, self.taints(hosts)),
            (2, self.node_affinity(hosts)),
            (2, self.pod_affinity(hosts)),
            (2, self.soft_spread(hosts)),
        ];
        for (weight, part) in parts {
            scores.iter_mut().zip(part).for_each(|(score, points)| *score += weight * points);
        }
        let (owner_hash, cpu, memory) =
            (owner_hash(self.info.pod), self.info.request(CPU), self.info.request(MEMORY));
        let rank = |(place, (&index, score)): (usize, (&usize, i64))| {
            let host = &self.fleet.table.hosts[index];
            let share = |capacity: Capacity, wanted: u64, overhead: u128| {
                let used = capacity.requested
                    + u128::from(wanted)
                    + (host.bound.len() as u128 + 1) * overhead;
                used * 500_000 / u128::from(capacity.allocatable.max(1))
            };
            Rank {
                score: Reverse(score),
                siblings: owner_hash.map_or(0, |owner_hash| host.count_replicas(owner_hash)),
                load: share(host.cpu, cpu, CPU_OVERHEAD)
                    + share(host.memory, memory, MEMORY_OVERHEAD),
                pods: host.bound.len(),
                place,
                host: index,
            }
        };
        hosts.iter().zip(scores).enumerate().map(rank).collect()
    }

    // Each function below gives every host 0 to 100 points, or returns an empty list if it does not
    // apply.

    fn taints(&self, hosts: &[usize]) -> Vec<i64> {
        let untolerated = |&host: &usize| {
            let taints = self.fleet.table.hosts[host].taints.iter();
            let soft = taints.filter(|taint| taint.effect == Some(Effect::PreferNoSchedule));
            soft.map(|taint| i64::from(!self.info.constraints.tolerates(taint))).sum()
        };
        percent_of_max(hosts.iter().map(untolerated).collect())
            .into_iter()
            .map(|points| 100 - points)
            .collect()
    }

    fn node_affinity(&self, hosts: &[usize]) -> Vec<i64> {
        let total_weight = |&host: &usize| {
            let terms = self.info.pod.spec.affinity.node_affinity.preferred.iter();
            let met = terms.filter(|term| {
                term.preference.matches(&self.fleet.table.hosts[host].node().metadata)
            });
            met.map(|term| i64::from(term.weight)).sum()
        };
        percent_of_max(hosts.iter().map(total_weight).collect())
    }

    #[expect(clippy::cast_possible_truncation, reason = "it is from 0 to 100")]
    fn pod_affinity(&self, hosts: &[usize]) -> Vec<i64> {
        let total_weight = |&host: &usize| {
            let count = |counter: usize| {
                i64::from(self.counts.count(&self.counts.counters[counter], host).unwrap_or(0))
            };
            self.info.weights.iter().map(|&(counter, weight)| weight * count(counter)).sum()
        };
        let sums: Vec<i64> = hosts.iter().map(total_weight).collect();
        let (least, most) = (sums.iter().min().unwrap_or(&0), sums.iter().max().unwrap_or(&0));
        // Use floating point to match kube-scheduler's rounding, where 29 out of 100 scores 28.
        let points =
            |sum: &i64| (100.0 * ((sum - least) as f64 / (most - least).max(1) as f64)) as i64;
        sums.iter().map(points).collect()
    }

    #[expect(clippy::cast_possible_truncation, reason = "a rounded count of pods fits")]
    fn soft_spread(&self, hosts: &[usize]) -> Vec<i64> {
        let soft = self.info.spreads.iter().filter(|spread| !spread.rule.is_hard());
        let rules: Vec<_> = soft
            .map(|spread| (&self.counts.counters[spread.counter], spread.rule.max_skew))
            .collect();
        if rules.is_empty() {
            return Vec::new();
        }
        let has_keys = |host: &&usize| {
            rules.iter().all(|(counter, _)| self.counts.domain(counter, **host).is_some())
        };
        // Each pod weighs more when there are more domains to choose from.
        let weights: Vec<_> = (rules.iter())
            .map(|(counter, _)| {
                hosts
                    .iter()
                    .filter(has_keys)
                    .map(|&host| self.counts.domain(counter, host))
                    .collect::<BTreeSet<_>>()
            })
            .map(|domains| (domains.len() as f64 + 2.0).ln())
            .collect();
        let spread_cost = |&host: &usize| {
            let parts = rules.iter().zip(&weights).map(|((counter, max_skew), weight)| {
                Some(
                    f64::from(self.counts.count(counter, host)?) * weight
                        + f64::from(max_skew.saturating_sub(1)),
                )
            });
            parts.sum::<Option<f64>>().map(|sum| sum.round() as i64)
        };
        let sums: Vec<_> = hosts.iter().map(spread_cost).collect();
        let (least, most) =
            (sums.iter().flatten().min().unwrap_or(&0), sums.iter().flatten().max().unwrap_or(&0));
        let points = |sum: i64| if *most == 0 { 100 } else { 100 * (most + least - sum) / most };
        sums.iter().map(|sum| sum.map_or(0, points)).collect()
    }
}

fn percent_of_max(values: Vec<i64>) -> Vec<i64> {
    match values.iter().copied().max() {
        None | Some(0) => Vec::new(),
        Some(most) => values.into_iter().map(|value| 100 * value / most).collect(),
    }
}
