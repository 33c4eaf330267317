//! Chooses what to evict when a list that all users share is full: the oldest item of the user who
//! has the most.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Counting visits every item, so a list is trimmed only once per this many insertions, in batches
/// of this size.
const STEP: usize = 100;

#[derive(Clone, Copy)]
pub struct Limits {
    /// The limit for one [group](group_of).
    pub each: usize,
    pub all: usize,
}

impl Limits {
    pub fn is_time_to_trim(self, count: usize) -> bool {
        count > self.each && count.is_multiple_of(STEP)
    }
}

/// Returns the user's group. Each person is their own group. All service accounts of a namespace
/// form one group, named `NAMESPACE/`, because its admins can create any number of them.
pub fn group_of(user: &str) -> &str {
    user.split_inclusive('/').next().unwrap_or_default()
}

/// The items of a shared list, keyed by the name of their owner's group.
pub struct FairShare<'a>(BTreeMap<&'a str, Group<'a>>);

#[derive(Default)]
struct Group<'a> {
    count: usize,
    /// The indexes of each owner's items, oldest first.
    owners: BTreeMap<&'a str, VecDeque<usize>>,
}

impl<'a> FairShare<'a> {
    /// Builds the counts from the owner of each item, oldest item first.
    pub fn of(owners: impl IntoIterator<Item = &'a str>) -> Self {
        let mut groups = BTreeMap::<_, Group>::new();
        for (index, owner) in owners.into_iter().enumerate() {
            let group = groups.entry(group_of(owner)).or_default();
            group.count += 1;
            group.owners.entry(owner).or_default().push_back(index);
        }
        Self(groups)
    }

    /// Removes the oldest item of the largest owner in the largest group, and returns its index.
    pub fn take_from_largest(&mut self) -> Option<usize> {
        let group = self.0.values_mut().max_by_key(|group| group.count)?;
        let age = |items: &VecDeque<usize>| std::cmp::Reverse(items.front().copied());
        let items = group.owners.values_mut().max_by_key(|items| (items.len(), age(items)))?;
        let oldest = items.pop_front()?;
        group.count -= 1;
        Some(oldest)
    }

    /// Returns the indexes of the items to evict.
    pub fn surplus(mut self, limits: Limits) -> BTreeSet<usize> {
        let mut surplus = BTreeSet::new();
        while self.is_over(limits) {
            surplus.extend((0..STEP).filter_map(|_| self.take_from_largest()));
        }
        surplus
    }

    fn is_over(&self, limits: Limits) -> bool {
        let counts = || self.0.values().map(|group| group.count);
        counts().any(|count| count > limits.each) || counts().sum::<usize>() > limits.all
    }
}

/// Sorts round-robin by namespace, so that each namespace has its first item before any has its
/// second.
pub(crate) fn interleave_namespaces<'a, T>(
    items: &mut [&'a T],
    namespace: impl Fn(&'a T) -> &'a str,
) {
    let mut counts = BTreeMap::<&str, usize>::new();
    let ranks = items
        .iter()
        .map(|item| *counts.entry(namespace(item)).and_modify(|n| *n += 1).or_default());
    let mut ranked = Vec::from_iter(ranks.zip(items.iter().copied()));
    ranked.sort_by_key(|(rank, _)| *rank);
    items.iter_mut().zip(ranked).for_each(|(place, (_, item))| *place = item);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn surplus(runs: &[(&str, usize)]) -> BTreeSet<usize> {
        let owners = runs.iter().flat_map(|&(owner, count)| std::iter::repeat_n(owner, count));
        FairShare::of(owners).surplus(Limits { each: 1000, all: 2500 })
    }

    #[test]
    fn evicts_the_oldest_items_of_the_largest_owner() {
        assert!(surplus(&[("admin", 1000), ("ada", 1000)]).is_empty());
        assert_eq!(surplus(&[("admin", 1000), ("ada", 1200)]), (1000..1200).collect());
        assert_eq!(surplus(&[("shop/a", 100), ("shop/b", 1000)]), (100..200).collect());
        assert_eq!(surplus(&[("a", 800), ("b", 1000), ("c", 800)]), (800..900).collect());
    }
}
