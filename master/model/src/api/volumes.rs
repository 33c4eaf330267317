//! The answer to `GET /api/v1/nodes/NAME/volumes`.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct VolumeSizes {
    pub items: Vec<VolumeSize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct VolumeSize {
    /// The PersistentVolume's name.
    pub volume: String,
    /// The space that it takes on the board's disk.
    pub bytes: u64,
}
