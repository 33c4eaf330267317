//! Podman or Docker, through the part of the Docker Engine API that both have.
//!
//! Every container made here is labelled with the cluster and the node, and every listing is
//! filtered by both. So nothing else on the machine is ever seen, let alone touched.

mod api;
mod board;
mod choice;
mod claims;
mod copies;
mod exec;
mod exits;
mod helpers;
mod images;
mod ledger;
mod logins;
mod logs;
mod name_servers;
mod pause;
mod pod_files;
mod requests;
mod responses;
mod shell;
mod spec;
mod sub_path;
mod usage;
mod volumes;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::bail;
use bytes::Bytes;
use drupe_wire::assignment::{Container, Pod};
use drupe_wire::report::Exit;
use hyper::Method;
use tokio::sync::{Mutex, Notify};

pub use self::api::Error;
use self::api::{Api, Lines, PATIENCE, ignore_not_found, query, request, to_json};
pub use self::board::{Board, Hardware};
pub use self::choice::{ImageRequest, usage};
pub use self::exec::Process;
pub use self::exits::first_exit;
use self::requests::{Healthcheck, ListFilters};
pub use self::responses::Image;
use self::responses::{
    ContainerConfig, ContainerDetails, ContainerState, ContainerSummary, Event, Version,
};
pub use self::shell::Shell;
pub use self::spec::Run;
use self::spec::label;

pub struct Engine {
    pub(crate) api: Api,
    pub(crate) cluster: String,
    pub(crate) node: String,
    pub board: Board,
    /// Where each pod has a folder for its files.
    pub pods_dir: PathBuf,
    /// The file that lists the images that it has pulled.
    pub ledger: PathBuf,
    /// An image has come, or a container has gone.
    pub sweep_is_due: Notify,
    /// Containers that have volumes start one at a time.
    pub(crate) start_turn: Mutex<()>,
    /// The agent or the system is on trial. The one before it must still find each volume where it was.
    pub is_on_trial: AtomicBool,
    /// As of the last look at its version, which takes Podman long.
    pub(crate) is_podman: AtomicBool,
}

/// One run of one of a pod's containers. A restart makes a new one, with a clean filesystem.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub id: String,
    pub pod: String,
    pub container: String,
    /// Counts the runs before this one.
    pub attempt: u32,
    pub spec_hash: String,
    pub grace_seconds: u32,
    pub ip: Option<IpAddr>,
    /// Of its first process, as the board sees it.
    pub pid: u64,
    pub has_tty: bool,
    /// The id of the run whose network it shares.
    pub peer: Option<String>,
    /// The trial in whose place it runs.
    pub fallen_from: Option<u64>,
    pub phase: Phase,
    pub is_paused: bool,
    /// The id of its image, and the digests under which the agent has pulled that.
    pub image: String,
    pub digests: Vec<String>,
    /// The revision for which that image was chosen. Only that revision's pin can overrule it.
    pub revision: Option<String>,
    /// The containers that it depends on.
    pub after: Vec<String>,
    /// The paths on the board of the mounts that it can write.
    pub writable: Vec<PathBuf>,
    /// The claims that it has as volumes of the runtime's.
    pub claims: Vec<String>,
    /// The agent has stopped it to make way for another version.
    pub was_replaced: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Created,
    Running {
        started: String,
    },
    Exited(Exit),
}

impl From<ContainerState> for Phase {
    fn from(state: ContainerState) -> Self {
        let (started, finished) = (state.started_at, state.finished_at);
        match &*state.status {
            "created" | "configured" | "initialized" => Self::Created,
            "exited" | "stopped" | "dead" | "removing" => {
                // A container that a power cut ended has no end time, and its code of 0 means nothing.
                let has_end = !finished.starts_with("0001");
                let code = state.exit_code.filter(|&code| has_end || code != 0);
                let code = code.and_then(|code| code.try_into().ok()).unwrap_or(255);
                let reason = match code {
                    0 => "Completed",
                    _ if state.oom_killed => "OOMKilled",
                    _ => "Error",
                };
                let message = drupe_wire::text::sanitize(&state.error);
                Self::Exited(Exit { code, reason: reason.into(), message, started, finished })
            }
            _ => Self::Running { started },
        }
    }
}

impl Instance {
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    /// Absent on the board's network, and on none. `others` are the runs of its pod.
    pub fn address(&self, others: &[Self]) -> Option<IpAddr> {
        let owner = others.iter().find(|other| Some(&other.id) == self.peer.as_ref());
        owner.unwrap_or(self).ip
    }
}

