//! Uploading the files of an upgrade.

use serde::{Deserialize, Serialize};

pub const PATH: &str = "/apis/drupe.io/v1/releases";

pub const UPLOAD_BYTES: usize = 1024 * 1024;

/// How much of a release file the master has received.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UploadProgress {
    pub bytes: u64,
    pub is_whole: bool,
}
