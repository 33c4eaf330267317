//! From JSON to the model's types, strictly, with errors that name the field.
//!
//! serde hands a deserializer the name and fields of each struct. That is enough to tell a typo
//! from a field that Drupe lacks, while the types stay plain and the store reads them leniently.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::SeqDeserializer;
use serde::de::{self, IntoDeserializer, Visitor};
use serde_json::Value;

use crate::problem::{closest, join, quote};
use crate::unsupported::{Treatment, instead_of, treatment};
use crate::{Findings, Kind, Object, Problem};

/// The object's `status` is ignored, as in Kubernetes.
pub fn object(value: &Value, findings: &mut Findings) -> Option<Object> {
    let result = kind(value).and_then(|kind| {
        let findings = RefCell::new(&mut *findings);
        Object::deserialize(kind, Field { value, path: String::new(), findings: &findings })
    });
    result.map_err(|problem| findings.refuse(problem)).ok()
}

/// The same strict reading, for a record of another system.
pub(crate) fn record<T: de::DeserializeOwned>(value: &Value, findings: &mut Findings) -> Option<T> {
    let shared = RefCell::new(&mut *findings);
    let result = T::deserialize(Field { value, path: String::new(), findings: &shared });
    result.map_err(|problem| findings.refuse(problem)).ok()
}

fn kind(value: &Value) -> Result<Kind, Problem> {
    if !value.is_object() {
        return Err(Problem::new("", format!("is {}, not a manifest", describe(value)))
            .hint("a manifest has apiVersion, kind, metadata and spec"));
    }
    let names =
        || Kind::ALL.iter().filter(|kind| kind.verbs().contains(&"update")).map(|kind| kind.name());
    let Some(name) = value["kind"].as_str() else {
        return Err(
            Problem::new("kind", "is required").hint("add a line such as `kind: Deployment`")
        );
    };
    // The master makes PersistentVolumes, and nobody else can.
    let kind =
        Kind::from_name(name).filter(|kind| *kind != Kind::PersistentVolume).ok_or_else(|| {
            Problem::new("kind", format!("is {}, which Drupe does not have", quote(name)))
                .hint(instead_of(name).map_or_else(|| choices(name, names()), Into::into))
        })?;
    let cause = match &value["apiVersion"] {
        version if version == kind.api_version() => return Ok(kind),
        Value::Null => "is required".into(),
        version => format!("is {}, which has no {name} here", describe(version)),
    };
    Err(Problem::new("apiVersion", cause)
        .hint(format!("write `apiVersion: {}`", kind.api_version())))
}

pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Null => "empty".into(),
        Value::Bool(value) => format!("the boolean {value}"),
        Value::Number(value) => format!("the number {value}"),
        Value::String(text) => format!("the text {}", quote(text)),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a map".into(),
    }
}

pub(crate) fn choices<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match closest(word, known.clone()) {
        Some(near) => format!("did you mean {near}?"),
        None => format!(
            "choose from {}",
            known.filter(|k| !k.is_empty()).collect::<Vec<_>>().join(", ")
        ),
    }
}

impl std::error::Error for Problem {}

/// Errors are born without a path. The innermost field that they pass through gives them its own.
impl de::Error for Problem {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new("", cause.to_string())
    }

    fn unknown_variant(variant: &str, known: &'static [&'static str]) -> Self {
        Self::new("", format!("cannot be {}", quote(variant)))
            .hint(choices(variant, known.iter().copied()))
    }
}

#[derive(Clone)]
struct Field<'a, 'f> {
    value: &'a Value,
    path: String,
    findings: &'a RefCell<&'f mut Findings>,
}

