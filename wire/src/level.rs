//! What an agent understands at each level of the protocol.
//!
//! An agent ignores a field that it does not know, so a new rule would not hold on an old board, and
//! nothing would say so. The master therefore places a pod only where its [`Feature`]s exist, and
//! sends a board nothing above its level.

use std::fmt;

use crate::assignment::{Assigned, Container, Login, Mount, Pod, Probe};

/// Something that not every agent can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    SharedMemory,
    CopiedFiles,
    RestrictedPods,
    VolumeOwnership,
    Erasure,
    LogLevel,
    Network,
    NetworkPolicy,
    StackNetworks,
    DnsSettings,
    ApiAccess,
    Hooks,
    ProbeSettings,
    SharedProcesses,
    TerminationMessages,
    EphemeralContainers,
    ExistingVolumes,
    Schedules,
    UpdateHolds,
    BoardSettings,
    HostAccess,
    LogsSince,
    VolumeTransfers,
    MasterImages,
    Deltas,
    ComposeOptions,
    StackLinks,
}

impl Feature {
    /// The first level that has it.
    pub fn level(self) -> u32 {
        match self {
            Self::SharedMemory
            | Self::CopiedFiles
            | Self::RestrictedPods
            | Self::VolumeOwnership
            | Self::Erasure
            | Self::LogLevel
            | Self::Network
            | Self::NetworkPolicy
            | Self::StackNetworks
            | Self::DnsSettings
            | Self::ApiAccess
            | Self::Hooks
            | Self::ProbeSettings
            | Self::SharedProcesses
            | Self::TerminationMessages
            | Self::EphemeralContainers
            | Self::ExistingVolumes
            | Self::Schedules
            | Self::UpdateHolds
            | Self::BoardSettings
            | Self::HostAccess
            | Self::LogsSince
            | Self::VolumeTransfers
            | Self::MasterImages
            | Self::Deltas
            | Self::ComposeOptions
            | Self::StackLinks => 2,
        }
    }

    /// Whether the board must also be on the network between boards.
    pub fn needs_network(self) -> bool {
        matches!(self, Self::Network | Self::NetworkPolicy | Self::StackNetworks | Self::StackLinks)
    }
}

/// The text follows "its agent is too old for".
impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SharedMemory => "a volume in memory that is mounted twice",
            Self::CopiedFiles => "a stack's files that its services can change",
            Self::RestrictedPods => "the isolation of pods that no administrator wrote",
            Self::VolumeOwnership => "fsGroup",
            Self::Erasure => "erasing a volume",
            Self::LogLevel => "changing the log level",
            Self::Network => "the network between boards",
            Self::NetworkPolicy => "a NetworkPolicy",
            Self::StackNetworks => "a stack's networks",
            Self::DnsSettings => "dnsConfig",
            Self::ApiAccess => "a service account's token, or enableServiceLinks",
            Self::Hooks => "lifecycle hooks",
            Self::ProbeSettings => "a gRPC probe, or a probe's own grace period",
            Self::SharedProcesses => "shareProcessNamespace",
            Self::TerminationMessages => "termination messages",
            Self::EphemeralContainers => "ephemeral containers",
            Self::ExistingVolumes => "a local, hostPath or NFS volume",
            Self::Schedules => "a CronJob on each board",
            Self::UpdateHolds => "an update lock or window",
            Self::BoardSettings => "changing the Wi-Fi, the address or the time zone",
            Self::HostAccess => "commands and ports on the board itself",
            Self::LogsSince => "logs since a time",
            Self::VolumeTransfers => "measuring, saving, restoring or moving a volume",
            Self::MasterImages => "an image that was pushed to the master",
            Self::Deltas => "deltas",
            Self::ComposeOptions => "ipc, pids_limit, runtime, a GPU, a port that the board picks, or waiting for an image's health check",
            Self::StackLinks => "an external network, or a service that is placed apart",
        })
    }
}

