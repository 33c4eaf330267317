//! PersistentVolume: records where a claim's data is.

use drupe_macros::schema;
use serde::Serialize;

use crate::hash::short_hash;
use crate::kind::{Key, Kind};
use crate::meta::Metadata;
use crate::pod_spec::container::Container;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};

/// On a claim and on its volume: the node that has its data.
pub const NODE_ANNOTATION: &str = "volume.kubernetes.io/selected-node";

/// A claim of this class is a volume of its own on each board, and ties no pod to one.
pub const EACH_BOARD: &str = "each-board";

/// Records where a claim's data is. The master creates it, and it outlives the claim.
#[schema(kind, keep_empty)]
pub struct PersistentVolume {
    /// The object's name and labels.
    pub metadata: Metadata,
    /// What is wanted.
    pub spec: VolumeSpec,
    /// What the master observes. Users cannot write it.
    pub status: VolumeStatus,
}

/// Whose data a PersistentVolume holds, and under what name.
#[schema]
pub struct VolumeSpec {
    /// The claim that has the volume, or that last had it.
    pub claim_ref: ClaimReference,
    /// The claim's class.
    pub storage_class_name: String,
    /// The volume's name on the board.
    pub handle: String,
}

/// Names the holder of a PersistentVolume.
#[schema]
pub struct ClaimReference {
    /// Empty for a claim. A volume that an image declares has no claim, and names its stack's `DaemonSet`.
    pub kind: String,
    /// The holder's namespace.
    pub namespace: String,
    /// The holder's name.
    pub name: String,
    /// Keeps a later namespace with the same name from getting the data. Empty if no claim may get it back by name.
    #[serde(rename = "namespaceUID")]
    pub namespace_uid: String,
}

/// The state of a PersistentVolume.
#[schema]
pub struct VolumeStatus {
    /// `Bound` or `Released`.
    pub phase: String,
    /// A pod has run with the volume, so its board must never replace it with an empty one.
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
    /// The node that has the data. It is `None` if any board may have some.
    pub fn node(&self) -> Option<&str> {
        let node = self.metadata.annotations.get(NODE_ANNOTATION);
        node.filter(|_| self.spec.storage_class_name != EACH_BOARD).map(String::as_str)
    }
}

/// The name of a claim's volume on a board. `uid` is usually the namespace's, so that a later
/// namespace with the same name does not find the data.
pub fn handle(namespace: &str, claim: &str, uid: Option<&str>) -> String {
    format!("{namespace}_{claim}_{}", short_hash(&uid))
}

/// The name of the PersistentVolume with this handle.
pub fn name_for(handle: &str) -> String {
    format!("pv-{}", hex::encode(&drupe_wire::sha256(handle.as_bytes())[..8]))
}

/// The volumes that a Compose service's image declares are named as if they belonged to a claim with this name.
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
