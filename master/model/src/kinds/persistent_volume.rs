//! PersistentVolume: records where a claim's data is.

use drupe_macros::schema;
use serde::Serialize;

use crate::hash::short_hash;
use crate::kind::{Key, Kind};
use crate::meta::Metadata;
use crate::pod_spec::container::Container;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};

/// The annotation, on a claim and on its volume, that names the node with the data.
pub const NODE_ANNOTATION: &str = "volume.kubernetes.io/selected-node";

/// The storage class that gives a claim a separate volume on each board. Such a claim does not tie
/// a pod to one board.
pub const EACH_BOARD: &str = "each-board";

/// Records where a claim's data is. The master creates it, and it outlives the claim.
#[schema(kind, keep_empty)]
pub struct PersistentVolume {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The desired state.
    pub spec: VolumeSpec,
    /// The observed state. Only the master writes it.
    pub status: VolumeStatus,
}

/// The claim that a PersistentVolume belongs to, and the volume's name on the board.
#[schema]
pub struct VolumeSpec {
    /// The claim that is bound to the volume, or that was last bound to it.
    pub claim_ref: ClaimReference,
    /// The claim's storage class.
    pub storage_class_name: String,
    /// The volume's name on the board.
    pub handle: String,
}

/// Identifies the owner of a PersistentVolume.
#[schema]
pub struct ClaimReference {
    /// The owner's kind, or empty for a claim. A volume that an image declares has no claim, so its
    /// owner is its stack's `DaemonSet`.
    pub kind: String,
    /// The owner's namespace.
    pub namespace: String,
    /// The owner's name.
    pub name: String,
    /// The UID of the owner's namespace, so that a new namespace with the same name cannot get the
    /// data. If empty, no claim can rebind the volume by name.
    #[serde(rename = "namespaceUID")]
    pub namespace_uid: String,
}

/// The state of a PersistentVolume.
#[schema]
pub struct VolumeStatus {
    /// `Bound` or `Released`.
    pub phase: String,
    /// Whether a pod has run with the volume. If so, its board must never replace it with an empty
    /// one.
    pub has_data: bool,
}

impl Resource for PersistentVolume {
    const API: Api =
        Api { verbs: &["delete", "get", "list", "watch"], ..Api::cluster(Access::NamespaceAdmins) };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Status", |it, _| phase_text(&it.metadata, &it.status.phase)),
        Column::new("Claim", |it, _| {
            format!("{}/{}", it.spec.claim_ref.namespace, it.spec.claim_ref.name)
        }),
        Column::new("Node", |it, _| it.node().unwrap_or("<all>").into()),
        Column::new("StorageClass", |it, _| it.spec.storage_class_name.clone()),
        Column::AGE,
        Column::wide("Handle", |it, _| it.spec.handle.clone()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, _: &mut Findings) {}

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl PersistentVolume {
    /// Returns the node that has the data, or `None` if any board may have some.
    pub fn node(&self) -> Option<&str> {
        let node = self.metadata.annotations.get(NODE_ANNOTATION);
        node.filter(|_| self.spec.storage_class_name != EACH_BOARD).map(String::as_str)
    }
}

/// Returns the name of a claim's volume on a board. `uid` is usually the namespace's UID, so that a
/// new namespace with the same name does not find the data.
pub fn handle(namespace: &str, claim: &str, uid: Option<&str>) -> String {
    format!("{namespace}_{claim}_{}", short_hash(&uid))
}

/// The name of the PersistentVolume with this handle.
pub fn name_for(handle: &str) -> String {
    format!("pv-{}", hex::encode(&drupe_wire::sha256(handle.as_bytes())[..8]))
}

/// Returns the claim name used for naming the volumes that a Compose service's image declares. No
/// such claim exists.
pub fn image_claims(stack: &str, service: &Container) -> String {
    format!("{stack}_{}", service.name)
}

pub(super) fn phase_text(metadata: &Metadata, phase: &str) -> String {
    if metadata.is_deleted() { "Terminating" } else { phase }.into()
}

impl ClaimReference {
    pub fn key(&self) -> Key {
        let kind = Kind::from_name(&self.kind).unwrap_or(Kind::PersistentVolumeClaim);
        Key::new(kind, &self.namespace, &self.name)
    }
}
