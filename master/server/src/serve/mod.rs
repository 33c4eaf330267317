//! `drupe serve`: a master, alone or among several.

mod admin;
mod memory;
mod relay;
mod several;
mod term;

use std::fs::DirBuilder;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use drupe_core::store::Store;
use drupe_core::{admission, enrol};
use drupe_model::{Object, Time, Token};
use drupe_storage::disk::Disk;
use drupe_storage::etcd::election::Member;
use drupe_storage::{etcd, file};
use drupe_wire::address::{Endpoint, is_host, is_virtual_interface};
use drupe_wire::limits;
use futures_util::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::info;

use crate::directory::Directory;
use crate::kubeconfig::{ADMIN_FILE, Access, DEFAULT_DATA_DIR};
use crate::pki::Authority;

pub const DEFAULT_API_PORT: u16 = 6443;
/// After a restart, the whole fleet dials at once.
const BACKLOG: u32 = 4096;
/// Before the first TCP keep-alive to a client of the API, and between the next ones.
const IDLE_SECONDS: u32 = 60;
const PROBE_SECONDS: u32 = 15;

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
    /// Use this MQTT 5 broker, and serve no MQTT. `drupe broker` writes its settings
    #[arg(long, value_name = "mqtts://HOST:PORT", value_parser = broker_url)]
    broker: Option<Endpoint>,
    /// Holds the programs that start and stop the machines of node groups
    #[arg(long, value_name = "DIR", default_value = "/etc/drupe/provisioners")]
    provisioner_dir: PathBuf,
    /// How it logs to stderr
    #[arg(long, value_name = "FORMAT", env = "DRUPE_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    etcd: etcd::Options,
    /// Where the other masters reach this one [default: as boards do]
    #[arg(long, value_name = "HOST", value_parser = host, requires = "etcd")]
    peer_host: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// What a master has, whether or not it leads.
struct Site {
    dir: PathBuf,
    api: TcpListener,
    /// It has one of these two.
    mqtt: Option<TcpListener>,
    broker: Option<Endpoint>,
    member: Member,
    provisioners: PathBuf,
}

impl Site {
    fn kubeconfig(&self) -> PathBuf {
        self.dir.join(ADMIN_FILE)
    }
}

fn broker_url(text: &str) -> Result<Endpoint, &'static str> {
    let form = "write mqtts://HOST:PORT; boards use only TLS";
    let address = text.trim_end_matches('/').strip_prefix("mqtts://").ok_or(form)?;
    address.parse().or_else(|_| format!("{address}:8883").parse()).or(Err(form))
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
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    match options.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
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

    let (etcd, dir) = (options.etcd.load()?, make_data_dir(&options.data_dir)?);
    let store = etcd.is_none().then(|| load_alone(&dir)).transpose()?;
    let api = bind(options.api, "--api")?;
    probe_idle_clients(&api).context("cannot turn on TCP keep-alives")?;
    let mqtt = options.broker.is_none().then(|| bind(options.mqtt, "--mqtt")).transpose()?;
    let api_address = api.local_addr()?;
    let mqtt_address = mqtt.as_ref().map_or(Ok(options.mqtt), TcpListener::local_addr)?;
    let hosts =
        if options.advertise.is_empty() { own_hosts(api_address.ip()) } else { options.advertise };
    ensure!(
        hosts.len() < limits::ADDRESSES,
        "--advertise takes at most {} hosts",
        limits::ADDRESSES - 1
    );
    let link =
        options.broker.as_ref().map_or(format!("on {mqtt_address}"), |it| format!("through {it}"));
    info!(
        "serving the API on {api_address} and MQTT {link}; boards will dial {}",
        hosts.join(" or ")
    );
    info!("to use it: export KUBECONFIG={}", dir.join(ADMIN_FILE).display());

    let peers = options.peer_host.map_or_else(|| hosts.clone(), |host| vec![host]);
    let member = Member {
        hosts,
        api_port: api_address.port(),
        mqtt_port: mqtt_address.port(),
        ..Member::default()
    };
    let site = Site {
        dir,
        api,
        mqtt,
        broker: options.broker,
        member,
        provisioners: std::path::absolute(options.provisioner_dir)?,
    };
    if let Some(etcd) = etcd {
        return several::run(site, etcd, peers, stop).await;
    }
    let (disk, objects) = store.context("there is no store")?;
    let loaded = term::load(&site, disk, objects)?;
    let token = admin::token(&loaded.disk, &site.kubeconfig())?;
    admin::write_kubeconfig(&site, &loaded.pki.authority().pem, &token)?;
    let members = vec![Member { admin_sha256: admin::hash(&token), ..site.member.clone() }];
    let directory = watch::Sender::new(Directory { members, broker: site.broker.clone() });
    // Everything acknowledged is on disk already, so there is nothing to finish on a signal.
    term::serve(&site, loaded, directory.subscribe(), stop.map(Ok)).await
}

pub fn make_data_dir(dir: &Path) -> anyhow::Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(|error| {
        anyhow!(
            "cannot make {}: {error}\n  run as root, or choose another --data-dir",
            dir.display()
        )
    })?;
    Ok(dir)
}

fn load_alone(dir: &Path) -> anyhow::Result<(Disk, Vec<Object>)> {
    ensure!(
        dir.join(file::NAME).exists()
            || !dir.join(several::ID_FILE).exists() && !dir.join(file::MOVED_NAME).exists(),
        "the store of {} is in etcd\n  add --etcd, or choose another --data-dir for a new fleet",
        dir.display()
    );
    file::load(dir)
}

/// Makes a data folder for a master that has yet to run, with a first token in it.
pub fn prepare(
    dir: &Path,
    masters: Vec<Endpoint>,
    ttl_seconds: Option<u32>,
) -> anyhow::Result<(Access, String)> {
    let ((disk, _), kubeconfig) = (file::load(dir)?, dir.join(ADMIN_FILE));
    let authority = Authority::load_or_create(&disk)?;
    let own = Endpoint { host: Ipv4Addr::LOCALHOST.to_string(), port: DEFAULT_API_PORT };
    let access = Access::admin(own, &authority.pem, admin::token(&disk, &kubeconfig)?);
    access.write(&kubeconfig)?;
    let server = masters.first().context("the master has no address")?.clone();

    let mut object = Token::default();
    object.spec.ttl_seconds = ttl_seconds;
    let token = enrol::issue_token(&mut object, &authority, masters);
    let mut store = Store::new(0, u64::from_le_bytes(drupe_wire::random()));
    let object = admission::create(&mut store, object.into(), Time::now())?;
    store.put(object);
    disk.commit(&store.take_journal())?;
    Ok((Access { server, ..access }, token.to_string()))
}

fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Each connection inherits it, and tells it to the other end, so it holds both ways.
        setsockopt(&socket, sockopt::TcpMaxSeg, &limits::SEGMENT_BYTES)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)?.into_std()
    };
    bind().map_err(|error| {
        anyhow!("cannot listen on {address}: {error}\n  choose another address with {flag}")
    })
}

/// A client that vanishes would otherwise hold its user's connections and streams for ever.
fn probe_idle_clients(listener: &TcpListener) -> nix::Result<()> {
    setsockopt(listener, sockopt::KeepAlive, &true)?;
    setsockopt(listener, sockopt::TcpKeepIdle, &IDLE_SECONDS)?;
    setsockopt(listener, sockopt::TcpKeepInterval, &PROBE_SECONDS)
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
