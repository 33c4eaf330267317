//! The audit log of who changed what. Each record is committed together with its change.

use drupe_model::meta::{LAST_APPLIED, Metadata, ObjectReference};
use drupe_model::{AuditRecord, Kind, Object, Time};
use serde_json::Value;
use tracing::info;

use super::Store;
use crate::fair_share::{FairShare, Limits};

/// A user's writes evict only that user's records, until the total for all users is reached.
const LIMITS: Limits = Limits { each: 5000, all: 20_000 };
/// A user's port-forward connections to one place share one record for this long.
const FORWARD_RECORD_SECONDS: i64 = 600;
const MAX_FIELDS: usize = 8;
/// Fields that a record does not list, because they change as a result of other fields.
const DERIVED: [&str; 5] =
    ["status", "managedFields", "resourceVersion", "generation", LAST_APPLIED];

impl Store {
    /// Like [`Self::put`], but also adds an audit record for the user's write.
    pub fn put_as(&mut self, user: &str, object: Object, now: Time) -> Object {
        let (old, version) = (self.get(&object.key()).cloned(), self.version());
        let new = self.put(object);
        // A lease is renewed every few seconds.
        let is_renewal =
            new.kind() == Kind::Lease && old.as_ref().is_some_and(|old| old.has_spec_of(&new));
        if self.version() != version && !is_renewal {
            let mut fields = Vec::new();
            if let Some(old) = &old {
                differences("", &old.to_json(), &new.to_json(), &mut fields);
            }
            self.audit(user, if old.is_some() { "update" } else { "create" }, &new, fields, now);
        }
        new
    }

    /// Records that the user enters a pod or a board.
    pub fn audit_access(
        &mut self,
        user: &str,
        verb: &str,
        object: &Object,
        fields: Vec<String>,
        now: Time,
    ) {
        // A browser opens many connections. A record for each would push the user's other records
        // out of the audit log.
        let is_recent = |record: &AuditRecord| {
            (&*record.user, &*record.verb, &record.object.uid, &record.fields)
                == (user, verb, &object.metadata().uid, &fields)
                && record.metadata.creation_timestamp > Some(now.plus(-FORWARD_RECORD_SECONDS))
        };
        if verb != "portforward" || !self.all().any(is_recent) {
            self.audit(user, verb, object, fields, now);
        }
    }

    pub fn audit(
        &mut self,
        user: &str,
        verb: &str,
        object: &Object,
        fields: Vec<String>,
        now: Time,
    ) {
        let (key, uid) = (object.key(), object.metadata().uid.clone());
        info!(
            "{}",
            format!("{user}: {verb} {key} {} {}", key.namespace, fields.join(",")).trim_end()
        );
        let mut record = Object::from(AuditRecord {
            // Versions only increase, so sorting by name puts the oldest record first.
            metadata: Metadata {
                name: format!("{:020}", self.version() + 1).into(),
                ..Metadata::default()
            },
            user: user.into(),
            verb: verb.into(),
            object: ObjectReference::to(&key, uid),
            fields,
        });
        self.init_metadata(&mut record, now);
        self.put(record);
        if LIMITS.is_time_to_trim(self.count(Kind::AuditRecord)) {
            let records = Vec::from_iter(self.all::<AuditRecord>());
            let surplus = FairShare::of(records.iter().map(|record| &*record.user)).surplus(LIMITS);
            let keys = surplus.iter().map(|&index| records[index].metadata.key(Kind::AuditRecord));
            Vec::from_iter(keys).iter().for_each(|key| self.remove(key));
        }
    }
}

/// Adds the paths of the fields that differ to `found`, up to [`MAX_FIELDS`].
fn differences(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    let is_branch = |value: &Value| value.is_object() || value.is_null();
    match (old, new) {
        _ if old == new || found.len() == MAX_FIELDS => {}
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (i, (old, new)) in old.iter().zip(new).enumerate() {
                differences(&format!("{path}[{i}]"), old, new, found);
            }
        }
        _ if is_branch(old) && is_branch(new) => {
            let names = [old, new]
                .into_iter()
                .filter_map(Value::as_object)
                .flat_map(|fields| fields.keys());
            for name in names
                .filter(|name| !DERIVED.contains(&name.as_str()))
                .collect::<std::collections::BTreeSet<_>>()
            {
                differences(&format!("{path}.{name}"), &old[name], &new[name], found);
            }
        }
        _ => found.push(path.trim_start_matches('.').into()),
    }
}
