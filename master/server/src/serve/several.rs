//! The life of one master among several: it follows until it is elected, and leads until it fails to.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use drupe_storage::disk::{Backend, Disk};
use drupe_storage::etcd::Etcd;
use drupe_storage::etcd::election::{Leader, Member, Term};
use drupe_storage::etcd::log::Log;
use drupe_storage::{disk, file};
use sd_notify::NotifyState;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Site, admin, relay, term};
use crate::directory::{Directory, endpoints};
use crate::pki::Pki;

pub const ID_FILE: &str = "master-id";
const LOOK_EVERY: Duration = Duration::from_millis(250);
const REGISTER_EVERY: Duration = Duration::from_secs(3600);
/// After a term, so that a master that cannot lead gives the others their turn.
const STAND_ASIDE: Duration = Duration::from_secs(1);

struct Master {
    site: Arc<Site>,
    etcd: Etcd,
    member: Member,
    own: Leader,
    admin_token: String,
    registered: Option<Instant>,
    /// What was last logged.
    complaint: String,
}

/// `peers` are the hosts at which the other masters reach this one.
pub async fn run(
    site: Site,
    etcd: Etcd,
    peers: Vec<String>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    ensure!(
        !site.dir.join(file::NAME).exists(),
        "{} holds the store of a single master\n  move it to etcd with `drupe migrate`, or choose another --data-dir",
        site.dir.display()
    );
    let admin_token = admin::saved_token(&site.kubeconfig()).unwrap_or_else(admin::new_token);
    let member = Member { admin_sha256: admin::hash(&admin_token), ..site.member.clone() };
    let (api, mqtt) = (endpoints(&peers, member.api_port), endpoints(&peers, member.mqtt_port));
    let own = Leader { id: id(&site)?, api, mqtt, ..Leader::default() };
    let (registered, complaint) = Default::default();
    let mut master =
        Master { site: site.into(), etcd, member, own, admin_token, registered, complaint };

    let mut stop = std::pin::pin!(stop);
    let mut earliest = Instant::now();
    loop {
        let term = tokio::select! {
            term = master.follow(earliest) => term?,
            () = &mut stop => return Ok(()),
        };
        info!("it is the leader");
        let outcome = master.lead(&term, &mut stop).await;
        term.resign().await;
        let Err(cause) = outcome else { return Ok(()) };
        warn!("it is no longer the leader: {cause:#}");
        earliest = Instant::now() + STAND_ASIDE;
    }
}

/// It lasts as long as the data folder.
fn id(site: &Site) -> anyhow::Result<String> {
    let path = site.dir.join(ID_FILE);
    let saved = std::fs::read_to_string(&path).ok().map(|text| text.trim().to_owned());
    if let Some(id) = saved.filter(|id| id.len() == 16 && hex::decode(id).is_ok()) {
        return Ok(id);
    }
    let id = hex::encode(drupe_wire::random::<8>());
    std::fs::write(&path, format!("{id}\n"))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(id)
}

