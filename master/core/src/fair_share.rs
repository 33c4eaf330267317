//! Chooses what gives way when a list that all users share is full: the oldest item of whoever has the most.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Counting looks at every item, so a list is trimmed only once in this many items, by as many.
const STEP: usize = 100;

#[derive(Clone, Copy)]
pub struct Limits {
    /// For one [group](group_of).
    pub each: usize,
    pub all: usize,
}

impl Limits {
    pub fn is_time_to_trim(self, count: usize) -> bool {
        count > self.each && count.is_multiple_of(STEP)
    }
}

/// A user is a group of one. A namespace's service accounts are one group, named `NAMESPACE/`,
/// because its admins can make any number of them.
pub fn group_of(user: &str) -> &str {
    user.split_inclusive('/').next().unwrap_or_default()
}

/// By the name of the group.
pub struct FairShare<'a>(BTreeMap<&'a str, Group<'a>>);

#[derive(Default)]
struct Group<'a> {
    count: usize,
    /// The indexes of each owner's items, from the oldest.
    owners: BTreeMap<&'a str, VecDeque<usize>>,
}

impl<'a> FairShare<'a> {
    /// Takes the owner of each item, from the oldest item.
    pub fn of(owners: impl IntoIterator<Item = &'a str>) -> Self {
        let mut groups = BTreeMap::<_, Group>::new();
        for (index, owner) in owners.into_iter().enumerate() {
            let group = groups.entry(group_of(owner)).or_default();
            group.count += 1;
            group.owners.entry(owner).or_default().push_back(index);
        }
        Self(groups)
    }

    /// The index of the oldest item, of the largest owner in the largest group.
    pub fn take_from_largest(&mut self) -> Option<usize> {
        let group = self.0.values_mut().max_by_key(|group| group.count)?;
        let age = |items: &VecDeque<usize>| std::cmp::Reverse(items.front().copied());
        let items = group.owners.values_mut().max_by_key(|items| (items.len(), age(items)))?;
        let oldest = items.pop_front()?;
        group.count -= 1;
        Some(oldest)
    }

    /// The indexes of the items that must go.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn surplus(runs: &[(&str, usize)]) -> BTreeSet<usize> {
        let owners = runs.iter().flat_map(|&(owner, count)| std::iter::repeat_n(owner, count));
        FairShare::of(owners).surplus(Limits { each: 1000, all: 2500 })
    }

    #[test]
    fn the_oldest_of_the_largest_give_way() {
        assert!(surplus(&[("admin", 1000), ("ada", 1000)]).is_empty());
        assert_eq!(surplus(&[("admin", 1000), ("ada", 1200)]), (1000..1200).collect());
        assert_eq!(surplus(&[("shop/a", 100), ("shop/b", 1000)]), (100..200).collect());
        assert_eq!(surplus(&[("a", 800), ("b", 1000), ("c", 800)]), (800..900).collect());
    }
}