/// The socket of the first runtime that answers, or only `chosen` if there is one.
pub async fn find(chosen: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let variable = |name| std::env::var(name).ok();
    let named = ["CONTAINER_HOST", "DOCKER_HOST"].into_iter().filter_map(variable);
    let named = named.filter_map(|url| url.strip_prefix("unix://").map(PathBuf::from));
    let folders = ["/run".into()].into_iter().chain(variable("XDG_RUNTIME_DIR").map(PathBuf::from));
    let usual =
        folders.flat_map(|dir: PathBuf| [dir.join("podman/podman.sock"), dir.join("docker.sock")]);
    let mut causes = String::new();
    for socket in chosen.map_or_else(|| named.chain(usual).collect(), |socket| vec![socket]) {
        match Engine::new(socket.clone(), "", "").version().await {
            Ok(_) => return Ok(socket),
            Err(error) => causes += &format!("\n  {error}"),
        }
    }
    bail!("found no container runtime{causes}\n  {MEND}")
}

/// Where Podman has its own API.
const LIBPOD: &str = "/v4.0.0/libpod";
/// What Podman says of a container when the files of its image never reached the disk.
const EMPTY_LAYER: &str = "overlay/l: invalid argument";

pub const MEND: &str = "install Podman and run `systemctl enable --now podman.socket`, or install Docker, \
    or name the socket with --runtime unix://PATH";

impl Engine {
    pub fn new(socket: PathBuf, cluster: &str, node: &str) -> Self {
        Self {
            api: Api { socket, trouble: Default::default() },
            ledger: PathBuf::new(),
            sweep_is_due: Notify::new(),
            start_turn: Mutex::default(),
            is_on_trial: AtomicBool::new(false),
            is_podman: AtomicBool::new(false),
            cluster: cluster.into(),
            node: node.into(),
            board: Board::default(),
            pods_dir: PathBuf::new(),
        }
    }

    /// As in `podman://4.3.1`.
    pub async fn version(&self) -> Result<String, Error> {
        let Version { version, components } = self.api.get("/version").await?;
        let is_podman = components.first().is_some_and(|first| first.name.contains("Podman"));
        self.is_podman.store(is_podman, Ordering::Relaxed);
        Ok(format!("{}://{version}", if is_podman { "podman" } else { "docker" }))
    }

    /// This node's containers, or those of one of its pods.
    pub async fn instances(&self, pod: Option<&str>) -> Result<Vec<Instance>, Error> {
        let wanted = [
            (label::CLUSTER, Some(&*self.cluster)),
            (label::NODE, Some(&*self.node)),
            (label::POD_UID, pod),
        ];
        let wanted: Vec<_> =
            wanted.iter().filter_map(|(key, value)| Some(format!("{key}={}", (*value)?))).collect();
        let filters = to_json(&ListFilters { label: wanted })?;
        let mut path = query("/containers/json", &[("all", "true"), ("filters", &filters)]);
        let list: Option<Vec<ContainerSummary>> = loop {
            match self.api.get(&path).await {
                // Podman inspects each container for Docker's list, and gives up at one that is damaged.
                Err(Error::Refused { message, .. })
                    if message.contains("graph driver") && !path.starts_with(LIBPOD) =>
                {
                    path.insert_str(0, LIBPOD)
                }
                list => break list?,
            }
        };
        let mut instances = Vec::new();
        for summary in list.into_iter().flatten() {
            match self.api.find(&format!("/containers/{}/json", summary.id)).await {
                Ok(details) => instances.extend(details.and_then(|it| self.instance(it))),
                Err(Error::Refused { message, .. })
                    if message.ends_with(EMPTY_LAYER) && self.discard_image_of(&summary).await => {}
                // A power cut can damage one container's record. It must not hide all the others.
                Err(Error::Refused { message, .. }) => {
                    instances.extend(self.instance(ContainerDetails {
                        id: summary.id,
                        config: ContainerConfig { labels: summary.labels, tty: false },
                        state: ContainerState {
                            status: summary.state,
                            error: message,
                            ..Default::default()
                        },
                        ..Default::default()
                    }))
                }
                Err(error) => return Err(error),
            }
        }
        let entries = self.entries();
        for run in &mut instances {
            let own = entries.iter().filter(|entry| entry.id == run.image);
            run.digests = own.flat_map(|entry| entry.digests.clone()).collect();
            run.was_replaced = !run.is_running() && self.was_replaced(run);
        }
        instances.sort_by_key(|instance| instance.attempt);
        Ok(instances)
    }

