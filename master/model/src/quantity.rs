//! Resource quantities such as `250m` and `64Mi`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::problem::quote;
use crate::schema::{Format, Schema, Type};

/// Quantities by resource name.
pub type Quantities = BTreeMap<String, Quantity>;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const DISK: &str = "ephemeral-storage";
pub const STORAGE: &str = "storage";
pub const PODS: &str = "pods";

/// The hint for a memory quantity that is far too small.
pub const UNITS: &str = "a plain number is bytes, and m is thousandths; write Mi for mebibytes";

/// A resource quantity. It keeps its original text for display, but compares by value.
#[derive(Clone, Debug)]
pub struct Quantity {
    text: Box<str>,
    millis: u64,
}

impl Quantity {
    pub fn from_millis(millis: u64) -> Self {
        let whole = millis.is_multiple_of(1000);
        let text = if whole { (millis / 1000).to_string() } else { format!("{millis}m") };
        Self { text: text.into(), millis }
    }

    /// Formats the quantity with the largest binary unit that divides it exactly.
    pub fn from_bytes(bytes: u64) -> Self {
        let bytes = bytes.min(u64::MAX / 1000);
        let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() / 10).min(4) };
        let unit = ["", "Ki", "Mi", "Gi", "Ti"][power as usize];
        Self { text: format!("{}{unit}", bytes >> (10 * power)).into(), millis: bytes * 1000 }
    }

    /// Formats an amount as people write it for this resource.
    pub fn of(resource: &str, millis: u64) -> Self {
        let is_bytes = resource.ends_with(MEMORY) || resource.ends_with("storage");
        if is_bytes { Self::from_bytes(millis.div_ceil(1000)) } else { Self::from_millis(millis) }
    }

    pub fn millis(&self) -> u64 {
        self.millis
    }

    /// Returns the quantity in whole units, rounded up.
    pub fn units(&self) -> u64 {
        self.millis.div_ceil(1000)
    }
}

/// Rounds up to the precision that the scheduler uses: millicores for CPU, and whole units for
/// other resources.
pub fn countable(resource: &str, millis: u64) -> u64 {
    if resource == CPU { millis } else { millis.div_ceil(1000).saturating_mul(1000) }
}

/// Returns the suffix's multiplier as an exponent of two and an exponent of ten.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    let position = |units: [&'static str; 6]| (1u8..).zip(units).find(|(_, unit)| *unit == suffix);
    if let Some((power, _)) = position(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        return Some((10 * u32::from(power), 0));
    }
    if let Some((power, _)) = position(["k", "M", "G", "T", "P", "E"]) {
        return Some((0, 3 * i32::from(power)));
    }
    match suffix {
        "" => Some((0, 0)),
        "m" => Some((0, -3)),
        "u" => Some((0, -6)),
        "n" => Some((0, -9)),
        _ => Some((0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into())),
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = |why: &str| format!("is {}, {why}", quote(text));
        if text.starts_with('-') {
            return Err(refuse("but cannot be negative"));
        }
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let digits = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(digits.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let (Ok(mantissa), Ok(decimals), Some((twos, tens))) = (
            format!("{whole}{fraction}").parse::<u64>(),
            u8::try_from(fraction.len()),
            scale(suffix),
        ) else {
            return Err(refuse(
                "which is not an amount; write a number with a unit such as m, k, M, G, Ki, Mi or Gi",
            ));
        };

        let scaled = u128::from(mantissa) << twos;
        let tens = tens + 3 - i32::from(decimals);
        let factor = 10u128.saturating_pow(tens.unsigned_abs());
        let millis = if tens < 0 { scaled.div_ceil(factor) } else { scaled.saturating_mul(factor) };
        let millis = u64::try_from(millis).map_err(|_| refuse("but the most is 16Pi"))?;
        Ok(Self { text: text.into(), millis })
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.millis == other.millis
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.trim().parse(),
            other => other.to_string().parse(),
        }
        .map_err(D::Error::custom)
    }
}

crate::diff_fields!(Quantity: text, millis);

impl Schema for Quantity {
    const TYPE: Type = Type::parsed::<Self>(Format::Quantity);
}

/// Formats the size of a download, in the decimal units in which links are metered.
pub fn megabytes(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_parse_as_in_kubernetes() {
        let cases = [
            ("0", 0),
            ("2.0", 2000),
            ("+.5", 500),
            ("250m", 250),
            ("0.0001", 1),
            ("1500000u", 1500),
            ("1k", 1_000_000),
            ("12e-1", 1200),
            ("1E3", 1_000_000),
            ("8.25Gi", 8448 * 1024 * 1024 * 1000),
        ];
        for (text, millis) in cases {
            assert_eq!(text.parse::<Quantity>().unwrap().millis(), millis, "{text}");
        }
    }

    #[test]
    fn near_misses_and_extremes_are_refused() {
        for text in ["", ".", "Mi", "512K", "1GB", "1 Gi", "1.2.3", "-1", "1e", "9Ei", "1e127"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn computed_quantities_round_trip() {
        for bytes in [0, 1000, 1024, 3 << 30, u64::MAX] {
            let quantity = Quantity::from_bytes(bytes);
            assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }
        assert_eq!(Quantity::from_bytes(3 << 30).to_string(), "3Gi");
    }
}
