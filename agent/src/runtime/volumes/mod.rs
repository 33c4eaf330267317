//! What containers mount: host paths, volume claims, memory, and the pod's own files.

mod archive;
mod claims;
mod copies;
mod helpers;
mod host_path;
mod mounts;
mod name_files;
mod pod_files;
mod start;
mod storage;
mod sub_path;
mod transfer;
