//! The trait that every kind implements. It has no defaults, so a kind that omits an item does not
//! compile.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::identity::GrantRole;
use crate::meta::Metadata;
use crate::pod_spec::PodSpec;
use crate::problem::{Findings, Problem};
use crate::schema::Schema;
use crate::selector::LabelSelector;
use crate::time::{Time, age};

pub trait Resource:
    Parts + Schema + Clone + PartialEq + Serialize + DeserializeOwned + 'static
{
    const API: Api;
    const STORAGE: Storage<Self>;
    /// Set for Pod and for kinds that create pods. Admission uses it to check the pods' privileges.
    const WORKLOAD: Option<Workload<Self>>;
    /// The columns of `get`. The wide ones come last.
    const COLUMNS: &[Column<Self>];
    /// The fields that a field selector can test, besides those of the metadata.
    const SELECTABLE_FIELDS: &[SelectableField<Self>];

    /// Returns the part that users write. Changing it increments the generation, and its size
    /// counts toward the namespace's limit.
    fn spec(&self) -> impl PartialEq + Serialize;

    /// Sets the same defaults as Kubernetes, so that clients and controllers can rely on those
    /// fields.
    fn set_defaults(&mut self);

    /// Checks the object by itself. Rules that involve other objects belong to admission.
    fn validate(&self, findings: &mut Findings);

    /// Refuses changes to immutable fields. The status has already been copied from `old`.
    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem>;
}

/// The accessors that `#[schema(kind)]` generates from the struct's fields.
pub trait Parts {
    fn metadata(&self) -> &Metadata;
    fn copy_status(&mut self, from: &Self);
}

/// How the API serves a kind.
#[derive(Clone, Copy)]
pub struct Api {
    pub verbs: &'static [&'static str],
    pub names: Names,
    pub access: Access,
    /// Whether the kind has the `scale` subresource.
    pub is_scalable: bool,
    /// Whether `get all` includes the kind.
    pub is_in_all: bool,
}

pub const READ_ONLY: &[&str] = &["get", "list", "watch"];
pub const READ_WRITE: &[&str] = &["create", "delete", "get", "list", "patch", "update", "watch"];

impl Api {
    /// The defaults for a namespaced kind that viewers can read and deployers can write.
    pub const NAMESPACED: Self = Self {
        verbs: READ_WRITE,
        names: Names::DnsName,
        access: Access::Namespaced { read: GrantRole::Viewer, write: GrantRole::Deployer },
        is_scalable: false,
        is_in_all: false,
    };

    /// The defaults for a cluster-scoped kind.
    pub const fn cluster(access: Access) -> Self {
        Self { access, ..Self::NAMESPACED }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Names {
    /// Up to 63 characters, with no dots.
    DnsLabel,
    DnsName,
    /// The name may also have capitals and colons, as in `system:discovery`.
    Rbac,
    /// The master chooses the name.
    Generated,
}

/// Which grants allow reading and writing a kind. The built-in roles' rules follow from this.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The roles that are needed in the object's namespace.
    Namespaced { read: GrantRole, write: GrantRole },
    /// Its namespace's viewers may read it, and only cluster administrators may write it.
    Imposed,
    /// Anyone who has a grant may read it.
    Public,
    /// The object is a namespace, which its viewers may read.
    OwnNamespace,
    /// Anyone who has a grant may list it, but sees only the objects that concern the namespaces
    /// they administer.
    NamespaceAdmins,
    /// Its subject may read it, and the administrators of its namespace may read and write it.
    Delegated,
    /// Only cluster administrators have access, even to list it.
    ClusterAdmins,
}

/// Which part of an object is written to disk. After a restart, boards and controllers rebuild the
/// rest.
pub enum Storage<T> {
    Whole,
    Part(fn(&T) -> T),
    /// The whole object, if the function says so, and otherwise nothing.
    OnlyIf(fn(&T) -> bool),
    Nothing,
}

/// Accessors for the fields that all workloads have.
pub struct Workload<T> {
    /// The pod itself, or the template of the pods.
    pub template: fn(&T) -> (&Metadata, &PodSpec),
    pub template_mut: fn(&mut T) -> (&mut Metadata, &mut PodSpec),
    /// The selector that its pods must match.
    pub selector: fn(&T) -> Option<&LabelSelector>,
    /// Returns the desired and available numbers of pods, if `drupe status` should show them.
    pub availability: fn(&T) -> Option<[u32; 2]>,
}

/// A field's path, and the function that reads it.
pub type SelectableField<T> = (&'static str, fn(&T) -> String);

pub struct Column<T> {
    pub name: &'static str,
    /// Whether the column is shown only with `-o wide`.
    pub is_wide: bool,
    /// Formats a cell. The time is the current time, for computing ages.
    pub cell: fn(&T, Time) -> String,
}

impl<T: Parts> Column<T> {
    pub const NAME: Self = Self::new("Name", |it, _| it.metadata().name.to_string());
    pub const AGE: Self = Self::new("Age", |it, now| age(it.metadata().creation_timestamp, now));

    pub const fn new(name: &'static str, cell: fn(&T, Time) -> String) -> Self {
        Self { name, is_wide: false, cell }
    }

    pub const fn wide(name: &'static str, cell: fn(&T, Time) -> String) -> Self {
        Self { name, is_wide: true, cell }
    }
}

/// Formats a cell that has several values.
pub(crate) fn comma_list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

/// Formats a cell that holds an optional enum.
pub(crate) fn variant_name(value: Option<impl std::fmt::Debug>) -> String {
    value.map(|value| format!("{value:?}")).unwrap_or_default()
}

/// Returns an error unless `is_same`. This is a helper for [`Resource::prepare_update`].
pub(crate) fn require_unchanged(is_same: bool, path: &str, cause: &str) -> Result<(), Problem> {
    if is_same { Ok(()) } else { Err(Problem::new(path, cause)) }
}
