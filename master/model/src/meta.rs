//! The parts that every kind of object has.

use drupe_wire::records;
use serde::{Deserialize, Serialize};

use crate::{Key, Kind, Labels, Shared, Time};

/// Where `apply` keeps the manifest that it last sent, to see which fields were removed since.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

records! {
    pub struct Metadata {
        pub name: String,
        pub generate_name: String,
        pub namespace: String,
        pub uid: String,
        pub resource_version: String,
        /// Counts the changes of the spec.
        pub generation: u64,
        pub creation_timestamp: Option<Time>,
        pub deletion_timestamp: Option<Time>,
        pub deletion_grace_period_seconds: Option<u32>,
        pub labels: Shared<Labels>,
        pub annotations: Labels,
        pub owner_references: Shared<Vec<OwnerReference>>,
    }

    pub struct OwnerReference {
        pub api_version: String,
        pub kind: String,
        pub name: String,
        pub uid: String,
        pub controller: bool,
        pub block_owner_deletion: bool,
    }

    pub struct Condition {
        pub r#type: String,
        pub status: Option<ConditionStatus>,
        pub reason: String,
        pub message: String,
        /// When anything in it last changed.
        pub last_update_time: Option<Time>,
        /// When its status last changed.
        pub last_transition_time: Option<Time>,
    }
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

    /// The owner that made this object and keeps it in line.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// How this object's dependents name it.
    pub fn as_controller(&self, kind: Kind) -> OwnerReference {
        OwnerReference {
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            controller: true,
            block_owner_deletion: true,
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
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

    /// Saying the same again changes nothing, not even a time.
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
