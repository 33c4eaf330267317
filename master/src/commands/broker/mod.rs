//! `drupe broker`, which writes the settings that Mosquitto needs to serve the fleet.

mod existing;

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use drupe_model::api::authority::{BROKER_PATH, BrokerFiles, MASTER_LOGIN};
use drupe_wire::{limits, topic};
use hyper::Method;
use nix::unistd::{User, geteuid};

use self::existing::{Integration, NAMES};
use crate::client::Client;
use crate::output::{print_line, print_note};

/// The markers around Drupe's rules in a shared ACL file. They must not change, because a later run
/// looks for them.
const BEGIN: &str =
    "# Start of the rules that `drupe broker` writes. They keep boards from each other.\n";
const END: &str = "# End of the rules that `drupe broker` writes.\n";
/// Gives the other listeners' clients the access that they had with no ACL file. `#` matches no
/// topic that starts with `$`.
const RULES_FOR_OTHERS: &str = "\
# The clients of other listeners may use all topics except Drupe's.
topic readwrite #
topic readwrite $SYS/#
pattern readwrite #
pattern readwrite $SYS/#

";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo drupe broker --output-dir /etc/mosquitto/conf.d")]
pub struct Options {
    /// The folder for the files. The settings refer to the files by this path
    #[arg(long = "output-dir", value_name = "DIR")]
    output: PathBuf,
    /// The broker's port for Drupe
    #[arg(long, default_value_t = 8883)]
    port: u16,
    /// Mosquitto's main file, which includes the folder [default: one beside the folder, or in /etc/mosquitto]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(
    Options { output, port, config }: Options,
    mut client: Client,
) -> anyhow::Result<()> {
    let dir = std::path::absolute(output)?;
    let shown = dir
        .to_str()
        .filter(|path| !path.contains(char::is_control))
        .context("that folder's path has characters that Mosquitto's settings cannot hold")?;
    ensure!(port > 0, "--port must be from 1 to 65535");
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {shown}"))?;
    let integration = existing::inspect(&dir.canonicalize()?, config, port)?;
    let BrokerFiles { certificate, key, authorities } =
        serde_json::from_value(client.send(Method::POST, BROKER_PATH, None).await?)?;

    // All listeners share one topic tree, and another listener may allow anyone to use any topic.
    // So Drupe's topics go under a secret prefix, which starts with `$` so that no wildcard matches
    // it.
    let mount_point = format!("$drupe-{}/", hex::encode(drupe_wire::random::<16>()));
    let rules = access_rules(&mount_point);
    if let Some(file) = &integration.shared_rules {
        add_rules(file, &rules)
            .with_context(|| format!("cannot add Drupe's rules to {}", file.display()))?;
        print_note(&format!("Drupe's access rules are now at the end of {}.", file.display()));
    }
    let files = [
        ("drupe-ca.pem", authorities, 0o644),
        ("drupe-certificate.pem", certificate, 0o644),
        ("drupe-key.pem", key, 0o600),
        ("drupe.acl", format!("{RULES_FOR_OTHERS}{rules}"), 0o600),
        (integration.name, settings(shown, port, &mount_point, &integration), 0o600),
    ];
    // When started as root, Mosquitto switches to this user before it reads its key.
    let user = User::from_name("mosquitto").ok().flatten().filter(|_| geteuid().is_root());
    let owner = [user.map(|user| user.uid.as_raw()), None];
    for (name, text, mode) in files {
        replace(&dir.join(name), &text, mode, owner)
            .with_context(|| format!("cannot write {name} in {shown}"))?;
    }
    for stale in NAMES.iter().filter(|name| **name != integration.name).map(|name| dir.join(name)) {
        if stale.exists() {
            std::fs::remove_file(&stale)
                .with_context(|| format!("cannot remove {}", stale.display()))?;
        }
    }
    print_note(
        "Restart Mosquitto to apply these settings. Anyone who has drupe-key.pem can impersonate the broker, and so control every board.",
    );
    Ok(print_line(&format!("{shown}/{}", integration.name))?)
}

/// Replaces the file atomically.
fn replace(
    path: &Path,
    text: &str,
    mode: u32,
    [user, group]: [Option<u32>; 2],
) -> anyhow::Result<()> {
    let mut file =
        tempfile::NamedTempFile::new_in(path.parent().context("it has no parent folder")?)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
    std::os::unix::fs::fchown(file.as_file(), user, group)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Replaces Drupe's rules in a shared ACL file, and keeps the file's other lines.
fn add_rules(file: &Path, rules: &str) -> anyhow::Result<()> {
    let file = file.canonicalize()?;
    let (mut text, metadata) = (std::fs::read_to_string(&file)?, file.metadata()?);
    if let Some(start) = text.find(BEGIN)
        && let Some(length) = text[start..].find(END)
    {
        text.replace_range(start..start + length + END.len(), "");
    }
    let text = format!("{}\n\n{BEGIN}{rules}{END}", text.trim_end());
    replace(&file, &text, metadata.mode(), [metadata.uid(), metadata.gid()].map(Some))
}

fn access_rules(mount_point: &str) -> String {
    let [board_up, board_down, all_up, all_down] =
        [topic::up("%u"), topic::down("%u"), topic::up("+"), topic::down("+")];
    format!(
        "\
# A board may use only the two topics that have the name in its certificate.
pattern write {mount_point}{board_up}
pattern read {mount_point}{board_down}

user {MASTER_LOGIN}
topic read {mount_point}{all_up}
topic write {mount_point}{all_down}
"
    )
}

fn settings(dir: &str, port: u16, mount_point: &str, integration: &Integration) -> String {
    let packet_bytes = limits::PACKET_BYTES;
    let per_listener =
        if integration.sets_per_listener { "per_listener_settings true\n" } else { "" };
    let rules = match &integration.shared_rules {
        Some(file) => format!("# Its access rules are in {}.", file.display()),
        None => format!("acl_file {dir}/drupe.acl"),
    };
    format!(
        "\
# Written by `drupe broker`. The settings above the listener apply to the whole broker.
{per_listener}max_packet_size {packet_bytes}
# All boards share the master's one connection.
max_queued_messages 100000
set_tcp_nodelay true

listener {port}
# Keep it secret: it hides Drupe's topics from the other listeners.
mount_point {mount_point}
cafile {dir}/drupe-ca.pem
certfile {dir}/drupe-certificate.pem
keyfile {dir}/drupe-key.pem
tls_version tlsv1.3
require_certificate true
use_identity_as_username true
# Otherwise one board could disconnect another, by using its client id.
use_username_as_clientid true
{rules}
"
    )
}
