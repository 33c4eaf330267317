//! Converts a board's report on a pod to the pod's status.

use drupe_model::board_schedule::BoardRun;
use drupe_model::kinds::pod::{
    self, ContainerState, ContainerStatus, Phase, Running, Terminated, Waiting,
};
use drupe_model::pod_spec::container::{Container, ContainerPort, Restart};
use drupe_model::rollout::Pin;
use drupe_model::{Node, Pod, Time};
use drupe_wire::report::{Exit, State};
use drupe_wire::schedule::{MAX_KEPT_RUNS, Run};
use drupe_wire::text::sanitize;
use drupe_wire::{names, report};
use smol_str::SmolStr;

use super::untrusted::{ip, word};

/// The maximum number of image volumes that a board may report for one pod.
const MAX_IMAGE_VOLUMES: usize = 64;
/// The start of the year 9000. A later time might not fit in RFC 3339.
const LATEST_TIME: i64 = 221_845_392_000;

pub fn apply_status(pod: &mut Pod, reported: &report::PodStatus, node: &Node, now: Time) {
    let runtime =
        node.status.node_info.container_runtime_version.split(':').next().unwrap_or_default();
    let unreported = report::ContainerStatus::default();
    let rollout = &mut pod.status.rollout;
    (rollout.revision, rollout.pulled) =
        (sanitize(&reported.revision).into(), sanitize(&reported.pulled));
    (rollout.failure, rollout.failed) = (sanitize(&reported.failure), sanitize(&reported.failed));
    rollout.fell_back = reported.fell_back && rollout.trial.is_some();
    (rollout.stopping, rollout.missing_references) =
        (reported.stopping, sanitize(&reported.missing_references));
    pod.status.rollout.unpinned = unpinned(pod, reported, node);
    let claims = reported.containers.iter().flat_map(|it| &it.image_claims);
    pod.status.image_volumes = claims.take(MAX_IMAGE_VOLUMES).map(|name| sanitize(name)).collect();
    let spec = pod.running_spec();
    let is_sidecar: Vec<_> =
        spec.init_containers.iter().map(|container| container.is_sidecar()).collect();
    let mut init: Vec<_> = (spec.all_containers())
        .map(|spec| {
            let status =
                reported.containers.iter().find(|c| c.name == spec.name).unwrap_or(&unreported);
            ContainerStatus {
                name: spec.name.as_str().into(),
                image: spec.image.as_str().into(),
                image_id: image_id(&spec.image, status).into(),
                container_id: if status.id.is_empty() {
                    SmolStr::default()
                } else {
                    sanitize(&format!("{runtime}://{}", status.id)).into()
                },
                // If the board's runtime is down, the reported readiness is stale.
                ready: status.ready && node.is_ready(),
                restart_count: status.restarts.min(i32::MAX.unsigned_abs()),
                state: state(&status.state),
                picked_ports: (status
                    .picked_ports
                    .iter()
                    .take(spec.compose.as_ref().map_or(0, |it| it.picked_ports.len())))
                .map(|it| ContainerPort {
                    container_port: it.container,
                    host_port: it.host,
                    protocol: Some(it.protocol),
                    ..ContainerPort::default()
                })
                .collect(),
                last_state: status
                    .last
                    .clone()
                    .map(|exit| state(&State::Exited(exit)))
                    .unwrap_or_default(),
            }
        })
        .collect();

    let ephemeral = init.split_off(is_sidecar.len() + spec.containers.len());
    let containers = init.split_off(is_sidecar.len());
    init.shrink_to_fit();
    let exit_code = |c: &ContainerStatus| c.state.terminated.as_ref()?.exit_code;
    let failed_init = init
        .iter()
        .zip(&is_sidecar)
        .filter(|(_, is_sidecar)| !**is_sidecar)
        .find_map(|(c, _)| exit_code(c).filter(|&code| code != 0));
    let exits: Option<Vec<_>> =
        failed_init.map(|code| vec![code]).or(containers.iter().map(exit_code).collect());
    let has_run =
        |c: &ContainerStatus| c.state.waiting.is_none() || c.last_state.terminated.is_some();
    // A pod that restarts its containers never finishes, whatever its board reports.
    let can_finish = pod.spec.restart_policy != Some(Restart::Always) && !pod.metadata.is_deleted();
    let status = &mut pod.status;
    status.phase = Some(match exits.filter(|_| can_finish) {
        Some(codes) if codes.iter().all(|&code| code == 0) => Phase::Succeeded,
        Some(_) => Phase::Failed,
        None if containers.iter().all(has_run) => Phase::Running,
        None => Phase::Pending,
    });
    if status.schedule.is_some() {
        // The pod outlives its runs.
        status.phase = Some(Phase::Running);
        status.runs = reported.runs.iter().take(2 * MAX_KEPT_RUNS as usize + 2).map(run).collect();
    }
    if reported.held_by.is_empty() {
        status.conditions.0.retain(|it| it.r#type != pod::UPDATE_HELD);
    } else {
        status.conditions.set(pod::UPDATE_HELD, true, "", &sanitize(&reported.held_by), now);
    }
    let ready = init.iter().chain(&containers).all(|container| container.ready);
    status.conditions.set(
        pod::READY,
        ready,
        if ready { "" } else { "ContainersNotReady" },
        "",
        now,
    );
    (status.init_container_statuses, status.container_statuses) = (init, containers);
    status.ephemeral_container_statuses =
        ephemeral.into_iter().map(|it| ContainerStatus { ready: false, ..it }).collect();
    status.start_time =
        status.conditions.get(pod::SCHEDULED).and_then(|bound| bound.last_transition_time);
    status.host_ip = node.ip().unwrap_or_default().into();
    let own_ip = ip(&reported.ip).unwrap_or_default();
    // A container that started before its board joined the network has another address on the
    // board. Other pods reach it at the assigned one.
    let assigned =
        Vec::from_iter(status.addresses.iter().filter_map(|it| it.ip).map(|it| it.to_string()));
    let is_translated = node.is_on_network() && !own_ip.is_empty() && !assigned.contains(&own_ip);
    let own_ip = assigned.into_iter().next().filter(|_| is_translated).unwrap_or(own_ip);
    status.pod_ip = if pod.spec.host_network { status.host_ip.clone() } else { own_ip.into() };
    pod.status.rollout.has_worked |= pod.works();
}

fn run(run: &Run) -> BoardRun {
    let time = |seconds: i64| Time(seconds.clamp(0, LATEST_TIME));
    BoardRun {
        schedule_time: Some(time(run.due)),
        end_time: run.ended.map(time),
        failure: sanitize(&run.failure),
    }
}

fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hash| hash.len() == 64 && hex::decode(hash).is_ok())
}

