//! Checks the kernel, the cgroups, the network's tools and the disk.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use crate::facts::Survey;
use crate::host::program;
use crate::host::root::Root;

/// The oldest kernel that Podman and Docker support on current distributions.
const OLDEST_KERNEL: [u32; 2] = [4, 19];

pub(super) fn kernel(survey: &Survey, root: &Root) -> anyhow::Result<String> {
    let release = &survey.facts().kernel;
    let version: Vec<u32> =
        release.split(['.', '-']).take(2).map(|part| part.parse().unwrap_or(0)).collect();
    let [major, minor] = OLDEST_KERNEL;
    ensure!(
        version[..] >= OLDEST_KERNEL[..],
        "Linux {release} is too old; upgrade to {major}.{minor} or later"
    );
    for namespace in ["net", "pid", "mnt", "ipc", "uts"] {
        let is_there = root.list("/proc/self/ns").iter().any(|name| name == namespace);
        ensure!(
            is_there,
            "the kernel has no {namespace} namespaces; use the distribution's own kernel"
        );
    }
    let arch = survey
        .labels()
        .remove("arch")
        .context("the processor is neither ARM nor x86-64; use a board that is")?;
    Ok(format!("Linux {release}, for {arch} containers"))
}

pub(super) fn cgroups(root: &Root) -> anyhow::Result<String> {
    match root.text("/sys/fs/cgroup/cgroup.controllers") {
        Some(controllers) if controllers.split(' ').any(|name| name == "cpu") => {
            Ok(format!("version 2, with {controllers}"))
        }
        None if root.resolve("/sys/fs/cgroup/cpu").is_dir() => Ok("version 1".into()),
        _ => bail!(
            "there is no CPU cgroup; mount cgroup2 on /sys/fs/cgroup, and take any cgroup_disable off the kernel's command line"
        ),
    }
}

/// Checks what the network between boards needs.
pub(super) async fn network(root: &Root) -> anyhow::Result<String> {
    const TIMEOUT: Duration = Duration::from_secs(10);
    program::output("nft", &["list", "tables"], TIMEOUT)
        .await
        .context("install nftables, use a kernel that has it, and run as root")?;
    program::output("ip", &["-V"], TIMEOUT).await.context("install iproute2")?;
    ensure!(
        root.resolve("/dev/net/tun").exists(),
        "there is no /dev/net/tun; use the distribution's own kernel"
    );
    Ok("nftables and TUN are there".into())
}

pub(super) fn disk(survey: &Survey, state_dir: &Path) -> anyhow::Result<String> {
    let state_dir = std::path::absolute(state_dir)?;
    let nearest = state_dir.ancestors().find(|dir| dir.exists()).unwrap_or(&state_dir);
    let test_file = nearest.join(format!(".drupelet-check-{}", std::process::id()));
    let written = std::fs::write(&test_file, "trial")
        .and_then(|()| std::fs::File::open(&test_file)?.sync_all());
    _ = std::fs::remove_file(&test_file);
    if let Err(error) = written {
        bail!(
            "cannot write in {}: {error}; run as root, free some space, or choose another --state-dir",
            nearest.display()
        );
    }
    if let Some(fault) = survey.fault("DiskPressure") {
        bail!("{fault}");
    }
    Ok(format!(
        "{} can be written, on a disk of {} MiB",
        nearest.display(),
        survey.facts().capacity.disk_bytes >> 20
    ))
}
