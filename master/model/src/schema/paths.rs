//! Names the parts of an object that can have an owner, and merges or removes such parts.
//!
//! A path has the steps of Kubernetes' `FieldsV1`: `f:NAME` for a field, `k:KEYS` for an item of a
//! keyed list, and `v:VALUE` for an item of a set.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};
use smol_str::{SmolStr, format_smolstr};

use super::{Field, MAX_LIST_ITEMS, Type};

const MAX_DEPTH: usize = 32;
/// The most that all the paths of one object may take.
const MAX_PATH_BYTES: usize = 32 * 1024 * 1024;

pub type Path = Vec<SmolStr>;
pub type Paths = BTreeSet<Path>;
pub type Parts<'a> = BTreeMap<Path, Part<'a>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part<'a> {
    /// A value that is replaced whole.
    Leaf(&'a Value),
    /// An item of a keyed list.
    Item,
    Record,
    /// A map, a keyed list or a set.
    Collection,
}

/// A value's place in the schema.
#[derive(Clone, Copy)]
pub struct Place {
    ty: Type,
    field: Option<&'static Field>,
}

impl Place {
    pub fn root(ty: Type) -> Self {
        Self { ty, field: None }
    }

    fn entry(self, name: &str) -> Self {
        match (self.ty, self.ty.field(name)) {
            (Type::Map(item), _) => Self::root(*item),
            (_, field) => Self { ty: field.map_or(Type::Any, |it| it.ty), field },
        }
    }

    fn item(self) -> Self {
        Self::root(self.ty.item())
    }

    fn has_separate_entries(self) -> bool {
        match self.ty {
            Type::Record(record) => !record.is_atomic,
            Type::Map(_) => self.field.is_none_or(|field| !field.is_atomic),
            _ => false,
        }
    }

    /// Returns the step of each item, or `None` if the list is replaced whole. That includes a list
    /// in which two items have the same key, such as a variable that is set twice.
    fn steps(self, items: &[Value]) -> Option<Vec<SmolStr>> {
        let field = self.field.filter(|it| it.is_set || !it.merge_key.is_empty())?;
        let step = |item: &Value| {
            let value = |key| match &item[key] {
                Value::Null => (key == "protocol").then(|| "TCP".into()),
                value => Some(value.clone()),
            };
            let keys: Option<Value> = field.keys().map(|key| Some((key, value(key)?))).collect();
            Some(if field.is_set {
                format_smolstr!("v:{item}")
            } else {
                format_smolstr!("k:{}", keys?)
            })
        };
        let steps: Vec<_> = items.iter().map(step).collect::<Option<_>>()?;
        let is_keyed =
            items.len() <= MAX_LIST_ITEMS && BTreeSet::from_iter(&steps).len() == steps.len();
        is_keyed.then_some(steps)
    }
}

