//! Turns Kubernetes' protobuf into JSON, so that both encodings pass through the same checks.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Map, Value, json};

use super::{Field, Format, Record, Type};

/// How deep an unsupported message is searched for a field that is set.
const MAX_DEPTH: usize = 8;

/// The value of one field. Kubernetes' objects use only these two of protobuf's encodings.
#[derive(Clone, Copy)]
enum Raw<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

#[derive(Message)]
struct MapEntry {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

/// Both a `Quantity` and a `LocalObjectReference` have this shape.
#[derive(Message)]
struct WrappedText {
    #[prost(string, tag = 1)]
    text: String,
}

#[derive(Message)]
struct IntOrString {
    #[prost(bool, tag = 1)]
    is_text: bool,
    #[prost(int32, tag = 2)]
    number: i32,
    #[prost(string, tag = 3)]
    text: String,
}

#[derive(Message)]
struct Timestamp {
    #[prost(int64, tag = 1)]
    seconds: i64,
    #[prost(int32, tag = 2)]
    nanos: i32,
}

/// Converts a message whose type is this record.
pub fn to_json(record: &Record, bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let mut object = Map::new();
    read_fields(record, &[], split(bytes)?, &mut object)?;
    Ok(object)
}

/// Reads a message's fields into `object`. `embedding` is the path of field numbers of the embedded
/// messages that enclose them. JSON flattens embedded fields into the record.
fn read_fields(
    record: &Record,
    embedding: &[u32],
    fields: Vec<(u32, Raw)>,
    object: &mut Map<String, Value>,
) -> Result<(), String> {
    for (number, raw) in fields {
        let path = [embedding, &[number]].concat();
        match (record.fields.iter().find(|field| field.proto.starts_with(&path)), raw) {
            // The master writes these, and clients only send back what they have read.
            (Some(field), _) if matches!(field.name, "status" | "managedFields") => {}
            (Some(field), _) if field.proto == path => read_field(field, raw, object)?,
            (Some(_), Raw::Bytes(inner)) => read_fields(record, &path, split(inner)?, object)?,
            _ if is_empty(raw, 0) => {}
            _ => {
                return Err(format!("field {number} of {} is supported only in JSON", record.name));
            }
        }
    }
    Ok(())
}

fn read_field(field: &Field, raw: Raw, object: &mut Map<String, Value>) -> Result<(), String> {
    match (field.ty, raw) {
        (Type::List(item), _) => {
            let list = object.entry(field.name).or_insert(json!([]));
            let value = convert(field, *item, raw)?;
            list.as_array_mut().into_iter().for_each(|list| list.push(value.clone()));
        }
        (Type::Map(item), Raw::Bytes(bytes)) => {
            let MapEntry { key, value } = decode(bytes)?;
            let map = object.entry(field.name).or_insert(json!({}));
            map[key] = convert(field, *item, Raw::Bytes(&value))?;
        }
        (ty, _) => {
            let value = convert(field, ty, raw)?;
            // Go encodes every non-pointer field, even if it is unset.
            let is_zero = value == false || value == 0 || value == "" || value == json!({});
            if field.keeps_zero || !field.default.is_empty() || !is_zero {
                object.insert(field.name.into(), value);
            }
        }
    }
    Ok(())
}

/// Converts one value of the field. For a list or a map, `ty` is the type of its items.
fn convert(field: &Field, ty: Type, raw: Raw) -> Result<Value, String> {
    Ok(match (ty, raw) {
        (Type::Bool, Raw::Number(number)) => json!(number != 0),
        (Type::Integer { .. }, Raw::Number(number)) => json!(number.cast_signed()),
        (Type::Text, Raw::Bytes(bytes)) if field.is_base64 => json!(BASE64_STANDARD.encode(bytes)),
        (Type::Text | Type::OneOf(_), Raw::Bytes(bytes)) => {
            json!(str::from_utf8(bytes).or(Err("a text in it is not UTF-8"))?)
        }
        (Type::Parsed(Format::Quantity, _), Raw::Bytes(bytes)) => {
            json!(decode::<WrappedText>(bytes)?.text)
        }
        (Type::Parsed(Format::IntOrString, _), Raw::Bytes(bytes)) => match decode(bytes)? {
            IntOrString { is_text: true, text, .. } => json!(text),
            // A port is not a pointer in Go, so one that is unset arrives as zero.
            IntOrString { number: 0, .. } if field.name.to_lowercase().ends_with("port") => {
                Value::Null
            }
            IntOrString { number, .. } => json!(number),
        },
        (Type::Parsed(Format::Time | Format::MicroTime, _), Raw::Bytes([])) => Value::Null,
        (Type::Parsed(Format::Time | Format::MicroTime, _), Raw::Bytes(bytes)) => {
            let Timestamp { seconds, nanos } = decode(bytes)?;
            let time = jiff::Timestamp::new(seconds, nanos);
            json!(time.or(Err("a time in it is out of range"))?.to_string())
        }
        (Type::Record(record), Raw::Bytes(bytes)) => {
            let (mut fields, mut object) = (split(bytes)?, Map::new());
            let reference =
                fields.extract_if(.., |(number, _)| field.is_local_reference && *number == 1);
            if let Some((_, Raw::Bytes(reference))) = reference.last() {
                object.insert("name".into(), decode::<WrappedText>(reference)?.text.into());
            }
            read_fields(record, &[], fields, &mut object)?;
            object.into()
        }
        // The field is unsupported, so it matters only whether it is set.
        (Type::Any, _) => json!((!is_empty(raw, 0)).then_some([true])),
        _ => return Err(format!("{} has a value of the wrong type", field.name)),
    })
}

pub fn decode<T: Message + Default>(bytes: &[u8]) -> Result<T, String> {
    T::decode(bytes).or(Err(NOT_PROTOBUF.into()))
}

const NOT_PROTOBUF: &str = "it is not valid protobuf";

/// Splits a message into its fields, each with its number.
fn split(mut bytes: &[u8]) -> Result<Vec<(u32, Raw<'_>)>, String> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let mut next = || {
            let (number, encoding) = decode_key(&mut bytes).ok()?;
            let value = decode_varint(&mut bytes).ok()?;
            match encoding {
                WireType::Varint => Some((number, Raw::Number(value))),
                WireType::LengthDelimited => {
                    Some((number, Raw::Bytes(bytes.split_off(..value.try_into().ok()?)?)))
                }
                _ => None,
            }
        };
        fields.push(next().ok_or(NOT_PROTOBUF)?);
    }
    Ok(fields)
}

/// Whether the value is zero, or a message in which nothing is set.
fn is_empty(raw: Raw, depth: usize) -> bool {
    match raw {
        Raw::Number(number) => number == 0,
        Raw::Bytes(bytes) => {
            depth < MAX_DEPTH
                && split(bytes)
                    .is_ok_and(|fields| fields.into_iter().all(|(_, raw)| is_empty(raw, depth + 1)))
        }
    }
}