    fn instance(&self, details: ContainerDetails) -> Option<Instance> {
        let ContainerDetails { id, image, config, state, mounts, network_settings } = details;
        let label = |key: &str| config.labels.get(key).map(String::as_str);
        // The filter is checked again, because a runtime that ignored it would cost others their containers.
        if (label(label::CLUSTER)?, label(label::NODE)?) != (&self.cluster, &self.node) {
            return None;
        }
        let mut networks = network_settings.networks.values().flatten();
        // Podman's own API leaves the algorithm out.
        let image = image.map(|id| format!("sha256:{}", id.trim_start_matches("sha256:")));
        let claim_prefix = claims::volume_name(&self.node, "");
        Some(Instance {
            id,
            pod: label(label::POD_UID)?.into(),
            container: label(label::CONTAINER)?.into(),
            attempt: label(label::ATTEMPT)?.parse().ok()?,
            spec_hash: label(label::SPEC_HASH)?.into(),
            grace_seconds: label(label::GRACE)?.parse().ok()?,
            ip: networks.find_map(|network| network.ip_address.parse().ok()),
            pid: state.pid,
            has_tty: config.tty,
            peer: label(label::PEER).map(Into::into),
            fallen_from: label(label::FALLEN_FROM).and_then(|id| id.parse().ok()),
            is_paused: state.status == "paused",
            phase: state.into(),
            image: image.unwrap_or_default(),
            digests: Vec::new(),
            revision: label(label::REVISION).map(Into::into),
            after: label(label::AFTER)
                .into_iter()
                .flat_map(|it| it.split(','))
                .map(Into::into)
                .collect(),
            claims: mounts
                .iter()
                .filter_map(|it| it.name.strip_prefix(&claim_prefix))
                .map(Into::into)
                .collect(),
            writable: mounts
                .into_iter()
                .filter(|it| it.is_writable)
                .map(|it| it.source.into())
                .collect(),
            was_replaced: false,
        })
    }

    /// Returns the edited files that the stack's own have replaced.
    pub async fn create(
        &self,
        pod: &Pod,
        container: &Container,
        run: &Run<'_>,
    ) -> Result<Vec<String>, Error> {
        let request = ImageRequest::new(pod, container, run.earlier, run.is_fallback);
        let choice = self.choose_image(&request).await?;
        let image = choice
            .ok_or_else(|| Error::Unfit(format!("{} has left the board", request.name)))?
            .details;
        self.note_use(&image.id);
        if container.security.must_not_be_root {
            images::require_non_root(container, &image)?;
        }
        let mut body = spec::body(self, pod, container, run);
        body.image.clone_from(&image.id);
        // Probes take the place of the image's check. Podman 4 keeps a timer even for this one.
        if image.config.healthcheck.is_some() {
            body.healthcheck = Some(Healthcheck { test: &["NONE"] });
        }
        if self.is_podman.load(Ordering::Relaxed) {
            let runs_as_root = ["", "0", "root"].contains(&images::user(container, &image));
            let is_rootless = !rustix::process::geteuid().is_root();
            spec::match_docker(
                &mut body.host_config,
                pod,
                container,
                run,
                runs_as_root,
                is_rootless,
            );
        }
        // A restart must leave the modes that the pod has set since.
        if run.earlier.is_none() {
            self.own_volumes(pod).await?;
        }
        let replaced = self.mount(pod, container, &image, &mut body.host_config).await?;
        let name = spec::name(pod, container, run.attempt);
        let path = query("/containers/create", &[("name", &name)]);
        let created = self.api.post(&path, &body).await;
        // A power cut can leave half a container, which no list shows. The next try then has its name.
        if let Err(Error::Refused { message, .. }) = &created
            && message.contains("creating container storage: the container name")
        {
            self.remove(&name).await?;
        }
        created.map(|_| replaced)
    }

    pub async fn start(&self, id: &str) -> Result<(), Error> {
        self.api.post_empty(&format!("/containers/{id}/start"), PATIENCE).await.map(drop)
    }

    /// Sends SIGTERM, and SIGKILL after the grace period.
    pub async fn stop(&self, id: &str, grace_seconds: u32) -> Result<(), Error> {
        let patience = PATIENCE + Duration::from_secs(grace_seconds.into());
        let path = format!("/containers/{id}/stop?t={grace_seconds}");
        ignore_not_found(self.api.post_empty(&path, patience).await)
    }

    /// Its anonymous volumes go with it.
    pub async fn remove(&self, id: &str) -> Result<(), Error> {
        let path = format!("/containers/{id}?force=true&v=true");
        self.api.delete(&path).await?;
        self.sweep_is_due.notify_one();
        Ok(())
    }

    /// Returns when a request has failed to arrive, or is slow to be answered.
    pub async fn trouble(&self) {
        self.api.trouble.notified().await;
    }

    pub async fn changes(&self) -> Result<Changes, Error> {
        let path = query("/events", &[("filters", r#"{"type":["container"]}"#)]);
        Ok(Changes(Lines::new(
            self.api.open(request(Method::GET, &path), Bytes::new(), PATIENCE).await?,
        )))
    }
}

/// The runtime's events, boiled down to which pod needs another look.
pub struct Changes(Lines);

impl Changes {
    /// The uid of the next such pod, or `None` once the runtime has hung up.
    pub async fn next(&mut self) -> Option<String> {
        loop {
            let event: Event = self.0.next().await.ok()??;
            // Each probe by command would otherwise cause a look.
            if event.action.starts_with("exec") {
                continue;
            }
            // Not every event of Podman's carries the labels, but all carry the name.
            if let Some(uid) = spec::pod_of(&event.actor.attributes.name) {
                return Some(uid.into());
            }
        }
    }
}
