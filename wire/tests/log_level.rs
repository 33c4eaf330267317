//! The item that raises the level of a board's log.

use drupe_wire::assignment::{Assigned, LogLevel};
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
