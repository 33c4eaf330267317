//! `drupe serve`: starts the master's parts, and joins them up.

use std::fs::DirBuilder;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use drupe_model::{Time, Token};
use drupe_wire::address::{Endpoint, is_host, is_virtual_interface};
use drupe_wire::{limits, sha256};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::api::{self, Api};
use crate::cluster::Cluster;
use crate::engine::{self, Engine};
use crate::feed::Feed;
use crate::hub::Hub;
use crate::kubeconfig::{ADMIN_FILE, Access, DEFAULT_DATA_DIR};
use crate::pki::{Authority, Pki};
use crate::store::Store;
use crate::store::disk::Disk;
use crate::{admission, enrol};

pub const STORE_FILE: &str = "store.redb";
pub const DEFAULT_API_PORT: u16 = 6443;

#[derive(clap::Args)]
pub struct Options {
    /// Where the store and admin.kubeconfig live. It is made if it is missing
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Where to serve HTTPS, for clients and for joining boards
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:6443", value_parser = bind_address)]
    api: SocketAddr,
    /// Where to serve MQTT, for boards
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8883", value_parser = bind_address)]
    mqtt: SocketAddr,
    /// The name or address at which boards reach this master. Repeat it for more
    /// [default: this machine's addresses]
    #[arg(long, value_name = "HOST", env = "DRUPE_ADVERTISE", value_delimiter = ',', value_parser = host)]
    advertise: Vec<String>,
}

fn bind_address(text: &str) -> Result<SocketAddr, &'static str> {
    let whole = match text.rsplit_once(':') {
        None => format!("0.0.0.0:{text}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        Some(_) => text.into(),
    };
    whole.parse().or(Err("write IP:PORT, as in 0.0.0.0:6443 or [::]:6443"))
}

fn host(text: &str) -> Result<String, &'static str> {
    let host = text.trim_start_matches('[').trim_end_matches(']');
    if is_host(host) {
        Ok(host.into())
    } else {
        Err("write a DNS name or an IP address, with no port")
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    // Each board holds a socket, and the usual soft limit is 1,024.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let mut terminate = signal(SignalKind::terminate())?;

    let dir = std::path::absolute(&options.data_dir)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(|error| {
        anyhow!(
            "cannot make {}: {error}\n  run as root, or choose another --data-dir",
            dir.display()
        )
    })?;
    let disk = Arc::new(Disk::open(&dir.join(STORE_FILE))?);
    let (api_listener, mqtt_listener) =
        (bind(options.api, "--api").await?, bind(options.mqtt, "--mqtt").await?);
    let (api_address, mqtt_address) = (api_listener.local_addr()?, mqtt_listener.local_addr()?);
    let hosts =
        if options.advertise.is_empty() { own_hosts(api_address.ip()) } else { options.advertise };
    ensure!(
        hosts.len() < limits::ADDRESSES,
        "--advertise takes at most {} hosts",
        limits::ADDRESSES - 1
    );

    let authority = Authority::load_or_create(&disk)?;
    let kubeconfig = dir.join(ADMIN_FILE);
    let admin_sha256 = admin_access(&disk, &kubeconfig, &authority, api_address)
        .with_context(|| format!("cannot write {}", kubeconfig.display()))?;

    let store = Store::new(disk.count_start()?, u64::from_le_bytes(drupe_wire::random()));
    let mut cluster = Cluster::new(store, disk.load()?, engine::now());
    cluster.remember(disk.runs()?);
    cluster.set_trust(authority.trust_sha256(), engine::now());
    let pki = Arc::new(Pki::new(disk.clone(), authority, hosts.clone(), kubeconfig.clone())?);
    let (feed, hub) = (Arc::new(Feed::new(cluster.store.version())), Arc::new(Hub::default()));
    let (engine, jobs) = engine::channel();
    info!(
        "serving the API on {api_address} and MQTT on {mqtt_address}; boards will dial {}",
        hosts.join(" or ")
    );
    info!("to use it: export KUBECONFIG={}", kubeconfig.display());
    let api = Api {
        engine: engine.clone(),
        feed: feed.clone(),
        hub: hub.clone(),
        pki: pki.clone(),
        disk: disk.clone(),
        admin_sha256,
        seats: Default::default(),
        hosts,
        api_port: api_address.port(),
        mqtt_port: mqtt_address.port(),
        copying: Arc::default(),
    };
    tokio::spawn(api::serve(api_listener, api));
    tokio::spawn(hub.clone().serve(mqtt_listener, pki, engine.clone()));
    tokio::spawn(reassure_systemd(engine));

    // Everything acknowledged is on disk already, so there is nothing to finish on a signal.
    tokio::select! {
        ended = tokio::task::spawn_blocking(move || jobs.run(cluster, &disk, &feed, &hub)) => {
            ended?.context("stopping, so that nothing is acknowledged and then lost; boards keep running")
        }
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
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

/// Makes a data folder for a master that has yet to run, with a first token in it.
pub fn prepare(
    dir: &Path,
    masters: Vec<Endpoint>,
    ttl_seconds: Option<u32>,
) -> anyhow::Result<(Access, String)> {
    let disk = Disk::open(&dir.join(STORE_FILE))?;
    let (authority, kubeconfig) = (Authority::load_or_create(&disk)?, dir.join(ADMIN_FILE));
    admin_access(&disk, &kubeconfig, &authority, (Ipv4Addr::UNSPECIFIED, DEFAULT_API_PORT).into())?;
    let server = masters.first().context("the master has no address")?.clone();

    let mut object = Token::default();
    object.spec.ttl_seconds = ttl_seconds;
    let token = enrol::mint(&mut object, &authority, masters);
    let mut store = Store::new(0, u64::from_le_bytes(drupe_wire::random()));
    let object = admission::create(&mut store, object.into(), Time::now())?;
    store.put(object);
    disk.commit(&store.take_journal())?;
    Ok((Access { server, ..Access::read(&[kubeconfig])? }, token.to_string()))
}

async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| {
        anyhow!("cannot listen on {address}: {error}\n  choose another address with {flag}")
    })
}

