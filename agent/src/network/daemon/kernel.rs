//! Keeps the kernel's routes and rules in step with the configuration.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use drupe_wire::network::Subnet;
use tokio::sync::{mpsc, watch};
use tracing::debug;

use super::peers::SavedPeers;
use super::routes::Routes;
use super::rules::{ACCEPTED_MARK, Ruleset};
use super::{conntrack, rules};
use crate::backoff::{DedupLog, until};
use crate::host::program;
use crate::log;
use crate::network::control::{Config, Event, Id, Request};

const TIMEOUT: Duration = Duration::from_secs(60);
/// How often to check that no other program has removed the rules, as a restart of
/// `nftables.service` does.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Kernel {
    id: Id,
    peers: SavedPeers,
    config: Option<Arc<Config>>,
    routes: Routes,
    /// What the kernel has now, if that is known.
    ruleset: Option<Ruleset>,
    applied: watch::Sender<Option<Arc<Config>>>,
    to_tunnel: mpsc::Sender<Request>,
    events: mpsc::Sender<Event>,
}

impl Kernel {
    pub fn new(
        id: Id,
        peers: SavedPeers,
        applied: watch::Sender<Option<Arc<Config>>>,
        to_tunnel: mpsc::Sender<Request>,
        events: mpsc::Sender<Event>,
    ) -> Self {
        Self {
            routes: Routes::new(id.name()),
            id,
            peers,
            config: None,
            ruleset: None,
            applied,
            to_tunnel,
            events,
        }
    }

    /// Runs until the agent asks to remove the network.
    pub async fn run(
        mut self,
        mut requests: mpsc::Receiver<Request>,
        mut unreachable: watch::Receiver<BTreeSet<Subnet>>,
    ) {
        let (mut batch, mut next_check, mut log) = (Vec::new(), None, DedupLog::default());
        // The requests for the tunnel, which wait until the rules are in place.
        let (mut held, mut reported) = (Vec::new(), None);
        loop {
            tokio::select! {
                _ = requests.recv_many(&mut batch, 256) => {}
                Ok(()) = unreachable.changed() => {}
                () = until(self.peers.deadline()) => self.peers.save().await,
                () = until(next_check) => next_check = None,
            }
            for request in batch.drain(..) {
                match &request {
                    Request::Remove => return self.remove().await,
                    Request::Configure(config) => {
                        log::set_assigned_level(config.log_level);
                        (self.config, reported) = (Some(Arc::new(Config::clone(config))), None);
                        held.retain(|it| !matches!(it, Request::Configure(_)));
                    }
                    Request::Peer(peer) => self.peers.set(peer),
                    Request::Connect(_) => {}
                }
                held.push(request);
            }
            let Some(config) = self.config.clone() else { continue };
            let down = unreachable.borrow_and_update().clone();
            let result = self
                .apply(&config, &down, next_check.is_none())
                .await
                .map_err(|error| format!("{error:#}"));
            let interval = if result.is_ok() { CHECK_INTERVAL } else { RETRY_INTERVAL };
            next_check = Some(next_check.into_iter().fold(Instant::now() + interval, Instant::min));
            match &result {
                Ok(()) => {
                    self.applied.send_replace(Some(config.clone()));
                    for request in held.drain(..) {
                        _ = self.to_tunnel.send(request).await;
                    }
                }
                Err(cause) => {
                    log.log(cause.clone());
                    held.retain(|request| matches!(request, Request::Configure(_)));
                }
            }
            if reported.as_ref() != Some(&result) {
                let event = Event::Applied(config.serial, result.clone());
                reported = self.events.try_send(event).is_ok().then_some(result);
            }
        }
    }

    async fn apply(
        &mut self,
        config: &Config,
        unreachable: &BTreeSet<Subnet>,
        checks: bool,
    ) -> anyhow::Result<()> {
        let table = self.id.name();
        if checks {
            self.routes.check(config).await?;
            let list = ["list", "chain", "ip", &table, "denied"];
            if self.ruleset.is_some() && program::output("nft", &list, TIMEOUT).await.is_err() {
                self.ruleset = None;
            }
        }
        let (old, new) =
            (self.ruleset.take(), rules::build(&table, config, self.peers.all(), unreachable));
        if old.as_ref() != Some(&new) {
            // The second form also works if the table is not as this process left it.
            if old.is_none() || nft(&new.script(&table, old.as_ref())).await.is_err() {
                nft(&new.script(&table, None))
                    .await
                    .context("install nftables, and use a kernel that has it")?;
            }
            let has_ipv6 = Path::new("/proc/sys/net/ipv6").exists();
            if has_ipv6 && old.as_ref().is_none_or(|old| old.ipv6_script != new.ipv6_script) {
                nft(&new.ipv6_script).await.context("use a kernel that has nftables for IPv6")?;
            }
            debug!(serial = config.serial, "replaced the rules");
            let (before, after) = (old.map(|it| it.flows), new.flows.clone());
            if before.as_ref() != Some(&after) {
                let range = config.network.service_range;
                let removal = tokio::task::spawn_blocking(move || {
                    conntrack::remove_stale(range, &before.unwrap_or_default(), &after)
                });
                _ = removal
                    .await?
                    .inspect_err(|error| debug!(%error, "cannot remove stale connections"));
            }
        }
        self.ruleset = Some(new);
        self.routes.apply(config).await?;
        if checks {
            allow_in_iptables().await;
        }
        Ok(())
    }

    /// The rule in iptables stays. It accepts nothing by itself, and another agent may need it.
    async fn remove(&mut self) {
        for family in ["ip", "ip6"] {
            _ = nft(&format!("delete table {family} {}", self.id.name())).await;
        }
        self.routes.remove(self.config.as_deref()).await;
    }
}

async fn nft(script: &str) -> anyhow::Result<()> {
    program::with_input("nft", &["--file", "/dev/stdin"], script, TIMEOUT).await.map(drop)
}

/// A packet must pass every table, and Docker and ufw drop what they do not know. So one rule makes
/// iptables accept the packets that Drupe's own table has marked.
async fn allow_in_iptables() {
    let iptables = async |words: &[&str]| {
        program::output("iptables", &[&["-w"], words].concat(), TIMEOUT).await
    };
    let Ok(rules) = iptables(&["-S"]).await else { return };
    let mark = format!("{ACCEPTED_MARK:#x}/{ACCEPTED_MARK:#x}");
    // Docker keeps its own rules at the top of FORWARD, and offers this chain to get ahead of them.
    let forward = if rules.contains("-N DOCKER-USER") { "DOCKER-USER" } else { "FORWARD" };
    for chain in [forward, "INPUT"] {
        if !rules.contains(&format!("-A {chain} -m mark --mark {mark} ")) {
            _ = iptables(&["-I", chain, "-m", "mark", "--mark", &mark, "-j", "ACCEPT"]).await;
        }
    }
}
