//! Server-side apply, and the ownership of fields that it rests on.
//!
//! A client owns the fields that it has applied, and those that it has changed in any other way. An
//! apply removes the fields that its client no longer wants, and may not change another's.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::api::failure::{Cause, Failure};
use crate::kind::Kind;
use crate::managed_fields::{FieldSet, ManagedFields, Operation};
use crate::meta::LAST_APPLIED;
use crate::object::Object;
use crate::schema::paths::{self, Part, Parts, Path, Paths, Place};
use crate::time::Time;

/// Beyond this many clients that only update an object, the earliest loses its fields.
const MAX_UPDATERS: usize = 10;
const MAX_APPLIERS: usize = 32;
const MAX_CONFLICTS_SHOWN: usize = 20;
/// The owner of an object's fields, if it was written before ownership was recorded.
const BEFORE_FIRST_APPLY: &str = "before-first-apply";
const CLIENT_SIDE_APPLY: &str = "kubectl-client-side-apply";

/// The client that writes an object.
pub struct Writer<'a> {
    pub manager: &'a str,
    pub subresource: &'a str,
    pub now: Time,
}

impl Writer<'_> {
    fn has(&self, entry: &ManagedFields, operation: Operation) -> bool {
        (&*entry.manager, entry.operation, &*entry.subresource)
            == (self.manager, Some(operation), self.subresource)
    }

    fn entry(&self, kind: Kind, operation: Operation, paths: &Paths) -> ManagedFields {
        ManagedFields {
            manager: self.manager.into(),
            operation: Some(operation),
            api_version: kind.api_version().into(),
            time: Some(self.now),
            fields_type: "FieldsV1".into(),
            fields_v1: FieldSet::new(paths),
            subresource: self.subresource.into(),
        }
    }
}

/// Returns the parts of an object that users write.
fn parts(kind: Kind, object: &Value) -> Parts<'_> {
    let mut parts = paths::parts(object, Place::root(kind.schema()));
    parts.retain(|path, _| match [0, 1].map(|index| path.get(index).map_or("", |it| it)) {
        ["f:metadata", "f:labels" | "f:annotations" | "f:finalizers" | "f:ownerReferences"] => true,
        ["" | "f:metadata" | "f:status" | "f:apiVersion" | "f:kind", _] => false,
        _ => true,
    });
    parts
}

/// Returns the paths that a writer of these parts owns. A record or a collection counts only if it is
/// empty.
fn owned(parts: &Parts) -> Paths {
    let next = parts.keys().skip(1).map(Some).chain([None]);
    let is_owned = |((path, part), next): &((&Path, &Part), Option<&Path>)| {
        **part == Part::Item || next.is_none_or(|next| !next.starts_with(path))
    };
    parts.iter().zip(next).filter(is_owned).map(|((path, _), _)| path.clone()).collect()
}

/// Returns the paths that differ, and the paths that are owned in `new`.
fn compare(old: Option<&Object>, new: &Object) -> (Paths, Paths) {
    let sides = [old.map(Object::to_json).unwrap_or_default(), new.to_json()];
    let [before, after] = sides.each_ref().map(|side| parts(new.kind(), side));
    let all = before.keys().chain(after.keys());
    (all.filter(|path| before.get(*path) != after.get(*path)).cloned().collect(), owned(&after))
}

/// Takes the paths away from every entry, and drops the entries that are left with none.
fn disown(entries: &mut Vec<ManagedFields>, paths: &Paths) {
    entries.retain_mut(|entry| {
        let left = &entry.fields_v1.paths() - paths;
        entry.fields_v1 = FieldSet::new(&left);
        !left.is_empty()
    });
}

