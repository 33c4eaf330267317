//! An enum over objects of every kind, whose methods dispatch to that kind's [`Resource`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

use crate::identity::subject_key;
use crate::kind::{Key, Kind};
use crate::meta::Metadata;
use crate::pod_spec::PodSpec;
use crate::problem::{Findings, Problem};
use crate::resource::{Api, Parts, Resource, Storage, require_unchanged};
use crate::schema::decode::decode;
use crate::schema::{Schema, Type};
use crate::selector::LabelSelector;
use crate::steering::{INHERITED, LOCK_ANNOTATION, is_true};
use crate::time::Time;

/// One of the types inside [`Object`].
pub trait Typed: Resource + Into<Object> {
    const KIND: Kind;
    fn of(object: &Object) -> Option<&Self>;
    /// Returns a mutable reference, after cloning the object if it is shared.
    fn of_mut(object: &mut Object) -> Option<&mut Self>;
    fn from_object(object: Object) -> Option<Arc<Self>>;
}

macro_rules! define_object {
    ($($module:ident::$kind:ident: $($names:tt),*;)*) => {
        $(pub use crate::kinds::$module::$kind;)*

        /// An object of any kind. It is cheap to clone.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Object { $($kind(Arc<$kind>)),* }

        impl Kind {
            pub fn api(self) -> Api {
                match self { $(Self::$kind => $kind::API),* }
            }

            pub fn schema(self) -> Type {
                match self { $(Self::$kind => $kind::TYPE),* }
            }

            /// Whether the kind is Pod, or creates pods.
            pub fn is_workload(self) -> bool {
                match self { $(Self::$kind => $kind::WORKLOAD.is_some()),* }
            }

            /// Returns each column's name, and whether it is shown only with `-o wide`.
            pub fn columns(self) -> Vec<(&'static str, bool)> {
                match self { $(Self::$kind => $kind::COLUMNS.iter().map(|it| (it.name, it.is_wide)).collect()),* }
            }

            pub fn selectable_fields(self) -> Vec<&'static str> {
                match self { $(Self::$kind => $kind::SELECTABLE_FIELDS.iter().map(|it| it.0).collect()),* }
            }
        }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$kind(_) => Kind::$kind),* }
            }

            pub fn metadata(&self) -> &Metadata {
                match self { $(Self::$kind(it) => &it.metadata),* }
            }

            pub fn metadata_mut(&mut self) -> &mut Metadata {
                match self { $(Self::$kind(it) => &mut Arc::make_mut(it).metadata),* }
            }

            /// Whether any other handle on this object exists.
            pub(crate) fn is_shared(&self) -> bool {
                match self { $(Self::$kind(it) => Arc::strong_count(it) > 1),* }
            }

            /// Deserializes an object that the master itself wrote. Unknown fields are ignored.
            pub fn deserialize<'de, D: serde::Deserializer<'de>>(kind: Kind, from: D) -> Result<Self, D::Error> {
                match kind { $(Kind::$kind => $kind::deserialize(from).map(Self::from)),* }
            }

            pub(crate) fn decode(kind: Kind, value: &Value, findings: &mut Findings) -> Option<Self> {
                match kind { $(Kind::$kind => decode::<$kind>(value, findings).map(Self::from)),* }
            }

            pub fn set_defaults(&mut self) {
                match self { $(Self::$kind(it) => Arc::make_mut(it).set_defaults()),* }
                self.pass_lock_to_template();
            }

            pub(crate) fn validate(&self, findings: &mut Findings) {
                match self { $(Self::$kind(it) => it.validate(findings)),* }
            }

            /// Copies the status from `old`, and refuses changes to immutable fields.
            pub fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
                require_unchanged(self.selector() == old.selector(), "spec.selector", "cannot change")?;
                match (self, old) {
                    $((Self::$kind(new), Self::$kind(old)) => {
                        let new = Arc::make_mut(new);
                        new.copy_status(old);
                        new.prepare_update(old)
                    })*
                    _ => Err(Problem::new("kind", "cannot change")),
                }
            }

            /// Whether both objects have the same spec. Labels and status are not compared.
            pub fn has_spec_of(&self, other: &Self) -> bool {
                match self { $(Self::$kind(it) => $kind::of(other).is_some_and(|other| it.spec() == other.spec())),* }
            }

            pub fn spec_bytes(&self) -> usize {
                match self { $(Self::$kind(it) => drupe_wire::encode(&it.spec()).len()),* }
            }

            /// Returns the part of the object that is written to disk, if any.
            pub fn to_stored(&self) -> Option<Self> {
                let mut stored = match self {
                    $(Self::$kind(it) => match $kind::STORAGE {
                        Storage::Whole => self.clone(),
                        Storage::Part(part) => part(it).into(),
                        Storage::OnlyIf(is_stored) => is_stored(it).then(|| self.clone())?,
                        Storage::Nothing => return None,
                    }),*
                };
                stored.metadata_mut().resource_version = SmolStr::default();
                Some(stored)
            }

            /// Returns the metadata and spec of a pod, or of a workload's pod template.
            pub fn template(&self) -> Option<(&Metadata, &PodSpec)> {
                match self { $(Self::$kind(it) => Some(($kind::WORKLOAD?.template)(it))),* }
            }

            pub fn template_mut(&mut self) -> Option<(&mut Metadata, &mut PodSpec)> {
                match self { $(Self::$kind(it) => Some(($kind::WORKLOAD?.template_mut)(Arc::make_mut(it)))),* }
            }

            /// The selector that a workload's pods must match.
            pub fn selector(&self) -> Option<&LabelSelector> {
                match self { $(Self::$kind(it) => ($kind::WORKLOAD?.selector)(it)),* }
            }

            /// Returns a workload's desired and available numbers of pods.
            pub fn availability(&self) -> Option<[u32; 2]> {
                match self { $(Self::$kind(it) => ($kind::WORKLOAD?.availability)(it)),* }
            }

            /// Returns the object's table row, with one cell for each column.
            pub fn cells(&self, now: Time) -> Vec<String> {
                match self { $(Self::$kind(it) => $kind::COLUMNS.iter().map(|each| (each.cell)(it, now)).collect()),* }
            }

            /// The value of one of the kind's selectable fields.
            pub fn field(&self, path: &str) -> Option<String> {
                match self {
                    $(Self::$kind(it) => {
                        $kind::SELECTABLE_FIELDS.iter().find(|field| field.0 == path).map(|(_, read)| read(it))
                    })*
                }
            }
        }

        impl Serialize for Object {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let (api_version, kind) = (self.kind().api_version(), self.kind().name());
                match self { $(Self::$kind(object) => Tagged { api_version, kind, object }.serialize(to)),* }
            }
        }

        $(
            impl Typed for $kind {
                const KIND: Kind = Kind::$kind;

                fn of(object: &Object) -> Option<&Self> {
                    if let Object::$kind(it) = object { Some(it) } else { None }
                }

                fn of_mut(object: &mut Object) -> Option<&mut Self> {
                    if let Object::$kind(it) = object { Some(Arc::make_mut(it)) } else { None }
                }

                fn from_object(object: Object) -> Option<Arc<Self>> {
                    if let Object::$kind(it) = object { Some(it) } else { None }
                }
            }

            impl From<$kind> for Object {
                fn from(object: $kind) -> Self {
                    Self::$kind(Arc::new(object))
                }
            }
        )*
    };
}
crate::for_each_kind!(define_object);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tagged<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    #[serde(flatten)]
    object: &'a T,
}

