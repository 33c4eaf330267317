//! A fast path for JSON files, which serde_json reads many times faster than the YAML parser does.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Parses a JSON object. It returns `None` for any other text, for a duplicate key, and past either
/// limit. The YAML parser then reads the text, and reports what is wrong with a line number.
pub fn parse(text: &str, max_depth: usize, mut max_nodes: usize) -> Option<Value> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let seed = Strict { depth_left: max_depth, nodes_left: &mut max_nodes };
    let value = seed.deserialize(&mut deserializer).ok()?;
    (deserializer.end().is_ok() && value.is_object()).then_some(value)
}

/// Builds a [`Value`]. Its own `Deserialize` has no limits, and keeps the last of two equal keys.
struct Strict<'a> {
    depth_left: usize,
    nodes_left: &'a mut usize,
}

impl Strict<'_> {
    fn child<E: Error>(&mut self, nodes: usize) -> Result<Strict<'_>, E> {
        let left = self.depth_left.checked_sub(1).zip(self.nodes_left.checked_sub(nodes));
        let (depth_left, nodes_left) = left.ok_or_else(|| E::custom("too large"))?;
        *self.nodes_left = nodes_left;
        Ok(Strict { depth_left, nodes_left: self.nodes_left })
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key()? {
            if fields.insert(key, map.next_value_seed(self.child(2)?)?).is_some() {
                return Err(A::Error::custom("duplicate key"));
            }
        }
        Ok(fields.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self.child(1)?)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_serde_json_reads() {
        let text = r#"{"a": [1, -2, 0.5, true, null, "\u00e9:"], "b": {}}"#;
        assert_eq!(parse(text, 8, 100), Some(text.parse().unwrap()));
    }

    #[test]
    fn doubtful_text_is_left_to_the_yaml_parser() {
        for text in [r#"{"a": {"b": 1, "b": 2}}"#, "{} {}", "[]", "{a: 1}"] {
            assert_eq!(parse(text, 8, 100), None, "{text}");
        }
        assert_eq!(parse(r#"{"a": [[1]]}"#, 2, 100), None);
        assert_eq!(parse(r#"{"a": [1, 2, 3]}"#, 8, 4), None);
    }
}
