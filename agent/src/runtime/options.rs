//! Adds a Compose service's own settings to the request that creates its container.

use drupe_wire::assignment::{Container, RuntimeOptions};

use super::api::{CreateContainer, Device, DeviceRequest, Error, Ulimit};
use super::instance::Instance;

/// `peer` is the instance whose network the container shares.
pub(super) fn apply(
    body: &mut CreateContainer,
    container: &Container,
    peer: Option<&Instance>,
    is_podman: bool,
) -> Result<(), Error> {
    let RuntimeOptions {
        ipc,
        pids_limit,
        ulimits,
        labels,
        log_driver,
        log_file_bytes,
        log_files,
        runtime,
        gpus,
    } = &container.options;
    for (key, value) in labels.iter().filter(|(key, _)| !key.starts_with("io.drupe.")) {
        body.labels.insert(key.clone(), value.clone());
    }
    let config = &mut body.host_config;
    match (&**ipc, peer) {
        ("", _) => {}
        ("peer", Some(peer)) => config.ipc_mode = format!("container:{}", peer.id),
        _ => config.ipc_mode.clone_from(ipc),
    }
    config.pids_limit = *pids_limit;
    config.ulimits = ulimits
        .iter()
        .map(|(name, soft, hard)| Ulimit { hard: *hard, name: name.clone(), soft: *soft })
        .collect();
    for (key, number) in [("max-size", *log_file_bytes), ("max-file", u64::from(*log_files))] {
        if number > 0 {
            config.log_config.config.insert(key.into(), number.to_string());
        }
    }
    if !log_driver.is_empty() {
        config.log_config.driver.clone_from(log_driver);
        config.log_config.config.clear();
    }

    if !is_podman {
        config.runtime.clone_from(runtime);
        let request =
            DeviceRequest { capabilities: [["gpu"]], device_ids: gpus.clone(), driver: "nvidia" };
        config.device_requests.extend((!gpus.is_empty()).then_some(request));
        return Ok(());
    }
    // Podman would ignore the name, and so run the container with less isolation than it asks for.
    if !["", "nvidia"].contains(&&**runtime) {
        return Err(Error::Precondition(format!(
            "it asks for the runtime {runtime}, which only Docker can choose"
        )));
    }
    // Podman gives GPUs by the names of the Container Device Interface.
    let all = (gpus.is_empty() && !runtime.is_empty()).then_some("all");
    config.devices.extend(gpus.iter().map(String::as_str).chain(all).map(|id| Device {
        cgroup_permissions: "",
        path_in_container: String::new(),
        path_on_host: format!("nvidia.com/gpu={id}"),
    }));
    Ok(())
}
