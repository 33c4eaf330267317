//! Starts the parts of a master that has the store, joins them up, and ends them all at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use drupe_core::cluster::Cluster;
use drupe_core::enrol::CertificateAuthority;
use drupe_core::store::Store;
use drupe_model::Object;
use drupe_storage::disk::Disk;
use sd_notify::NotifyState;
use tokio::sync::watch;

use super::{Site, memory};
use crate::api::Api;
use crate::api::releases::Releases;
use crate::directory::Directory;
use crate::engine::Engine;
use crate::feed::Feed;
use crate::hub::{Hub, bridge};
use crate::pki::{Authority, Pki};
use crate::{api, engine, provisioner};

/// For the commit that is under way, and for the store's file to be closed.
const LAST_COMMIT: Duration = Duration::from_secs(5);

pub struct Loaded {
    pub disk: Arc<Disk>,
    pub pki: Arc<Pki>,
    cluster: Cluster,
}

/// It blocks.
pub fn load(site: &Site, disk: Disk, objects: Vec<Object>) -> anyhow::Result<Loaded> {
    let (authority, disk) = (Authority::load_or_create(&disk)?, Arc::new(disk));
    let store = Store::new(disk.count_start()?, u64::from_le_bytes(drupe_wire::random()));
    let mut cluster = Cluster::new(store, objects, engine::now());
    cluster.set_runs(disk.runs());
    cluster.set_trust(authority.trust_sha256(), engine::now());
    let pki = Pki::new(disk.clone(), authority, site.member.hosts.clone(), site.kubeconfig())?;
    Ok(Loaded { disk, pki: pki.into(), cluster })
}

/// Serves until the store fails or `end` completes. Then no connection is left open.
pub async fn serve(
    site: &Site,
    Loaded { disk, pki, mut cluster }: Loaded,
    directory: watch::Receiver<Directory>,
    end: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    cluster.set_directory(directory.borrow().digest(), engine::now());
    let (feed, hub) = (Arc::new(Feed::new(cluster.store.version())), Arc::new(Hub::default()));
    let (engine, jobs) = engine::channel();
    let api = Arc::new(Api {
        engine: engine.clone(),
        feed: feed.clone(),
        hub: hub.clone(),
        pki: pki.clone(),
        disk: disk.clone(),
        directory: directory.clone(),
        accounts: Default::default(),
        revocations: Arc::default(),
        sessions: Default::default(),
        releases: Releases::new(site.dir.join("releases")),
        copying: Arc::default(),
        planning: Arc::default(),
    });
    let (api_listener, mqtt_listener) =
        (site.api.try_clone()?, site.mqtt.as_ref().map(|it| it.try_clone()).transpose()?);

    // Its tasks end with it, and its load cannot delay the renewal of a lease.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.spawn(api::serve(api_listener, api.clone()));
    runtime.spawn(provisioner::run(Arc::new(provisioner::Provisioner {
        dir: site.provisioners.clone(),
        engine: engine.clone(),
        feed: api.feed.clone(),
        pki: pki.clone(),
        directory: api.directory.clone(),
    })));
    if let Some(listener) = mqtt_listener {
        runtime.spawn(hub.clone().serve(listener, pki.clone(), engine.clone()));
    }
    if let Some(broker) = site.broker.clone() {
        runtime.spawn(bridge::run(broker, pki, hub.clone(), engine.clone()));
    }
    runtime.spawn(follow_directory(directory, engine.clone()));
    runtime.spawn(memory::give_back(feed.clone()));
    runtime.spawn(reassure_systemd(engine));

    let mut running = tokio::task::spawn_blocking(move || {
        jobs.run(cluster, &disk, &feed, &api.revocations, &hub)
    });
    let outcome = tokio::select! {
        ended = &mut running => {
            runtime.shutdown_background();
            return ended?.context("stopping, so that nothing is acknowledged and then lost; boards keep running");
        }
        outcome = end => outcome,
    };
    runtime.shutdown_background();
    _ = tokio::time::timeout(LAST_COMMIT, running).await;
    outcome
}

async fn follow_directory(mut directory: watch::Receiver<Directory>, engine: Engine) {
    while directory.changed().await.is_ok() {
        let digest = directory.borrow_and_update().digest();
        engine.tell(move |cluster, now| cluster.set_directory(digest, now)).await;
    }
}

/// Each word to systemd follows a round through the engine, so a stuck engine gets restarted.
async fn reassure_systemd(engine: Engine) {
    while engine.call(|_, _| Ok(())).await.is_ok() {
        _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog]);
        let Some(patience) = sd_notify::watchdog_enabled() else { return };
        tokio::time::sleep(patience / 3).await;
    }
}