impl<'a> Field<'a, '_> {
    fn child(&self, path: String, value: &'a Value) -> Self {
        Self { value, path, findings: self.findings }
    }

    fn mismatch(&self, wanted: &str) -> Problem {
        Problem::new(&self.path, format!("is {}, but must be {wanted}", describe(self.value)))
    }

    fn fields(&self) -> Result<impl Iterator<Item = (&'a str, Self)>, Problem> {
        let fields =
            self.value.as_object().ok_or_else(|| self.mismatch("a map of keys and values"))?;
        Ok(fields
            .iter()
            .map(|(name, value)| (name.as_str(), self.child(join(&self.path, name), value))))
    }

    fn integer(&self, min: i64, max: i64) -> Result<i64, Problem> {
        // kubectl sends 80.0 as 80.
        let whole = || self.value.as_f64().filter(|it| it.abs() < 1e15)?.to_string().parse().ok();
        self.value.as_i64().or_else(whole).filter(|number| (min..=max).contains(number)).ok_or_else(
            || match self.value.as_str().map(str::parse::<i64>) {
                Some(Ok(number)) => {
                    self.mismatch("a number").hint(format!("write {number} without quotes"))
                }
                _ => self.mismatch(&format!("a whole number from {min} to {max}")),
            },
        )
    }

    /// Deals with a field that the struct `record` does not have.
    fn report_foreign(&self, record: &str, name: &str, known: &[&str]) {
        let mut findings = self.findings.borrow_mut();
        let problem = |cause| Problem::new(&self.path, cause);
        match treatment(record, name, self.value) {
            Some(Treatment::Drop) => {}
            Some(Treatment::Warn) => {
                findings.warn(problem("has no effect in Drupe, and is left out"))
            }
            Some(Treatment::Refuse) => findings.refuse(
                problem("is not supported by Drupe")
                    .hint("remove it, if the workload can do without"),
            ),
            None => findings.refuse(problem("is an unknown field").hint(
                match closest(name, known.iter().copied()) {
                    Some(near) => format!("did you mean {near}?"),
                    None => {
                        format!("check its indentation; the fields here are {}", known.join(", "))
                    }
                },
            )),
        }
    }
}

/// Gives a path to errors from the `Deserialize` of a field's own type.
struct Located<'a, 'f, I> {
    entries: I,
    current: Option<Field<'a, 'f>>,
}

impl<'de, 'a, 'f, I: Iterator<Item = (&'a str, Field<'a, 'f>)>> de::MapAccess<'de>
    for Located<'a, 'f, I>
{
    type Error = Problem;

    fn next_key_seed<K: de::DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Problem> {
        let Some((name, field)) = self.entries.next() else { return Ok(None) };
        self.current = Some(field);
        seed.deserialize(name.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: de::DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, Problem> {
        let field = self.current.take().expect("serde asks for a key before its value");
        let path = field.path.clone();
        seed.deserialize(field)
            .map_err(|e| if e.path.is_empty() { Problem { path, ..e } } else { e })
    }
}

impl<'de> IntoDeserializer<'de, Problem> for Field<'_, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for Field<'_, '_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.value.clone().deserialize_any(visitor).map_err(de::Error::custom)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        record: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let is_root = self.path.is_empty();
        let entries = self.fields()?.filter(|(name, field)| {
            if is_root && matches!(*name, "apiVersion" | "kind" | "status") {
                return false;
            }
            if !known.contains(name) {
                field.report_foreign(record, name, known);
                return false;
            }
            // A key with nothing after it means the same as no key.
            !field.value.is_null()
        });
        visitor.visit_map(Located { entries, current: None })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_map(Located { entries: self.fields()?, current: None })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let items = (self.value.as_array()).ok_or_else(|| {
            self.mismatch("a list").hint("start each item with '- ', or write [a, b]")
        })?;
        let items = items
            .iter()
            .enumerate()
            .map(|(i, item)| self.child(format!("{}[{i}]", self.path), item));
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.value {
            Value::String(text) => visitor.visit_str(text),
            Value::Null => {
                Err(self.mismatch("text").hint("give it a value, or write \"\" for none"))
            }
            // Not the value itself: the file may say `no` or `0022`, where this sees false or 18.
            Value::Bool(_) | Value::Number(_) => {
                Err(self.mismatch("text").hint("put quotes around it"))
            }
            Value::Array(_) | Value::Object(_) => Err(self.mismatch("text")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let text = (self.value.as_str())
            .ok_or_else(|| self.mismatch("text").hint(choices("", known.iter().copied())))?;
        visitor.visit_enum(text.into_deserializer())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let value = self.value.as_bool();
        visitor.visit_bool(value.ok_or_else(|| self.mismatch("true or false, without quotes"))?)
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_i64(self.integer(0, u16::MAX.into())?)
    }

    /// Kubernetes' clients read these as signed.
    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_i64(self.integer(0, i32::MAX.into())?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_i64(self.integer(0, i64::MAX)?)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_i64(self.integer(i64::MIN, i64::MAX)?)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 u8 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct identifier ignored_any
    }
}
