//! The flags of `drupe serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use drupe_model::quantity::Quantity;
use drupe_storage::etcd;
use drupe_wire::address::{Endpoint, is_host};

use super::logging::{LogFormat, LogLevel};
use crate::kubeconfig::DEFAULT_DATA_DIR;

#[derive(clap::Args)]
pub struct Options {
    /// The directory for the store and admin.kubeconfig. It is created if it is missing
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub(super) data_dir: PathBuf,
    /// The address on which to serve HTTPS, for clients and joining boards
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:6443", value_parser = bind_address)]
    pub(super) api: SocketAddr,
    /// The address on which to serve MQTT, for boards
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8883", value_parser = bind_address)]
    pub(super) mqtt: SocketAddr,
    /// The name or address at which boards reach this master. Repeat it for more
    /// [default: this machine's addresses]
    #[arg(long, value_name = "HOST", env = "DRUPE_ADVERTISE", value_delimiter = ',', value_parser = host)]
    pub(super) advertise: Vec<String>,
    /// Use this MQTT 5 broker instead of the built-in one. `drupe broker` writes its settings.
    /// Repeat it to spread the boards over several
    #[arg(long, value_name = "mqtts://HOST:PORT", value_delimiter = ',', value_parser = broker_url)]
    pub(super) broker: Vec<Endpoint>,
    /// The directory of the programs that start and stop the machines of node groups
    #[arg(long, value_name = "DIR", default_value = "/etc/drupe/provisioners")]
    pub(super) provisioner_dir: PathBuf,
    /// The most disk space for images, as in 20Gi [default: a quarter of the disk]
    #[arg(long, value_name = "SIZE", env = "DRUPE_IMAGE_STORE_SIZE", value_parser = size)]
    pub(super) image_store_size: Option<u64>,
    /// Pull from this registry by plain HTTP. Repeat it for more
    #[arg(
        long,
        value_name = "HOST[:PORT]",
        env = "DRUPE_INSECURE_REGISTRY",
        value_delimiter = ','
    )]
    pub(super) insecure_registry: Vec<String>,
    /// The format of the log, which goes to stderr
    #[arg(long, value_name = "FORMAT", env = "DRUPE_LOG_FORMAT", default_value = "text")]
    pub(super) log_format: LogFormat,
    /// How much to log. debug adds each request, MQTT connection and commit; trace adds each MQTT message
    #[arg(long, value_name = "LEVEL", env = "DRUPE_LOG_LEVEL", default_value = "info")]
    pub(super) log_level: LogLevel,
    #[command(flatten)]
    pub(super) etcd: etcd::Options,
    /// The name or address at which the other masters reach this one [default: as --advertise]
    #[arg(long, value_name = "HOST", value_parser = host, requires = "etcd")]
    pub(super) peer_host: Option<String>,
}

fn size(text: &str) -> Result<u64, &'static str> {
    text.parse().map(|it: Quantity| it.units()).or(Err("write a size such as 500Mi or 20Gi"))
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
