//! What wire provides for logs: the item that raises a board's level, and the names of messages.

use drupe_wire::assignment::{Assigned, LogLevel};
use drupe_wire::message::{Down, Up};
use drupe_wire::{decode, encode};
use serde_json::json;

#[test]
fn a_log_level_is_lower_case_on_the_wire_and_in_text() {
    let levels = [("info", LogLevel::Info), ("debug", LogLevel::Debug), ("trace", LogLevel::Trace)];
    for (name, level) in levels {
        let bytes = encode(&json!({ "logLevel": name }));
        assert_eq!(encode(&Assigned::LogLevel(level)), bytes);
        assert_eq!(decode::<Assigned>(&bytes).unwrap(), Assigned::LogLevel(level));
        assert_eq!(name.parse(), Ok(level));
    }
    assert!("Debug".parse::<LogLevel>().is_err());
}

#[test]
fn a_message_is_logged_under_its_name_on_the_wire() {
    let mut count = 0;
    for line in include_str!("golden/level-1.txt").lines() {
        let words: Vec<_> = line.split(' ').collect();
        let bytes = hex::decode(words[2]).unwrap();
        let name = match words[0] {
            "up" => decode::<Up>(&bytes).unwrap().name(),
            "down" => decode::<Down>(&bytes).unwrap().name(),
            _ => continue,
        };
        // A message is a map with one key, which starts after the map's first byte.
        assert!(bytes[1..].starts_with(&encode(&name)), "{}", words[1]);
        count += 1;
    }
    assert!(count >= 18);
}
