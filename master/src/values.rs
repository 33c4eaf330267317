//! Parsers for the flag values that several commands take.

use drupe_model::collection;
use drupe_model::selector::LabelSelector;
use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Parses `0`, or a duration such as `1h30m`, into seconds.
pub fn seconds(text: &str) -> Result<u32, &'static str> {
    // jiff also reads weeks, fractions and negative durations, which Drupe does not offer.
    let is_plain =
        !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || "+smhd".contains(c));
    // Each part is parsed alone, because jiff wants the largest unit first and `30m1h` is valid here.
    let total =
        text.split_inclusive(char::is_alphabetic).try_fold(SignedDuration::ZERO, |sum, part| {
            sum.checked_add(
                part.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?,
            )
        });
    match total.and_then(|total| i32::try_from(total.as_secs()).ok()) {
        _ if text == "0" => Ok(0),
        Some(seconds) if is_plain => Ok(seconds.unsigned_abs()),
        _ => Err("write a number with s, m, h or d, such as 12h, up to 68 years"),
    }
}

/// Parses `NAME`, or `node/NAME` as `get -o name` prints it.
pub fn node(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix("node/").unwrap_or(text);
    if name.is_empty() { Err("the name is empty") } else { Ok(name.into()) }
}

pub fn collection_path(text: &str) -> Result<String, &'static str> {
    collection::check(text).map(|()| text.into())
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    drupe_wire::names::dns_label(text).map(|()| text.into())
}

pub fn selector(text: &str) -> Result<LabelSelector, String> {
    if text.trim().is_empty() {
        return Err(
            "it is empty, perhaps from a variable that is not set, and would mean every board"
                .into(),
        );
    }
    text.parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_duration_may_repeat_and_come_in_any_order() {
        assert_eq!(
            ["30m1h", "1h1h", "+1m", "007s", "0d", "2147483647s"].map(seconds),
            [Ok(5400), Ok(7200), Ok(60), Ok(7), Ok(0), Ok(2_147_483_647)]
        );
        for text in ["2147483648s", "5ms", "1h30", "1 h", "1é"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_a_unit() {
        assert_eq!(
            ["0", "90s", "1h30m", "60d"].map(seconds),
            [Ok(0), Ok(90), Ok(5400), Ok(5_184_000)]
        );
        for text in ["", "24", "h", "1w", "-1h", "1.5h", "99999d"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