impl Master {
    /// etcd may be back at the next try, so its faults are only logged, and each only once.
    fn tolerate<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        let complaint = result.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        if !complaint.is_empty() && complaint != self.complaint {
            warn!("{complaint}");
        }
        self.complaint = complaint;
        result.ok()
    }

    /// Lists the masters, this one among them. A wrong cluster key shows here, before anything is written with it.
    async fn directory(&mut self) -> anyhow::Result<Option<Directory>> {
        if self.registered.is_none() {
            let entry = self.etcd.key_check().await;
            let Some(entry) = self.tolerate(entry) else { return Ok(None) };
            entry.map(|entry| self.etcd.open::<()>(entry)).transpose()?;
        }
        let entries = self.etcd.members().await;
        let Some(entries) = self.tolerate(entries) else { return Ok(None) };
        let members = entries
            .into_iter()
            .map(|entry| self.etcd.open(entry))
            .collect::<Result<Vec<Member>, _>>()?;
        if members.contains(&self.member)
            && self.registered.is_some_and(|at| at.elapsed() < REGISTER_EVERY)
        {
            return Ok(Some(Directory { members, broker: self.site.broker.clone() }));
        }
        let outcome = self.etcd.register(&self.own.id, &self.member).await;
        self.registered = self.tolerate(outcome).map(|()| Instant::now());
        Ok(None)
    }

    async fn follow(&mut self, earliest: Instant) -> anyhow::Result<Term> {
        let (known, mut relays) = (watch::Sender::new(None), JoinSet::new());
        relays
            .spawn(relay::run(self.site.api.try_clone()?, known.subscribe(), |leader| &leader.api));
        if let Some(listener) = &self.site.mqtt {
            relays
                .spawn(relay::run(listener.try_clone()?, known.subscribe(), |leader| &leader.mqtt));
        }
        loop {
            _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog]);
            if self.registered.is_none_or(|at| at.elapsed() >= REGISTER_EVERY) {
                self.directory().await?;
                sleep(LOOK_EVERY).await;
                continue;
            }
            let entry = self.etcd.leader().await;
            if let Some(entry) = self.tolerate(entry) {
                let leader = entry.map(|entry| self.etcd.open::<Leader>(entry)).transpose()?;
                if leader.is_none() && Instant::now() >= earliest {
                    known.send_replace(None);
                    let outcome = self.etcd.stand(&self.own).await;
                    if let Some(term) = self.tolerate(outcome).flatten() {
                        return Ok(term);
                    }
                }
                // Its own id is that of its last life, whose lease has yet to end.
                let leader = leader.filter(|it| it.id != self.own.id && !it.authorities.is_empty());
                if let Some(new) = leader.as_ref().filter(|_| *known.borrow() != leader) {
                    admin::write_kubeconfig(&self.site, &new.authorities, &self.admin_token)?;
                    info!(
                        "it follows the leader at {}",
                        Vec::from_iter(new.api.iter().map(ToString::to_string)).join(" or ")
                    );
                }
                known.send_if_modified(|known| std::mem::replace(known, leader) != *known);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Returns well only if `stop` has come.
    async fn lead(&mut self, term: &Term, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let mut end = std::pin::pin!(async {
            tokio::select! {
                Err(cause) = term.hold() => Err(cause),
                () = stop => Ok(()),
            }
        });
        let (loaded, first) = tokio::select! {
            started = self.take_office(term) => started?,
            outcome = &mut end => return outcome,
        };
        let (site, pki, directory) =
            (self.site.clone(), loaded.pki.clone(), watch::Sender::new(first));
        let end = async {
            tokio::select! {
                Err(cause) = self.keep_in_touch(term.clone(), &pki, &directory) => Err(cause),
                outcome = end => outcome,
            }
        };
        term::serve(&site, loaded, directory.subscribe(), end).await
    }

    async fn take_office(&mut self, term: &Term) -> anyhow::Result<(term::Loaded, Directory)> {
        let (log, site) = (Log::new(term.clone()), self.site.clone());
        let loading = tokio::task::spawn_blocking(move || {
            let mut contents = log.read()?;
            if contents.settings.is_empty() {
                contents = disk::blank();
                log.write(disk::blank().into())?;
            }
            let (disk, objects) = Disk::open(log, contents)?;
            term::load(&site, disk, objects)
        });
        let loaded = loading.await??;
        admin::write_kubeconfig(&self.site, &loaded.pki.authority().pem, &self.admin_token)?;
        loop {
            if let Some(directory) = self.directory().await? {
                return Ok((loaded, directory));
            }
        }
    }

    /// Tells the others of the CA, and learns of new masters.
    async fn keep_in_touch(
        &mut self,
        mut term: Term,
        pki: &Pki,
        directory: &watch::Sender<Directory>,
    ) -> anyhow::Result<Infallible> {
        let mut announced = String::new();
        loop {
            let authorities = pki.authority().pem.clone();
            if std::mem::replace(&mut announced, authorities.clone()) != authorities {
                term.announce(&Leader { authorities, ..self.own.clone() }).await?;
            }
            sleep(LOOK_EVERY).await;
            if let Some(new) = self.directory().await? {
                directory.send_if_modified(|old| std::mem::replace(old, new) != *old);
            }
        }
    }
}
