//! Tests of the relay's admission and of its rate limit.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::time::{Duration, Instant};

use drupe_wire::network::relay::{Action, Client, Frame, Server, ticket};
use drupe_wire::network::{Key, Subnet};

const SECRET: Key = Key([7; 32]);
const KEY: Key = Key([1; 32]);

fn client(number: u8) -> Client {
    Client::Udp(([192, 0, 2, number], 1000).into())
}

/// Answers the relay's challenge, and returns the frame that would complete the registration.
fn signed(
    relay: &mut Server,
    from: Client,
    subnet: u32,
    ticket: &Key,
    now: Instant,
) -> Frame<'static> {
    let first = Frame::register(Subnet(subnet), KEY, ticket, [0; 32]);
    let Some(Action::Send(_, answer)) = relay.receive(from, &first, now) else { panic!() };
    assert!(answer.len() < first.to_bytes().len());
    let Some(Frame::Challenge(cookie)) = Frame::parse(&answer) else { panic!() };
    Frame::register(Subnet(subnet), KEY, ticket, cookie)
}

fn relay_of_two(now: Instant) -> Server {
    let mut relay = Server::new(SECRET, 8, 2, now);
    for number in [1, 2] {
        let subnet = Subnet(number.into());
        let frame =
            signed(&mut relay, client(number), subnet.0, &ticket(&SECRET, subnet, &KEY), now);
        assert_eq!(relay.receive(client(number), &frame, now), Some(Action::Verify(subnet, KEY)));
        relay.admit(client(number), subnet, now).unwrap();
    }
    relay
}

#[test]
fn it_forwards_only_between_registered_boards_and_names_the_sender_itself() {
    let now = Instant::now();
    let mut relay = relay_of_two(now);
    let forwarded = Action::Send(client(2), Frame::From(Subnet(1), b"x").to_bytes());
    assert_eq!(relay.receive(client(1), &Frame::To(Subnet(2), b"x"), now), Some(forwarded));
    assert_eq!(relay.receive(client(3), &Frame::To(Subnet(2), b"x"), now), None);
    assert_eq!(relay.receive(client(1), &Frame::To(Subnet(3), b"x"), now), None);
    let later = now + Duration::from_secs(66);
    assert_eq!(relay.receive(client(1), &Frame::To(Subnet(2), b"x"), later), None);
}

#[test]
fn a_ticket_works_only_for_its_own_subnet_and_a_registration_only_from_its_own_address() {
    let now = Instant::now();
    let (mut relay, own) = (relay_of_two(now), ticket(&SECRET, Subnet(1), &KEY));
    let as_another = signed(&mut relay, client(1), 2, &own, now);
    assert_eq!(relay.receive(client(1), &as_another, now), None);
    let recorded = signed(&mut relay, client(1), 1, &own, now);
    assert!(matches!(relay.receive(client(9), &recorded, now), Some(Action::Send(..))));
}

#[test]
fn a_board_gets_its_rate_and_no_more() {
    let now = Instant::now();
    let mut relay = relay_of_two(now);
    // Ten seconds of 80 Mbit/s, against a limit of 8.
    let times = (0..100_000).map(|step| now + Duration::from_micros(100) * step);
    let frame = Frame::To(Subnet(2), &[0; 1000]);
    let carried = times.filter(|time| relay.receive(client(1), &frame, *time).is_some()).count();
    assert!((10_000..=10_260).contains(&carried), "{carried}");
}

#[test]
fn a_full_relay_admits_a_board_once_another_has_expired() {
    let now = Instant::now();
    let mut relay = relay_of_two(now);
    assert_eq!(relay.admit(client(3), Subnet(3), now), None);
    assert!(relay.admit(client(3), Subnet(3), now + Duration::from_secs(66)).is_some());
}
