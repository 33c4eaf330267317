//! Builds the images of Compose services, and puts their references in the workloads.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use drupe_images::archive::Archive;
use drupe_import::file::Build;
use drupe_model::kinds::image::full_name;
use drupe_model::{Key, Kind, Node, Object, Typed};
use drupe_server::local::selects;
use drupe_wire::images::is_pushed;
use serde_json::json;

use super::local::{Choice, Runtime};
use super::push::{Target, push};
use crate::client::Client;
use crate::manifests::apply::Step;
use crate::output::print_note;

/// What an image is built for if no board is selected yet, and its file names no platform.
const USUAL_PLATFORM: &str = "linux/arm64";
const NO_CACHE: &str = "--no-cache";

/// Builds and pushes each image, for the boards that its workload selects. With `only`, for that board.
pub async fn build_all(
    steps: &mut [(Step, Object)],
    choice: &Choice,
    only: Option<&str>,
    client: &mut Client,
) -> anyhow::Result<()> {
    let runtime = choice.find(&["info"]).await?.context(
        "the stack has a `build`, but neither Docker nor Podman runs on this machine\n  start one of them, or pass --no-build",
    )?;
    let nodes = client.list(&Key::new(Kind::Node, "", ""), &[]).await?;
    for (step, result) in steps {
        let boards = nodes
            .iter()
            .filter_map(Node::of)
            .filter(|it| selects(result, it) && only.is_none_or(|name| name == it.metadata.name));
        let needed = BTreeSet::from_iter(boards.filter_map(Node::platform));
        for build in step.manifest.source.document.builds.clone() {
            let candidates = [
                Vec::from_iter(needed.clone()),
                build.platforms.clone(),
                vec![USUAL_PLATFORM.into()],
            ];
            let (mut archives, container) = (Vec::new(), &build.container);
            for platform in candidates.into_iter().find(|it| !it.is_empty()).unwrap_or_default() {
                print_note(&format!("Building {container} for {platform}"));
                let built =
                    build_for(&runtime, &build, &platform, &step.manifest.source.folder).await;
                archives.push(
                    built.with_context(|| format!("cannot build {container} for {platform}"))?,
                );
            }
            let target =
                Target { namespace: &step.key.namespace, repository: &build.repository, tag: None };
            let reference = push(&archives, &target, client)
                .await
                .with_context(|| format!("cannot push the image of {container}"))?;
            set_image(step, result, container, &reference)?;
        }
    }
    Ok(())
}

/// Gives each service that has only a `build` the image that it has on the master, if it has one.
/// Returns the names of the others.
pub fn keep_images(steps: &mut [(Step, Object)]) -> anyhow::Result<Vec<String>> {
    let mut unbuilt = Vec::new();
    for (step, result) in steps {
        for Build { container, repository, .. } in step.manifest.source.document.builds.clone() {
            let image_in = |object: &Object| {
                Some(
                    object
                        .template()?
                        .1
                        .containers
                        .iter()
                        .find(|it| it.name == container)?
                        .image
                        .clone(),
                )
            };
            if image_in(result).is_some_and(|it| is_pushed(&it) && it.ends_with(&repository)) {
                let live = step.live.as_ref().and_then(image_in);
                unbuilt.extend(live.is_none().then(|| container.clone()));
                set_image(
                    step,
                    result,
                    &container,
                    &live.unwrap_or(full_name(&step.key.namespace, &repository)),
                )?;
            }
        }
    }
    Ok(unbuilt)
}

fn set_image(
    step: &mut Step,
    result: &mut Object,
    container: &str,
    reference: &str,
) -> anyhow::Result<()> {
    let containers =
        result.template_mut().into_iter().flat_map(|(_, spec)| spec.containers.iter_mut());
    containers.filter(|it| it.name == container).for_each(|it| it.image = reference.into());
    step.manifest.edit(|value| {
        let containers =
            value["spec"]["template"]["spec"]["containers"].as_array_mut().into_iter().flatten();
        for own in containers.filter(|it| it["name"] == container) {
            (own["image"], own["imagePullPolicy"]) = (json!(reference), json!("IfNotPresent"));
        }
    })
}

async fn build_for(
    runtime: &Runtime,
    build: &Build,
    platform: &str,
    folder: &Path,
) -> anyhow::Result<Archive> {
    let mut build = build.clone();
    loop {
        let archive = runtime.save(&build_one(runtime, &build, platform, folder).await?).await?;
        let built = archive.images()?.remove(0).config.platform;
        if built.rank(platform).is_some() {
            return Ok(archive);
        }
        ensure!(
            runtime.is_podman && !build.flags.iter().any(|it| it == NO_CACHE),
            "the image is for {built}\n  use a base image that has {platform}"
        );
        // Podman 4's cache mixes up the platforms of an image that starts from `scratch`.
        build.flags.push(NO_CACHE.into());
    }
}

/// Returns the image's name in the local runtime.
async fn build_one(
    runtime: &Runtime,
    build: &Build,
    platform: &str,
    folder: &Path,
) -> anyhow::Result<String> {
    let tag = format!("localhost/drupe-build/{}:{}", build.repository, platform.replace('/', "-"));
    let (mut command, inline) = (runtime.command("build"), tempfile::NamedTempFile::new()?);
    command.current_dir(folder).args(["--platform", platform, "--tag", &tag]).args(&build.flags);
    // Podman's own format has no place for a HEALTHCHECK.
    command.args(runtime.is_podman.then_some("--format=docker"));
    if !build.inline_dockerfile.is_empty() {
        std::fs::write(&inline, &build.inline_dockerfile)?;
        command.arg("--file").arg(inline.path());
    } else if !build.dockerfile.is_empty() {
        let is_folder = folder.join(&build.context).is_dir();
        command
            .arg("--file")
            .arg(Path::new(if is_folder { &*build.context } else { "" }).join(&build.dockerfile));
    }
    let built = runtime.run(command.args(["--", &build.context])).await;
    let is_foreign = !platform.contains(if cfg!(target_arch = "x86_64") { "amd64" } else { "arm" });
    let hint = if is_foreign {
        "\n  `exec format error` means that this machine needs QEMU, as in Debian's qemu-user-static"
    } else {
        ""
    };
    built.map(|()| tag).map_err(|error| anyhow::anyhow!("{error}{hint}"))
}
