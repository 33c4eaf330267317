//! Starts, connects and stops the components of the leader. A single master is always the leader.

use crate::relay::{self, Relay};
use drupe_wire::network::Key;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use drupe_core::cluster::{Cluster, Outcome};
use drupe_core::store::Store;
use drupe_model::Kind;
use drupe_storage::{SavedObjects, Storage};
use drupe_wire::message::Down;
use sd_notify::NotifyState;
use tokio::sync::{Notify, watch};
use tracing::{Instrument, Span, debug};

use super::{LocalMaster, memory};
use crate::api::Api;
use crate::engine::EngineHandle;
use crate::membership::Membership;
use crate::mqtt::{MqttServer, bridge};
use crate::pki::{Authority, Pki};
use crate::watch_cache::WatchCache;
use crate::{api, engine, provisioner};

/// How long to wait for the current commit to finish, and for the store's file to close.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Loaded {
    pub storage: Arc<Storage>,
    pub pki: Arc<Pki>,
    cluster: Cluster,
    relay_secret: Key,
}

/// Builds the cluster's state and its CA from the store. This blocks.
pub fn load(
    local: &LocalMaster,
    storage: Storage,
    objects: SavedObjects,
) -> anyhow::Result<Loaded> {
    let store = Store::new(storage.first_version()?, u64::from_le_bytes(drupe_wire::random()));
    // Nothing is written before this has succeeded, so a store that cannot be read stays as it is.
    let mut cluster = objects.read(|objects| Cluster::new(store, objects, engine::now()))?;
    debug!(objects = cluster.store.object_count(), "loaded the store");
    storage.record_start()?;
    let (authority, storage) = (Authority::load_or_create(&storage)?, Arc::new(storage));
    let relay_secret = relay::secret(&storage)?;
    cluster.set_secret(relay_secret);
    cluster.set_runs(storage.runs());
    cluster.set_trust(&authority.pem, engine::now());
    let pki = Pki::new(storage.clone(), authority, local.member.hosts.clone(), local.kubeconfig())?;
    Ok(Loaded { storage, pki: pki.into(), cluster, relay_secret })
}

/// Serves until the store fails or `end` completes, and then closes every connection.
pub async fn serve(
    local: &LocalMaster,
    Loaded { storage, pki, mut cluster, relay_secret }: Loaded,
    membership: watch::Receiver<Membership>,
    end: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    cluster.set_directory(membership.borrow().digest(), engine::now());
    let (watch_cache, mqtt_server) =
        (Arc::new(WatchCache::new(cluster.store.version())), Arc::new(MqttServer::default()));
    let (engine, jobs) = engine::channel();
    let (relay, relay_task) = Relay::new(relay_secret, local.api.local_addr()?, engine.clone());
    let api = Arc::new(Api {
        relay,
        engine: engine.clone(),
        watch_cache: watch_cache.clone(),
        mqtt_server: mqtt_server.clone(),
        pki: pki.clone(),
        storage: storage.clone(),
        membership: membership.clone(),
        quotas: Default::default(),
        revocations: Arc::default(),
        sessions: Default::default(),
        files: local.files(api::images::needed(engine.clone())),
        uploading: Default::default(),
        images: api::images::Images::new(local.insecure_registries.clone()),
        uploads: Default::default(),
        downloads: Default::default(),
        followers: Default::default(),
        tickets: Default::default(),
        admin_copy_lock: Arc::default(),
        plan_lock: Arc::default(),
    });
    let (api_listener, mqtt_listener) =
        (local.api.try_clone()?, local.mqtt.as_ref().map(|it| it.try_clone()).transpose()?);

    // A separate runtime lets all these tasks be stopped at once, and keeps their load from
    // delaying the renewal of the etcd lease.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.spawn(api::server::run(api_listener, api.clone()).in_current_span());
    runtime.spawn(
        provisioner::run(Arc::new(provisioner::Provisioner {
            dir: local.provisioners.clone(),
            engine: engine.clone(),
            watch_cache: api.watch_cache.clone(),
            pki: pki.clone(),
            membership: api.membership.clone(),
        }))
        .in_current_span(),
    );
    if let Some(listener) = mqtt_listener {
        runtime.spawn(
            mqtt_server.clone().serve(listener, pki.clone(), engine.clone()).in_current_span(),
        );
    }
    for broker in local.brokers.clone() {
        let (all, mqtt_server) = (local.brokers.clone(), mqtt_server.clone());
        let bridge =
            bridge::Bridge { broker, all, pki: pki.clone(), mqtt_server, engine: engine.clone() };
        runtime.spawn(bridge.run().in_current_span());
    }
    runtime.spawn(api::measure_for_autoscalers(api.clone()).in_current_span());
    let claim_changed = Arc::new(Notify::new());
    runtime.spawn(api::copy_moving_volumes(api.clone(), claim_changed.clone()).in_current_span());
    runtime.spawn(api::images::clean_periodically(api.clone()).in_current_span());
    runtime.spawn(relay_task.in_current_span());
    runtime.spawn(follow_membership(membership, engine.clone()).in_current_span());
    runtime
        .spawn(memory::release_periodically(watch_cache.clone(), engine.clone()).in_current_span());
    runtime.spawn(ping_systemd_watchdog(engine).in_current_span());

    // The engine stops when its last handle is dropped, so its own thread must not keep `api`.
    let revocations = api.revocations.clone();
    drop(api);
    let span = Span::current();
    let mut running = tokio::task::spawn_blocking(move || {
        let publish = |outcome: Outcome| {
            revocations.publish(&outcome.changes);
            if outcome.changes.iter().any(|it| it.object().kind() == Kind::PersistentVolumeClaim) {
                claim_changed.notify_one();
            }
            watch_cache.publish(outcome.changes);
            for (node, mut message) in outcome.messages {
                if let Down::Assignment(offer) = &mut message {
                    offer.stamp = storage.stamp();
                }
                mqtt_server.send(&node, &message);
            }
            outcome.to_disconnect.iter().for_each(|node| mqtt_server.disconnect(node));
        };
        span.in_scope(|| jobs.run(cluster, &storage, publish))
    });
    let outcome = tokio::select! {
        ended = &mut running => {
            runtime.shutdown_background();
            return ended?.context("the master has stopped serving, so that no write is acknowledged and then lost; boards keep running");
        }
        outcome = end => outcome,
    };
    runtime.shutdown_background();
    _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, running).await;
    outcome
}

async fn follow_membership(mut membership: watch::Receiver<Membership>, engine: EngineHandle) {
    while membership.changed().await.is_ok() {
        let digest = membership.borrow_and_update().digest();
        engine.update(move |cluster, now| cluster.set_directory(digest, now)).await;
    }
}

/// Pings the watchdog only after the engine has run a job, so that systemd restarts a master whose
/// engine is stuck.
async fn ping_systemd_watchdog(engine: EngineHandle) {
    while engine.call(|_, _| Ok(())).await.is_ok() {
        _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog]);
        let Some(interval) = sd_notify::watchdog_enabled() else { return };
        tokio::time::sleep(interval / 3).await;
    }
}
