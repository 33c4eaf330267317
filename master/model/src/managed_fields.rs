//! The record of which client owns which of an object's fields.

use drupe_macros::schema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use smol_str::SmolStr;

use crate::schema::paths::{Path, Paths};
use crate::schema::{Schema, Type, string_enums};
use crate::time::Time;

/// The fields that one client has set.
#[schema(hash_order = "manager")]
pub struct ManagedFields {
    /// The client's name, such as `helm`.
    pub manager: String,
    /// Whether the client used server-side apply.
    pub operation: Option<Operation>,
    /// The object's API version.
    pub api_version: String,
    /// When the client last changed the object.
    pub time: Option<Time>,
    /// Always `FieldsV1`.
    pub fields_type: String,
    /// The fields.
    pub fields_v1: FieldSet,
    /// The subresource through which the client wrote, if any.
    pub subresource: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    Apply,
    Update,
}

string_enums!(Operation);

/// A set of paths, as a tree in JSON. It is kept as text, which takes a tenth of the memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet(SmolStr);

/// The key that marks a path as a member, if longer paths start with it.
const ITSELF: &str = ".";

/// Sorted paths that have their first `depth` steps in common.
struct Subtree<'a> {
    paths: &'a [&'a Path],
    depth: usize,
}

impl Serialize for Subtree<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self { paths, depth } = *self;
        let (own, longer) = paths.split_at(paths.partition_point(|path| path.len() == depth));
        let itself = (!own.is_empty() && !longer.is_empty()).then_some((ITSELF, &[][..]));
        let steps = longer.chunk_by(|a, b| a[depth] == b[depth]).map(|it| (&*it[0][depth], it));
        let entries = itself.into_iter().chain(steps);
        to.collect_map(entries.map(|(step, paths)| (step, Subtree { paths, depth: depth + 1 })))
    }
}

impl FieldSet {
    pub fn new(paths: &Paths) -> Self {
        let tree = Subtree { paths: &Vec::from_iter(paths), depth: 0 };
        Self(serde_json::to_string(&tree).expect("its keys are text").into())
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn paths(&self) -> Paths {
        let mut paths = Paths::new();
        add_paths(&self.tree(), Path::new(), &mut paths);
        paths
    }

    fn tree(&self) -> Value {
        self.0.parse().unwrap_or(json!({}))
    }
}

fn add_paths(tree: &Value, path: Path, paths: &mut Paths) {
    let Value::Object(steps) = tree else { return };
    for (step, below) in steps.iter().filter(|(step, _)| *step != ITSELF) {
        add_paths(below, [&path[..], &[step.into()]].concat(), paths);
    }
    if !path.is_empty() && (steps.is_empty() || steps.contains_key(ITSELF)) {
        paths.insert(path);
    }
}

impl Serialize for FieldSet {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        // JSON can take the text as it is, which is many times quicker than building the tree.
        match serde_json::from_str::<&RawValue>(&self.0) {
            Ok(text) if to.is_human_readable() => text.serialize(to),
            _ => self.tree().serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for FieldSet {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Value::deserialize(from).map(|tree| Self(tree.to_string().into()))
    }
}

crate::diff_fields!(FieldSet: 0);

impl Schema for FieldSet {
    const TYPE: Type = Type::Any;
}
