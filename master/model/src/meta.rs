//! The parts that every kind of object has.

use drupe_macros::schema;
use drupe_wire::Labels;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::defaulted::Defaulted;
use crate::kind::{Key, Kind};
use crate::schema::{Schema, Type, string_enums};
use crate::shared::Shared;
use crate::time::Time;

/// Where `apply` keeps the manifest that it last sent, to see which fields were removed since.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The name, labels and history that every object has.
#[schema(
    hash_order = "name generateName namespace uid resourceVersion generation creationTimestamp deletionTimestamp \
    deletionGracePeriodSeconds labels annotations ownerReferences"
)]
pub struct Metadata {
    /// Unique among the objects of its kind in its namespace.
    #[field(proto = 1)]
    pub name: String,
    /// A prefix. If there is no name, the master adds five random characters to it.
    #[field(proto = 2)]
    pub generate_name: String,
    /// Empty for the kinds that belong to no namespace.
    #[field(proto = 3)]
    pub namespace: String,
    /// Tells the object from an earlier one with the same name. The master sets it.
    #[field(proto = 5)]
    pub uid: String,
    /// Changes with every write. An update that names an older version is refused.
    #[field(proto = 6)]
    pub resource_version: String,
    /// Counts the changes of the spec.
    #[field(proto = 7)]
    pub generation: u64,
    /// When the master created the object.
    #[field(proto = 8)]
    pub creation_timestamp: Option<Time>,
    /// Set while the object is being deleted.
    #[field(proto = 9)]
    pub deletion_timestamp: Option<Time>,
    /// How long a deleted pod's containers have to stop.
    #[field(proto = 10)]
    pub deletion_grace_period_seconds: Option<u32>,
    /// Keys and values by which selectors find the object.
    #[field(proto = 11)]
    pub labels: Shared<Labels>,
    /// Keys and values that selectors do not see.
    #[field(proto = 12)]
    pub annotations: Labels,
    /// The objects that this one depends on. Deleting any of them deletes this one.
    #[field(proto = 13, merge_key = "uid")]
    pub owner_references: Shared<Vec<OwnerReference>>,

    #[field(proto = 17, unsupported = Ignore)]
    managed_fields: Value,
    #[field(proto = 4, unsupported = Ignore)]
    self_link: String,
    #[field(proto = 14, unsupported = Refuse)]
    finalizers: Vec<String>,
}

/// Names an object that another one depends on.
#[schema(hash_order = "apiVersion kind name uid controller blockOwnerDeletion")]
pub struct OwnerReference {
    /// The owner's API version.
    #[field(proto = 5)]
    pub api_version: String,
    /// The owner's kind.
    #[field(proto = 1)]
    pub kind: String,
    /// The owner's name.
    #[field(proto = 3)]
    pub name: String,
    /// The owner's uid.
    #[field(proto = 4)]
    pub uid: String,
    /// Whether this owner created the object and manages it.
    #[field(proto = 6)]
    pub controller: Defaulted<bool>,
    /// Kept for Kubernetes' clients. Drupe always deletes dependents in the background.
    #[field(proto = 7)]
    pub block_owner_deletion: Defaulted<bool>,
}

/// Names any object.
#[schema]
pub struct ObjectReference {
    /// The object's API version.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The object's uid.
    pub uid: String,
}

/// One aspect of an object's state, such as whether it is ready.
#[schema]
pub struct Condition {
    /// Which aspect this is, such as `Ready`.
    pub r#type: String,
    /// Whether the condition holds.
    pub status: Option<ConditionStatus>,
    /// The cause in one word, for programs.
    pub reason: String,
    /// The cause in a sentence, for people.
    pub message: String,
    /// When the status, the reason or the message last changed.
    pub last_update_time: Option<Time>,
    /// When the status last changed.
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(value: bool) -> Self {
        if value { Self::True } else { Self::False }
    }
}

impl Metadata {
    pub fn key(&self, kind: Kind) -> Key {
        Key::new(kind, &self.namespace, &self.name)
    }

    /// The owner that created this object and manages it.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| *owner.controller)
    }

    /// The reference that this object's dependents have to it.
    pub fn as_controller(&self, kind: Kind) -> OwnerReference {
        OwnerReference {
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            controller: true.into(),
            block_owner_deletion: true.into(),
        }
    }

    /// The key of the object that [`Self::controller`] names.
    pub fn controller_key(&self) -> Option<Key> {
        let owner = self.controller()?;
        Some(Key::new(Kind::from_name(&owner.kind)?, &self.namespace, &owner.name))
    }

    pub fn is_controlled_by(&self, kind: Kind) -> bool {
        self.controller().is_some_and(|owner| owner.kind == kind.name())
    }

    pub fn is_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

string_enums!(ConditionStatus);

impl ObjectReference {
    pub fn to(key: &Key, uid: String) -> Self {
        let (api_version, kind) = (key.kind.api_version().into(), key.kind.name().into());
        Self { api_version, kind, namespace: key.namespace.clone(), name: key.name.clone(), uid }
    }

    /// As in `pod/web`.
    pub fn short_name(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == Some(ConditionStatus::True))
    }

    /// Setting a condition to what it already says changes nothing, not even its times.
    pub fn set(
        &mut self,
        kind: &str,
        status: impl Into<ConditionStatus>,
        reason: &str,
        message: &str,
        now: Time,
    ) {
        let index = self.0.iter().position(|c| c.r#type == kind).unwrap_or_else(|| {
            self.0.reserve_exact(1);
            self.0.push(Condition { r#type: kind.into(), ..Condition::default() });
            self.0.len() - 1
        });
        let (condition, status) = (&mut self.0[index], Some(status.into()));
        if (condition.status, &*condition.reason, &*condition.message) == (status, reason, message)
        {
            return;
        }
        if condition.status != status {
            condition.last_transition_time = Some(now);
        }
        condition.status = status;
        condition.reason = reason.into();
        condition.message = message.into();
        condition.last_update_time = Some(now);
    }
}

impl Schema for Conditions {
    const TYPE: Type = Type::List(&Condition::TYPE);
}

/// Each label as `key=value`.
pub fn pairs(labels: &Labels) -> Vec<String> {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
}
