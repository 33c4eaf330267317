//! Who a container runs as, and what it may do.

use drupe_wire::records;
use serde::{Deserialize, Serialize};

records! {
    pub struct PodSecurityContext {
        pub run_as_user: Option<u32>,
        pub run_as_group: Option<u32>,
        pub run_as_non_root: Option<bool>,
        pub fs_group: Option<u32>,
pub fs_group_change_policy: ChangePolicy,
        pub supplemental_groups: Vec<u32>,
        pub seccomp_profile: Option<Profile>,
        pub sysctls: Vec<Sysctl>,
    }

    /// What is absent is as in the pod's.
    pub struct SecurityContext {
        pub privileged: bool,
        pub run_as_user: Option<u32>,
        pub run_as_group: Option<u32>,
        pub run_as_non_root: Option<bool>,
        pub capabilities: Capabilities,
        pub read_only_root_filesystem: bool,
        pub allow_privilege_escalation: Option<bool>,
        pub seccomp_profile: Option<Profile>,
    }

    pub struct Capabilities {
        pub add: Vec<String>,
        pub drop: Vec<String>,
    }

    pub struct Profile {
        pub r#type: Option<ProfileType>,
    }

    pub struct Sysctl {
        pub name: String,
        pub value: String,
    }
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

/// Both runtimes give these to every container.
const USUAL_CAPABILITIES: [&str; 11] = [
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
            .any(|name| !USUAL_CAPABILITIES.contains(&name.trim_start_matches("CAP_")))
    }

    pub fn is_unconfined(&self, pod: &PodSecurityContext) -> bool {
        let profile = self.seccomp_profile.as_ref().or(pod.seccomp_profile.as_ref());
        profile.is_some_and(|profile| profile.r#type == Some(ProfileType::Unconfined))
    }
}
