//! PersistentVolume: says where a claim's data is.

use drupe_macros::schema;
use drupe_wire::assignment::PathKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Defaulted;
use crate::hash::short_hash;
use crate::kind::{Key, Kind};
use crate::meta::Metadata;
use crate::pod_spec::affinity::NodeSelector;
use crate::pod_spec::container::Container;
use crate::pod_spec::validate::{mount_path, placement::node_term, volume::nfs};
use crate::pod_spec::volume::{HostPath, Nfs};
use crate::problem::{Findings, Problem};
use crate::quantity::{Quantities, STORAGE};
use crate::resource::{
    Access, Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
};
use crate::schema::string_enums;
use crate::validate::items;

/// The annotation, on a claim and on its volume, that names the node with the data.
pub const NODE_ANNOTATION: &str = "volume.kubernetes.io/selected-node";

/// The storage class that gives a claim a separate volume on each board. Such a claim does not tie
/// a pod to one board.
pub const EACH_BOARD: &str = "each-board";

/// Says where a claim's data is. The master creates one for a claim, unless you have written one.
#[schema(kind, keep_empty)]
pub struct PersistentVolume {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: VolumeSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: VolumeStatus,
}

/// Where a PersistentVolume's data is, and which claims may have it.
#[schema]
pub struct VolumeSpec {
    /// The claim that is bound to the volume, was last bound to it, or for which it is reserved.
    #[field(proto = 4)]
    pub claim_ref: ClaimReference,
    /// Only claims of this class get the volume.
    #[field(proto = 6)]
    pub storage_class_name: String,
    /// For a volume that the master has made, its name on the board.
    pub handle: String,
    /// With `Delete`, a volume that the master has made is erased with its claim. The default is `Retain`.
    #[field(proto = 5)]
    pub persistent_volume_reclaim_policy: Defaulted<ReclaimPolicy>,
    /// The size, as `storage`. A claim that asks for more does not get the volume.
    #[field(proto = 1)]
    pub capacity: Quantities,
    /// The access modes that a claim may ask for.
    #[field(proto = 3)]
    pub access_modes: Vec<AccessMode>,
    /// A folder that exists on the board that `nodeAffinity` selects.
    #[field(proto = [2, 20])]
    pub local: Option<LocalPath>,
    /// A folder on the board that first runs a pod with the volume.
    #[field(proto = [2, 3])]
    pub host_path: Option<HostPath>,
    /// A folder on an NFS server, which pods on several boards can use at once.
    #[field(proto = [2, 5])]
    pub nfs: Option<Nfs>,
    /// Options for an NFS mount. The default version is 4.
    #[field(proto = 7)]
    pub mount_options: Vec<String>,
    /// The boards that can use the volume.
    #[field(proto = 9)]
    pub node_affinity: VolumeAffinity,

    #[field(proto = 8, unsupported = Refuse, default = "Filesystem")]
    volume_mode: String,
    #[field(proto = [2, 22], unsupported = Refuse)]
    csi: Value,
    #[field(proto = [2, 7], unsupported = Refuse)]
    iscsi: Value,
}

/// A folder on a board.
#[schema]
pub struct LocalPath {
    /// An absolute path.
    #[field(proto = 1)]
    pub path: String,
}

/// The boards that can use a volume.
#[schema]
pub struct VolumeAffinity {
    /// The selector that a node must match.
    #[field(proto = 1)]
    pub required: NodeSelector,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ReclaimPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadWriteMany,
    ReadOnlyMany,
}

string_enums!(AccessMode, ReclaimPolicy);

/// Identifies the owner of a PersistentVolume.
#[schema]
pub struct ClaimReference {
    /// The owner's kind, or empty for a claim. A volume that an image declares has no claim, so its
    /// owner is its stack's `DaemonSet`.
    #[field(proto = 1)]
    pub kind: String,
    /// The owner's namespace.
    #[field(proto = 2)]
    pub namespace: String,
    /// The owner's name.
    #[field(proto = 3)]
    pub name: String,
    /// The UID of the owner's namespace, so that a new namespace with the same name cannot get the
    /// data. If empty, no claim can rebind the volume by name.
    #[serde(rename = "namespaceUID")]
    pub namespace_uid: String,

    #[field(proto = 4, unsupported = Ignore)]
    uid: String,
    #[field(proto = 5, unsupported = Ignore)]
    api_version: String,
    #[field(proto = 6, unsupported = Ignore)]
    resource_version: String,
}

/// The state of a PersistentVolume.
#[schema]
pub struct VolumeStatus {
    /// `Available`, `Bound` or `Released`.
    pub phase: String,
    /// Whether a pod has run with the volume. If so, its board must never replace it with an empty
    /// one.
    pub has_data: bool,
}

