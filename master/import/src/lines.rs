//! Finds the line on which each value in a YAML or JSON file starts.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// The line on which a value starts, and the lines of its children, keyed by path component.
#[derive(Debug)]
pub struct Lines {
    line: u64,
    inside: Vec<(String, Lines)>,
}

pub enum Tree {
    Null,
    /// A scalar. The flag is true if it is the string `List`.
    Scalar(bool),
    List(Vec<Spanned<Tree>>),
    Map(Vec<(Spanned<String>, Tree)>),
}

/// Returns the lines of each document that [`crate::file::parse`] finds.
pub fn of(trees: Vec<Spanned<Tree>>) -> Vec<Lines> {
    (trees.into_iter().flat_map(list_items))
        .filter(|tree| !matches!(tree.value, Tree::Null))
        .map(|tree| tree.value.lines(tree.referenced.line()))
        .collect()
}

fn list_items(mut tree: Spanned<Tree>) -> Vec<Spanned<Tree>> {
    if let Tree::Map(fields) = &mut tree.value
        && fields
            .iter()
            .any(|(key, value)| key.value == "kind" && matches!(value, Tree::Scalar(true)))
        && let Some((_, Tree::List(items))) =
            fields.iter_mut().find(|(key, _)| key.value == "items")
    {
        return std::mem::take(items);
    }
    vec![tree]
}

impl Lines {
    pub fn find(&self, mut path: &str) -> u64 {
        let mut lines = self;
        // Keys may contain dots, so take the longest key that matches the start of the path.
        while let Some((rest, next)) = (lines.inside.iter())
            .filter_map(|(step, next)| Some((path.strip_prefix(step.as_str())?, next)))
            .filter(|(rest, _)| rest.is_empty() || rest.starts_with(['.', '[']))
            .min_by_key(|(rest, _)| rest.len())
        {
            (path, lines) = (rest.trim_start_matches('.'), next);
        }
        lines.line
    }
}

impl Tree {
    fn lines(self, line: u64) -> Lines {
        let inside = match self {
            Self::Null | Self::Scalar(_) => Vec::new(),
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(i, item)| (format!("[{i}]"), item.value.lines(item.referenced.line())))
                .collect(),
            Self::Map(fields) => (fields.into_iter())
                .map(|(key, tree)| (key.value, tree.lines(key.referenced.line())))
                .collect(),
        };
        Lines { line, inside }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

macro_rules! visit_scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Tree, E> {
            Ok(Tree::Scalar(false))
        }
    )*};
}

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_str<E>(self, text: &str) -> Result<Tree, E> {
        Ok(Tree::Scalar(text == "List"))
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Tree::Map)
    }
}
