//! Runs one of several masters. It is a follower until it wins an election, and then the leader
//! until it loses its lease or fails.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use drupe_storage::etcd::Etcd;
use drupe_storage::etcd::election::{Leader, Leadership, Member};
use drupe_storage::etcd::log::Log;
use drupe_storage::{Backend, Storage};
use drupe_storage::{file, format};
use sd_notify::NotifyState;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{Instrument, info, info_span, warn};

use super::{LocalMaster, copies, leader, proxy};
use crate::admin;
use crate::listener::Port;
use crate::membership::{Membership, endpoints};
use crate::pki::Pki;

pub const ID_FILE: &str = "master-id";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const REGISTER_INTERVAL: Duration = Duration::from_secs(3600);
/// How long a former leader waits before it campaigns again, so that one that keeps failing lets
/// another master win.
const CAMPAIGN_BACKOFF: Duration = Duration::from_secs(1);

struct Candidate {
    local: Arc<LocalMaster>,
    etcd: Etcd,
    member: Member,
    own: Leader,
    admin_token: String,
    registered: Option<Instant>,
    /// The last error that was logged, so that it is not logged again at each retry.
    last_error: String,
}

/// `peers` are the hosts at which the other masters reach this one.
pub async fn run(
    local: LocalMaster,
    etcd: Etcd,
    peers: Vec<String>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    ensure!(
        !local.dir.join(file::NAME).exists(),
        "{} holds the store of a single master\n  move it to etcd with `drupe migrate`, or choose another --data-dir",
        local.dir.display()
    );
    let admin_token = admin::saved_token(&local.kubeconfig()).unwrap_or_else(admin::new_token);
    let member = Member { admin_sha256: admin::hash(&admin_token), ..local.member.clone() };
    let (api, mqtt) = (endpoints(&peers, member.api_port), endpoints(&peers, member.mqtt_port));
    let own = Leader { id: id(&local)?, api, mqtt, ..Leader::default() };
    let (registered, last_error) = Default::default();
    let mut candidate =
        Candidate { local: local.into(), etcd, member, own, admin_token, registered, last_error };

    let mut stop = std::pin::pin!(stop);
    let mut earliest = Instant::now();
    loop {
        let leadership = tokio::select! {
            leadership = candidate.follow(earliest) => leadership?,
            () = &mut stop => return Ok(()),
        };
        // The lease is in hex, as etcdctl shows it.
        let span = info_span!("leader", lease = %format_args!("{:x}", leadership.lease()));
        span.in_scope(|| info!("this master won the election, so it is the leader"));
        let outcome = candidate.lead(&leadership, &mut stop).instrument(span.clone()).await;
        leadership.resign().await;
        let Err(cause) = outcome else { return Ok(()) };
        let error = format!("{cause:#}");
        span.in_scope(|| warn!(%error, "this master is no longer the leader"));
        earliest = Instant::now() + CAMPAIGN_BACKOFF;
    }
}

/// Returns this master's id, which is kept in its data directory.
fn id(local: &LocalMaster) -> anyhow::Result<String> {
    let path = local.dir.join(ID_FILE);
    let saved = std::fs::read_to_string(&path).ok().map(|text| text.trim().to_owned());
    if let Some(id) = saved.filter(|id| id.len() == 16 && hex::decode(id).is_ok()) {
        return Ok(id);
    }
    let id = hex::encode(drupe_wire::random::<8>());
    std::fs::write(&path, format!("{id}\n"))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(id)
}

