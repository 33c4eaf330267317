//! Events: a short memory of what happened to objects.

use drupe_wire::records;

use crate::meta::Metadata;
use crate::{Key, Time};

records! {
    pub struct Event {
        pub metadata: Metadata,
        pub involved_object: ObjectReference,
        /// `Normal` or `Warning`.
        pub r#type: String,
        pub reason: String,
        pub message: String,
        pub source: EventSource,
        pub count: u32,
        pub first_timestamp: Option<Time>,
        pub last_timestamp: Option<Time>,
    }

    pub struct ObjectReference {
        pub api_version: String,
        pub kind: String,
        pub namespace: String,
        pub name: String,
        pub uid: String,
    }

    pub struct EventSource {
        pub component: String,
    }
}

impl ObjectReference {
    pub fn to(key: &Key, uid: String) -> Self {
        let (api_version, kind) = (key.kind.api_version().into(), key.kind.name().into());
        Self { api_version, kind, namespace: key.namespace.clone(), name: key.name.clone(), uid }
    }
}
