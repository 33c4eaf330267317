//! Checks text that comes from a board.

use std::net::IpAddr;

/// Returns the text if it is a single word, and `Unknown` otherwise. Reasons and condition types
/// must be single words, because scripts match them and tables show them.
pub fn word(text: &str) -> &str {
    let is_word =
        (1..=63).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_word { text } else { "Unknown" }
}

pub fn ip(text: &str) -> Option<String> {
    text.parse::<IpAddr>().ok().map(|ip| ip.to_string())
}
