//! `drupe image configure`.

mod fat;
mod raspberry_pi_os;
mod settings;

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use drupe_config::card;
use drupe_config::card::Card;
use drupe_model::{Labels, Token};
use drupe_server::kubeconfig::ADMIN_FILE;
use drupe_server::local;
use drupe_server::local::DEFAULT_API_PORT;
use drupe_server::local::STORE_FILE;
use drupe_wire::address::Endpoint;

use self::fat::BootPartition;
use self::settings::Settings;
use crate::client::Client;
use crate::commands::token;
use crate::output::{print_line, print_note};
use crate::values;

/// The master's files, and their names on the card. The master moves them into place at its first
/// boot.
const MASTER_FILES: [(&str, &str); 2] =
    [(STORE_FILE, "drupe-master.redb"), (ADMIN_FILE, "drupe-master.kubeconfig")];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a board's settings into Drupe's image, or into a stock Raspberry Pi OS
    #[command(after_help = "\
Examples:
  drupe image configure drupe-arm64.img.xz --output-file boards.img --label site=barn
  drupe image configure drupe-arm64.img.xz --output-file master.img --master \\
      --address 192.168.1.2/24 --gateway 192.168.1.1
  drupe image configure raspios-lite.img.xz --output-file pi5.img --package dist/*.deb")]
    Configure(Box<Options>),
}

#[derive(clap::Args)]
pub struct Options {
    /// An .img or .img.xz file
    image: PathBuf,
    /// Write the result here [default: change the image itself, if it is not compressed]
    #[arg(long = "output-file", value_name = "FILE")]
    output: Option<PathBuf>,
    /// How long a new token is valid; 0 means for ever. The default is long, because cards may be
    /// stored for months
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = values::seconds)]
    ttl: u32,
    /// For Raspberry Pi OS: Drupe's .deb files. Those for the image's architecture are used
    #[arg(long = "package", value_name = "FILE", num_args = 1..)]
    packages: Vec<PathBuf>,
    /// For a master: where to write its kubeconfig
    #[arg(long, value_name = "FILE", default_value = ADMIN_FILE)]
    write_kubeconfig: PathBuf,
    #[command(flatten)]
    settings: settings::Flags,
}

pub async fn run(
    Command::Configure(options): Command,
    client: impl Fn() -> anyhow::Result<Client>,
) -> anyhow::Result<()> {
    let Options { image, output, ttl, packages, write_kubeconfig, settings } = *options;
    let mut settings = Settings::new(settings)?;
    let card = settings.card()?;
    // Do the checks that can fail first, because unpacking takes about a minute.
    let mut client = match (card.master, &card.token) {
        (false, None) => Some(reach_master(client).await?),
        _ => None,
    };
    let masters =
        if card.master { master_addresses(&card, &write_kubeconfig)? } else { Vec::new() };

    let about_image = || image.display().to_string();
    let copy = output
        .as_deref()
        .map(|output| unpack(&image, output))
        .transpose()
        .with_context(about_image)?;
    let file = match &copy {
        Some(copy) => copy.reopen()?,
        None => open_in_place(&image).with_context(about_image)?,
    };
    let boot = BootPartition::open(file.try_clone()?).with_context(about_image)?;
    ensure!(
        !boot.has(MASTER_FILES[0].1),
        "{} holds a master's keys\n  start from the image as it was built",
        image.display()
    );
    let mut files = match () {
        () if boot.has("drupe-layout.txt") => Vec::new(),
        () if raspberry_pi_os::detect(&boot) => raspberry_pi_os::files(&boot, &card, &packages)?,
        () => bail!("{} is neither Drupe's image nor Raspberry Pi OS", image.display()),
    };

    let mut first_token = None;
    if let Some(client) = &mut client {
        let token: Token =
            serde_json::from_value(token::create(client, Labels::new(), ttl, None).await?)?;
        print_note(&format!("Made the token {}. {}", token.metadata.name, token::scope(&token)));
        settings.set(None, "token", token.status.token);
    } else if card.master {
        let dir = tempfile::tempdir()?;
        let (access, token) = local::prepare(dir.path(), masters, (ttl > 0).then_some(ttl))?;
        for (name, on_card) in MASTER_FILES {
            files.push((on_card.into(), std::fs::read(dir.path().join(name))?));
        }
        access
            .write(&std::path::absolute(&write_kubeconfig)?)
            .with_context(|| format!("cannot write {}", write_kubeconfig.display()))?;
        first_token = Some(token);
    }
    files.push((card::FILE.into(), settings.text().into()));
    files
        .iter()
        .try_for_each(|(name, contents)| boot.write(name, contents))
        .with_context(about_image)?;
    boot.close()?;
    file.sync_all()?;
    if let Some((copy, output)) = copy.zip(output.as_ref()) {
        copy.persist(output)?;
    }

    print_note(&format!(
        "{} is ready to flash. It holds secrets, so keep it private.",
        output.unwrap_or(image).display()
    ));
    if let Some(token) = first_token {
        print_note(&format!(
            "Flash it onto one card only. {} is the kubeconfig of that master, and boards can join it with this token:",
            write_kubeconfig.display()
        ));
        print_line(&token)?;
    }
    Ok(())
}

async fn reach_master(client: impl Fn() -> anyhow::Result<Client>) -> anyhow::Result<Client> {
    let reached = async {
        let mut client = client()?;
        client.send(hyper::Method::GET, "/version", None).await?;
        anyhow::Ok(client)
    };
    reached.await.map_err(|cause| anyhow::anyhow!("{cause:#}\n  the card's token comes from the master; to work without a master, pass --token or --master"))
}

fn master_addresses(card: &Card, kubeconfig: &Path) -> anyhow::Result<Vec<Endpoint>> {
    ensure!(
        !kubeconfig.exists(),
        "{} exists, and may be another fleet's only key\n  move it, or pass --write-kubeconfig",
        kubeconfig.display()
    );
    Ok(card
        .advertise
        .iter()
        .map(|host| Endpoint { host: host.to_string(), port: DEFAULT_API_PORT })
        .collect())
}

/// Unpacks the image into a temporary file beside `output`. The caller renames it when it is
/// complete.
fn unpack(image: &Path, output: &Path) -> anyhow::Result<tempfile::NamedTempFile> {
    let shown = output.display();
    ensure!(
        !output.exists() || output.is_file(),
        "{shown} is no plain file\n  write an .img file, and flash that"
    );
    ensure!(
        output.extension().is_none_or(|end| end != "xz"),
        "the result is not compressed\n  name it .img, and not {shown}"
    );
    let output = std::path::absolute(output)?;
    let mut copy =
        tempfile::NamedTempFile::new_in(output.parent().context("--output-file has no folder")?)?;
    print_note(&format!("Writing {shown}..."));
    fat::copy(image, copy.as_file_mut())?;
    Ok(copy)
}

fn open_in_place(image: &Path) -> anyhow::Result<std::fs::File> {
    ensure!(!fat::is_compressed(image)?, "it is compressed\n  name the result with --output-file");
    Ok(OpenOptions::new().read(true).write(true).open(image)?)
}
