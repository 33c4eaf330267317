//! What every kind must say about itself. Nothing has a default, so a kind that leaves a part out does not compile.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::identity::Role;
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
    /// Set for a pod, and for a kind that makes pods. Admission then checks its pods' privileges.
    const WORKLOAD: Option<Workload<Self>>;
    /// The columns of `get`. The wide ones come last.
    const COLUMNS: &[Column<Self>];
    /// The fields that a field selector can test, besides those of the metadata.
    const SELECTABLE_FIELDS: &[SelectableField<Self>];

    /// The part that users write. A change of it raises the generation, and its size counts against
    /// the namespace's limit.
    fn spec(&self) -> impl PartialEq + Serialize;

    /// Fills in what Kubernetes fills in, so that clients and controllers find those fields set.
    fn set_defaults(&mut self);

    /// Checks the object by itself. Rules that involve other objects belong to admission.
    fn validate(&self, findings: &mut Findings);

    /// Refuses a change to a field that cannot change. `self` has the status of `old` by now.
    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem>;
}

/// What `#[schema(kind)]` derives from the struct's fields.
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
    /// Whether it has the `scale` subresource.
    pub is_scalable: bool,
    /// Whether `get all` shows it.
    pub is_in_all: bool,
}

pub const READ_ONLY: &[&str] = &["get", "list", "watch"];
pub const READ_WRITE: &[&str] = &["create", "delete", "get", "list", "patch", "update", "watch"];

impl Api {
    /// The usual choices for a kind that viewers read and deployers write.
    pub const NAMESPACED: Self = Self {
        verbs: READ_WRITE,
        names: Names::DnsName,
        access: Access::Namespaced { read: Role::Viewer, write: Role::Deployer },
        is_scalable: false,
        is_in_all: false,
    };

    /// The usual choices for a kind that belongs to no namespace.
    pub const fn cluster(access: Access) -> Self {
        Self { access, ..Self::NAMESPACED }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Names {
    /// Up to 63 characters, with no dots.
    DnsLabel,
    DnsName,
    /// The master chooses the name.
    Generated,
}

/// Who may read and write a kind. The cluster's administrators may always do both.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// The roles that are needed in the object's namespace.
    Namespaced { read: Role, write: Role },
    /// Anyone who has a grant may read it.
    Public,
    /// The object is a namespace, which its viewers may read.
    OwnNamespace,
    /// Anyone who has a grant may list it, and sees the objects about the namespaces that they administer.
    NamespaceAdmins,
    /// Its subject may read it, and the administrators of its namespace may read and write it.
    Delegated,
    /// Nobody else may even list it.
    ClusterAdmins,
}

/// What of an object is written to disk. Boards and controllers supply the rest again after a restart.
pub enum Storage<T> {
    Whole,
    Part(fn(&T) -> T),
    Nothing,
}

/// How to find a workload's pods.
pub struct Workload<T> {
    /// The pod itself, or the template of the pods.
    pub template: fn(&T) -> (&Metadata, &PodSpec),
    pub template_mut: fn(&mut T) -> (&mut Metadata, &mut PodSpec),
    /// The selector that its pods must match.
    pub selector: fn(&T) -> Option<&LabelSelector>,
    /// How many pods it wants and how many are available, if `drupe status` should show that.
    pub availability: fn(&T) -> Option<[u32; 2]>,
}

/// A field's path, and the function that reads it.
pub type SelectableField<T> = (&'static str, fn(&T) -> String);

pub struct Column<T> {
    pub name: &'static str,
    /// Whether it shows only with `-o wide`.
    pub is_wide: bool,
    /// It is given the current time, for ages.
    pub cell: fn(&T, Time) -> String,
}

impl<T: Parts> Column<T> {
    pub const NAME: Self = Self::new("Name", |it, _| it.metadata().name.clone());
    pub const AGE: Self = Self::new("Age", |it, now| age(it.metadata().creation_timestamp, now));

    pub const fn new(name: &'static str, cell: fn(&T, Time) -> String) -> Self {
        Self { name, is_wide: false, cell }
    }

    pub const fn wide(name: &'static str, cell: fn(&T, Time) -> String) -> Self {
        Self { name, is_wide: true, cell }
    }
}

/// The text of a cell that has several values.
pub(crate) fn comma_list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

/// The text of a cell whose value is an enum, or is unset.
pub(crate) fn variant_name(value: Option<impl std::fmt::Debug>) -> String {
    value.map(|value| format!("{value:?}")).unwrap_or_default()
}

/// For [`Resource::prepare_update`].
pub(crate) fn require_unchanged(is_same: bool, path: &str, cause: &str) -> Result<(), Problem> {
    if is_same { Ok(()) } else { Err(Problem::new(path, cause)) }
}
