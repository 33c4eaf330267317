//! What a pod can mount.

use drupe_wire::assignment::PathKind;
use drupe_wire::records;
use serde::{Deserialize, Serialize};

use crate::pod::{Container, ResourceRequirements};
use crate::quantity::Quantity;
use crate::{Kind, PersistentVolume, PersistentVolumeClaim};

/// On a claim and on its volume: the node that has its data.
pub const NODE_ANNOTATION: &str = "volume.kubernetes.io/selected-node";
/// A claim of this class is a volume of its own on each board, and ties no pod to one.
pub const EACH_BOARD: &str = "each-board";

records! {
    pub struct VolumeMount {
        pub name: String,
        pub mount_path: String,
        pub sub_path: String,
        pub read_only: bool,
        pub mount_propagation: Propagation,
    }

    /// Exactly one source is set.
    pub struct Volume {
        pub name: String,
        pub host_path: Option<HostPath>,
        pub empty_dir: Option<EmptyDir>,
        pub config_map: Option<FileSource>,
        pub secret: Option<FileSource>,
        pub persistent_volume_claim: Option<ClaimSource>,
    }

    pub struct HostPath {
        pub path: String,
        pub r#type: PathKind,
    }

    pub struct EmptyDir {
        pub medium: Medium,
        pub size_limit: Option<Quantity>,
    }

    /// A ConfigMap is named by the first field, and a Secret by the second.
    pub struct FileSource {
        pub name: String,
        pub secret_name: String,
        /// Empty means every key, under its own name.
        pub items: Vec<KeyToPath>,
        pub default_mode: Option<u32>,
        pub optional: bool,
    }

    pub struct KeyToPath {
        pub key: String,
        pub path: String,
        pub mode: Option<u32>,
    }

    pub struct ClaimSource {
        pub claim_name: String,
        pub read_only: bool,
    }

    pub struct ClaimSpec {
        pub access_modes: Vec<AccessMode>,
        pub resources: ResourceRequirements,
        pub storage_class_name: String,
/// A PersistentVolume whose data it is to have.
pub volume_name: String,
}

    pub struct ClaimStatus {
        /// `Pending` until a pod has used it, and then `Bound`.
        pub phase: String,
        /// These three repeat what its PersistentVolume says, for the pods.
        pub volume_name: String,
        pub handle: String,
        pub has_data: bool,
    }

    /// Where a claim's data is. It outlives the claim.
    pub struct VolumeSpec {
        pub claim_ref: ClaimReference,
        pub storage_class_name: String,
        /// Its name on the board.
        pub handle: String,
    }

    /// The claim that has it, or last had it.
    pub struct ClaimReference {
        /// Empty for a claim. A volume that an image declares has no claim, and names its stack's `DaemonSet`.
        pub kind: String,
        pub namespace: String,
        pub name: String,
        /// A later namespace of the same name has no right to it. Empty if no claim is to get it back by name.
        #[serde(rename = "namespaceUID")]
        pub namespace_uid: String,
    }

    pub struct VolumeStatus {
        /// `Bound` or `Released`.
        pub phase: String,
        /// A pod has run with it, so its board must have it.
        pub has_data: bool,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Propagation {
    #[default]
    None,
    HostToContainer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Medium {
    #[default]
    #[serde(rename = "")]
    Disk,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadWriteMany,
    ReadOnlyMany,
}

impl Volume {
    pub fn is_in_memory(&self) -> bool {
        self.empty_dir.as_ref().is_some_and(|dir| dir.medium == Medium::Memory)
    }

    /// The ConfigMap or the Secret, with its name.
    pub fn files(&self) -> Option<(Kind, &str, &FileSource)> {
        let (kind, source) = crate::environment::either(&self.config_map, &self.secret)?;
        Some((kind, if kind == Kind::Secret { &source.secret_name } else { &source.name }, source))
    }
}

/// A claim's usual name on a board. The uid is its namespace's, so that a later one of the same name finds nothing.
pub fn handle(namespace: &str, claim: &str, uid: Option<&str>) -> String {
    format!("{namespace}_{claim}_{}", crate::lower::short_hash(&uid))
}

/// The name of the PersistentVolume with this handle.
pub fn name_for(handle: &str) -> String {
    format!("pv-{}", hex::encode(&drupe_wire::sha256(handle.as_bytes())[..8]))
}

/// What the volumes that a service's image declares are named after, as if it were a claim's name.
pub fn image_claims(stack: &str, service: &Container) -> String {
    format!("{stack}_{}", service.name)
}

impl PersistentVolume {
    /// Absent if any board may have some of its data.
    pub fn node(&self) -> Option<&str> {
        let node = self.metadata.annotations.get(NODE_ANNOTATION);
        node.filter(|_| self.spec.storage_class_name != EACH_BOARD).map(String::as_str)
    }
}

impl PersistentVolumeClaim {
    pub fn is_on_each_board(&self) -> bool {
        self.spec.storage_class_name == EACH_BOARD
    }

    pub fn node(&self) -> Option<&str> {
        self.metadata
            .annotations
            .get(NODE_ANNOTATION)
            .filter(|_| !self.is_on_each_board())
            .map(String::as_str)
    }
}
