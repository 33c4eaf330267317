//! Roles, planes and collections, each expressed as a node affinity that Drupe enforces.
//!
//! A pod's own affinity applies only during scheduling. These rules also evict a running pod when
//! its node stops matching.

use drupe_wire::Labels;

use crate::collection;
use crate::node_labels::{COLLECTION_LABEL, PUBLIC_LABEL};
use crate::pod_spec::affinity::NodeTerm;
use crate::problem::quote;
use crate::selector::{Operator, Requirement};

pub const ROLES_ANNOTATION: &str = "drupe.io/roles";
pub const PLANE_ANNOTATION: &str = "drupe.io/plane";
/// Lists the collections where a workload's author may schedule pods. The master sets it unless the
/// author is an administrator.
pub const COLLECTIONS_ANNOTATION: &str = "drupe.io/collections";
pub const MAX_COLLECTIONS: usize = 32;

/// Each plane's name, and the label that makes a board eligible for it.
pub const PLANES: [(&str, &str); 3] =
    [("control", "controlPlane"), ("data", "dataPlane"), ("router", "routerMesh")];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EnforcedAffinity {
    Private,
    Public,
    /// A plane, identified by its node label.
    Plane(&'static str),
    Collections(Vec<String>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Roles {
    pub private: bool,
    pub public: bool,
}

impl Roles {
    pub fn of(annotations: &Labels) -> Result<Self, String> {
        let mut roles = Self::default();
        for role in annotations.get(ROLES_ANNOTATION).map_or("*", String::as_str).split(',') {
            match role.trim() {
                "*" => roles.private = true,
                "slave_public" | "public" => roles.public = true,
                other => return Err(format!("has the unknown role {}", quote(other))),
            }
        }
        Ok(roles)
    }
}

/// Returns the node label of the plane that the annotations name.
pub fn plane(annotations: &Labels) -> Result<&'static str, String> {
    let name = annotations.get(PLANE_ANNOTATION).map_or("data", String::as_str);
    let found = PLANES.iter().find(|(plane, _)| *plane == name);
    found
        .map(|(_, label)| *label)
        .ok_or_else(|| format!("is {}, which is not a plane", quote(name)))
}

impl EnforcedAffinity {
    /// Returns the enforced affinities of a pod with these annotations.
    pub fn all(annotations: &Labels, has_planes: bool) -> impl Iterator<Item = Self> {
        let role = match Roles::of(annotations).unwrap_or_default() {
            Roles { public: false, .. } => Some(Self::Private),
            Roles { private: false, .. } => Some(Self::Public),
            _ => None,
        };
        let plane = plane(annotations).ok().filter(|_| has_planes).map(Self::Plane);
        let collections = annotations.get(COLLECTIONS_ANNOTATION).map(|list| {
            Self::Collections(list.split(',').filter(|p| !p.is_empty()).map(Into::into).collect())
        });
        [role, plane, collections].into_iter().flatten()
    }

    /// Returns the node selector terms. A node must match at least one.
    pub fn terms(&self) -> Vec<NodeTerm> {
        let one = |key, operator, values: &[&str]| {
            NodeTerm::of([Requirement::new(key, operator, values.iter().copied())])
        };
        match self {
            Self::Private => vec![one(PUBLIC_LABEL, Operator::DoesNotExist, &[])],
            Self::Public => vec![one(PUBLIC_LABEL, Operator::Exists, &[])],
            Self::Plane(label) => {
                let in_no_plane = (PLANES.iter())
                    .map(|(_, other)| Requirement::new(other, Operator::NotIn, ["true"]))
                    .chain([Requirement::new(label, Operator::NotIn, ["false"])]);
                vec![one(label, Operator::In, &["true"]), NodeTerm::of(in_no_plane)]
            }
            Self::Collections(paths) => (paths.iter())
                .flat_map(|path| {
                    let label = collection::label_value(path);
                    let below = if label.is_empty() { "*".into() } else { format!("{label}.*") };
                    let unlabelled = collection::contains(path, collection::DEFAULT)
                        .then(|| one(COLLECTION_LABEL, Operator::DoesNotExist, &[]));
                    unlabelled.into_iter().chain([one(
                        COLLECTION_LABEL,
                        Operator::Like,
                        &[&label, &below],
                    )])
                })
                .collect(),
        }
    }
}