/// Refuses a value that is too deep to be read again, or whose paths would take too much memory.
pub fn check_size(value: &Value) -> Result<(), String> {
    let (mut pending, mut total) = (vec![(value, 0, 0)], 0);
    while let Some((value, depth, path_bytes)) = pending.pop() {
        total += path_bytes;
        if depth > MAX_DEPTH {
            return Err(format!("is nested over {MAX_DEPTH} levels deep"));
        } else if total > MAX_PATH_BYTES {
            return Err(
                "has too many fields below long names; split it, or shorten the names".into()
            );
        }
        let below =
            |(step_bytes, child)| (child, depth + 1, path_bytes + step_bytes + size_of::<String>());
        // Any of an item's texts may be its key.
        let key_bytes = |item: &Value| {
            item.as_object()
                .into_iter()
                .flatten()
                .filter_map(|(_, it)| it.as_str())
                .map(str::len)
                .sum()
        };
        match value {
            Value::Object(entries) => {
                pending.extend(entries.iter().map(|(name, it)| (name.len(), it)).map(below))
            }
            Value::Array(items) => {
                pending.extend(items.iter().map(|it| (key_bytes(it), it)).map(below))
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns every part of the value. A null is no part.
pub fn parts(value: &Value, place: Place) -> Parts<'_> {
    let mut found = Vec::new();
    add_parts(value, place, Path::new(), &mut found);
    // They are nearly in order by now, so this is quicker than inserting each.
    found.into_iter().collect()
}

fn add_parts<'a>(value: &'a Value, place: Place, path: Path, found: &mut Vec<(Path, Part<'a>)>) {
    let below = |step: SmolStr| [&path[..], &[step]].concat();
    match value {
        Value::Null => {}
        Value::Object(entries) if place.has_separate_entries() => {
            let part = match place.ty {
                Type::Map(_) => Part::Collection,
                _ if path.last().is_some_and(|step| !is_field(step)) => Part::Item,
                _ => Part::Record,
            };
            found.push((path.clone(), part));
            for (name, entry) in entries {
                add_parts(entry, place.entry(name), below(format_smolstr!("f:{name}")), found);
            }
        }
        Value::Array(items) if let Some(steps) = place.steps(items) => {
            found.push((path.clone(), Part::Collection));
            for (step, item) in steps.into_iter().zip(items) {
                add_parts(item, place.item(), below(step), found);
            }
        }
        _ => found.push((path, Part::Leaf(value))),
    }
}

pub fn is_field(step: &str) -> bool {
    step.starts_with("f:")
}

/// Removes the parts at these paths.
pub fn remove(value: &mut Value, place: Place, path: &[SmolStr], unwanted: &Paths) {
    let keeps = |step: SmolStr, value: &mut Value, place| {
        let path = [path, &[step]].concat();
        remove(value, place, &path, unwanted);
        !unwanted.contains(&path)
    };
    match value {
        Value::Object(entries) if place.has_separate_entries() => {
            entries
                .retain(|name, entry| keeps(format_smolstr!("f:{name}"), entry, place.entry(name)));
        }
        Value::Array(items) => {
            let mut steps = place.steps(items).into_iter().flatten();
            items.retain_mut(|item| steps.next().is_none_or(|it| keeps(it, item, place.item())));
        }
        _ => {}
    }
}

/// Sets everything that `applied` has, and keeps the rest of `live`. A null unsets its field.
pub fn merge(live: Value, applied: &Value, place: Place) -> Value {
    match (live, applied) {
        (live, Value::Object(applied)) if place.has_separate_entries() => {
            let mut entries = if let Value::Object(entries) = live { entries } else { Map::new() };
            for (name, value) in applied {
                let entry = entries.entry(name).or_insert(Value::Null);
                *entry = merge(entry.take(), value, place.entry(name));
            }
            entries.into()
        }
        (Value::Array(live), Value::Array(applied))
            if let Some((had, wanted)) = place.steps(&live).zip(place.steps(applied)) =>
        {
            let mut live = BTreeMap::from_iter(had.iter().zip(live));
            let applied = BTreeMap::from_iter(wanted.iter().zip(applied));
            let item = |step| {
                let item = live.remove(step).unwrap_or_default();
                match applied.get(step) {
                    Some(applied) => merge(item, applied, place.item()),
                    None => item,
                }
            };
            merged_order(&had, &wanted).into_iter().map(item).collect()
        }
        _ => applied.clone(),
    }
}

/// Orders a merged list as Kubernetes does. The applied items keep their order, and so do the others.
/// The two are aligned at each item that both lists have, as far as those are in the same order.
fn merged_order<'a>(live: &'a [SmolStr], applied: &'a [SmolStr]) -> Vec<&'a SmolStr> {
    let (mut order, mut rest) = (Vec::new(), applied);
    let [is_live, is_applied] = [live, applied].map(BTreeSet::from_iter);
    for step in live {
        if !is_applied.contains(step) {
            order.push(step);
        } else if let Some(next) = rest.iter().position(|it| is_live.contains(it))
            && rest[next] == *step
        {
            order.extend(&rest[..=next]);
            rest = &rest[next + 1..];
        }
    }
    order.extend(rest);
    order
}

/// Formats a path as Kubernetes does in a conflict, as in `.spec.containers[name="web"].image`.
pub fn describe(path: &[SmolStr]) -> String {
    let step = |step: &SmolStr| match step.split_at_checked(2).unwrap_or_default() {
        ("k:", keys) => {
            let keys: Map<_, _> = serde_json::from_str(keys).unwrap_or_default();
            let pairs = Vec::from_iter(keys.iter().map(|(key, value)| format!("{key}={value}")));
            format!("[{}]", pairs.join(","))
        }
        ("v:", value) => format!("[={value}]"),
        (_, name) => format!(".{name}"),
    };
    path.iter().map(step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merged_list_has_the_order_that_kubernetes_gives_it() {
        let cases =
            [("ab", "c", "abc"), ("axb", "ba", "xba"), ("axb", "anb", "axnb"), ("ax", "na", "nax")];
        for (live, applied, expected) in cases {
            let [live, applied] = [live, applied]
                .map(|it| Vec::from_iter(it.chars().map(|it| SmolStr::from_iter([it]))));
            assert_eq!(
                String::from_iter(merged_order(&live, &applied).into_iter().map(SmolStr::as_str)),
                expected
            );
        }
    }
}
