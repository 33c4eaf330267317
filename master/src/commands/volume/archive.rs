//! `drupe volume backup` and `drupe volume restore`.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use drupe_model::{Key, Kind};
use drupe_wire::transfer::{self, PIECE_BYTES};
use indicatif::HumanBytes;
use tokio::io::DuplexStream;
use tokio::time::{Instant, sleep};

use super::find;
use crate::client::{Client, path, with_query};
use crate::output::{print_line, print_note};
use crate::stream::relay;
use crate::values;

/// A transfer is given up when its board has been out of reach for this long.
const PATIENCE: Duration = Duration::from_secs(300);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_ATTEMPTS: u32 = 100;

#[derive(clap::Args)]
struct Place {
    /// A claim's name, or pv/NAME
    #[arg(value_name = "CLAIM")]
    what: String,
    /// The tar file
    file: PathBuf,
    /// The board, for a volume that is on each board
    #[arg(long, value_name = "NODE", value_parser = values::node)]
    node: Option<String>,
}

#[derive(clap::Args)]
pub struct Backup {
    #[command(flatten)]
    place: Place,
    /// Replace the file if it exists, once the new one is complete
    #[arg(long)]
    overwrite: bool,
}

#[derive(clap::Args)]
pub struct Restore {
    #[command(flatten)]
    place: Place,
}

pub async fn backup(Backup { place, overwrite }: Backup, mut client: Client) -> anyhow::Result<()> {
    let (file, partial) = (&place.file, place.file.with_added_extension("partial"));
    ensure!(
        !file.exists() || overwrite && file.is_file(),
        "{} exists\n  choose another name, or pass --overwrite to replace a plain file",
        file.display()
    );
    let volume = find::volume(&find::key(&place.what, &client)?, &mut client).await?;
    let pods = find::pods(&volume.spec.claim_ref.key(), &mut client).await?;
    if let Some(pod) = pods.iter().find(|pod| pod.is_active() && volume.status.phase == "Bound") {
        print_note(&format!(
            "warning: pod/{} uses the volume; stop it for a consistent backup of a database",
            pod.metadata.name
        ));
    }
    let open = || {
        let opened =
            File::options().read(true).append(true).create(true).mode(0o600).open(&partial);
        opened.with_context(|| format!("cannot write {}", partial.display()))
    };
    let receive = async |link: &mut DuplexStream| loop {
        match transfer::receive(link, &mut tokio::fs::File::from_std(open()?)).await? {
            Some(0) => return Ok(()),
            Some(had) => {
                print_note(&format!("Resumed after {}", HumanBytes(had)));
                return Ok(());
            }
            None => fs::remove_file(&partial)?,
        }
    };
    let key = volume.metadata.key(Kind::PersistentVolume);
    keep_trying(&address(&key, "backup", &place), &client, receive).await?;
    open()?.sync_all()?;
    fs::rename(&partial, file)?;
    Ok(print_line(&format!("{key} saved to {}, {}", file.display(), size(file)?))?)
}

pub async fn restore(Restore { place }: Restore, mut client: Client) -> anyhow::Result<()> {
    let (file, name) = (&place.file, place.file.display());
    // A pipe could not be read again after a cut.
    ensure!(file.is_file(), "{name} is missing, or is not a plain file");
    let volume = find::volume(&find::key(&place.what, &client)?, &mut client).await?;
    let send = async |link: &mut DuplexStream| loop {
        let archive = File::open(file).with_context(|| format!("cannot read {name}"))?;
        if transfer::send(link, &mut tokio::fs::File::from_std(archive)).await? {
            return Ok(transfer::finish(link).await?);
        }
    };
    let key = volume.metadata.key(Kind::PersistentVolume);
    keep_trying(&address(&key, "restore", &place), &client, send).await?;
    Ok(print_line(&format!("{key} restored from {name}, {}", size(file)?))?)
}

fn size(file: &Path) -> std::io::Result<HumanBytes> {
    Ok(HumanBytes(file.metadata()?.len()))
}

fn address(volume: &Key, verb: &str, place: &Place) -> String {
    let node = place.node.as_deref().unwrap_or_default();
    with_query(format!("{}/{verb}", path(volume, &[])), &[("node", node)])
}

/// Runs this machine's end of the transfer, again after each cut, until the board says that it has
/// succeeded.
async fn keep_trying(
    path: &str,
    client: &Client,
    work: impl AsyncFn(&mut DuplexStream) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut socket, mut attempts) = (client.socket(path).await?, 1..MAX_ATTEMPTS);
    loop {
        let (mut near, far) = tokio::io::duplex(4 * PIECE_BYTES);
        let (input, output) = tokio::io::split(far);
        let error = tokio::select! {
            // The board's reason comes first, because it says more than a closed connection does.
            biased;
            outcome = relay(socket, Some(input), output, false) => match outcome {
                Ok(()) => return Ok(()),
                Err(error) if find::is_refusal(&error) => return Err(error),
                Err(error) => error,
            },
            Err(error) = work(&mut near) => match error.downcast_ref().is_some_and(transfer::is_cut) {
                true => error,
                false => return Err(error),
            },
        };
        ensure!(attempts.next().is_some(), "{error:#}\n  run the command again to resume");
        print_note(&format!("warning: {error:#}; trying again"));
        let deadline = Instant::now() + PATIENCE;
        socket = loop {
            sleep(RETRY_DELAY).await;
            match client.socket(path).await {
                Ok(socket) => break socket,
                Err(error) if find::is_refusal(&error) => return Err(error),
                Err(error) => {
                    ensure!(
                        Instant::now() < deadline,
                        "{error:#}\n  run the command again to resume"
                    )
                }
            }
        };
    }
}
