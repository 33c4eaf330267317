//! `drupe broker`.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use drupe_wire::{limits, topic};
use hyper::Method;

use super::client::Client;
use super::output::{remark, say};
use crate::api::authority::{BROKER_PATH, BrokerFiles};
use crate::pki::MASTER_LOGIN;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo drupe broker --output-dir /etc/mosquitto/conf.d")]
pub struct Options {
    /// The folder for the files. The settings name them by this path
    #[arg(long = "output-dir", value_name = "DIR")]
    output: PathBuf,
    /// The broker's port for Drupe
    #[arg(long, default_value_t = 8883)]
    port: u16,
}

pub async fn run(Options { output, port }: Options, mut client: Client) -> anyhow::Result<()> {
    let dir = std::path::absolute(output)?;
    let shown = dir
        .to_str()
        .filter(|path| !path.contains(char::is_control))
        .context("Mosquitto cannot name that folder")?;
    ensure!(port > 0, "--port must be from 1 to 65535");
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {shown}"))?;
    let BrokerFiles { certificate, key, authorities } =
        serde_json::from_value(client.send(Method::POST, BROKER_PATH, None).await?)?;
    let files = [
        ("drupe-ca.pem", authorities, false),
        ("drupe-certificate.pem", certificate, false),
        ("drupe-key.pem", key, true),
        ("drupe.acl", access_rules(), false),
        ("drupe.conf", settings(shown, port), false),
    ];
    // Started as root, Mosquitto becomes this user before it reads its key.
    let user = nix::unistd::User::from_name("mosquitto").ok().flatten();
    for (name, text, is_secret) in files {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&dir)?;
            file.write_all(text.as_bytes())?;
            let (handle, is_roots) = (file.as_file(), file.as_file().metadata()?.uid() == 0);
            handle.set_permissions(PermissionsExt::from_mode(if is_secret {
                0o600
            } else {
                0o644
            }))?;
            std::os::unix::fs::fchown(
                handle,
                user.as_ref().filter(|_| is_roots).map(|user| user.uid.as_raw()),
                None,
            )?;
            anyhow::Ok(file.persist(dir.join(name))?)
        };
        write().with_context(|| format!("cannot write {name} in {shown}"))?;
    }
    remark(
        "Restart Mosquitto with it. Whoever has drupe-key.pem can pose as the broker, and so command every board.",
    );
    Ok(say(&format!("{shown}/drupe.conf"))?)
}

fn access_rules() -> String {
    let [board_up, board_down, all_up, all_down] =
        [topic::up("%u"), topic::down("%u"), topic::up("+"), topic::down("+")];
    format!(
        "\
# A board has the two topics of the name in its certificate.
pattern write {board_up}
pattern read {board_down}

user {MASTER_LOGIN}
topic read {all_up}
topic write {all_down}
"
    )
}

fn settings(dir: &str, port: u16) -> String {
    let packet_bytes = limits::PACKET_BYTES;
    format!(
        "\
# Written by `drupe broker`. The first four settings hold for the whole broker.
per_listener_settings true
max_packet_size {packet_bytes}
# All boards share the master's one connection.
max_queued_messages 100000
set_tcp_nodelay true

listener {port}
cafile {dir}/drupe-ca.pem
certfile {dir}/drupe-certificate.pem
keyfile {dir}/drupe-key.pem
tls_version tlsv1.3
require_certificate true
use_identity_as_username true
# Or one board could throw another out, by taking its id.
use_username_as_clientid true
allow_anonymous false
acl_file {dir}/drupe.acl
"
    )
}
