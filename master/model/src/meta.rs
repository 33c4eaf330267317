//! The parts that every kind of object has.

use drupe_macros::schema;
use drupe_wire::Labels;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::defaulted::Defaulted;
use crate::kind::{Key, Kind};
use crate::managed_fields::ManagedFields;
use crate::schema::{Schema, Type, string_enums};
use crate::shared::Shared;
use crate::time::Time;

/// The annotation in which `apply` saves the last manifest that it sent, so that it can tell which
/// fields were removed since.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The finalizer of an object that is being deleted in the foreground.
pub const FOREGROUND_DELETION: &str = "foregroundDeletion";

/// The name, labels and other metadata that every object has.
#[schema(
    hash_order = "name generateName namespace uid resourceVersion generation creationTimestamp deletionTimestamp \
    deletionGracePeriodSeconds labels annotations ownerReferences"
)]
pub struct Metadata {
    /// The object's name, which is unique among the objects of its kind in its namespace.
    #[field(proto = 1)]
    pub name: SmolStr,
    /// A prefix for a generated name. If `name` is empty, the master appends five random characters
    /// to this.
    #[field(proto = 2)]
    pub generate_name: SmolStr,
    /// The object's namespace. It is empty for cluster-scoped kinds.
    #[field(proto = 3)]
    pub namespace: SmolStr,
    /// A unique ID that distinguishes the object from an earlier one with the same name. The master
    /// sets it.
    #[field(proto = 5)]
    pub uid: SmolStr,
    /// A version that changes with every write. An update that gives an older version is refused.
    #[field(proto = 6)]
    pub resource_version: SmolStr,
    /// A counter that increases whenever the spec changes.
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
    /// Keys and values that selectors can match.
    #[field(proto = 11)]
    pub labels: Shared<Labels>,
    /// Keys and values for extra information. Selectors cannot match them.
    #[field(proto = 12)]
    pub annotations: Shared<Labels>,
    /// The objects that this one depends on. Deleting the last of them deletes this one.
    #[field(proto = 13, merge_key = "uid")]
    pub owner_references: Shared<Vec<OwnerReference>>,
    /// The object is not removed until the programs that added these have taken them out again.
    #[field(proto = 14, set)]
    pub finalizers: Vec<String>,
    /// Which client has set which fields.
    #[field(proto = 17)]
    pub managed_fields: Shared<Vec<ManagedFields>>,

    #[field(proto = 4, unsupported = Ignore)]
    self_link: String,
}

/// Names an object that another one depends on.
#[schema(atomic, hash_order = "apiVersion kind name uid controller blockOwnerDeletion")]
pub struct OwnerReference {
    /// The owner's API version.
    #[field(proto = 5)]
    pub api_version: SmolStr,
    /// The owner's kind.
    #[field(proto = 1)]
    pub kind: SmolStr,
    /// The owner's name.
    #[field(proto = 3)]
    pub name: SmolStr,
    /// The owner's uid.
    #[field(proto = 4)]
    pub uid: SmolStr,
    /// Whether this owner created the object and manages it.
    #[field(proto = 6)]
    pub controller: Defaulted<bool>,
    /// Whether a deletion of the owner in the foreground waits for this object.
    #[field(proto = 7)]
    pub block_owner_deletion: Defaulted<bool>,
}

/// A reference to an object of any kind.
#[schema]
pub struct ObjectReference {
    /// The object's API version.
    pub api_version: SmolStr,
    /// The object's kind.
    pub kind: SmolStr,
    /// The object's namespace.
    pub namespace: SmolStr,
    /// The object's name.
    pub name: SmolStr,
    /// The object's uid.
    pub uid: SmolStr,
}

/// One aspect of an object's state, such as whether it is ready.
#[schema]
pub struct Condition {
    /// The condition's name, such as `Ready`.
    pub r#type: SmolStr,
    /// Whether the condition holds.
    pub status: Option<ConditionStatus>,
    /// A one-word code for the cause, for use by programs.
    pub reason: SmolStr,
    /// A human-readable description of the cause.
    pub message: SmolStr,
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

    /// Returns the owner reference to put on objects that this one controls.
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
        self.owner_key(self.controller()?)
    }

    pub fn owner_key(&self, owner: &OwnerReference) -> Option<Key> {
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
    pub fn to(key: &Key, uid: SmolStr) -> Self {
        let (api_version, kind) = (key.kind.api_version().into(), key.kind.name().into());
        Self { api_version, kind, namespace: key.namespace.clone(), name: key.name.clone(), uid }
    }

    /// Formats the reference as in `pod/web`.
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

    /// Sets a condition. If the status, reason and message are unchanged, its timestamps stay as
    /// they are.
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

crate::diff_fields!(Conditions: 0);

impl Schema for Conditions {
    const TYPE: Type = Type::List(&Condition::TYPE);
}

/// Formats each label as `key=value`.
pub fn pairs(labels: &Labels) -> Vec<String> {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
}
