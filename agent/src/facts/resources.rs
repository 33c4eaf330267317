//! The board's capacity, and how much of it is allocatable to pods.

use std::path::Path;

use drupe_wire::limits;
use drupe_wire::report::Resources;

use crate::config::Config;
use crate::host::root::Root;

pub const MIB: u64 = 1024 * 1024;

pub fn capacity(root: &Root, state_dir: &Path) -> Resources {
    Resources {
        cpu_millis: root.cores() * 1000,
        memory_bytes: root.memory("MemTotal").unwrap_or(0),
        disk_bytes: disk(root, state_dir).map_or(0, |(total, _)| total),
        pods: limits::PODS,
    }
}

pub fn allocatable(capacity: &Resources, config: &Config) -> Resources {
    let usual = (capacity.memory_bytes / 10 / MIB).clamp(64, 512);
    let reserve = config.reserve_memory_mib.map_or(usual, u64::from) * MIB;
    Resources {
        cpu_millis: capacity.cpu_millis.saturating_sub(config.reserve_cpu_millis.into()),
        memory_bytes: capacity.memory_bytes.saturating_sub(reserve),
        disk_bytes: capacity.disk_bytes / MIB * 9 / 10 * MIB,
        pods: capacity.pods,
    }
}

/// Returns the total and free bytes of the filesystem that holds, or will hold, the state folder.
#[allow(clippy::useless_conversion, reason = "the counts have 32 bits on some boards")]
pub fn disk(root: &Root, state_dir: &Path) -> Option<(u64, u64)> {
    let dir = root.resolve(std::path::absolute(state_dir).ok()?);
    let stats = dir.ancestors().find_map(|dir| nix::sys::statvfs::statvfs(dir).ok())?;
    let bytes = |blocks| u64::from(stats.fragment_size()).saturating_mul(u64::from(blocks));
    Some((bytes(stats.blocks()), bytes(stats.blocks_available())))
}

/// Whether the kernel can enforce memory limits.
///
/// This avoids `/proc/cgroups`, which from kernel 6.12 omits `memory` even where it works.
pub fn has_memory_cgroup(root: &Root) -> bool {
    match root.text("/sys/fs/cgroup/cgroup.controllers") {
        Some(controllers) => controllers.split(' ').any(|controller| controller == "memory"),
        None => root.resolve("/sys/fs/cgroup/memory").is_dir(),
    }
}
