//! Connects a sender and a receiver in memory, over reliable and unreliable links.

use std::time::{Duration, Instant};

use bytes::Bytes;
use drupe_wire::limits;
use drupe_wire::sync::{Digest, Offer, Receipt, Receiver, Refusal, Sender, Set};

const SESSION: u64 = 7;

fn set(items: impl IntoIterator<Item = u8>, size: usize) -> Set {
    items.into_iter().map(|item| Bytes::from(vec![item; size])).collect()
}

fn connect(wanted: Set, held: Option<Set>) -> (Sender, Receiver) {
    let mut receiver = Receiver::new(held, limits::ASSIGNMENT_BYTES);
    receiver.begin(SESSION);
    (Sender::new(SESSION, wanted, receiver.digest()), receiver)
}

/// Runs a perfect link until it is quiet, and returns the number of items in each offer.
fn settle(sender: &mut Sender, receiver: &mut Receiver) -> Vec<usize> {
    std::iter::from_fn(|| {
        let offer = sender.poll(Instant::now())?;
        assert!(drupe_wire::encode(&offer).len() < limits::PACKET_BYTES as usize);
        let items = offer.items.len();
        sender.acknowledge(&receiver.accept(offer).expect("the offer is current").0);
        Some(items)
    })
    .collect()
}

#[test]
fn a_reconnect_with_nothing_changed_sends_nothing() {
    let (mut sender, mut receiver) = connect(set(0..10, 1), Some(set(0..10, 1)));
    assert_eq!(settle(&mut sender, &mut receiver), []);
    assert_eq!(sender.deadline(), None);
}

#[test]
fn changing_one_item_sends_one_item() {
    let (mut sender, mut receiver) = connect(set(0..10, 1), Some(set(0..10, 1)));
    sender.update(set(1..11, 1));
    assert_eq!(settle(&mut sender, &mut receiver), [1]);

    // The same holds if it changed while the link was down.
    let (mut sender, mut receiver) = connect(set(1..11, 1), Some(set(0..10, 1)));
    assert_eq!(settle(&mut sender, &mut receiver), [0, 1]);
    assert_eq!(receiver.held(), Some(&set(1..11, 1)));
}

#[test]
fn having_no_set_differs_from_having_the_empty_set() {
    let (mut sender, mut receiver) = connect(Set::default(), None);
    assert_eq!(settle(&mut sender, &mut receiver), [0]);
    assert_eq!(receiver.held(), Some(&Set::default()));
}

#[test]
fn order_and_duplicates_do_not_change_a_set() {
    let wanted = set(0..5, 100);
    assert_eq!(set([4, 2, 0, 2, 1, 3, 4], 100), wanted);

    let (mut sender, mut receiver) = connect(wanted.clone(), None);
    let mut offer = sender.poll(Instant::now()).unwrap();
    offer.digests.reverse();
    offer.digests.extend_from_within(..2);
    assert_eq!(receiver.accept(offer).unwrap().1, Some(&wanted));
}

#[test]
fn a_large_set_arrives_in_pieces() {
    let (mut sender, mut receiver) = connect(set(0..5, limits::ITEM_BYTES), None);
    assert_eq!(settle(&mut sender, &mut receiver), [2, 2, 1]);
    assert_eq!(receiver.held(), Some(&set(0..5, limits::ITEM_BYTES)));
}

#[test]
fn a_set_beyond_the_limits_is_refused() {
    let mut receiver = Receiver::new(None, 10);
    let item = Bytes::from(vec![0; 11]);
    let heavy = Offer {
        session: 0,
        seq: 1,
        digests: vec![Digest::of(&item)],
        items: vec![item],
        stamp: None,
    };
    let long = Offer { digests: (0..1025).map(Digest).collect(), ..heavy.clone() };
    for offer in [heavy, long] {
        assert_eq!(receiver.accept(offer), Err(Refusal::TooLarge(10)));
    }
}

/// Picks any message in flight. Sometimes the message is lost, and sometimes a copy stays in
/// flight.
fn deliver<T: Clone>(link: &mut Vec<T>, rng: &mut fastrand::Rng) -> Option<T> {
    let index = rng.choice(0..link.len())?;
    match rng.u8(..4) {
        0 => Some(link[index].clone()),
        1 => Some(link.swap_remove(index)).filter(|_| false),
        _ => Some(link.swap_remove(index)),
    }
}

#[test]
fn a_link_that_loses_repeats_and_reorders_never_goes_back_and_settles() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut sender, mut receiver) = connect(Set::default(), None);
        let (mut offers, mut receipts) = (Vec::<Offer>::new(), Vec::<Receipt>::new());
        let mut history = vec![Set::default()];
        let (mut now, mut reached) = (Instant::now(), 0);
        for step in 0..400 {
            if step < 100 && rng.u8(..4) == 0 {
                history.push(set((0..8).filter(|_| rng.bool()), 1));
                sender.update(history.last().unwrap().clone());
            }
            now += Duration::from_secs(rng.u64(..60));
            offers.extend(sender.poll(now));
            if let Some(Ok((receipt, new))) =
                deliver(&mut offers, &mut rng).map(|offer| receiver.accept(offer))
            {
                receipts.push(receipt);
                if let Some(new) = new {
                    let ahead = history[reached..].iter().position(|sent| sent == new);
                    reached +=
                        ahead.unwrap_or_else(|| panic!("seed {seed} went back or made one up"));
                }
            }
            if let Some(receipt) = deliver(&mut receipts, &mut rng) {
                sender.acknowledge(&receipt);
            }
        }
        assert_eq!(receiver.held(), history.last(), "seed {seed}");
        assert_eq!(sender.deadline(), None, "seed {seed}");
    }
}
