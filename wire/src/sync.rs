//! Replicates a set of items over a link that can lose, repeat and delay messages.
//!
//! Assignments and reports both travel this way. The sender offers the digests of the whole set,
//! along with the items that it believes are missing at the receiver. The receiver replies with the
//! digests that it still needs, and switches to the new set only once it has every item.
//!
//! Only one offer is in flight at a time, so a slow link skips states instead of queueing them.

use std::time::{Duration, Instant};

use bytes::Bytes;
use drupe_macros::record;
use serde::{Deserialize, Serialize};

use crate::limits;

const FIRST_RETRY: Duration = Duration::from_secs(10);
const LAST_RETRY: Duration = Duration::from_secs(320);

/// The first eight bytes of a SHA-256, big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub u64);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let [a, b, c, d, e, f, g, h, ..] = crate::sha256(bytes);
        Self(u64::from_be_bytes([a, b, c, d, e, f, g, h]))
    }
}

#[record]
pub struct Offer {
    pub session: u64,
    /// Counts the offers of this session from 1.
    pub seq: u64,
    /// The digest of every item in the set.
    pub digests: Vec<Digest>,
    pub items: Vec<Bytes>,
    /// The assignment's stamp. An offer of a report has none.
    pub stamp: Option<Stamp>,
}

/// Identifies a commit of the master's store. A master that was restored from a backup uses it
/// to notice that a board has newer state.
#[record]
#[derive(Copy)]
pub struct Stamp {
    /// A random id for each start of the master.
    pub run: u64,
    /// The number of the commit within that run.
    pub commit: u64,
}

#[record]
pub struct Receipt {
    pub session: u64,
    pub seq: u64,
    pub missing: Vec<Digest>,
}

/// A set of encoded items. They are kept as bytes, so fields that this build does not know are
/// preserved.
///
/// It is a sorted slice, because most sets are smaller than one B-tree node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set(Box<[(Digest, Bytes)]>);

impl FromIterator<Bytes> for Set {
    fn from_iter<I: IntoIterator<Item = Bytes>>(items: I) -> Self {
        Self::new(items.into_iter().map(|item| (Digest::of(&item), item)).collect())
    }
}

impl Set {
    /// Each item must come with its own digest.
    pub fn new(mut entries: Vec<(Digest, Bytes)>) -> Self {
        entries.sort_by_key(|(digest, _)| *digest);
        entries.dedup_by_key(|(digest, _)| *digest);
        Self(entries.into())
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.digests().flat_map(|digest| digest.0.to_be_bytes()).collect::<Vec<_>>())
    }

    pub fn entries(&self) -> &[(Digest, Bytes)] {
        &self.0
    }

    pub fn items(&self) -> impl Iterator<Item = &Bytes> {
        self.0.iter().map(|(_, item)| item)
    }

    /// Returns each item, with whether it is missing from `other`.
    pub fn compared_with(&self, other: &Self) -> impl Iterator<Item = (&Bytes, bool)> {
        self.0.iter().map(|(digest, item)| (item, other.get(*digest).is_none()))
    }

    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.0.iter().map(|(digest, _)| *digest)
    }

    fn get(&self, digest: Digest) -> Option<&Bytes> {
        let index = self.0.binary_search_by_key(&digest, |(digest, _)| *digest).ok()?;
        Some(&self.0[index].1)
    }
}

/// The side that owns the set. It lasts for one session.
///
/// An owner that can make its items again need not keep them here. The master does not, because
/// they would take more memory than all else that it knows of a board.
#[derive(Debug)]
pub struct Sender {
    session: u64,
    seq: u64,
    /// The digest of every item in the set, sorted.
    digests: Vec<Digest>,
    /// Those of the items that are at hand.
    items: Set,
    /// The items that the receiver is believed to have, sorted. If that is wrong, it costs one more
    /// round trip.
    delivered: Vec<Digest>,
    /// Whether there is a change that has not been offered yet.
    changed: bool,
    unanswered: Option<Box<Unanswered>>,
}

#[derive(Debug)]
struct Unanswered {
    digests: Vec<Digest>,
    sent: Instant,
    timeout: Duration,
}

impl Sender {
    /// Starts a session. `held` is the digest of the set that the receiver says it has.
    pub fn new(session: u64, set: Set, held: Option<Digest>) -> Self {
        // After a reconnect, assume that the receiver still has the items. It asks for any that it
        // does not have.
        let holds_items = held.is_some_and(|digest| digest != Set::default().digest());
        let (digests, changed) = (Vec::from_iter(set.digests()), held != Some(set.digest()));
        let delivered = if holds_items { digests.clone() } else { Vec::new() };
        Self { session, seq: 0, digests, items: set, delivered, changed, unanswered: None }
    }

    pub fn digests(&self) -> &[Digest] {
        &self.digests
    }

    pub fn contains(&self, digest: Digest) -> bool {
        self.digests.binary_search(&digest).is_ok()
    }

    pub fn update(&mut self, set: Set) {
        self.update_some(set.digests().collect(), set);
    }

    /// Like [`Self::update`], with the sorted digests of the whole set and only some of its items.
    pub fn update_some(&mut self, digests: Vec<Digest>, items: Set) {
        self.changed |= digests != self.digests;
        (self.digests, self.items) = (digests, items);
    }