impl Resource for PersistentVolume {
    const API: Api = Api::cluster(Access::NamespaceAdmins);
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Status", |it, _| phase_text(&it.metadata, &it.status.phase)),
        Column::new("Claim", |it, _| {
            format!("{}/{}", it.spec.claim_ref.namespace, it.spec.claim_ref.name)
                .trim_matches('/')
                .into()
        }),
        Column::new("Node", |it, _| {
            it.node().unwrap_or(if it.is_static() { "" } else { "<all>" }).into()
        }),
        Column::new("StorageClass", |it, _| it.spec.storage_class_name.clone()),
        Column::AGE,
        Column::wide("Reclaim Policy", |it, _| {
            format!("{:?}", *it.spec.persistent_volume_reclaim_policy)
        }),
        Column::wide("Handle", |it, _| it.spec.handle.clone()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        if self.spec.claim_ref.kind == Kind::PersistentVolumeClaim.name() {
            self.spec.claim_ref.kind.clear();
        }
    }

    fn validate(&self, findings: &mut Findings) {
        let spec = &self.spec;
        let sources = [
            spec.local.is_some(),
            spec.host_path.is_some(),
            spec.nfs.is_some(),
            !spec.handle.is_empty(),
        ];
        if sources.into_iter().filter(|is_set| *is_set).count() != 1 {
            findings.refuse(Problem::new("spec", "needs exactly one of local, hostPath and nfs"));
        } else if self.is_static() {
            spec.validate_static(findings);
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        let node = old.metadata.annotations.get_key_value(NODE_ANNOTATION);
        self.metadata.annotations.remove(NODE_ANNOTATION);
        self.metadata.annotations.extend(node.map(|(key, node)| (key.clone(), node.clone())));
        let (new, was) = (&self.spec, &old.spec);
        if !old.is_static() {
            let allowed = VolumeSpec {
                persistent_volume_reclaim_policy: new.persistent_volume_reclaim_policy.clone(),
                ..was.clone()
            };
            return require_unchanged(
                allowed == *new,
                "spec",
                "can change only in its reclaim policy",
            );
        }
        let is_same = (&new.local, &new.host_path, &new.nfs, &new.node_affinity)
            == (&was.local, &was.host_path, &was.nfs, &was.node_affinity);
        require_unchanged(is_same, "spec", "cannot change in its source or its nodeAffinity")
    }
}

impl VolumeSpec {
    fn validate_static(&self, findings: &mut Findings) {
        self.local.iter().for_each(|it| findings.name("spec.local.path", &it.path, mount_path));
        self.host_path
            .iter()
            .for_each(|it| findings.name("spec.hostPath.path", &it.path, mount_path));
        self.nfs.iter().for_each(|it| nfs("spec.nfs", it, findings));
        let terms = &self.node_affinity.required.node_selector_terms;
        for (path, term) in items("spec.nodeAffinity.required.nodeSelectorTerms", terms, findings) {
            node_term(&path, term, findings);
        }
        for (path, option) in items("spec.mountOptions", &self.mount_options, findings) {
            if self.nfs.is_none()
                || option.is_empty()
                || !option.bytes().all(|it| it.is_ascii_graphic())
            {
                findings.refuse(Problem::new(
                    path,
                    "must be an option without spaces, for an NFS volume",
                ));
            }
        }
        let is_folder = |it: &HostPath| {
            matches!(*it.r#type, PathKind::Any | PathKind::Directory | PathKind::DirectoryOrCreate)
        };
        let faults = [
            (!self.capacity.contains_key(STORAGE), "capacity.storage", "is required"),
            (self.access_modes.is_empty(), "accessModes", "is required"),
            (
                self.local.is_some() && terms.is_empty(),
                "nodeAffinity",
                "is required for a local volume",
            ),
            (
                !self.host_path.iter().all(is_folder),
                "hostPath.type",
                "must be Directory or DirectoryOrCreate",
            ),
            (!self.claim_ref.kind.is_empty(), "claimRef.kind", "must be PersistentVolumeClaim"),
            (
                self.storage_class_name == EACH_BOARD,
                "storageClassName",
                "is only for volumes that the master makes",
            ),
            (
                *self.persistent_volume_reclaim_policy == ReclaimPolicy::Delete,
                "persistentVolumeReclaimPolicy",
                "must be Retain, because Drupe erases only the volumes that it has made",
            ),
        ];
        for (_, field, cause) in faults.into_iter().filter(|(applies, ..)| *applies) {
            findings.refuse(Problem::new(format!("spec.{field}"), cause));
        }
    }
}

impl PersistentVolume {
    /// Whether an administrator wrote the volume, for a folder that Drupe does not manage.
    pub fn is_static(&self) -> bool {
        self.spec.handle.is_empty()
    }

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
