//! Reads the values that several commands take.

use drupe_model::collection;
use drupe_model::selector::LabelSelector;

/// Reads `0`, or numbers with units such as `1h30m`.
pub fn seconds(text: &str) -> Result<u32, &'static str> {
    let part = |part: &str| {
        let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
        units.into_iter().find_map(|(unit, size)| {
            part.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(size)
        })
    };
    let total = text
        .split_inclusive(char::is_alphabetic)
        .try_fold(0, |sum: u32, text| sum.checked_add(part(text)?));
    match total {
        _ if text == "0" => Ok(0),
        Some(seconds) if !text.is_empty() && i32::try_from(seconds).is_ok() => Ok(seconds),
        _ => Err("write a number with s, m, h or d, such as 12h, up to 68 years"),
    }
}

/// Reads `NAME`, or `node/NAME` as `get -o name` prints it.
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
            "it is empty, as from a variable that is not set, and would mean every board".into()
        );
    }
    text.parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_life_needs_a_unit() {
        assert_eq!(
            ["0", "90s", "1h30m", "60d"].map(seconds),
            [Ok(0), Ok(90), Ok(5400), Ok(5_184_000)]
        );
        for text in ["", "24", "h", "1w", "-1h", "1.5h", "99999d"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
