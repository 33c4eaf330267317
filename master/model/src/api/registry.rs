//! The master's image registry, and the files that masters copy from their leader.

use serde::{Deserialize, Serialize};

/// The root of the OCI distribution API.
pub const PATH: &str = "/v2";
/// A manifest that is put with this in its query is of an image that `drupe apply` has built.
pub const BUILT_QUERY: &str = "built";
pub const FILES_PATH: &str = "/apis/drupe.io/v1/files";

/// The files that every master keeps: those of pushed images, and those of upgrades.
#[derive(Default, Serialize, Deserialize)]
pub struct FileList {
    /// A follower sends this back once it has all the files.
    pub generation: u64,
    pub files: Vec<SharedFile>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SharedFile {
    pub sha256: String,
    pub is_release: bool,
    /// Its size, or `None` if the leader lacks it.
    pub bytes: Option<u64>,
}
