//! `drupe release`, which creates the fleet's release key and signs agents with it. It needs no
//! master.

pub mod agents;
pub mod bundle;
pub mod deltas;

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, anyhow, ensure};
use drupe_config::settings::Source;
use drupe_model::kinds::upgrade::ReleaseFile;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;

use crate::output::{print_line, print_note};

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  drupe release key
  drupe release sign dist/*/drupelet --output-file agent.release")]
pub enum Command {
    /// Create the key that signs upgrades, and the certificate with which boards verify them
    Key {
        /// The file for the key. The certificate gets the same name, ending in .pem
        #[arg(long = "output-file", value_name = "FILE", default_value = "release.key")]
        output: PathBuf,
    },
    /// Sign one version's agents, and pack them for `drupe upgrade agent`
    Sign {
        /// A drupelet for each architecture
        #[arg(value_name = "PROGRAM", required = true)]
        programs: Vec<PathBuf>,
        /// The key from `drupe release key`
        #[arg(long, value_name = "FILE", default_value = "release.key")]
        key: PathBuf,
        /// Where to write the release [default: drupelet-VERSION.release]
        #[arg(long = "output-file", value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

/// One file of an upgrade. Its bytes are in the local file `path`, starting at `offset`.
pub struct Artifact {
    pub version: String,
    pub file: ReleaseFile,
    pub path: PathBuf,
    pub offset: u64,
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Key { output } => make_key(&output),
        Command::Sign { programs, key, output } => {
            let (version, bytes) = agents::pack(&programs, &read_key(&key)?)?;
            let output = output.unwrap_or(format!("drupelet-{version}.release").into());
            ensure!(
                !output.exists() || agents::read(&output).is_ok(),
                "{} is there, and is no release\n  choose another --output-file",
                output.display()
            );
            std::fs::write(&output, bytes)
                .with_context(|| format!("cannot write {}", output.display()))?;
            Ok(print_line(&output.display().to_string())?)
        }
    }
}

fn make_key(path: &Path) -> anyhow::Result<()> {
    let (public, [certificate, key]) =
        (path.with_extension("pem"), drupe_server::local::release_key()?);
    ensure!(public != path, "the certificate's name ends in .pem, so the key's name must not");
    for path in [path, &public] {
        ensure!(
            !path.exists(),
            "{} is there already, and may be the only key that the boards trust\n  choose another --output-file",
            path.display()
        );
    }
    for (path, text, mode) in [(path, key, 0o600), (&public, certificate, 0o644)] {
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    print_note(&format!(
        "Keep {} off the master, and back it up: without it, no board can be upgraded. Boards need only the certificate.",
        path.display()
    ));
    Ok(print_line(&public.display().to_string())?)
}

fn read_key(path: &Path) -> anyhow::Result<EcdsaKeyPair> {
    let source = Source::read(path).map_err(Error::msg)?;
    let source = source.with_context(|| {
        format!("there is no {}\n  name the fleet's key with --key", path.display())
    })?;
    let der = PrivatePkcs8KeyDer::from_pem_slice(source.text.as_bytes()).ok();
    der.and_then(|der| {
        EcdsaKeyPair::from_pkcs8(&P256, der.secret_pkcs8_der(), &SystemRandom::new()).ok()
    })
    .ok_or_else(|| anyhow!("{} is not a key from `drupe release key`", path.display()))
}
