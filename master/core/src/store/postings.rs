//! The lists of ids in the index. Most terms belong to one board and have a few ids, and the others
//! may have a whole fleet's pods, so there is a compact form for each.

use std::collections::{BTreeSet, HashMap};

use roaring::RoaringBitmap;

use super::objects::Id;

/// Stands for a term and a kind. With 88 bits of a randomly keyed hash, no two terms have the same.
pub type PostingKey = (u64, u32);

/// A list with more ids than this becomes a bitmap.
const MAX_SHORT: usize = 128;

/// A key is in at most one of the two.
#[derive(Default)]
pub struct Postings {
    short: BTreeSet<(u64, u32, Id)>,
    long: HashMap<PostingKey, RoaringBitmap>,
}

impl Postings {
    fn short_ids(&self, (a, b): PostingKey) -> impl Iterator<Item = Id> + use<'_> {
        let rest = self.short.range((a, b, 0)..);
        rest.take_while(move |it| (it.0, it.1) == (a, b)).map(|it| it.2)
    }

    pub fn insert(&mut self, key @ (a, b): PostingKey, id: Id) {
        if let Some(ids) = self.long.get_mut(&key) {
            ids.insert(id);
        } else if self.short.insert((a, b, id)) && self.short_ids(key).count() > MAX_SHORT {
            let all = self.short.extract_if((a, b, 0)..=(a, b, Id::MAX), |_| true);
            self.long.insert(key, all.map(|it| it.2).collect());
        }
    }

    pub fn remove(&mut self, key @ (a, b): PostingKey, id: Id) {
        let Some(ids) = self.long.get_mut(&key) else {
            self.short.remove(&(a, b, id));
            return;
        };
        if ids.remove(id) && ids.is_empty() {
            self.long.remove(&key);
        }
    }

    pub fn contains(&self, key @ (a, b): PostingKey, id: Id) -> bool {
        self.long.get(&key).map_or_else(|| self.short.contains(&(a, b, id)), |ids| ids.contains(id))
    }

    /// `rare` should be the key that has fewer ids.
    pub fn intersection(
        &self,
        rare: PostingKey,
        other: PostingKey,
    ) -> impl Iterator<Item = Id> + use<'_> {
        let both = self.long.get(&rare).zip(self.long.get(&other)).map(|(a, b)| a & b);
        let few =
            both.is_none().then(|| self.ids(rare).filter(move |id| self.contains(other, *id)));
        both.into_iter().flatten().chain(few.into_iter().flatten())
    }

    pub fn count(&self, key: PostingKey) -> usize {
        self.long.get(&key).map_or_else(|| self.short_ids(key).count(), |ids| ids.iter().len())
    }

    /// Returns the ids in ascending order.
    pub fn ids(&self, key: PostingKey) -> impl Iterator<Item = Id> + use<'_> {
        let long = self.long.get(&key);
        let short = long.is_none().then(|| self.short_ids(key));
        long.into_iter().flatten().chain(short.into_iter().flatten())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_its_ids_as_it_grows_long_and_empties_again() {
        let (mut rng, mut postings) = (fastrand::Rng::with_seed(1), Postings::default());
        let mut expected = [BTreeSet::new(), BTreeSet::new()];
        for step in 0..12_000 {
            let (kind, id) = (rng.u32(..2), rng.u32(..300) * 1000);
            let (key, ids) = ((7, kind), &mut expected[kind as usize]);
            if step % 6000 < 1000 {
                postings.insert(key, id);
                ids.insert(id);
            } else {
                postings.remove(key, id);
                ids.remove(&id);
            }
            assert!(postings.ids(key).eq(ids.iter().copied()));
            assert_eq!(
                (postings.count(key), postings.contains(key, id)),
                (ids.len(), ids.contains(&id))
            );
        }
    }
}
