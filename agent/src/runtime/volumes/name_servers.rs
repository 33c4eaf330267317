//! Keeps each container's `/etc/resolv.conf` up to date with the board's.
//!
//! The runtimes copy that file only once, at the start. A container that started before the DHCP
//! lease would otherwise have Google's servers, or none, until it restarted.

use std::fs;
use std::fs::{File, Permissions};
use std::io::Read;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use drupe_wire::assignment::{Container, Network, Pod};

use crate::runtime::handle::Runtime;

pub const TARGET: &str = "/etc/resolv.conf";
/// The file that lists the real servers behind systemd-resolved's stub.
const UPSTREAM: &str = "/run/systemd/resolve/resolv.conf";
/// The first line of a file that the agent manages. If a container replaces the file, this line is
/// gone, and the agent leaves the file alone.
const HEAD: &str = "# This file follows the board's name servers.\n";
/// The subfolders of a pod's folder: the first for containers with their own network, and the
/// second for those on the host network.
const FOLDERS: [&str; 2] = ["dns", "host-dns"];
const CHECK_EVERY: Duration = Duration::from_secs(5);

fn server(line: &str) -> Option<IpAddr> {
    line.strip_prefix("nameserver")?.split(['%', '#']).next()?.trim().parse().ok()
}

/// Returns the file for a container with its own network. Returns `None` if the board's only
/// resolver is on its loopback, which the container cannot reach.
fn for_own_network(board: &str, upstream: impl FnOnce() -> Option<String>) -> Option<String> {
    let servers = || board.lines().filter_map(server);
    let is_local = servers().next().is_some() && servers().all(|ip| ip.is_loopback());
    let file = if is_local { upstream()? } else { board.into() };
    // The containers' network has no IPv6.
    let is_usable = |line: &&str| match server(line) {
        Some(ip) => ip.is_ipv4() && !ip.is_loopback(),
        None => !line.starts_with('#'),
    };
    Some(file.lines().filter(is_usable).map(|line| format!("{line}\n")).collect())
}

/// Returns the current contents for each of [`FOLDERS`].
fn current() -> [Option<String>; 2] {
    let board = fs::read_to_string(TARGET).unwrap_or_default();
    let own = for_own_network(&board, || fs::read_to_string(UPSTREAM).ok());
    [own, Some(board)].map(|file| Some(HEAD.to_owned() + &file?))
}

impl Runtime {
    /// Returns the file to mount, or `None` if the runtime's own should be used. Containers that
    /// share a network share the file.
    pub(super) fn name_server_file(&self, pod: &Pod, container: &Container) -> Option<PathBuf> {
        let owner = match &container.network {
            Network::Of(name) => pod.containers.iter().find(|other| other.name == *name)?,
            _ => container,
        };
        // `drupelet check` has no folder for its pod.
        let has_folder = self.pods_dir.is_absolute();
        if !has_folder || !owner.name_servers.is_empty() || !container.name_servers.is_empty() {
            return None;
        }
        let index = usize::from(pod.is_on_host(owner));
        let (text, dir) = (current()[index].take()?, self.dir(&pod.uid).join(FOLDERS[index]));
        let path = dir.join(&owner.name);
        if owner.name == container.name || !path.exists() {
            fs::create_dir_all(dir).and_then(|()| fs::write(&path, text)).ok()?;
            fs::set_permissions(&path, Permissions::from_mode(0o644)).ok()?;
        }
        Some(path)
    }

    pub async fn follow_name_servers(&self) {
        let mut known = [None, None];
        loop {
            let latest = current();
            if latest != known {
                for (folder, text) in FOLDERS.iter().zip(&latest) {
                    text.iter().for_each(|text| self.update_name_servers(folder, text));
                }
                known = latest;
            }
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    /// Updates the pods' files. Each is written in place, because a bind mount would not follow a
    /// rename.
    fn update_name_servers(&self, folder: &str, text: &str) {
        let dirs = self.pods_with_files().flat_map(|pod| self.dir(&pod).join(folder).read_dir());
        for path in dirs.flatten().flatten().map(|entry| entry.path()) {
            let mut old = String::new();
            _ = File::open(&path)
                .and_then(|it| it.take(text.len() as u64 + 1).read_to_string(&mut old));
            if old.starts_with(HEAD) && old != text {
                _ = fs::write(path, text);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_gets_the_servers_that_it_can_reach() {
        let stub = "nameserver 127.0.0.53\n";
        let cases = [
            (
                "# a\nsearch lan\nnameserver fe80::1%eth0\nnameserver 10.0.0.1\n",
                None,
                Some("search lan\nnameserver 10.0.0.1\n"),
            ),
            (stub, Some("nameserver 10.0.0.2\n"), Some("nameserver 10.0.0.2\n")),
            (stub, Some("# No DNS servers known.\n"), Some("")),
            ("", None, Some("")),
            (stub, None, None),
        ];
        for (board, upstream, expected) in cases {
            assert_eq!(for_own_network(board, || upstream.map(Into::into)).as_deref(), expected);
        }
    }
}
