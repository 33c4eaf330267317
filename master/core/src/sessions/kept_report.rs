//! Keeps a board's last report in little memory, so that a reconnect costs only a digest.
//!
//! Boards report nearly the same items. Each is kept as its differences from an earlier item of the
//! same length, in which the fields are then mostly at the same places.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use drupe_wire::sync::{Digest, Set};

/// Longer items are rare, and are kept whole.
const MAX_PATCHED_BYTES: usize = 2048;
/// The most bases of one length. Pods of several workloads may have statuses of the same length.
const BASES_PER_LENGTH: usize = 8;
/// After this many items that fit no base well, one of them becomes a base.
const MISFITS_PER_BASE: usize = 32;
/// A shorter run of equal bytes takes less memory inside a patch than the two counts that skip it.
const MIN_SKIPPED: usize = 4;

type Base = Arc<Box<[u8]>>;

/// The items are in the order of their digests.
pub struct KeptReport {
    bases: Box<[Base]>,
    /// For each item, runs of: how many bytes to skip, how many to replace, and the new bytes. Two
    /// zeros end an item's runs.
    patches: Box<[u8]>,
}

const END: [u8; 2] = [0, 0];

/// The bases by their length, each list with its number of recent misfits.
#[derive(Default)]
pub struct Bases(HashMap<usize, (Vec<Base>, usize)>);

fn diff(mut item: &[u8], mut base: &[u8]) -> Vec<u8> {
    let (mut patch, most) = (Vec::new(), usize::from(u8::MAX));
    while item != base {
        let skipped = item.iter().zip(base).take(most).take_while(|(a, b)| a == b).count();
        (item, base) = (&item[skipped..], &base[skipped..]);
        let is_equal_from = |at: &usize| {
            item[*at..].iter().zip(&base[*at..]).take(MIN_SKIPPED).all(|(a, b)| a == b)
        };
        let replaced =
            (0..item.len().min(most)).find(is_equal_from).unwrap_or(item.len().min(most));
        patch.extend([skipped, replaced].map(|count| count.to_le_bytes()[0]));
        patch.extend_from_slice(&item[..replaced]);
        (item, base) = (&item[replaced..], &base[replaced..]);
    }
    patch
}

impl Bases {
    /// Returns a base for the item, and appends the item's runs to `patches`.
    fn keep(&mut self, item: &[u8], patches: &mut Vec<u8>) -> Base {
        if item.len() > MAX_PATCHED_BYTES {
            return Arc::new(item.into());
        }
        let (bases, misfits) = self.0.entry(item.len()).or_default();
        let differences =
            |base: &&Base| item.iter().zip(base.iter()).filter(|(a, b)| a != b).count();
        if let Some(base) = bases.iter().min_by_key(differences) {
            let patch = diff(item, base);
            *misfits += usize::from(patch.len() > item.len() * 2 / 5);
            if *misfits < MISFITS_PER_BASE {
                patches.extend(patch);
                return base.clone();
            }
        }
        bases.truncate(BASES_PER_LENGTH - 1);
        bases.insert(0, Arc::new(item.into()));
        *misfits = 0;
        bases[0].clone()
    }
}

impl KeptReport {
    /// `previous` is the board's report before this one, kept and unpacked.
    pub fn new(report: &Set, previous: Option<(&Self, &Set)>, bases: &mut Bases) -> Self {
        let (kept, entries) = previous
            .map(|(kept, set)| (Vec::from_iter(kept.items()), set.entries()))
            .unwrap_or_default();
        let mut patches = Vec::with_capacity(1024);
        let base_of = |(digest, item): &(Digest, Bytes)| {
            let base = match entries.binary_search_by_key(digest, |(it, _)| *it) {
                Ok(index) => {
                    patches.extend_from_slice(kept[index].1);
                    kept[index].0.clone()
                }
                Err(_) => bases.keep(item, &mut patches),
            };
            patches.extend(END);
            base
        };
        Self { bases: report.entries().iter().map(base_of).collect(), patches: patches[..].into() }
    }

    /// Returns each item's base and runs.
    fn items(&self) -> impl Iterator<Item = (&Base, &[u8])> {
        let mut rest = &self.patches[..];
        self.bases.iter().map(move |base| {
            let mut length = 0;
            while rest[length..length + 2] != END {
                length += 2 + usize::from(rest[length + 1]);
            }
            let runs = &rest[..length];
            rest = &rest[length + END.len()..];
            (base, runs)
        })
    }

    pub fn unpack(&self) -> Set {
        let mut all = Vec::with_capacity(self.bases.iter().map(|it| it.len()).sum());
        for (base, mut runs) in self.items() {
            let mut at = all.len();
            all.extend_from_slice(base);
            while let [skipped, replaced, rest @ ..] = runs {
                let bytes;
                (bytes, runs) = rest.split_at(usize::from(*replaced));
                at += usize::from(*skipped) + bytes.len();
                all[at - bytes.len()..at].copy_from_slice(bytes);
            }
        }
        let mut all = Bytes::from(all);
        self.bases.iter().map(|base| all.split_to(base.len())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_comes_back_as_it_was_and_a_similar_one_takes_few_bytes() {
        let (mut rng, mut bases, mut kept) = (fastrand::Rng::with_seed(1), Bases::default(), None);
        for _ in 0..500 {
            let mut item = |length| {
                let share = rng.u8(..);
                Bytes::from_iter(
                    (0..length).map(|_| if rng.u8(..) < share { rng.u8(..) } else { 0 }),
                )
            };
            let report = Set::from_iter([0, 1, 7, 7, 255, 256, 700, 3000].map(&mut item));
            let new =
                KeptReport::new(&report, kept.as_ref().map(|(it, set)| (it, set)), &mut bases);
            assert_eq!(new.unpack(), report);
            kept = Some((new, report));
        }
        let [_, second] = [b'1', b'2'].map(|last| {
            let report = Set::from_iter([[&[7; 400][..], &[last]].concat().into()]);
            KeptReport::new(&report, None, &mut bases)
        });
        assert!(second.patches.len() < 8);
    }
}