/// Gives the writer the fields that it has changed, by any means but an apply. `old` is `None` for a
/// creation.
pub fn record_update(old: Option<&Object>, new: &mut Object, writer: &Writer) {
    // A client may rewrite the entries themselves, as kubectl does when it starts to apply on the server.
    let mut entries = std::mem::take(&mut new.metadata_mut().managed_fields);
    if entries.is_empty() {
        entries.extend(old.iter().flat_map(|old| old.metadata().managed_fields.clone()));
    }
    // An object without entries gets them at its first apply.
    if old.is_some() && entries.iter().all(|entry| entry.operation.is_none()) {
        return;
    }
    let mut own = if entries.is_empty() {
        owned(&parts(new.kind(), &new.to_json()))
    } else {
        let (changed, present) = compare(old, new);
        disown(&mut entries, &changed);
        &changed & &present
    };
    if !own.is_empty() {
        let earlier = entries.extract_if(.., |entry| writer.has(entry, Operation::Update));
        own.extend(earlier.flat_map(|entry| entry.fields_v1.paths()));
        entries.push(writer.entry(new.kind(), Operation::Update, &own));
    }
    let is_update = |entry: &ManagedFields| entry.operation != Some(Operation::Apply);
    let mut surplus = MAX_UPDATERS..entries.iter().filter(|it| is_update(it)).count();
    entries.retain(|entry| !is_update(entry) || surplus.next().is_none());
    new.metadata_mut().managed_fields = entries;
}

/// One request for a server-side apply.
pub struct Apply<'a> {
    kind: Kind,
    old: Option<&'a Object>,
    writer: &'a Writer<'a>,
    applied: Value,
    /// What this client applied the last time.
    previous: Paths,
    others: Vec<ManagedFields>,
}

impl<'a> Apply<'a> {
    pub fn new(
        kind: Kind,
        old: Option<&'a Object>,
        applied: Value,
        writer: &'a Writer<'a>,
    ) -> Result<Self, Failure> {
        if !applied["metadata"]["managedFields"].is_null() {
            return Err(Failure::new(
                400,
                "an applied object cannot have metadata.managedFields; remove that",
            ));
        }
        paths::check_size(&applied)
            .map_err(|cause| Failure::new(400, format!("the object {cause}")))?;
        let (metadata, applied) = (old.map(Object::metadata), without_string_data(kind, applied));
        let mut others = metadata.map(|it| it.managed_fields.to_vec()).unwrap_or_default();
        if let Some(old) = old.filter(|_| others.is_empty()) {
            let unknown = Writer { manager: BEFORE_FIRST_APPLY, ..*writer };
            others.push(unknown.entry(
                kind,
                Operation::Update,
                &owned(&parts(kind, &old.to_json())),
            ));
        }
        let own = others.extract_if(.., |entry| writer.has(entry, Operation::Apply));
        let mut previous = Paths::from_iter(own.flat_map(|entry| entry.fields_v1.paths()));
        // kubectl, and a client that keeps kubectl's annotation up to date, take over from
        // client-side apply. That annotation says what was applied.
        let takes_over = writer.manager == "kubectl"
            || applied["metadata"]["annotations"][LAST_APPLIED].is_string();
        let last = metadata.and_then(|it| it.annotations.get(LAST_APPLIED)?.parse().ok());
        if let Some(last) = last.filter(|last| takes_over && paths::check_size(last).is_ok()) {
            previous.extend(owned(&parts(kind, &without_string_data(kind, last))));
            others.retain(|it| ![BEFORE_FIRST_APPLY, CLIENT_SIDE_APPLY].contains(&&*it.manager));
        }
        if others.iter().filter(|it| it.operation == Some(Operation::Apply)).count() >= MAX_APPLIERS
        {
            let cause = format!(
                "{MAX_APPLIERS} clients have applied this object; use one of their fieldManager names"
            );
            return Err(Failure::new(400, cause));
        }
        Ok(Self { kind, old, writer, applied, previous, others })
    }

    /// Returns the object that results, before it is validated.
    pub fn merged(&self) -> Value {
        let (mut live, place) =
            (self.old.map(Object::to_json).unwrap_or_default(), Place::root(self.kind.schema()));
        let others = self.others.iter().flat_map(|entry| entry.fields_v1.paths());
        let mut kept = owned(&parts(self.kind, &self.applied));
        kept.extend(others);
        kept.extend(enclosing_fields(&kept));
        let found = parts(self.kind, &live);
        // A record goes with its last owned field, so that its defaults do not stay behind. A
        // collection stays, because the master may have entries of its own there.
        let records = enclosing_fields(&self.previous).into_iter().filter(|path| path.len() > 1);
        let mut unwanted = Paths::from_iter(records.chain(self.previous.clone()));
        unwanted.retain(|path| !kept.contains(path) && found.get(path) != Some(&Part::Collection));
        paths::remove(&mut live, place, &[], &unwanted);
        paths::merge(live, &self.applied, place)
    }

