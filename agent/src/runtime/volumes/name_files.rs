//! Keeps each container's `/etc/hosts` and `/etc/resolv.conf` up to date.
//!
//! The runtimes write those files only once, at the start. A container that started before the DHCP
//! lease would otherwise have Google's servers, or none, until it restarted. Both files are written
//! in place, because a bind mount would not follow a rename.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::runtime::handle::Runtime;
use crate::runtime::instance::Instance;
use crate::runtime::pod_dir::{HOSTS, RESOLVERS};

/// The first line of a `resolv.conf` that the agent manages. If a container replaces the file, this
/// line is gone, and the agent leaves the file alone until the container restarts.
const HEAD: &str = "# Drupe keeps this file up to date.\n";

fn write(path: &Path, text: &str) -> io::Result<()> {
    if start_of(path, text).is_some_and(|old| old == text) {
        return Ok(());
    }
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(path, text)?;
    fs::set_permissions(path, Permissions::from_mode(0o644))
}

/// Reads enough of a file to compare it with `text`. A container can make the file huge.
fn start_of(path: &Path, text: &str) -> Option<String> {
    let mut old = Vec::new();
    File::open(path).and_then(|it| it.take(text.len() as u64 + 1).read_to_end(&mut old)).ok()?;
    Some(String::from_utf8_lossy(&old).into())
}

impl Runtime {
    pub fn write_hosts(&self, pod: &str, container: &str, text: &str) -> io::Result<()> {
        write(&self.dir(pod).join(HOSTS).join(container), text)
    }

    /// `run` is the container's running instance. A `text` of `None` leaves the file to the runtime.
    pub fn write_resolver(
        &self,
        pod: &str,
        container: &str,
        run: Option<&Instance>,
        text: Option<&str>,
    ) -> io::Result<()> {
        let path = self.dir(pod).join(RESOLVERS).join(container);
        let Some(text) = text.map(|text| format!("{HEAD}{text}")) else {
            return if run.is_none() && path.exists() { fs::remove_file(path) } else { Ok(()) };
        };
        match (run, start_of(&path, &text)) {
            // The container started without the agent's file, and has the runtime's own.
            (Some(Instance { own_resolver: Some(own), .. }), _) if own.is_file() => {
                write(own, &text)
            }
            (Some(_), Some(old)) if !old.starts_with(HEAD) => Ok(()),
            _ => write(&path, &text),
        }
    }
}