impl Candidate {
    /// Logs an error once and carries on, because etcd may be back at the next attempt.
    fn ok_or_warn<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        let last_error =
            result.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        if !last_error.is_empty() && last_error != self.last_error {
            warn!(error = %last_error, "a call to etcd failed; retrying");
        }
        self.last_error = last_error;
        result.ok()
    }

    /// Lists the masters, or returns `None` if this one had to register first or etcd failed. A
    /// wrong cluster key is detected here, before anything is written with it.
    async fn membership(&mut self) -> anyhow::Result<Option<Membership>> {
        if self.registered.is_none() {
            let entry = self.etcd.key_check().await;
            let Some(entry) = self.ok_or_warn(entry) else { return Ok(None) };
            entry.map(|entry| self.etcd.open::<()>(entry)).transpose()?;
        }
        let entries = self.etcd.members().await;
        let Some(entries) = self.ok_or_warn(entries) else { return Ok(None) };
        let members = entries
            .into_iter()
            .map(|entry| self.etcd.open(entry))
            .collect::<Result<Vec<Member>, _>>()?;
        if members.contains(&self.member)
            && self.registered.is_some_and(|at| at.elapsed() < REGISTER_INTERVAL)
        {
            return Ok(Some(Membership { members, brokers: self.local.brokers.clone() }));
        }
        let outcome = self.etcd.register(&self.own.id, &self.member).await;
        self.registered = self.ok_or_warn(outcome).map(|()| Instant::now());
        Ok(None)
    }

    async fn follow(&mut self, earliest: Instant) -> anyhow::Result<Leadership> {
        let (known, mut proxies) = (watch::Sender::new(None), JoinSet::new());
        proxies.spawn(proxy::run(self.local.api.try_clone()?, known.subscribe(), Port::Api));
        proxies.spawn(copies::run(self.local.clone()));
        if let Some(listener) = &self.local.mqtt {
            proxies.spawn(proxy::run(listener.try_clone()?, known.subscribe(), Port::Mqtt));
        }
        loop {
            _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog]);
            if self.registered.is_none_or(|at| at.elapsed() >= REGISTER_INTERVAL) {
                self.membership().await?;
                sleep(POLL_INTERVAL).await;
                continue;
            }
            let entry = self.etcd.leader().await;
            if let Some(entry) = self.ok_or_warn(entry) {
                let leader = entry.map(|entry| self.etcd.open::<Leader>(entry)).transpose()?;
                if leader.is_none() && Instant::now() >= earliest {
                    known.send_replace(None);
                    let outcome = self.etcd.campaign(&self.own).await;
                    if let Some(leadership) = self.ok_or_warn(outcome).flatten() {
                        return Ok(leadership);
                    }
                }
                // An entry with this master's own id is left from before its restart, and will
                // expire with its lease.
                let leader = leader.filter(|it| it.id != self.own.id && !it.authorities.is_empty());
                if let Some(new) = leader.as_ref().filter(|_| *known.borrow() != leader) {
                    self.local.write_kubeconfig(&new.authorities, &self.admin_token)?;
                    let addresses = Vec::from_iter(new.api.iter().map(ToString::to_string));
                    info!(leader = %addresses.join(","), "this master is a follower");
                }
                known.send_if_modified(|known| std::mem::replace(known, leader) != *known);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Serves as the leader. Returns `Ok` only when `stop` completes.
    async fn lead(
        &mut self,
        leadership: &Leadership,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let mut end = std::pin::pin!(async {
            tokio::select! {
                Err(cause) = leadership.keep_alive() => Err(cause),
                () = stop => Ok(()),
            }
        });
        let (loaded, first) = tokio::select! {
            started = self.load_store(leadership) => started?,
            outcome = &mut end => return outcome,
        };
        let (local, pki, membership) =
            (self.local.clone(), loaded.pki.clone(), watch::Sender::new(first));
        let end = async {
            tokio::select! {
                Err(cause) = self.sync_with_peers(leadership.clone(), &pki, &membership) => Err(cause),
                outcome = end => outcome,
            }
        };
        leader::serve(&local, loaded, membership.subscribe(), end).await
    }

    async fn load_store(
        &mut self,
        leadership: &Leadership,
    ) -> anyhow::Result<(leader::Loaded, Membership)> {
        let (log, local) = (Log::new(leadership.clone()), self.local.clone());
        let loading = tokio::task::spawn_blocking(move || {
            let mut contents = log.read()?;
            if contents.settings().is_empty() {
                log.fill(&format::empty_store())?;
                contents = log.read()?;
            }
            let (storage, objects) = Storage::open(log, contents)?;
            leader::load(&local, storage, objects)
        });
        let loaded = loading.await??;
        self.local.write_kubeconfig(&loaded.pki.authority().pem, &self.admin_token)?;
        loop {
            if let Some(membership) = self.membership().await? {
                return Ok((loaded, membership));
            }
        }
    }

    /// Publishes the CA to the other masters, and polls for changes in the list of masters.
    async fn sync_with_peers(
        &mut self,
        mut leadership: Leadership,
        pki: &Pki,
        membership: &watch::Sender<Membership>,
    ) -> anyhow::Result<Infallible> {
        let mut announced = String::new();
        loop {
            let authorities = pki.authority().pem.clone();
            if std::mem::replace(&mut announced, authorities.clone()) != authorities {
                leadership.announce(&Leader { authorities, ..self.own.clone() }).await?;
            }
            sleep(POLL_INTERVAL).await;
            if let Some(new) = self.membership().await? {
                membership.send_if_modified(|old| std::mem::replace(old, new) != *old);
            }
        }
    }
}