impl Assigned {
    /// The first level that has this kind of item.
    pub fn level(&self) -> u32 {
        match self {
            Self::Pod(_)
            | Self::Blob(_)
            | Self::ProxiedService(_)
            | Self::Upgrade(_)
            | Self::Reboot(_) => 1,
            Self::Network(_) | Self::Name(_) => Feature::Network.level(),
            Self::Erase(_) => Feature::Erasure.level(),
            Self::LogLevel(_) => Feature::LogLevel.level(),
            Self::Settings(_) => Feature::BoardSettings.level(),
        }
    }
}

impl Pod {
    /// Removes the fields that an agent of this level would ignore.
    pub fn keep_to_level(&mut self, level: u32) {
        if level < 2 {
            remove_level_2(self);
        }
    }
}

/// The patterns name every field, so that a new field does not compile until it has been given a level.
fn remove_level_2(pod: &mut Pod) {
    #[rustfmt::skip]
    let Pod {
        uid: _, namespace: _, name: _, hostname: _, host_network: _, host_pid: _, host_ipc: _, restart: _,
        grace_seconds: _, folders: _, hosts: _, missing_references: _, finished: _, deleted: _,
        workload, containers, logins, trial, next,
        namespace_uid, restricted, pins, fs_group, fs_group_on_root_mismatch, filled_claims, network, dns,
        api_token, env, has_termination_messages, deadline_seconds, disk_limits, schedule, board_files, holds,
        image_ticket, has_no_direct_pulls,
    } = pod;
    (*schedule, *board_files, *holds, *image_ticket, *has_no_direct_pulls) = Default::default();
    (*namespace_uid, *restricted, *pins, *fs_group, *fs_group_on_root_mismatch, *filled_claims) =
        Default::default();
    (
        *network,
        *dns,
        *api_token,
        *env,
        *has_termination_messages,
        *deadline_seconds,
        *disk_limits,
    ) = Default::default();
    workload.iter_mut().for_each(|workload| workload.uid.clear());
    next.iter_mut().for_each(|next| next.pins.clear());
    trial.iter_mut().for_each(|trial| remove_level_2(&mut trial.fallback));
    for Login { registry: _, auth: _, path } in logins {
        path.clear();
    }
    for container in containers {
        #[rustfmt::skip]
        let Container {
            name: _, image: _, pull: _, command: _, args: _, env: _, working_dir: _, privileged: _, ports: _,
            cpu_request_millis: _, cpu_limit_millis: _, memory_limit_bytes: _, restart: _, after: _, network: _,
            aliases: _, name_servers: _, sysctls: _, security: _, devices: _, stdin: _, tty: _, init: _,
            hostname: _, host_pid: _, image_claims: _, shared_memory_bytes: _, stop_signal: _, spec_hash: _,
            startup, readiness, liveness, mounts,
            stack_networks, post_start, pre_stop, message_path, has_log_as_message, shares_processes, is_ephemeral,
            options, image_check, external_networks, links,
        } = container;
        (*options, *image_check, *external_networks, *links) = Default::default();
        (*stack_networks, *post_start, *pre_stop, *message_path) = Default::default();
        (*has_log_as_message, *shares_processes, *is_ephemeral) = Default::default();
        for probe in [startup, readiness, liveness].into_iter().flatten() {
            #[rustfmt::skip]
            let Probe {
                command: _, port: _, path: _, https: _, headers: _, delay_seconds: _, period_seconds: _,
                timeout_seconds: _, successes: _, failures: _, grpc_service, grace_seconds,
            } = probe;
            (*grpc_service, *grace_seconds) = (None, None);
        }
        for mount in mounts {
            #[rustfmt::skip]
            let Mount {
                host_path: _, path: _, read_only: _, kind: _, volume: _, follows_host: _, source, copy_from,
            } = mount;
            (*source, *copy_from) = Default::default();
        }
    }
}
