//! Finds the runtime's socket.

use std::path::PathBuf;

use anyhow::bail;

use super::handle::Runtime;

pub const INSTALL_HINT: &str = "install Podman and run `systemctl enable --now podman.socket`, or install Docker, \
    or name the socket with --runtime unix://PATH";

/// Returns the socket of the first runtime that answers. If `chosen` is set, only that socket is
/// tried.
pub async fn find(chosen: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let variable = |name| std::env::var(name).ok();
    let named = ["CONTAINER_HOST", "DOCKER_HOST"].into_iter().filter_map(variable);
    let named = named.filter_map(|url| url.strip_prefix("unix://").map(PathBuf::from));
    let folders = ["/run".into()].into_iter().chain(variable("XDG_RUNTIME_DIR").map(PathBuf::from));
    let usual =
        folders.flat_map(|dir: PathBuf| [dir.join("podman/podman.sock"), dir.join("docker.sock")]);
    let mut causes = String::new();
    for socket in chosen.map_or_else(|| named.chain(usual).collect(), |socket| vec![socket]) {
        match Runtime::new(socket.clone(), "", "").version().await {
            Ok(_) => return Ok(socket),
            Err(error) => causes += &format!("\n  {error}"),
        }
    }
    bail!("found no container runtime{causes}\n  {INSTALL_HINT}")
}
