//! The parts of the runtime's answers that the agent reads, as in the Docker Engine API.
//!
//! Podman and Docker differ in which empty fields they leave out and which they send as `null`. So
//! both read as the field's default here.

use std::collections::BTreeMap;

use drupe_wire::Labels;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Declares structs whose keys are in the given case, and whose fields may be missing or `null`.
macro_rules! responses {
    ($case:literal; $(
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = $case)]
        pub struct $name {$(
            $(#[$field_meta])*
            #[serde(deserialize_with = "null_as_default")]
            pub $field: $type,
        )*}
    )*};
}

responses! {
    "PascalCase";

    /// `GET /version`.
    pub struct Version {
        pub version: String,
        pub components: Vec<Component>,
    }

    pub struct Component {
        pub name: String,
    }

    /// `GET /info`.
    pub struct Info {
        /// The folder in which the runtime stores images.
        pub docker_root_dir: String,
    }

    /// An item of `GET /containers/json`. Podman's own list has these fields too.
    pub struct ContainerSummary {
        pub id: String,
        pub image: String,
        #[serde(rename = "ImageID")]
        pub image_id: String,
        pub labels: Labels,
        /// The same as [`ContainerState::status`].
        pub state: String,
    }

    /// `GET /containers/ID/json`.
    pub struct ContainerDetails {
        pub id: String,
        /// The id of the container's image.
        pub image: Option<String>,
        pub config: ContainerConfig,
        pub host_config: ContainerHostConfig,
        pub state: ContainerState,
        pub mounts: Vec<MountPoint>,
        pub network_settings: NetworkSettings,
        pub resolv_conf_path: String,
    }

    /// `GET /containers/ID/json?size=true`.
    pub struct ContainerSize {
        /// The bytes that the container has written over its image.
        pub size_rw: u64,
    }

    pub struct ContainerHostConfig {
        pub network_mode: String,
    }

    pub struct ContainerConfig {
        pub labels: Labels,
        pub tty: bool,
    }

    pub struct ContainerState {
        /// As in `running`. Podman has some statuses that Docker does not have.
        pub status: String,
        pub running: bool,
        pub pid: u64,
        pub exit_code: Option<i64>,
        #[serde(rename = "OOMKilled")]
        pub oom_killed: bool,
        pub error: String,
        /// RFC 3339. A time that has not come yet is in the year 1.
        pub started_at: String,
        pub finished_at: String,
    }

    pub struct MountPoint {
        /// The name of the volume. It is empty for a bind mount.
        pub name: String,
        pub source: String,
        pub destination: String,
        #[serde(rename = "RW")]
        pub is_writable: bool,
    }

    pub struct NetworkSettings {
        pub networks: BTreeMap<String, Option<NetworkEndpoint>>,
        /// Keyed as in `80/tcp`.
        pub ports: BTreeMap<String, Option<Vec<BoundPort>>>,
    }

    pub struct BoundPort {
        pub host_port: String,
    }

    pub struct NetworkEndpoint {
        #[serde(rename = "IPAddress")]
        pub ip_address: String,
    }

    /// An item of `GET /networks`.
    pub struct NetworkSummary {
        pub name: String,
        pub labels: Labels,
    }

    /// `POST /containers/ID/wait`.
    pub struct Waited {
        pub status_code: Option<i64>,
    }

    /// `POST /containers/ID/exec`.
    pub struct CreatedExec {
        pub id: String,
    }

    /// `GET /exec/ID/json`.
    pub struct ExecDetails {
        pub running: bool,
        pub exit_code: i64,
    }

    /// `GET /images/NAME/json`.
    pub struct Image {
        pub id: String,
        pub repo_tags: Vec<String>,
        /// Each as in `REPOSITORY@sha256:...`.
        pub repo_digests: Vec<String>,
        pub architecture: String,
        pub variant: String,
        pub config: ImageConfig,
        #[serde(rename = "RootFS")]
        pub root_fs: RootFs,
    }

    pub struct RootFs {
        /// The diffID of each layer.
        pub layers: Vec<String>,
    }

    pub struct ImageConfig {
        pub user: String,
        /// The keys are the paths of the image's `VOLUME`s.
        pub volumes: BTreeMap<String, IgnoredAny>,
        pub healthcheck: Option<ImageHealthCheck>,
    }

    /// Its times are in nanoseconds. Zero means Docker's default.
    pub struct ImageHealthCheck {
        pub test: Vec<String>,
        pub interval: u64,
        pub timeout: u64,
        pub retries: u32,
    }

    /// `GET /volumes`.
    pub struct VolumeList {
        pub volumes: Vec<VolumeDetails>,
    }

    /// `GET /volumes/NAME`, and `POST /volumes/create`.
    pub struct VolumeDetails {
        pub name: String,
        pub mountpoint: String,
        pub options: VolumeDevice,
    }

    /// A line of `GET /events`.
    pub struct Event {
        pub action: String,
        pub actor: Actor,
    }

    pub struct Actor {
        pub attributes: ActorAttributes,
    }
}