    /// Gives the client the applied fields. Unless `is_forced`, it may not change another's.
    pub fn record(mut self, new: &mut Object, is_forced: bool) -> Result<(), Failure> {
        let ((changed, _), applied) = (compare(self.old, new), parts(self.kind, &self.applied));
        let own = owned(&applied);
        // An empty map or list asks for no entry, so it conflicts with nothing.
        let mut taken = &changed & &own;
        taken.retain(|path| applied[path] != Part::Collection);
        let conflicts = self.others.iter().flat_map(|entry| {
            (&entry.fields_v1.paths() & &taken).into_iter().map(move |path| (entry, path))
        });
        let conflicts = Vec::from_iter(conflicts.filter(|_| !is_forced));
        if !conflicts.is_empty() {
            return Err(conflict(&conflicts));
        }
        disown(&mut self.others, &changed);
        let mut entry = self.writer.entry(self.kind, Operation::Apply, &own);
        // An apply that changes nothing must not be a write.
        let earlier =
            self.old.iter().flat_map(|old| &old.metadata().managed_fields).find(|it| {
                self.writer.has(it, Operation::Apply) && it.fields_v1 == entry.fields_v1
            });
        entry.time = earlier.filter(|_| changed.is_empty()).map_or(entry.time, |it| it.time);
        self.others.extend((!own.is_empty()).then_some(entry));
        self.others.sort_by_key(|it| {
            (it.operation != Some(Operation::Apply), it.time, it.manager.clone())
        });
        new.metadata_mut().managed_fields = self.others.into();
        Ok(())
    }
}

/// Returns the paths of the fields that contain these paths.
fn enclosing_fields(paths: &Paths) -> Paths {
    let prefixes = paths.iter().flat_map(|path| (1..path.len()).map(|length| &path[..length]));
    prefixes.filter(|it| paths::is_field(&it[it.len() - 1])).map(Into::into).collect()
}

/// Moves a Secret's `stringData` into `data`, where it is stored. A key that is no longer applied is
/// then removed.
fn without_string_data(kind: Kind, mut object: Value) -> Value {
    let has_maps = kind == Kind::Secret && (object["data"].is_object() || object["data"].is_null());
    let Some(Value::Object(plain)) = object.get_mut("stringData").filter(|_| has_maps) else {
        return object;
    };
    // Any other value stays, so that validation names it.
    let (texts, rest): (Vec<_>, Vec<_>) =
        std::mem::take(plain).into_iter().partition(|(_, it)| it.is_string());
    object["stringData"] = if rest.is_empty() { Value::Null } else { rest.into_iter().collect() };
    for (key, text) in texts {
        object["data"][key] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
    }
    object
}

/// kubectl and Helm recognise the start of this message.
fn conflict(conflicts: &[(&ManagedFields, Path)]) -> Failure {
    let causes = conflicts.iter().take(MAX_CONFLICTS_SHOWN).map(|(entry, path)| {
        let mut message = format!("conflict with {:?}", entry.manager);
        if !entry.subresource.is_empty() {
            message += &format!(" with subresource {:?}", entry.subresource);
        }
        if entry.operation == Some(Operation::Update) {
            message += &format!(" using {}", entry.api_version);
        }
        Cause { reason: "FieldManagerConflict".into(), field: paths::describe(path), message }
    });
    let causes = Vec::from_iter(causes);
    let lines = Vec::from_iter(causes.iter().map(|it| format!("{}: {}", it.message, it.field)));
    let (count, plural) = (conflicts.len(), if conflicts.len() == 1 { "" } else { "s" });
    let message = format!("Apply failed with {count} conflict{plural}: {}", lines.join("\n"));
    let mut failure = Failure::new(409, message);
    failure.details.causes = causes;
    failure
}
