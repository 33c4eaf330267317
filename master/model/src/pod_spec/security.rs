//! Who a container runs as, and what it may do.

use drupe_macros::schema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::defaulted::Defaulted;
use crate::schema::string_enums;

/// Security settings for all of a pod's containers.
#[schema(
    hash_order = "runAsUser runAsGroup runAsNonRoot fsGroup fsGroupChangePolicy supplementalGroups seccompProfile \
    sysctls"
)]
pub struct PodSecurityContext {
    /// The user id to run as.
    #[field(proto = 2)]
    pub run_as_user: Option<u32>,
    /// The group id to run as.
    #[field(proto = 6)]
    pub run_as_group: Option<u32>,
    /// Refuse to start a container as root.
    #[field(proto = 3)]
    pub run_as_non_root: Option<bool>,
    /// The group that owns the pod's volumes.
    #[field(proto = 5)]
    pub fs_group: Option<u32>,
    /// When to change the group of a volume's files. `OnRootMismatch` skips a volume whose root
    /// already has that group.
    #[field(proto = 9)]
    pub fs_group_change_policy: Defaulted<ChangePolicy>,
    /// Extra group ids.
    #[field(proto = 4)]
    pub supplemental_groups: Vec<u32>,
    /// Which system calls are allowed.
    #[field(proto = 10)]
    pub seccomp_profile: Option<Profile>,
    /// Kernel settings under `net.`.
    #[field(proto = 7)]
    pub sysctls: Vec<Sysctl>,

    #[field(proto = 12, unsupported = Warn, default = "Merge")]
    supplemental_groups_policy: String,
    #[field(proto = 13, unsupported = Warn)]
    se_linux_change_policy: String,
    #[field(proto = 1, unsupported = Refuse)]
    se_linux_options: Value,
    #[field(proto = 11, unsupported = Refuse)]
    app_armor_profile: Value,
    #[field(proto = 8, unsupported = Refuse)]
    windows_options: Value,
}

/// Security settings for one container. They override those of the pod.
#[schema(
    hash_order = "privileged runAsUser runAsGroup runAsNonRoot capabilities readOnlyRootFilesystem \
    allowPrivilegeEscalation seccompProfile"
)]
pub struct SecurityContext {
    /// Give the container full access to its board.
    #[field(proto = 2)]
    pub privileged: Defaulted<bool>,
    /// The user id to run as.
    #[field(proto = 4)]
    pub run_as_user: Option<u32>,
    /// The group id to run as.
    #[field(proto = 8)]
    pub run_as_group: Option<u32>,
    /// Refuse to start the container as root.
    #[field(proto = 5)]
    pub run_as_non_root: Option<bool>,
    /// Linux capabilities to add or drop.
    #[field(proto = 1)]
    pub capabilities: Defaulted<Capabilities>,
    /// Mount the image read-only.
    #[field(proto = 6)]
    pub read_only_root_filesystem: Defaulted<bool>,
    /// `false` stops a process from gaining privileges, as through setuid.
    #[field(proto = 7)]
    pub allow_privilege_escalation: Option<bool>,
    /// Which system calls are allowed.
    #[field(proto = 11)]
    pub seccomp_profile: Option<Profile>,

    #[field(proto = 9, unsupported = Refuse, default = "Default")]
    proc_mount: String,
    #[field(proto = 3, unsupported = Refuse)]
    se_linux_options: Value,
    #[field(proto = 12, unsupported = Refuse)]
    app_armor_profile: Value,
    #[field(proto = 10, unsupported = Refuse)]
    windows_options: Value,
}

/// Changes to the container runtime's default capabilities.
#[schema(hash_order = "add drop")]
pub struct Capabilities {
    /// The capabilities to add, such as `NET_ADMIN`.
    #[field(proto = 1)]
    pub add: Vec<String>,
    /// The capabilities to drop, such as `ALL`.
    #[field(proto = 2)]
    pub drop: Vec<String>,
}

/// A seccomp profile.
#[schema(hash_order = "type")]
pub struct Profile {
    /// `Unconfined` allows every system call.
    #[field(proto = 1)]
    pub r#type: Option<ProfileType>,

    #[field(proto = 2, unsupported = Refuse)]
    localhost_profile: String,
}

/// A kernel setting.
#[schema(hash_order = "name value")]
pub struct Sysctl {
    /// The setting's name, such as `net.ipv4.ip_forward`.
    #[field(proto = 1)]
    pub name: String,
    /// The setting's value.
    #[field(proto = 2)]
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProfileType {
    RuntimeDefault,
    Unconfined,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ChangePolicy {
    #[default]
    Always,
    OnRootMismatch,
}

string_enums!(ProfileType, ChangePolicy);

/// The capabilities that both Docker and Podman give every container by default.
const DEFAULT_CAPABILITIES: [&str; 11] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

impl SecurityContext {
    pub fn adds_capabilities(&self) -> bool {
        self.capabilities
            .add
            .iter()
            .any(|name| !DEFAULT_CAPABILITIES.contains(&name.trim_start_matches("CAP_")))
    }

    pub fn is_unconfined(&self, pod: &PodSecurityContext) -> bool {
        let profile = self.seccomp_profile.as_ref().or(pod.seccomp_profile.as_ref());
        profile.is_some_and(|profile| profile.r#type == Some(ProfileType::Unconfined))
    }
}
