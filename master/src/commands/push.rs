//! `drupe push`.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use drupe_images::archive::Archive;
use drupe_model::kinds::image::full_name;
use drupe_model::pod_spec::image_name;
use drupe_wire::images::{split, tag};

use crate::client::Client;
use crate::images::local::Choice;
use crate::images::push::{Target, push};
use crate::output::print_line;

#[derive(clap::Args)]
#[command(after_help = "\
It prints the reference to use in a manifest.

Examples:
  drupe push sensor:1.4
  drupe push --archive sensor.tar
  drupe push sensor:arm64 sensor:armv7 --name sensor:1.4")]
pub struct Options {
    /// An image in this machine's Docker or Podman, or one for each architecture
    #[arg(value_name = "IMAGE", required_unless_present = "archive")]
    images: Vec<String>,
    /// A file from `docker save` or `podman save`, which may be compressed with gzip or zstd
    #[arg(long, value_name = "FILE", conflicts_with = "images")]
    archive: Vec<PathBuf>,
    /// The image's name on the master [default: its own, without its registry]
    #[arg(long, value_name = "NAME[:TAG]")]
    name: Option<String>,
    #[command(flatten)]
    runtime: Choice,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let mut archives = Vec::new();
    for image in &options.images {
        let runtime = options.runtime.find(&["image", "inspect", "--", image]).await?.with_context(|| {
            format!("neither Docker nor Podman on this machine has {image}\n  build or pull it first, or use --archive")
        })?;
        archives.push(runtime.save(image).await?);
    }
    let mut own_name = options.images.first().cloned();
    for path in &options.archive {
        let read =
            Archive::open(path).and_then(|archive| Ok((archive.images()?.remove(0).name, archive)));
        let (name, archive) = read.with_context(|| format!("cannot use {}", path.display()))?;
        own_name = own_name.or(name);
        archives.push(archive);
    }
    let name =
        options.name.or(own_name).context("the image has no name\n  give it one with --name")?;
    ensure!(
        !name.contains('@'),
        "{name} has a digest\n  give the image a name and a tag with --name"
    );
    let namespace = client.namespace().to_owned();
    let repository =
        name.strip_prefix(&full_name(&namespace, "")).map_or(split(&name).1, |it| split(it).1);
    image_name(&name).map_err(|rule| anyhow!("the name {name} {rule}"))?;
    let target = Target { namespace: &namespace, repository, tag: Some(tag(&name)) };
    Ok(print_line(
        &push(&archives, &target, &mut client)
            .await
            .with_context(|| format!("cannot push {name}"))?,
    )?)
}
