//! One description of every field of every kind, which `#[schema]` derives from the structs.
//!
//! It drives strict decoding ([`decode`]), strategic merge patches ([`patch`]), protobuf
//! ([`protobuf`]), field ownership ([`paths`]), the OpenAPI documents ([`openapi`]), the manual's table of fields,
//! and the compact form in which the store keeps objects ([`diff`]).

pub mod decode;
pub mod diff;
pub mod openapi;
pub mod patch;
pub mod paths;
pub mod protobuf;

use std::collections::BTreeMap;
use std::sync::Arc;

use drupe_wire::{assignment, upgrade};
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned};
use serde_json::Value;

/// The most items that any list or map in an object may have.
pub const MAX_LIST_ITEMS: usize = 256;

/// A type that can be the type of a field.
pub trait Schema {
    const TYPE: Type;

    /// Unsets each field that was explicitly set to its default. This runs before hashing, so that
    /// `privileged: false` and an absent `privileged` give the same revision.
    fn unset_defaults(&mut self) {}
}

#[derive(Clone, Copy)]
pub enum Type {
    Bool,
    Integer {
        min: i64,
        max: i64,
    },
    Text,
    /// A string enum. The function lists its values.
    OneOf(fn() -> &'static [&'static str]),
    /// A value with its own syntax. The function validates it.
    Parsed(Format, fn(&Value) -> Result<(), String>),
    List(&'static Type),
    /// A map from text to values of this type.
    Map(&'static Type),
    Record(&'static Record),
    /// A value that the schema does not describe.
    Any,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
}

pub struct Record {
    pub name: &'static str,
    pub description: &'static str,
    /// Whether the record has a `hash_order`.
    pub is_hashed: bool,
    pub is_atomic: bool,
    pub fields: &'static [Field],
}

/// One field of a record. See `#[schema]` for the options that set these values.
pub struct Field {
    pub name: &'static str,
    pub description: &'static str,
    pub ty: Type,
    /// Whether `false`, `0`, `""` or `{}` is kept as written. Otherwise such a value means that the
    /// field is unset.
    pub keeps_zero: bool,
    /// The key by which a patch merges list items. If empty, a patch replaces the whole list.
    pub merge_key: &'static str,
    pub second_key: &'static str,
    pub is_atomic: bool,
    pub is_set: bool,
    /// The path of protobuf field numbers. It is empty if Kubernetes' protobuf does not have the
    /// field.
    pub proto: &'static [u32],
    pub is_base64: bool,
    pub is_local_reference: bool,
    pub support: Support,
    pub default: &'static str,
}

/// What Drupe does with a field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    Full,
    /// The field is dropped silently, because it asks only for what Drupe does anyway.
    Ignore,
    /// The field is dropped with a warning, because the workload runs the same without it.
    Warn,
    /// The field is an error. Dropping it would loosen the pod's placement or isolation, or break
    /// the pod.
    Refuse,
}

impl Type {
    /// The field with this name, if the type is a record that has one.
    pub fn field(self, name: &str) -> Option<&'static Field> {
        let Self::Record(record) = self else { return None };
        record.fields.iter().find(|field| field.name == name)
    }

    /// Returns the item type of a list or a map. Any other type is returned unchanged.
    pub fn item(self) -> Self {
        if let Self::List(item) | Self::Map(item) = self { *item } else { self }
    }

    /// Every record that a value of this type can contain, each once, with the first path that
    /// leads to it.
    pub fn records(self) -> Vec<(String, &'static Record)> {
        let mut found = Vec::new();
        self.find_records("", &mut found);
        found
    }

    fn find_records(self, path: &str, found: &mut Vec<(String, &'static Record)>) {
        match self {
            Self::List(item) => item.find_records(&format!("{path}[]"), found),
            Self::Map(item) => item.find_records(&format!("{path}.*"), found),
            Self::Record(record) if found.iter().all(|(_, known)| known.name != record.name) => {
                found.push((path.into(), record));
                for field in record.supported_fields() {
                    field.ty.find_records(&crate::problem::join(path, field.name), found);
                }
            }
            _ => {}
        }
    }

    /// Returns the type of an enum whose variants have no data.
    pub const fn one_of<T: DeserializeOwned>() -> Self {
        Self::OneOf(variants::<T>)
    }

    /// Returns the type of a value that implements `Deserialize` by parsing a number or a string.
    pub const fn parsed<T: DeserializeOwned>(format: Format) -> Self {
        Self::Parsed(format, |value| T::deserialize(value).map(drop).map_err(|it| it.to_string()))
    }
}

impl Field {
    /// The fields that tell the list's items apart, for server-side apply.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.merge_key, self.second_key].into_iter().filter(|key| !key.is_empty())
    }
}