    /// Whether the receiver needs an item that is not at hand. The owner must then call [`Self::update`].
    pub fn lacks_items(&self) -> bool {
        self.digests.iter().any(|it| !self.is_delivered(it) && self.items.get(*it).is_none())
    }

    /// Drops the items that the receiver has, or will have when it gets the offer.
    pub fn forget_items(&mut self, offer: Option<&Offer>) {
        let unsent = self.items.0.iter().filter(|(digest, _)| !self.is_delivered(digest));
        self.items = Set(unsent.skip(offer.map_or(0, |it| it.items.len())).cloned().collect());
    }

    fn is_delivered(&self, digest: &Digest) -> bool {
        self.delivered.binary_search(digest).is_ok()
    }

    /// Returns the offer to send now, if any.
    pub fn poll(&mut self, now: Instant) -> Option<Offer> {
        let (items, timeout) = match &self.unanswered {
            None if self.changed => (self.undelivered(), FIRST_RETRY),
            // The last offer may just be slow, so ask what is missing instead of sending its items
            // again.
            Some(last) if now >= last.sent + last.timeout => {
                (Vec::new(), (last.timeout * 2).min(LAST_RETRY))
            }
            _ => return None,
        };
        let digests = self.digests.clone();
        self.seq += 1;
        self.changed = false;
        self.unanswered = Some(Unanswered { digests: digests.clone(), sent: now, timeout }.into());
        Some(Offer { session: self.session, seq: self.seq, digests, items, stamp: None })
    }

    /// Returns when [`Self::poll`] must next be called, if nothing else happens first.
    pub fn deadline(&self) -> Option<Instant> {
        self.unanswered.as_ref().map(|last| last.sent + last.timeout)
    }

    pub fn acknowledge(&mut self, receipt: &Receipt) {
        let current = (receipt.session, receipt.seq) == (self.session, self.seq);
        let Some(offer) = self.unanswered.take_if(|_| current) else { return };
        self.delivered = offer.digests;
        for digest in &receipt.missing {
            if let Ok(index) = self.delivered.binary_search(digest) {
                self.delivered.remove(index);
                self.changed = true;
            }
        }
    }

    /// Ends the session with the empty set, without waiting for any answer.
    pub fn clear(self) -> Offer {
        Offer { session: self.session, seq: self.seq + 1, ..Offer::default() }
    }

    fn undelivered(&self) -> Vec<Bytes> {
        let mut bytes = 0;
        (self.items.0.iter())
            .filter(|(digest, _)| !self.is_delivered(digest))
            .map(|(_, item)| item.clone())
            .take_while(|item| {
                let first = bytes == 0;
                bytes += item.len();
                first || bytes <= limits::OFFER_BYTES
            })
            .collect()
    }
}

/// The side that keeps the copy. It lasts across sessions.
#[derive(Debug)]
pub struct Receiver {
    session: u64,
    seq: u64,
    held: Option<Set>,
    /// The items that have arrived for a set that is not complete yet.
    partial: Set,
    max_bytes: usize,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the offer belongs to another session")]
    OtherSession,
    #[error("a later offer has already arrived")]
    Late,
    #[error("the set has over {items} items or {0} bytes", items = limits::ITEMS)]
    TooLarge(usize),
}

impl Receiver {
    pub fn new(held: Option<Set>, max_bytes: usize) -> Self {
        Self { session: 0, seq: 0, held, partial: Set::default(), max_bytes }
    }

    pub fn begin(&mut self, session: u64) {
        self.session = session;
        self.seq = 0;
    }

    /// Returns the last complete set.
    pub fn held(&self) -> Option<&Set> {
        self.held.as_ref()
    }

    /// Exchanges the last complete set, for an owner that keeps it in another form between offers.
    pub fn replace_held(&mut self, held: Option<Set>) -> Option<Set> {
        std::mem::replace(&mut self.held, held)
    }

    pub fn digest(&self) -> Option<Digest> {
        self.held().map(Set::digest)
    }

    /// Accepts an offer. Returns the receipt, and the new set if this offer completes one.
    pub fn accept(&mut self, offer: Offer) -> Result<(Receipt, Option<&Set>), Refusal> {
        if offer.session != self.session {
            return Err(Refusal::OtherSession);
        }
        if offer.seq <= self.seq {
            return Err(Refusal::Late);
        }
        let arrived: Set = offer.items.into_iter().collect();
        let sources = [Some(&arrived), Some(&self.partial), self.held()];
        let (mut next, mut missing) = (Vec::new(), Vec::new());
        for &digest in offer.digests.iter().take(limits::ITEMS) {
            match sources.iter().flatten().find_map(|set| set.get(digest)) {
                Some(item) => next.push((digest, item.clone())),
                None => missing.push(digest),
            }
        }
        let next = Set::new(next);
        let bytes: usize = next.items().map(Bytes::len).sum();
        if offer.digests.len() > limits::ITEMS || bytes > self.max_bytes {
            return Err(Refusal::TooLarge(self.max_bytes));
        }

        self.seq = offer.seq;
        let receipt = Receipt { session: offer.session, seq: offer.seq, missing };
        if !receipt.missing.is_empty() {
            self.partial = next;
            return Ok((receipt, None));
        }
        self.partial = Set::default();
        let changed = self.held() != Some(&next);
        Ok((receipt, Some(&*self.held.insert(next)).filter(|_| changed)))
    }
}
