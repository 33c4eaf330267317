//! Keeps the network daemon running, tells it what the board should have, and passes on what it asks.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use boringtun::x25519::{PublicKey, StaticSecret};
use drupe_wire::assignment::{Container, Network as NetworkMode, Pod};
use drupe_wire::message::Up;
use drupe_wire::network::{Identity, Key, Traffic};
use drupe_wire::report::{Condition, NETWORK_UNAVAILABLE};
use drupe_wire::text::sanitize;
use tokio::io::AsyncWrite;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::control::{self, Config, Event, Id, Interface, LocalPod, Request};
use super::handle::{Inputs, Network, PodState, Status};
use super::launch::{self, Daemon};
use super::lookups::Lookups;
use crate::backoff::{Backoff, until};
use crate::runtime::bridge_name;
use crate::state::{self, Desired, Membership, Outbox, State};

const QUEUE: usize = 256;

struct Client {
    id: Id,
    state: Arc<State>,
    outbox: Outbox,
    desired: watch::Receiver<Desired>,
    inputs: watch::Receiver<Inputs>,
    requests: mpsc::Receiver<Request>,
    messages: mpsc::Sender<Up>,
    paths: watch::Sender<BTreeMap<drupe_wire::network::Subnet, String>>,
    status: watch::Sender<Status>,
    lookups: Lookups,
    /// The traffic that the master has not been told of.
    traffic: Traffic,
}