/// The address that is listened on, or else this machine's IPv4 addresses.
fn own_hosts(bound: IpAddr) -> Vec<String> {
    if !bound.is_unspecified() {
        return vec![bound.to_string()];
    }
    let ips: Vec<_> = (nix::ifaddrs::getifaddrs().into_iter().flatten())
        .filter(|interface| !is_virtual_interface(&interface.interface_name))
        .filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()))
        .filter(|ip| !ip.is_loopback() && !ip.is_link_local())
        .take(4)
        .map(|ip| ip.to_string())
        .collect();
    if ips.is_empty() { vec![Ipv4Addr::LOCALHOST.to_string()] } else { ips }
}

/// Keeps the admin's kubeconfig current, and returns the hash of its token.
///
/// If the file is gone, the token is replaced. That is how a leaked one is revoked.
fn admin_access(
    disk: &Disk,
    path: &Path,
    authority: &Authority,
    api: SocketAddr,
) -> anyhow::Result<String> {
    let hash = |token: &str| hex::encode(sha256(token.as_bytes()));
    let known = disk.setting("admin-token-sha256")?;
    let saved = Access::read(&[path.into()]).ok().filter(|saved| Some(hash(&saved.token)) == known);
    let token = saved.as_ref().map_or_else(
        || format!("admin-{}", hex::encode(drupe_wire::random::<32>())),
        |s| s.token.clone(),
    );
    let host = match api.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    let access =
        Access::admin(Endpoint { host: host.to_string(), port: api.port() }, &authority.pem, token);
    // What users have added to the file, such as a namespace, stays while the rest is right.
    if saved.is_none_or(|saved| {
        (&saved.server, &saved.authorities) != (&access.server, &access.authorities)
    }) {
        disk.set("admin-token-sha256", &hash(&access.token))?;
        access.write(path)?;
    }
    Ok(hash(&access.token))
}