impl Kind {
    /// Whether a change of the workload's template starts a rollout.
    pub fn has_revisions(self) -> bool {
        matches!(self, Self::DaemonSet | Self::Deployment | Self::StatefulSet)
    }

    /// Returns the API verbs that the kind supports.
    pub fn verbs(self) -> &'static [&'static str] {
        self.api().verbs
    }

    pub fn is_scalable(self) -> bool {
        self.api().is_scalable
    }

    /// Whether `get all` includes this kind.
    pub fn is_in_all(self) -> bool {
        self.api().is_in_all
    }
}

impl Object {
    pub fn key(&self) -> Key {
        self.metadata().key(self.kind())
    }

    /// Returns the namespace whose administrators manage the object, or an empty string if only
    /// cluster administrators do.
    pub fn home_namespace(&self) -> String {
        match self {
            Self::Grant(grant) => grant.spec.namespace.clone(),
            Self::Credential(credential) => subject_key(&credential.spec.subject).namespace.into(),
            Self::AuditRecord(record) => record.object.namespace.to_string(),
            _ => self.metadata().namespace.to_string(),
        }
    }

    /// The lock's folder needs new containers, so it must be part of the revision.
    fn pass_lock_to_template(&mut self) {
        let (is_wanted, has_revisions) =
            (is_true(&self.metadata().annotations, LOCK_ANNOTATION), self.kind().has_revisions());
        let Some((template, _)) = self.template_mut().filter(|_| has_revisions) else { return };
        template.annotations.retain(|key, value| key != LOCK_ANNOTATION || value != INHERITED);
        if is_wanted {
            template.annotations.entry(LOCK_ANNOTATION.into()).or_insert(INHERITED.into());
        }
    }

    /// Returns the replicas in the spec of a workload that can be scaled.
    pub fn replicas(&self) -> Option<u32> {
        match self {
            Self::Deployment(it) => it.spec.replicas,
            Self::ReplicaSet(it) => it.spec.replicas,
            Self::StatefulSet(it) => it.spec.replicas,
            _ => None,
        }
    }

    pub fn with_replicas(&self, replicas: u32) -> Self {
        let mut scaled = self.clone();
        match &mut scaled {
            Self::Deployment(it) => Arc::make_mut(it).spec.replicas = Some(replicas),
            Self::ReplicaSet(it) => Arc::make_mut(it).spec.replicas = Some(replicas),
            Self::StatefulSet(it) => Arc::make_mut(it).spec.replicas = Some(replicas),
            _ => {}
        }
        scaled
    }

    // These two are not generic, so that they are compiled once, and for speed.

    pub fn to_json_text(&self) -> String {
        serde_json::to_string(self).expect("objects have only text keys")
    }

    /// Like [`Self::deserialize`], for JSON.
    pub fn from_json_text(kind: Kind, text: &str) -> serde_json::Result<Self> {
        Self::deserialize(kind, &mut serde_json::Deserializer::from_str(text))
    }

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("objects have only text keys")
    }
}
