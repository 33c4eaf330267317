//! Kubernetes' strategic merge patch.

use serde_json::{Map, Value};

use super::{MAX_LIST_ITEMS, Type};

const DELETE_FROM_SET: &str = "$deleteFromPrimitiveList/";

/// Patches a value of type `ty`. After an error, `target` may be partly modified.
pub fn strategic_merge(target: &mut Value, patch: &Value, ty: Type) -> Result<(), String> {
    let Value::Object(patch) = patch else {
        *target = patch.clone();
        return Ok(());
    };
    let mut fields = match (target.take(), patch.get("$patch").and_then(Value::as_str)) {
        (_, Some("delete")) => return Ok(()),
        (Value::Object(fields), None | Some("merge")) => fields,
        (_, None | Some("merge" | "replace")) => Map::new(),
        (_, Some(other)) => return Err(format!("{other:?} is not a $patch directive")),
    };
    let is_long = |list: &Value| list.as_array().is_some_and(|it| it.len() > MAX_LIST_ITEMS);
    if let Some((name, _)) = patch.iter().find(|(name, list)| is_directive(name) && is_long(list)) {
        return Err(format!("{name} has over {MAX_LIST_ITEMS} items"));
    }
    if let Some(Value::Array(retained)) = patch.get("$retainKeys") {
        fields.retain(|name, _| retained.iter().any(|kept| kept == name));
    }
    for (name, change) in patch.iter().filter(|(name, _)| !is_directive(name)) {
        let field = fields.entry(name).or_insert(Value::Null);
        let field_type = ty.field(name).map_or(Type::Any, |field| field.ty);
        match (change, merge_key(ty, name)) {
            (Value::Array(changes), Some(key)) => {
                merge_list(field, changes, name, key, field_type.item())?
            }
            (Value::Array(added), None) if ty.field(name).is_some_and(|it| it.is_set) => {
                let mut items = field.as_array().cloned().unwrap_or_default();
                items
                    .extend(Vec::from_iter(added.iter().filter(|it| !items.contains(it)).cloned()));
                *field = items.into();
            }
            _ => strategic_merge(field, change, field_type)?,
        }
        if field.is_null() {
            fields.remove(name);
        }
    }
    for (directive, removed) in patch {
        if let Some(name) = directive.strip_prefix(DELETE_FROM_SET)
            && let (Some(Value::Array(items)), Value::Array(removed)) =
                (fields.get_mut(name), removed)
        {
            items.retain(|item| !removed.contains(item));
        }
    }
    for (directive, order) in patch {
        if let Some(name) = directive.strip_prefix("$setElementOrder/")
            && let (Some(Value::Array(items)), Value::Array(order), Some(key)) =
                (fields.get_mut(name), order, merge_key(ty, name))
        {
            items.sort_by_cached_key(|item| {
                order.iter().position(|named| named[key] == item[key]).unwrap_or(usize::MAX)
            });
        }
    }
    *target = Value::Object(fields);
    Ok(())
}

/// Returns the field that identifies the items of a list. A list without one is replaced whole.
fn merge_key(ty: Type, list: &str) -> Option<&'static str> {
    ty.field(list).map(|field| field.merge_key).filter(|key| !key.is_empty())
}

fn is_directive(name: &str) -> bool {
    matches!(name, "$patch" | "$retainKeys")
        || name.starts_with("$setElementOrder/")
        || name.starts_with(DELETE_FROM_SET)
}

fn merge_list(
    target: &mut Value,
    changes: &[Value],
    name: &str,
    key: &str,
    item: Type,
) -> Result<(), String> {
    let replaces = |change: &Value| change["$patch"] == "replace" && change[key].is_null();
    let mut items = match target.take() {
        Value::Array(items) if !changes.iter().any(replaces) => items,
        _ => Vec::new(),
    };
    if changes.len() > MAX_LIST_ITEMS {
        return Err(format!("{name} has over {MAX_LIST_ITEMS} items"));
    }
    // Merge only into items that existed before the patch, because a patch may add port 53 twice,
    // for TCP and for UDP.
    let existing = items.len();
    for change in changes.iter().filter(|change| !replaces(change)) {
        if change[key].is_null() {
            return Err(format!("each item of {name} needs its {key}"));
        }
        let index = items[..existing].iter().position(|item| item[key] == change[key]);
        let index = index.unwrap_or_else(|| {
            items.push(Value::Null);
            items.len() - 1
        });
        strategic_merge(&mut items[index], change, item)?;
    }
    *target = items.into_iter().filter(|item| !item.is_null()).collect();
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pod_spec::PodSpec;
    use crate::pod_spec::container::Container;
    use crate::schema::Schema;

    fn patched<T: Schema>(mut target: Value, patch: Value) -> Value {
        strategic_merge(&mut target, &patch, T::TYPE).unwrap();
        target
    }

    #[test]
    fn lists_merge_by_key_and_follow_the_given_order() {
        let target = json!({"nodeSelector": {"a": "b"}, "containers": [
            {"name": "web", "image": "1", "args": ["x"], "env": [{"name": "A"}, {"name": "B"}]}]});
        let patch = json!({"nodeSelector": null, "containers": [{
            "name": "web", "image": "2", "args": ["y"],
            "$setElementOrder/env": [{"name": "C"}, {"name": "A"}],
            "env": [{"name": "B", "$patch": "delete"}, {"name": "C"}]}]});
        let expected = json!({"containers": [
            {"name": "web", "image": "2", "args": ["y"], "env": [{"name": "C"}, {"name": "A"}]}]});
        assert_eq!(patched::<PodSpec>(target, patch), expected);
    }

    #[test]
    fn directives_retain_and_replace() {
        let target = json!({"strategy": {"rollingUpdate": {}}, "env": [{"name": "A"}]});
        let patch = json!({
            "strategy": {"$retainKeys": ["type"], "type": "Recreate"},
            "env": [{"name": "B"}, {"$patch": "replace"}]});
        let expected = json!({"strategy": {"type": "Recreate"}, "env": [{"name": "B"}]});
        assert_eq!(patched::<Container>(target, patch), expected);
    }

    #[test]
    fn an_item_without_its_key_is_an_error() {
        let result = strategic_merge(
            &mut json!({}),
            &json!({"containers": [{"image": "1"}]}),
            PodSpec::TYPE,
        );
        assert_eq!(result.unwrap_err(), "each item of containers needs its name");
    }

    #[test]
    fn a_set_gains_and_loses_single_items() {
        let patch = json!({"finalizers": ["a", "c"], "$deleteFromPrimitiveList/finalizers": ["b"]});
        let patched = patched::<crate::meta::Metadata>(json!({"finalizers": ["a", "b"]}), patch);
        assert_eq!(patched, json!({"finalizers": ["a", "c"]}));
    }
}
