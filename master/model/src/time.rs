//! Wall-clock time, to the second as in Kubernetes.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::schema::{Format, Schema, Type};

/// Seconds since 1970. In JSON it is RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Self(Timestamp::now().as_second())
    }

    /// Whether this many seconds have passed since this time. It is also true if the clock has been
    /// set back to before this time, since a wait could otherwise last for years.
    pub fn is_older_than(self, seconds: u32, now: Self) -> bool {
        !(self..self.plus(seconds)).contains(&now)
    }

    pub fn plus(self, seconds: impl Into<i64>) -> Self {
        Self(self.0.saturating_add(seconds.into()))
    }

    /// Formats the time elapsed until `now` in the way that kubectl shows an age.
    pub fn age(self, now: Self) -> String {
        let seconds = now.0.saturating_sub(self.0).max(0);
        let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
        let two = |large, unit, small, small_unit| match small {
            0 => format!("{large}{unit}"),
            _ => format!("{large}{unit}{small}{small_unit}"),
        };
        match () {
            () if minutes < 2 => format!("{seconds}s"),
            () if minutes < 10 => two(minutes, 'm', seconds % 60, 's'),
            () if hours < 3 => format!("{minutes}m"),
            () if hours < 8 => two(hours, 'h', minutes % 60, 'm'),
            () if days < 2 => format!("{hours}h"),
            () if days < 8 => two(days, 'd', hours % 24, 'h'),
            () if days < 730 => format!("{days}d"),
            () => two(days / 365, 'y', days % 365, 'd'),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let second = self.0.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
        Timestamp::from_second(second).map_err(|_| fmt::Error)?.fmt(f)
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time: Timestamp = text.parse().or(Err("is not a time such as 2030-01-31T12:00:00Z"))?;
        Ok(Self(time.as_second()))
    }
}

impl TryFrom<String> for Time {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.to_string()
    }
}

crate::diff_fields!(Time: 0);

impl Schema for Time {
    const TYPE: Type = Type::parsed::<Self>(Format::Time);
}

/// A time with six decimals, as in a Lease.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MicroTime(Timestamp);

impl TryFrom<String> for MicroTime {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self).or(Err("is not a time such as 2030-01-31T12:00:00.000000Z"))
    }
}

impl From<MicroTime> for String {
    fn from(time: MicroTime) -> Self {
        format!("{:.6}", time.0)
    }
}

crate::schema::diff::diff_as_cbor!(MicroTime);

impl Schema for MicroTime {
    const TYPE: Type = Type::parsed::<Self>(Format::MicroTime);
}

/// Formats an age for a table. The cell is empty if there is no time.
pub fn age(time: Option<Time>, now: Time) -> String {
    time.map(|time| time.age(now)).unwrap_or_default()
}

/// Formats an expiry time for a table.
pub fn expires(time: Option<Time>) -> String {
    time.map_or("never".into(), |time| time.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_read_as_in_kubectl() {
        let cases = [(-5, "0s"), (119, "119s"), (130, "2m10s"), (3600, "60m"), (180_000, "2d2h")];
        for (seconds, age) in cases {
            assert_eq!(Time(0).age(Time(seconds)), age);
        }
    }

    #[test]
    fn times_lose_their_fractions_and_zones() {
        let time: Time = "2030-01-31T13:00:00.75+01:00".parse().unwrap();
        assert_eq!(time.to_string(), "2030-01-31T12:00:00Z");
        assert!(Time(i64::MAX).to_string().starts_with("9999-"));
    }
}
