//! Checks text that comes from a board.

use std::net::IpAddr;

/// Reasons and the kinds of condition are single words, which scripts match and tables show.
pub fn word(text: &str) -> &str {
    let is_word =
        (1..=63).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_word { text } else { "Unknown" }
}

pub fn ip(text: &str) -> Option<String> {
    text.parse::<IpAddr>().ok().map(|ip| ip.to_string())
}