/// Starts the network. The receiver completes once the board's report says whether it has one.
pub fn start(
    is_enabled: bool,
    state: Arc<State>,
    membership: &Membership,
    desired: watch::Receiver<Desired>,
    outbox: Outbox,
) -> (Network, oneshot::Receiver<()>) {
    let ((request_sender, requests), (messages, message_receiver)) =
        (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
    let (status, inputs, paths) =
        (watch::Sender::new(Status::Starting), watch::Sender::default(), watch::Sender::default());
    let lookups = Lookups::new(&desired.borrow().names);
    let (has_reported, reported) = oneshot::channel();
    let client = Client {
        id: Id::new(&membership.cluster, &membership.name),
        state,
        outbox,
        desired,
        inputs: inputs.subscribe(),
        requests,
        messages,
        paths: paths.clone(),
        status,
        lookups,
        traffic: Traffic::default(),
    };
    let network = Network {
        tunnel: client.id.name().into(),
        status: client.status.subscribe(),
        inputs,
        requests: request_sender,
        messages: Arc::new(Mutex::new(message_receiver)),
        paths,
    };
    tokio::spawn(client.run(is_enabled, has_reported));
    (network, reported)
}

/// Removes the board's interface, routes and rules, if it has had any since it booted.
pub async fn remove(state: &State, membership: &Membership) -> anyhow::Result<()> {
    let id = Id::new(&membership.cluster, &membership.name);
    if id.socket().exists() {
        let Daemon { mut stream, .. } = launch::connect(&id, state.dir()).await?;
        control::send(&mut stream, &Request::Remove).await?;
        while control::receive::<Event>(&mut stream).await.is_ok() {}
    }
    Ok(())
}

/// The WireGuard key is derived from the board's own key. So it needs no file, and a board that
/// joins again gets a new one.
fn private_key(state: &State) -> anyhow::Result<Key> {
    ensure!(rustix::process::geteuid().is_root(), "it needs an agent that runs as root");
    let own = state.read(state::KEY)?.context("the board has no key")?;
    Ok(Key::derive(&own, &[b"wireguard"]))
}

impl Client {
    async fn run(mut self, is_enabled: bool, has_reported: oneshot::Sender<()>) {
        let private_key = match private_key(&self.state) {
            Ok(key) if is_enabled => key,
            Err(error) if is_enabled => {
                return self.set_status(Status::Unavailable(format!("{error:#}")));
            }
            _ => {
                self.status.send_replace(Status::Unavailable("it is turned off".into()));
                drop(has_reported);
                if let Ok(Some(membership)) = self.state.membership() {
                    _ = remove(&self.state, &membership).await;
                }
                return;
            }
        };
        let key = Key(PublicKey::from(&StaticSecret::from(private_key.0)).to_bytes());
        self.outbox.set_network(Identity { key, port: 0 });
        self.outbox.set_lookups(self.lookups.list());
        let (mut backoff, mut has_reported) =
            (Backoff::up_to(Duration::from_secs(60)), Some(has_reported));
        loop {
            let problem = match launch::connect(&self.id, self.state.dir()).await {
                Ok(daemon) => {
                    self.outbox.set_network(Identity { key, port: daemon.port });
                    has_reported.take();
                    let since = Instant::now();
                    let error = self.serve(daemon, private_key).await;
                    // The kernel keeps the rules, so the status stays as it is.
                    if since.elapsed() > Duration::from_secs(10) {
                        backoff.reset();
                        continue;
                    }
                    format!("its daemon ended: {error:#}")
                }
                Err(error) => {
                    self.set_status(Status::Unavailable(format!("{error:#}")));
                    has_reported.take();
                    format!("{error:#}")
                }
            };
            backoff.wait(format!("the network between boards is down: {problem}")).await;
        }
    }

    fn set_status(&self, status: Status) {
        let fault = if let Status::Unavailable(cause) = &status { Some(cause) } else { None };
        let message = fault.map(|cause| {
            sanitize(&format!("The board is not on the network between boards: {cause}"))
        });
        let (present, message) = (Some(fault.is_some()), message.unwrap_or_default());
        self.outbox.set_condition(&Condition {
            kind: NETWORK_UNAVAILABLE.into(),
            present,
            message,
        });
        self.status.send_if_modified(|current| std::mem::replace(current, status) != *current);
    }

    /// Talks to one daemon until it ends.
    async fn serve(&mut self, daemon: Daemon, private_key: Key) -> anyhow::Error {
        let (mut reader, writer) = tokio::io::split(daemon.stream);
        let (arrive, events) = mpsc::channel(QUEUE);
        let read = async {
            loop {
                arrive.send(control::receive(&mut reader).await?).await?;
            }
        };
        let result: anyhow::Result<std::convert::Infallible> = tokio::select! {
            result = read => result,
            result = self.exchange(writer, events, private_key) => result,
        };
        result.map_or_else(|error| error, |never| match never {})
    }

    async fn exchange(
        &mut self,
        mut writer: impl AsyncWrite + Unpin,
        mut events: mpsc::Receiver<Event>,
        private_key: Key,
    ) -> anyhow::Result<std::convert::Infallible> {
        // The configurations that the daemon has been sent, from the latest that it has applied.
        let (mut sent, mut is_stale) = (VecDeque::<Arc<Config>>::new(), true);
        loop {
            if std::mem::take(&mut is_stale) {
                let serial = sent.back().map_or(0, |last| last.serial);
                let config = self.config(serial, private_key)?;
                if let Some(config) =
                    config.filter(|it| sent.back().is_none_or(|last| **last != *it))
                {
                    let config = Config { serial: serial + 1, ..config };
                    control::send(&mut writer, &Request::Configure(config.clone().into())).await?;
                    sent.push_back(config.into());
                }
            }
            tokio::select! {
                Ok(()) = self.desired.changed() => is_stale = true,
                Ok(()) = self.inputs.changed() => is_stale = true,
                Some(request) = self.requests.recv() => control::send(&mut writer, &request).await?,
                Some(event) = events.recv() => {
                    is_stale = matches!(event, Event::Lookup(_));
                    self.handle(event, &mut sent);
                }
                () = until(self.lookups.deadline()) => {}
            }
            let desired = self.desired.borrow();
            self.lookups.update(&desired.names, Instant::now());
            if desired.is_complete
                && desired.pods.is_empty()
                && desired.network.as_ref().is_none_or(|it| it.node_ports.is_empty())
            {
                self.lookups.clear();
            }
            self.outbox.set_lookups(self.lookups.list());
        }
    }

    fn handle(&mut self, event: Event, sent: &mut VecDeque<Arc<Config>>) {
        let is_connected = self.inputs.borrow().is_connected;
        match event {
            Event::Applied(serial, result) => {
                sent.retain(|config| config.serial >= serial);
                let Some(config) = sent.front().filter(|it| it.serial == serial) else { return };
                self.set_status(
                    result.map_or_else(Status::Unavailable, |()| Status::Ready(config.clone())),
                );
            }
            Event::Lookup(lookup) => self.lookups.add(lookup, Instant::now()),
            Event::Ask(request) if is_connected => _ = self.messages.try_send(Up::Peer(request)),
            Event::Traffic(bytes) => self.traffic.add(bytes),
            Event::Path(subnet, path) => {
                self.paths.send_modify(|paths| _ = paths.insert(subnet, path))
            }
            Event::Ask(_) | Event::Started(_) => {}
        }
        if is_connected
            && self.traffic != Traffic::default()
            && self.messages.try_send(Up::Traffic(self.traffic)).is_ok()
        {
            self.traffic = Traffic::default();
        }
    }

    /// Returns `None` until the master has given the board its subnet, and the runtime has answered.
    fn config(&mut self, serial: u64, private_key: Key) -> anyhow::Result<Option<Config>> {
        let (desired, inputs) = (self.desired.borrow_and_update(), self.inputs.borrow_and_update());
        let Some(network) = desired.network.clone().filter(|_| inputs.has_adopted) else {
            return Ok(None);
        };
        let pods =
            desired.pods.values().filter_map(|pod| local_pod(pod, inputs.pods.get(&pod.uid)));
        let mut config = Config {
            serial,
            bridge: bridge_name(network.subnet),
            network,
            private_key,
            masters: self.state.membership()?.map(|it| it.masters).unwrap_or_default(),
            authorities: self.state.read(state::AUTHORITIES)?.unwrap_or_default().into(),
            is_connected: inputs.is_connected,
            log_level: desired.log_level,
            names: self.lookups.mark(&desired.names),
            pods: pods.collect(),
            former_addresses: Vec::new(),
        };
        // A program such as nginx looks a name up only once. So the address that an agent of level 1
        // gave a Service must work for as long as any container from that time runs.
        if config.translated().next().is_some() {
            let former = desired.names.iter().filter_map(|name| {
                let uid = &name.service.as_ref()?.uid;
                let IpAddr::V4(address) = inputs.pods.get(uid)?.containers.values().next()?.1?
                else {
                    return None;
                };
                Some((uid.clone(), address))
            });
            config.former_addresses = former.collect();
        }
        Ok(Some(config))
    }
}

fn local_pod(pod: &Pod, state: Option<&PodState>) -> Option<LocalPod> {
    let network = pod.network.clone()?;
    let running = || state.into_iter().flat_map(|state| &state.containers);
    let fallback = pod.trial.iter().flat_map(|trial| &trial.fallback.containers);
    let containers = Vec::from_iter(pod.containers.iter().chain(fallback));
    let interface = |(owner, address): &(String, _)| {
        let actual = running().filter(|(name, _)| owner.is_empty() || *name == owner).find_map(
            |(_, (_, ip))| match ip {
                Some(IpAddr::V4(ip)) => Some(*ip),
                _ => None,
            },
        );
        let is_inside =
            |it: &&&Container| it.name == *owner || it.network == NetworkMode::Of(owner.clone());
        let own = containers.iter().find(|it| it.name == *owner);
        Interface {
            address: *address,
            actual: actual.unwrap_or(*address),
            aliases: containers
                .iter()
                .filter(is_inside)
                .flat_map(|it| it.aliases.clone())
                .collect(),
            stack_networks: own.map(|it| it.stack_networks.clone()).unwrap_or_default(),
            external_networks: own.map(|it| it.external_networks.clone()).unwrap_or_default(),
            links: own.map(|it| it.links.clone()).unwrap_or_default(),
        }
    };
    Some(LocalPod {
        uid: pod.uid.clone(),
        namespace: pod.namespace.clone(),
        workload: pod.workload.as_ref().map(|it| it.name.clone()).unwrap_or_default(),
        is_ready: state.is_some_and(|state| state.is_ready),
        pids: running().map(|(_, (pid, _))| *pid).collect(),
        published_ports: (containers.iter().flat_map(|it| &it.ports))
            .filter(|port| port.host != 0)
            .map(|port| (port.protocol, port.host))
            .chain(state.into_iter().flat_map(|it| it.ports.clone()).filter(|(_, port)| {
                containers.iter().flat_map(|it| &it.ports).all(|it| it.host != *port)
            }))
            .collect(),
        interfaces: network.addresses.iter().map(interface).collect(),
        network,
    })
}
