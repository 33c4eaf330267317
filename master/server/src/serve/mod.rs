//! `drupe serve`, which runs a master, either alone or as one of several that share etcd.

mod copies;
mod election;
mod leader;
mod logging;
mod memory;
mod options;
mod proxy;
mod sockets;

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use drupe_storage::etcd::election::Member;
use drupe_storage::{SavedObjects, Storage, file};
use drupe_wire::address::Endpoint;
use drupe_wire::limits;
use futures_util::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::info;

pub use self::options::Options;
use self::sockets::{bind, enable_keep_alive, own_hosts};
use crate::files::Files;
use crate::kubeconfig::ADMIN_FILE;
use crate::membership::Membership;
use crate::{admin, data_dir};

/// This master's directory, sockets and addresses. It has them whether or not it is the leader.
struct LocalMaster {
    dir: PathBuf,
    api: TcpListener,
    /// It is set if there are no `brokers`.
    mqtt: Option<TcpListener>,
    brokers: Vec<Endpoint>,
    member: Member,
    provisioners: PathBuf,
    image_store_size: Option<u64>,
    insecure_registries: Vec<String>,
}

impl LocalMaster {
    fn kubeconfig(&self) -> PathBuf {
        self.dir.join(ADMIN_FILE)
    }

    fn files(&self, needed: drupe_images::store::Needed) -> Files {
        Files::new(&self.dir, self.image_store_size, needed)
    }

    fn write_kubeconfig(&self, authorities: &str, token: &str) -> anyhow::Result<()> {
        admin::write_kubeconfig(&self.kubeconfig(), self.api.local_addr()?, authorities, token)
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    logging::init(options.log_format, options.log_level);
    // Each board holds a socket, and the usual soft limit is 1,024.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };

    let (etcd, dir) = (options.etcd.load()?, data_dir::create(&options.data_dir)?);
    let store = etcd.is_none().then(|| load_store_file(&dir)).transpose()?;
    let api = bind(options.api, "--api")?;
    enable_keep_alive(&api).context("cannot turn on TCP keep-alives")?;
    let mqtt = options.broker.is_empty().then(|| bind(options.mqtt, "--mqtt")).transpose()?;
    let api_address = api.local_addr()?;
    let mqtt_address = mqtt.as_ref().map_or(Ok(options.mqtt), TcpListener::local_addr)?;
    let hosts =
        if options.advertise.is_empty() { own_hosts(api_address.ip()) } else { options.advertise };
    ensure!(
        hosts.len() < limits::ADDRESSES,
        "--advertise takes at most {} hosts",
        limits::ADDRESSES - 1
    );
    let mut brokers = options.broker.iter().enumerate();
    if let Some((_, broker)) = brokers.find(|(index, it)| options.broker[..*index].contains(it)) {
        anyhow::bail!("--broker names {broker} twice");
    }
    ensure!(
        options.broker.len() <= limits::ADDRESSES,
        "--broker takes at most {} brokers",
        limits::ADDRESSES
    );
    let peers = options.peer_host.map_or_else(|| hosts.clone(), |host| vec![host]);
    let member = Member {
        hosts,
        api_port: api_address.port(),
        mqtt_port: mqtt_address.port(),
        ..Member::default()
    };
    let local = LocalMaster {
        dir,
        api,
        mqtt,
        brokers: options.broker,
        member,
        provisioners: std::path::absolute(options.provisioner_dir)?,
        image_store_size: options.image_store_size,
        insecure_registries: options.insecure_registry,
    };
    let announce = |local: &LocalMaster| {
        info!(
            api = %api_address,
            mqtt = local.mqtt.is_some().then_some(display(mqtt_address)),
            broker = local.mqtt.is_none().then(|| display(Vec::from_iter(local.brokers.iter().map(Endpoint::to_string)).join(","))),
            advertise = %local.member.hosts.join(","),
            "the master is listening"
        );
        info!("to use this master, run: export KUBECONFIG={}", local.kubeconfig().display());
    };
    if let Some(etcd) = etcd {
        announce(&local);
        return election::run(local, etcd, peers, stop).await;
    }
    let (storage, objects) = store.context("there is no store")?;
    let loaded = leader::load(&local, storage, objects)?;
    let token = admin::token(&loaded.storage, &local.kubeconfig())?;
    local.write_kubeconfig(&loaded.pki.authority().pem, &token)?;
    // A script may use the kubeconfig as soon as it sees these lines.
    announce(&local);
    let members = vec![Member { admin_sha256: admin::hash(&token), ..local.member.clone() }];
    let membership = watch::Sender::new(Membership { members, brokers: local.brokers.clone() });
    // Every acknowledged write is already on disk, so a signal can stop the master at once.
    leader::serve(&local, loaded, membership.subscribe(), stop.map(Ok)).await
}

fn load_store_file(dir: &Path) -> anyhow::Result<(Storage, SavedObjects)> {
    ensure!(
        dir.join(file::NAME).exists()
            || !dir.join(election::ID_FILE).exists() && !dir.join(file::MOVED_NAME).exists(),
        "the store of {} is in etcd\n  add --etcd, or choose another --data-dir for a new fleet",
        dir.display()
    );
    file::load(dir)
}
