//! The settings of a Compose service that only the container runtime acts on.

use drupe_macros::record;

use crate::Labels;

#[record(hash_order = "ipc pidsLimit ulimits labels logDriver logFileBytes logFiles runtime gpus")]
pub struct RuntimeOptions {
    /// `host`, `shareable`, or `peer` for that of the container whose network it shares.
    pub ipc: String,
    pub pids_limit: u32,
    /// Each limit's name, with its soft and its hard value. -1 means no limit.
    pub ulimits: Vec<(String, i64, i64)>,
    pub labels: Labels,
    /// `journald` or `none`. Empty means files.
    pub log_driver: String,
    /// Zero means the agent's default, here and for the number of files.
    pub log_file_bytes: u64,
    pub log_files: u32,
    /// The OCI runtime, if it is not the default one.
    pub runtime: String,
    /// The ids of its NVIDIA GPUs, or `all`.
    pub gpus: Vec<String>,
}