responses! {
    "snake_case";

    pub struct VolumeDevice {
        pub device: String,
    }

    pub struct ActorAttributes {
        /// The container's name.
        pub name: String,
    }

    /// A line of `POST /images/create`. Depending on its version, a runtime fills either field or
    /// both.
    pub struct PullProgress {
        pub error: Option<String>,
        #[serde(rename = "errorDetail")]
        pub error_detail: ErrorDetail,
    }

    pub struct ErrorDetail {
        pub message: Option<String>,
    }

    /// `GET /containers/ID/stats`.
    pub struct Stats {
        pub cpu_stats: CpuStats,
        pub memory_stats: MemoryStats,
    }

    pub struct CpuStats {
        pub cpu_usage: CpuUsage,
    }

    pub struct CpuUsage {
        /// The nanoseconds of CPU time since the container started.
        pub total_usage: Option<u64>,
    }

    pub struct MemoryStats {
        pub usage: u64,
        pub stats: PageCache,
    }

    pub struct PageCache {
        /// Only cgroup v1 has this.
        pub total_inactive_file: Option<u64>,
        pub inactive_file: u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_and_missing_fields_read_as_empty() {
        let nulls = r#"{"Id":"a","RepoTags":null,"Variant":null,"Config":{"Volumes":null,"Healthcheck":null}}"#;
        for json in [nulls, r#"{"Id":"a","Config":null}"#, r#"{"Id":"a","Novelty":[1]}"#] {
            let Image { id, repo_tags, config, .. } = serde_json::from_str(json).unwrap();
            assert_eq!((&*id, repo_tags.len(), config.volumes.len()), ("a", 0, 0), "{json}");
            assert!(config.healthcheck.is_none(), "{json}");
        }
        let json = r#"{"Mounts":null,"NetworkSettings":{"Networks":{"none":null}},"State":{"ExitCode":null}}"#;
        let details: ContainerDetails = serde_json::from_str(json).unwrap();
        assert_eq!((details.mounts.len(), details.state.exit_code), (0, None));
    }

    #[test]
    fn keys_with_irregular_capitals_are_read() {
        let json = r#"{"State":{"OOMKilled":true},"Mounts":[{"RW":true}],
            "NetworkSettings":{"Networks":{"bridge":{"IPAddress":"10.0.0.2"}}}}"#;
        let details: ContainerDetails = serde_json::from_str(json).unwrap();
        assert!(details.state.oom_killed && details.mounts[0].is_writable);
        let endpoint = details.network_settings.networks["bridge"].as_ref();
        assert_eq!(endpoint.unwrap().ip_address, "10.0.0.2");
        let summary: ContainerSummary = serde_json::from_str(r#"{"ImageID":"0a"}"#).unwrap();
        assert_eq!(summary.image_id, "0a");
    }

    #[test]
    fn a_value_of_the_wrong_type_is_an_error() {
        assert!(serde_json::from_str::<Image>(r#"{"RepoTags":"a"}"#).is_err());
    }
}
