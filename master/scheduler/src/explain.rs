//! Explains why a pod was placed on a node, or why it fits on none.

use std::collections::BTreeMap;

use drupe_model::api::why::{Explanation, Group};
use drupe_model::problem::closest;
use drupe_model::selector::{Operator, Requirement};

use crate::messages::Fix;
use crate::rules::{Evaluation, Rejection};
use crate::search::SMALL_FLEET;

/// The maximum number of suggested changes to list. The rest are only counted.
const FIXES_SHOWN: usize = 4;
/// An explanation describes about this many nodes at most, so that it does not hold up the master.
const MAX_EXAMINED: usize = 2000;

impl Evaluation<'_> {
    pub fn explain(&self) -> Explanation {
        let hosts = &self.fleet.table.hosts;
        let (fitting, others): (Vec<_>, Vec<_>) =
            self.examined().into_iter().partition(|&host| self.fits(host));
        let mut ranks = self.rank(&fitting);
        ranks.sort();
        let good = ranks.iter().map(|rank| {
            let state = format!(
                "has {} other replicas of this workload, and would be {}% loaded",
                rank.siblings,
                rank.load / 10_000
            );
            (rank.host, Some(rank.score.0), vec![state])
        });
        let bad = others.into_iter().map(|host| {
            (
                host,
                None,
                self.rejections(host)
                    .map(|rejection| rejection.detail(&hosts[host].node()))
                    .collect(),
            )
        });

        let (mut groups, mut places) = (Vec::<Group>::new(), BTreeMap::new());
        for (host, score, reasons) in good.chain(bad) {
            let place = *places.entry((score, reasons.clone())).or_insert(groups.len());
            if place == groups.len() {
                groups.push(Group { nodes: Vec::new(), score, reasons });
            }
            groups[place].nodes.push(hosts[host].name().into());
        }
        let advice =
            ranks.first().map_or_else(|| self.advice(), |best| self.choice(best.host, ranks.len()));
        Explanation { summary: self.summary(), groups, advice }
    }

    /// Returns the hosts to describe, sorted by name. Of a large fleet, those are some that fit, some
    /// that the pod selects, and some from all over the fleet.
    pub fn examined(&self) -> Vec<usize> {
        let all = &self.fleet.table.order;
        if all.len() <= MAX_EXAMINED {
            return all.clone();
        }
        let mut hosts = self.search();
        hosts.extend(
            self.info.constraints.named.iter().filter_map(|it| self.fleet.table.position(it)),
        );
        for some in [&all[..], &self.candidates().unwrap_or_default()] {
            hosts.extend(some.iter().step_by((2 * some.len()).div_ceil(MAX_EXAMINED).max(1)));
        }
        hosts.sort_unstable_by_key(|&host| self.fleet.table.hosts[host].name());
        hosts.dedup();
        hosts
    }

    /// Returns the hosts that kube-scheduler would run its filters on.
    fn evaluated(&self) -> Vec<usize> {
        match &self.info.listed {
            Some(names) => {
                names.iter().filter_map(|name| self.fleet.table.position(name)).collect()
            }
            None => self.examined(),
        }
    }

    /// Counts each node under the first rule that it fails, as kube-scheduler does.
    pub fn summary(&self) -> String {
        let (size, evaluated) = (self.fleet.table.hosts.len(), self.evaluated());
        if self.info.listed.as_ref().is_some_and(|names| names.is_empty()) {
            return format!("0/{size} nodes are available: pod affinity terms conflict");
        }
        let (left_out, is_sample) = (size - evaluated.len(), self.info.listed.is_none());
        let unlisted = (
            "node(s) didn't satisfy plugin(s) [NodeAffinity]".to_owned(),
            if is_sample { 0 } else { left_out },
        );
        let (mut counts, mut fitting) = (BTreeMap::from([unlisted]), 0);
        let is_shortage = |rejection: &Rejection| {
            matches!(rejection, Rejection::TooManyPods(_) | Rejection::Insufficient { .. })
        };
        for host in evaluated {
            let mut rejections = self.rejections(host);
            let first = rejections.next();
            fitting += usize::from(first.is_none());
            // Resource fit is a single filter in kube-scheduler, so count every resource that the
            // node lacks.
            let more = rejections
                .take_while(|next| first.as_ref().is_some_and(is_shortage) && is_shortage(next));
            first
                .into_iter()
                .chain(more)
                .for_each(|rejection| *counts.entry(rejection.summary()).or_default() += 1);
        }
        let mut reasons: Vec<_> = counts
            .iter()
            .filter(|(_, n)| **n > 0)
            .map(|(reason, n)| format!("{n} {reason}"))
            .collect();
        reasons.sort();
        let available = match size - left_out {
            examined if is_sample && left_out > 0 => {
                format!("{fitting}/{examined} nodes are available, in a sample of the {size}")
            }
            _ => format!("{fitting}/{size} nodes are available"),
        };
        if reasons.is_empty() { available } else { format!("{available}: {}", reasons.join(", ")) }
    }

    /// Explains why this host was chosen. `fitting` is the number of hosts that were found to fit.
    pub fn choice(&self, host: usize, fitting: usize) -> String {
        let (size, name) = (self.fleet.table.hosts.len(), self.fleet.table.hosts[host].name());
        let labels: Vec<_> =
            self.info.pod.spec.node_selector.iter().map(|(k, v)| format!("{k}={v}")).collect();
        let has = if labels.is_empty() {
            String::new()
        } else {
            format!("has {}, and ", labels.join(", "))
        };
        let is_named = self.info.listed.as_ref().is_some_and(|names| names.len() == 1);
        match fitting {
            _ if is_named || self.info.constraints.named.is_some() => {
                format!("{name} is the node that the pod names")
            }
            _ if size > SMALL_FLEET => {
                format!("{name} {has}is the best of {fitting} nodes that were found to fit")
            }
            1 if size == 1 => format!("{name} {has}is the only node"),
            1 => format!("{name} {has}is the only one of {size} nodes that fits"),
            _ => format!(
                "{name} {has}has the best score, spread and load of the {fitting} nodes that fit"
            ),
        }
    }

    /// Suggests the smallest change that would let an unschedulable pod fit.
    pub fn advice(&self) -> String {
        let hosts = &self.fleet.table.hosts;
        if hosts.is_empty() {
            return "no board has joined; add one with `drupe token create`".into();
        }
        let (info, exists) = (&self.info, |name: &&str| self.fleet.table.position(name).is_some());
        let names: Vec<_> = info
            .constraints
            .named
            .as_deref()
            .into_iter()
            .chain(info.listed.iter().flatten().copied())
            .collect();
        if let Some(name) = names.first().filter(|_| !names.iter().any(exists)) {
            let near = closest(name, self.fleet.table.order.iter().map(|&host| hosts[host].name()));
            return format!(
                "no node is named `{name}`{}",
                near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
            );
        }

        let fixes = |host: usize| -> Vec<Fix> {
            self.rejections(host)
                .flat_map(|rejection| rejection.fixes(&hosts[host].node()))
                .collect()
        };
        let effort = |&host: &usize| {
            (fixes(host).iter().map(|fix| fix.cost).sum::<u32>(), self.shortfall(host))
        };
        let Some(nearest) = self.evaluated().into_iter().min_by_key(effort) else {
            return "the pod's matchFields ask for two names at once".into();
        };
        let node = hosts[nearest].node();
        let mut unmet = (info.constraints.clauses.iter())
            .filter(|clause| clause.enforced.is_none())
            .flat_map(|clause| clause.unmet(&node));
        if let Some(hint) = unmet.find_map(|(wanted, _)| self.typo(wanted)) {
            return hint;
        }
        let mut texts: Vec<_> = fixes(nearest).into_iter().map(|fix| fix.text).collect();
        texts.dedup();
        if texts.len() > FIXES_SHOWN {
            let rest = texts.split_off(FIXES_SHOWN - 1).len();
            texts.push(format!("after {rest} more changes"));
        }
        format!("{} would fit {}", hosts[nearest].name(), texts.join(" and "))
    }

    /// Returns the unmet fraction of each resource request on this host, summed, in thousandths.
    fn shortfall(&self, host: usize) -> u128 {
        let share = |rejection| match rejection {
            Rejection::Insufficient { wanted, free, .. } => {
                u128::from(wanted - free) * 1000 / u128::from(wanted)
            }
            _ => 0,
        };
        self.rejections(host).map(share).sum()
    }

    /// Suggests a correction if no node has the required label or value, but one has a similar
    /// spelling.
    fn typo(&self, wanted: &Requirement) -> Option<String> {
        let (label_index, key) = (&self.fleet.table.label_index, &wanted.key);
        if label_index.values(key).next().is_none() {
            let near = closest(key, label_index.keys())?;
            return Some(format!("no node has the label `{key}`; did you mean `{near}`?"));
        }
        let value = wanted.values.first().filter(|_| wanted.operator == Some(Operator::In))?;
        if label_index.values(key).any(|(known, _)| wanted.admits(Some(known))) {
            return None;
        }
        // Ignore values that differ only in a number or a suffix, such as rack-4 and rack-1, or
        // eu-a and eu-b. These are not typos.
        let stem = |text: &str| {
            text.rsplit_once('-').map_or(text, |(stem, _)| stem).replace(char::is_numeric, "")
        };
        let near = closest(
            value,
            label_index
                .values(key)
                .map(|(known, _)| known)
                .filter(|known| stem(known) != stem(value)),
        )?;
        Some(format!("no node has `{key}={value}`; did you mean `{near}`?"))
    }
}
