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

#[derive(Default)]
pub struct KeptReport(Box<[Item]>);

#[derive(Clone)]
struct Item {
    digest: Digest,
    base: Base,
    /// Runs of: how many bytes to skip, how many to replace, and the new bytes.
    patch: Box<[u8]>,
}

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
    fn keep(&mut self, digest: Digest, item: &[u8]) -> Item {
        let whole = || Item { digest, base: Arc::new(item.into()), patch: Box::default() };
        if item.len() > MAX_PATCHED_BYTES {
            return whole();
        }
        let (bases, misfits) = self.0.entry(item.len()).or_default();
        let differences =
            |base: &&Base| item.iter().zip(base.iter()).filter(|(a, b)| a != b).count();
        if let Some(base) = bases.iter().min_by_key(differences) {
            let patch = diff(item, base);
            *misfits += usize::from(patch.len() > item.len() * 2 / 5);
            if *misfits < MISFITS_PER_BASE {
                return Item { digest, base: base.clone(), patch: patch[..].into() };
            }
        }
        let kept = whole();
        bases.truncate(BASES_PER_LENGTH - 1);
        bases.insert(0, kept.base.clone());
        *misfits = 0;
        kept
    }
}

impl KeptReport {
    pub fn update(&mut self, report: &Set, bases: &mut Bases) {
        let item = |(digest, bytes): &(Digest, Bytes)| match self
            .0
            .binary_search_by_key(digest, |it| it.digest)
        {
            Ok(index) => self.0[index].clone(),
            Err(_) => bases.keep(*digest, bytes),
        };
        self.0 = report.entries().iter().map(item).collect();
    }

    pub fn unpack(&self) -> Set {
        let mut all = Vec::with_capacity(self.0.iter().map(|it| it.base.len()).sum());
        for Item { base, patch, .. } in &self.0 {
            let (mut at, mut patch) = (all.len(), &patch[..]);
            all.extend_from_slice(base);
            while let [skipped, replaced, rest @ ..] = patch {
                let bytes;
                (bytes, patch) = rest.split_at(usize::from(*replaced));
                at += usize::from(*skipped) + bytes.len();
                all[at - bytes.len()..at].copy_from_slice(bytes);
            }
        }
        let mut all = Bytes::from(all);
        Set::new(self.0.iter().map(|it| (it.digest, all.split_to(it.base.len()))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_comes_back_as_it_was_and_a_similar_one_takes_few_bytes() {
        let (mut rng, mut bases, mut kept) =
            (fastrand::Rng::with_seed(1), Bases::default(), KeptReport::default());
        for _ in 0..500 {
            let mut item = |length| {
                let share = rng.u8(..);
                Bytes::from_iter(
                    (0..length).map(|_| if rng.u8(..) < share { rng.u8(..) } else { 0 }),
                )
            };
            let report = Set::from_iter([0, 1, 7, 7, 255, 256, 700, 3000].map(&mut item));
            kept.update(&report, &mut bases);
            assert_eq!(kept.unpack(), report);
        }
        for last in [b'1', b'2'] {
            kept.update(&Set::from_iter([[&[7; 400][..], &[last]].concat().into()]), &mut bases);
        }
        assert!(kept.0[0].patch.len() < 8);
    }
}