impl Record {
    pub fn supported_fields(&self) -> impl Iterator<Item = &'static Field> + Clone + use<> {
        self.fields.iter().filter(|field| field.support == Support::Full)
    }
}

/// Returns an enum's variant names. serde exposes them only in the error for an unknown variant, so
/// this provokes that error.
fn variants<T: DeserializeOwned>() -> &'static [&'static str] {
    #[derive(Debug, thiserror::Error)]
    #[error("the variants are {0:?}")]
    struct Variants(&'static [&'static str]);

    impl de::Error for Variants {
        fn custom<M>(_: M) -> Self {
            Self(&[])
        }

        fn unknown_variant(_: &str, known: &'static [&'static str]) -> Self {
            Self(known)
        }
    }

    T::deserialize(StrDeserializer::<Variants>::new("?")).err().map_or(&[], |error| error.0)
}

/// Implements [`Schema`] for enums whose variants have no data.
macro_rules! string_enums {
    ($($name:ty),*) => {$(
        impl $crate::schema::Schema for $name {
            const TYPE: $crate::schema::Type = $crate::schema::Type::one_of::<Self>();
        }
        $crate::schema::diff::diff_as_cbor!($name);
    )*};
}
pub(crate) use string_enums;

string_enums!(assignment::Milestone, assignment::PathKind, assignment::Protocol);
string_enums!(assignment::Pull, assignment::Restart, upgrade::Phase);

macro_rules! plain_types {
    ($($name:ty => $type:expr,)*) => {$(
        impl Schema for $name {
            const TYPE: Type = $type;
        }
    )*};
}

plain_types! {
    bool => Type::Bool,
    u8 => Type::Integer { min: 0, max: u8::MAX as i64 },
    u16 => Type::Integer { min: 0, max: u16::MAX as i64 },
    // Kubernetes' clients read all numbers as signed.
    u32 => Type::Integer { min: 0, max: i32::MAX as i64 },
    u64 => Type::Integer { min: 0, max: i64::MAX },
    i32 => Type::Integer { min: i32::MIN as i64, max: i32::MAX as i64 },
    i64 => Type::Integer { min: i64::MIN, max: i64::MAX },
    String => Type::Text,
    smol_str::SmolStr => Type::Text,
    Value => Type::Any,
    assignment::Network => Type::parsed::<Self>(Format::Text),
    std::net::Ipv4Addr => Type::parsed::<Self>(Format::Text),
    drupe_wire::network::Ipv4Net => Type::parsed::<Self>(Format::Text),
    (String, assignment::Pull) => Type::List(&Type::Text),
    upgrade::Order => Type::Any,
}

impl<T: Schema> Schema for Option<T> {
    const TYPE: Type = T::TYPE;

    fn unset_defaults(&mut self) {
        self.iter_mut().for_each(T::unset_defaults);
    }
}

impl<T: Schema> Schema for Box<T> {
    const TYPE: Type = T::TYPE;

    fn unset_defaults(&mut self) {
        T::unset_defaults(self);
    }
}

impl<T: Schema + Clone> Schema for Arc<T> {
    const TYPE: Type = T::TYPE;

    fn unset_defaults(&mut self) {
        Self::make_mut(self).unset_defaults();
    }
}

impl<T: Schema> Schema for Vec<T> {
    const TYPE: Type = Type::List(&T::TYPE);

    fn unset_defaults(&mut self) {
        self.iter_mut().for_each(T::unset_defaults);
    }
}

impl<T: Schema> Schema for BTreeMap<String, T> {
    const TYPE: Type = Type::Map(&T::TYPE);

    fn unset_defaults(&mut self) {
        self.values_mut().for_each(T::unset_defaults);
    }
}
