//! A number of pods, or a percentage of all of them.

use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::schema::{Format, Schema, Type};

/// A number of pods, or a percentage of the replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IntOrPercent {
    Pods(u32),
    Percent(u32),
}

impl IntOrPercent {
    pub fn rounded_up(self, replicas: u32) -> u32 {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => replicas.saturating_mul(percent).div_ceil(100),
        }
    }

    pub fn rounded_down(self, replicas: u32) -> u32 {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => replicas.saturating_mul(percent) / 100,
        }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Pods(0) | Self::Percent(0))
    }
}

impl fmt::Display for IntOrPercent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pods(pods) => write!(f, "{pods}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl Serialize for IntOrPercent {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Pods(pods) => to.serialize_u32(*pods),
            Self::Percent(_) => to.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for IntOrPercent {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let share = match &value {
            Value::String(text) => {
                text.strip_suffix('%').and_then(|n| n.parse().ok()).map(Self::Percent)
            }
            other => other.as_u64().and_then(|n| n.try_into().ok()).map(Self::Pods),
        };
        share.ok_or_else(|| {
            D::Error::custom("must be a number of pods such as 1, or a percentage such as 25%")
        })
    }
}

crate::schema::diff::diff_as_cbor!(IntOrPercent);

impl Schema for IntOrPercent {
    const TYPE: Type = Type::parsed::<Self>(Format::IntOrString);
}
