//! Volumes and volume mounts.

use drupe_macros::schema;
use drupe_wire::assignment::PathKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::defaulted::Defaulted;
use crate::kind::Kind;
use crate::pod_spec::environment::either;
use crate::pod_spec::projection::{DownwardApi, KeyToPath, Projected, Projection};
use crate::quantity::Quantity;
use crate::schema::string_enums;

/// Where one of the pod's volumes appears in a container.
#[schema(hash_order = "name mountPath subPath readOnly mountPropagation")]
pub struct VolumeMount {
    /// The volume's name.
    #[field(proto = 1)]
    pub name: String,
    /// The path in the container.
    #[field(proto = 3)]
    pub mount_path: String,
    /// Mount only this path within the volume.
    #[field(proto = 4)]
    pub sub_path: String,
    /// Mount the volume read-only.
    #[field(proto = 2)]
    pub read_only: bool,
    /// With `HostToContainer`, the container also sees what the board later mounts under a host
    /// path.
    #[field(proto = 5)]
    pub mount_propagation: Defaulted<Propagation>,
    /// Like `subPath`, but `$(NAME)` expands to the value of one of the container's variables.
    #[field(proto = 6)]
    pub sub_path_expr: String,

    #[field(proto = 7, unsupported = Refuse, default = "Disabled")]
    recursive_read_only: String,
}

/// Something that a pod's containers can mount. Exactly one source is set.
#[schema(hash_order = "name hostPath emptyDir configMap secret persistentVolumeClaim")]
pub struct Volume {
    /// The volume's name, which must be unique within the pod.
    #[field(proto = 1)]
    pub name: String,
    /// A path on the board.
    #[field(proto = [2, 1])]
    pub host_path: Option<HostPath>,
    /// A folder that starts empty, and is deleted with the pod.
    #[field(proto = [2, 2])]
    pub empty_dir: Option<EmptyDir>,
    /// A ConfigMap's keys, as files.
    #[field(proto = [2, 19], local_reference)]
    pub config_map: Option<FileSource>,
    /// A Secret's keys, as files.
    #[field(proto = [2, 6])]
    pub secret: Option<FileSource>,
    /// A claim, for data that outlives the pod.
    #[field(proto = [2, 10])]
    pub persistent_volume_claim: Option<ClaimSource>,
    /// Files from several sources.
    #[field(proto = [2, 26])]
    pub projected: Option<Projected>,
    /// Files that describe the pod.
    #[field(proto = [2, 16])]
    #[serde(rename = "downwardAPI")]
    pub downward_api: Option<DownwardApi>,
    /// A folder on an NFS server.
    #[field(proto = [2, 7])]
    pub nfs: Option<Nfs>,

    #[field(proto = [2, 29], unsupported = Refuse)]
    ephemeral: Value,
    #[field(proto = [2, 30], unsupported = Refuse)]
    image: Value,
    #[field(proto = [2, 28], unsupported = Refuse)]
    csi: Value,
    #[field(proto = [2, 8], unsupported = Refuse)]
    iscsi: Value,
}

/// A path on the board.
#[schema(hash_order = "path type")]
pub struct HostPath {
    /// An absolute path.
    #[field(proto = 1)]
    pub path: String,
    /// The type of file that must exist at the path. If this is empty, a missing path is created as
    /// a folder.
    #[field(proto = 2)]
    pub r#type: Defaulted<PathKind>,
}

/// A folder on an NFS server.
#[schema(hash_order = "server path readOnly")]
pub struct Nfs {
    /// The server's name or address.
    #[field(proto = 1)]
    pub server: String,
    /// The path that the server exports.
    #[field(proto = 2)]
    pub path: String,
    /// Make every mount of the volume read-only.
    #[field(proto = 3)]
    pub read_only: bool,
}

/// A folder that lasts as long as its pod.
#[schema(hash_order = "medium sizeLimit")]
pub struct EmptyDir {
    /// The storage medium. `Memory` keeps the folder in RAM.
    #[field(proto = 1)]
    pub medium: Medium,
    /// The maximum size. A pod whose folder on the disk grows past it is evicted.
    #[field(proto = 2)]
    pub size_limit: Option<Quantity>,
}

/// The keys of a ConfigMap or a Secret, as files.
#[schema(hash_order = "name secretName items defaultMode optional")]
pub struct FileSource {
    /// The ConfigMap's name.
    pub name: String,
    /// The Secret's name.
    #[field(proto = 1)]
    pub secret_name: String,
    /// The keys to use. Empty means every key, under its own name.
    #[field(proto = 2)]
    pub items: Vec<KeyToPath>,
    /// The files' permissions. The default is 0644.
    #[field(proto = 3)]
    pub default_mode: Option<u32>,
    /// Start the pod even if the object or a key is missing.
    #[field(proto = 4)]
    pub optional: Defaulted<bool>,
}

/// Names a PersistentVolumeClaim in the pod's namespace.
#[schema(hash_order = "claimName readOnly")]
pub struct ClaimSource {
    /// The claim's name.
    #[field(proto = 1)]
    pub claim_name: String,
    /// Make every mount of the claim read-only.
    #[field(proto = 2)]
    pub read_only: bool,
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

string_enums!(Propagation, Medium);

impl Volume {
    pub fn is_in_memory(&self) -> bool {
        self.empty_dir.as_ref().is_some_and(|dir| dir.medium == Medium::Memory)
    }

    /// Returns the ConfigMaps and Secrets that the volume has files from.
    pub fn references(&self) -> impl Iterator<Item = (Kind, &str)> {
        let projected =
            self.projected.iter().flat_map(|it| &it.sources).filter_map(Projection::keys);
        let own = self.files().map(|(kind, name, _)| (kind, name));
        projected.map(|(kind, keys)| (kind, &*keys.name)).chain(own)
    }

    /// Returns the kind, name and options of the ConfigMap or Secret that the volume mounts.
    pub fn files(&self) -> Option<(Kind, &str, &FileSource)> {
        let (kind, source) = either(&self.config_map, &self.secret)?;
        Some((kind, if kind == Kind::Secret { &source.secret_name } else { &source.name }, source))
    }
}
