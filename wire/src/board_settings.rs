//! Changes a board's Wi-Fi, address and time zone from the master, on trial.

use drupe_macros::record;

use crate::names::Verdict;

/// The trial's length, unless the order has another.
pub const TRIAL_SECONDS: u32 = 300;

/// The settings that replace those of the board's card. The default replaces none.
#[record]
pub struct Order {
    pub id: String,
    /// A part of a `drupe.toml`, with any of `time-zone`, `[wifi]` and `[network]`.
    pub toml: String,
    /// Whether the board ignores the card's static address.
    pub uses_dhcp: bool,
    pub trial_seconds: Option<u32>,
}

/// How the board's latest trial has ended.
#[record]
pub struct Outcome {
    pub id: String,
    /// Why the board does not have the settings. It is empty if it has them.
    pub failure: String,
}

fn is_one_line(text: &str) -> bool {
    !text.contains(char::is_control)
}

pub fn ssid(text: &str) -> Verdict {
    let is_valid = (1..=32).contains(&text.len()) && is_one_line(text);
    is_valid.then_some(()).ok_or("a Wi-Fi name has 1 to 32 bytes")
}

pub fn passphrase(text: &str) -> Verdict {
    let is_key = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_valid = (8..=63).contains(&text.len()) && is_one_line(text) || is_key;
    is_valid
        .then_some(())
        .ok_or("a Wi-Fi password has 8 to 63 characters; leave it out for an open network")
}

pub fn country(text: &str) -> Verdict {
    let is_valid =
        text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_uppercase()) && text != "UK";
    is_valid
        .then_some(())
        .ok_or("write the country as two capitals from ISO 3166, such as GB, US or DE")
}