/// Returns `repository@digest` as Kubernetes does, or else the runtime's own image id.
fn image_id(image: &str, status: &report::ContainerStatus) -> String {
    match status.digests.iter().find(|digest| is_digest(digest)) {
        Some(digest) => format!("{}@{digest}", names::repository(image)),
        None => Some(status.image_id.clone()).filter(|id| is_digest(id)).unwrap_or_default(),
    }
}

/// Returns pins for the images of the pod's own revision that are not pinned yet.
fn unpinned(pod: &Pod, reported: &report::PodStatus, node: &Node) -> Vec<Pin> {
    let pin = |container: &Container| {
        let status = reported
            .containers
            .iter()
            .find(|it| it.name == container.name && is_digest(&it.image_id))?;
        let digests = status.digests.iter().filter(|it| is_digest(it)).take(report::MAX_DIGESTS);
        Some(Pin {
            container: container.name.clone(),
            image: container.image.clone(),
            image_id: status.image_id.clone(),
            digests: digests.cloned().collect(),
            arch: node.metadata.labels.get("arch").cloned().unwrap_or_default(),
        })
    };
    let is_wanted = |container: &&Container| {
        !pod.revision().is_empty()
            && pod.runs_own_revision()
            && pod.status.rollout.pins.iter().all(|pin| pin.container != container.name)
    };
    pod.spec
        .init_containers
        .iter()
        .chain(&pod.spec.containers)
        .filter(is_wanted)
        .filter_map(pin)
        .collect()
}

fn state(state: &State) -> ContainerState {
    // Runtimes write the year 1 for "never".
    let time = |text: &str| text.parse().ok().filter(|time| *time >= Time(0));
    let mut result = ContainerState::default();
    match state {
        State::Waiting { reason, message } => {
            result.waiting =
                Some(Waiting { reason: word(reason).into(), message: sanitize(message) });
        }
        State::Running { started } => result.running = Some(Running { started_at: time(started) }),
        State::Exited(Exit { code, reason, message, started, finished }) => {
            result.terminated = Some(Terminated {
                exit_code: Some(*code),
                reason: word(reason).into(),
                message: sanitize(message),
                started_at: time(started),
                finished_at: time(finished),
            });
        }
    }
    result
}
