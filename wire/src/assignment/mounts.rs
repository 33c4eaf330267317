//! What a container mounts.

use drupe_macros::record;
use serde::{Deserialize, Serialize};

#[record(hash_order = "hostPath path readOnly kind volume followsHost source copyFrom")]
pub struct Mount {
    pub host_path: String,
    pub path: String,
    pub read_only: bool,
    pub kind: PathKind,
    /// The volume to mount, instead of `host_path`.
    pub volume: Option<Volume>,
    /// Whether later mounts under the host path also appear in the container, as with
    /// `mountPropagation: HostToContainer`.
    pub follows_host: bool,
    /// What to mount instead of `volume`. If `volume` already has data, the board first moves
    /// that data here.
    pub source: Option<Source>,
    /// A folder or a file, named as in [`Volume::Folder`], that is copied into the source
    /// whenever it changes.
    pub copy_from: String,
}

/// A volume that several mounts can share, or a sub-path of such a volume.
#[record(hash_order = "volume subPath hasCopies")]
pub struct Source {
    pub volume: Option<Volume>,
    pub sub_path: String,
    /// Whether the board keeps copies of the files of `copy_from` here. It removes the copy of
    /// a file that is gone.
    pub has_copies: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Volume {
    /// One of the pod's folders, by its name, or a path in that folder.
    Folder(String),
    /// A folder that starts empty and is removed with the pod, as an `emptyDir` is.
    Scratch(String),
    /// A tmpfs for one container, with a size limit in bytes. Zero means no limit.
    Memory(u64),
    /// A named tmpfs that lasts as long as the pod, with a size limit as above. It appears only in
    /// a [`Source`].
    SharedMemory(String, u64),
    /// A volume claim, whose data outlives the pod.
    Claim(String),
    /// The mount's `host_path`, as a volume: no symlink may lead a sub-path out of it.
    #[serde(rename_all = "camelCase")]
    Directory {
        follows_fs_group: bool,
    },
    Nfs(Nfs),
}

#[record(hash_order = "device options")]
pub struct Nfs {
    /// The server and the path, as in `nas:/export`.
    pub device: String,
    /// The options for `mount`, with commas between them.
    pub options: String,
}

/// The type that a host path must have before a container may mount it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PathKind {
    /// Any type is accepted. If the path does not exist, a directory is created.
    #[default]
    #[serde(rename = "")]
    Any,
    Directory,
    DirectoryOrCreate,
    File,
    FileOrCreate,
    Socket,
    CharDevice,
    BlockDevice,
}
