//! Decoding for the agent, by way of a tree of values.
//!
//! Decoding straight into a type compiles a whole CBOR parser for each type, which would be a
//! sixth of the agent. The master does that, since a board's message could make a large tree.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_cbor::{Error, Value};

use crate::DecodeError;

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    Ok(T::deserialize(Tree(serde_cbor::from_slice(bytes)?))?)
}

struct Tree(Value);

type Items = SeqDeserializer<std::vec::IntoIter<Tree>, Error>;
type Fields<'de> = MapDeserializer<'de, std::vec::IntoIter<(Tree, Tree)>, Error>;

fn mismatch(wanted: &str) -> Error {
    Error::custom(format_args!("expected {wanted}"))
}

impl Tree {
    fn items(self) -> Result<Items, Error> {
        let Value::Array(items) = self.0 else { return Err(mismatch("a list")) };
        Ok(Items::new(Vec::from_iter(items.into_iter().map(Self)).into_iter()))
    }

    fn fields<'de>(self) -> Result<Fields<'de>, Error> {
        let fields = match self.0 {
            Value::Map(fields) => {
                fields.into_iter().map(|(key, value)| (Self(key), Self(value))).collect()
            }
            _ => return Err(mismatch("a map")),
        };
        Ok(Fields::new(Vec::into_iter(fields)))
    }

    fn text(self) -> Result<String, Error> {
        if let Value::Text(text) = self.0 { Ok(text) } else { Err(mismatch("text")) }
    }
}

impl IntoDeserializer<'_, Error> for Tree {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Tree {
    type Error = Error;

    /// For the plain values. All others say what they expect.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Bool(value) => visitor.visit_bool(value),
            Value::Bytes(bytes) => visitor.visit_byte_buf(bytes),
            Value::Integer(number) if let Ok(number) = number.try_into() => {
                visitor.visit_u64(number)
            }
            Value::Integer(number) if let Ok(number) = number.try_into() => {
                visitor.visit_i64(number)
            }
            _ => Err(mismatch("a number, a boolean or bytes")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.text()?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(&self.text()?)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.0, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self.items()?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.fields()?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    /// A bare name is a kind that has no fields.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let fields = match self.0 {
            Value::Text(_) => Fields::new(vec![(self, Self(Value::Null))].into_iter()),
            _ => self.fields()?,
        };
        visitor.visit_enum(MapAccessDeserializer::new(fields))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit_struct tuple_struct
    }
}
