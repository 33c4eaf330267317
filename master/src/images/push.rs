//! Uploads the layers of saved images that the master lacks, and then their manifests.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};

use anyhow::{Context, ensure};
use bytes::Bytes;
use drupe_images::archive::{Archive, SavedImage};
use drupe_images::layer;
use drupe_images::oci::{CONFIG, Descriptor, Digest, INDEX, LAYER, MANIFEST, Manifest};
use drupe_model::api::registry::{BUILT_QUERY, PATH};
use drupe_model::kinds::image::full_name;
use drupe_model::quantity::megabytes;
use drupe_model::{Image, Key, Kind, Typed};
use flate2::write::GzEncoder;
use hyper::Request;
use hyper::header::CONTENT_TYPE;

use crate::client::{Client, is_not_found};
use crate::output::{print_note, progress};

const CHUNK_BYTES: u64 = 2 << 20;

/// Where an image goes on the master.
pub struct Target<'a> {
    pub namespace: &'a str,
    pub repository: &'a str,
    /// An image that `drupe apply` has built has no tag.
    pub tag: Option<&'a str>,
}

struct Pusher<'a> {
    client: &'a mut Client,
    /// The repository's path in the API.
    path: String,
    /// The blob of each layer that the namespace has, by its diffID.
    known: BTreeMap<Digest, Descriptor>,
    sent_bytes: u64,
}

/// Pushes one image for each platform. Returns the reference that a pod can use.
pub async fn push(
    archives: &[Archive],
    target: &Target<'_>,
    client: &mut Client,
) -> anyhow::Result<String> {
    let Target { namespace, repository, tag } = *target;
    let images = client.list(&Key::new(Kind::Image, namespace, ""), &[]).await?;
    let known = images.iter().filter_map(Image::of).flat_map(|it| &it.blobs).filter_map(|blob| {
        let descriptor = descriptor(&blob.media_type, blob.digest.parse().ok()?, blob.bytes);
        Some((blob.diff_id.parse().ok()?, descriptor))
            .filter(|_| blob.media_type.starts_with(LAYER))
    });
    let path = format!("{PATH}/{namespace}/{repository}");
    let (mut pusher, mut manifests) =
        (Pusher { known: known.collect(), client, path, sent_bytes: 0 }, BTreeMap::new());
    for archive in archives {
        for image in archive.images()? {
            let (platform, manifest) =
                (image.config.platform.clone(), pusher.image(archive, &image).await?);
            ensure!(platform.os == "linux", "it has an image for {platform}, and boards run Linux");
            let earlier = manifests.insert(platform.to_string(), (platform.clone(), manifest));
            ensure!(
                earlier.is_none(),
                "it has several images for {platform}\n  save and push one at a time"
            );
        }
    }
    let top = match Vec::from_iter(manifests.into_values()) {
        mut one if one.len() == 1 => one.remove(0).1,
        several => {
            let mut index =
                Manifest { schema_version: 2, media_type: INDEX.into(), ..Manifest::default() };
            for (platform, manifest) in several {
                let put = pusher.manifest(&manifest, None, tag.is_none()).await?;
                index.manifests.push(Descriptor { platform: Some(platform), ..put });
            }
            index
        }
    };
    let digest = pusher.manifest(&top, tag, tag.is_none()).await?.digest;
    pusher.client.warnings.iter().for_each(|warning| print_note(&format!("warning: {warning}")));
    let name =
        full_name(namespace, repository) + &tag.map(|tag| format!(":{tag}")).unwrap_or_default();
    print_note(&format!(
        "Pushed {name}, of which the master lacked {}",
        megabytes(pusher.sent_bytes)
    ));
    Ok(format!("{name}@{digest}"))
}

fn descriptor(media_type: &str, digest: Digest, size: u64) -> Descriptor {
    Descriptor { media_type: media_type.into(), digest, size, platform: None }
}

impl Pusher<'_> {
    async fn image(&mut self, archive: &Archive, image: &SavedImage) -> anyhow::Result<Manifest> {
        let mut layers = Vec::new();
        for (path, diff_id) in image.layers.iter().zip(&image.config.rootfs.diff_ids) {
            let blob = match self.known.get(diff_id).cloned() {
                Some(blob) if self.has(&blob).await? => blob,
                _ => {
                    let (blob, file) = compress(archive, path, diff_id)
                        .with_context(|| format!("cannot read its {path}"))?;
                    self.blob(&blob, file).await.map(|()| blob)?
                }
            };
            self.known.insert(diff_id.clone(), blob.clone());
            layers.push(blob);
        }
        let config =
            descriptor(CONFIG, Digest::of(&image.config_json), image.config_json.len() as u64);
        self.blob(&config, &image.config_json[..]).await?;
        Ok(Manifest {
            schema_version: 2,
            media_type: MANIFEST.into(),
            config: Some(config),
            layers,
            manifests: Vec::new(),
        })
    }

    async fn has(&mut self, blob: &Descriptor) -> anyhow::Result<bool> {
        match self
            .client
            .upload(Request::head(format!("{}/blobs/{}", self.path, blob.digest)), Bytes::new())
            .await
        {
            Err(error) if is_not_found(&error) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    async fn blob(&mut self, blob: &Descriptor, mut data: impl Read) -> anyhow::Result<()> {
        if self.has(blob).await? {
            return Ok(());
        }
        let bar = progress(&format!("Sending {}", megabytes(blob.size)), blob.size);
        let mut location = self
            .client
            .upload(Request::post(format!("{}/blobs/uploads/", self.path)), Bytes::new())
            .await?;
        let mut chunk = Vec::new();
        while let length @ 1.. = data.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? {
            location = self
                .client
                .upload(Request::patch(location), std::mem::take(&mut chunk).into())
                .await?;
            bar.inc(length as u64);
        }
        self.sent_bytes += blob.size;
        self.client
            .upload(Request::put(format!("{location}?digest={}", blob.digest)), Bytes::new())
            .await
            .map(drop)
    }

    async fn manifest(
        &mut self,
        manifest: &Manifest,
        tag: Option<&str>,
        is_built: bool,
    ) -> anyhow::Result<Descriptor> {
        let json = serde_json::to_vec(manifest)?;
        let put = descriptor(&manifest.media_type, Digest::of(&json), json.len() as u64);
        let (reference, query) = (
            tag.map_or(put.digest.to_string(), Into::into),
            if is_built { BUILT_QUERY } else { "" },
        );
        let request = Request::put(format!("{}/manifests/{reference}?{query}", self.path));
        self.client
            .upload(request.header(CONTENT_TYPE, &manifest.media_type), json.into())
            .await
            .map(|_| put)
    }
}

/// Checks a layer, and returns it compressed with gzip, which every runtime reads.
fn compress(archive: &Archive, path: &str, diff_id: &Digest) -> anyhow::Result<(Descriptor, File)> {
    let open =
        || archive.entry(path).and_then(|(entry, bytes)| Ok(layer::uncompress(entry, bytes)?));
    ensure!(
        layer::measure(open()?)?.0 == *diff_id,
        "it does not match its digest; save the image again"
    );
    let mut encoder = GzEncoder::new(tempfile::tempfile()?, flate2::Compression::default());
    io::copy(&mut open()?, &mut encoder).and_then(|_| encoder.flush())?;
    let mut file = encoder.finish()?;
    file.rewind()?;
    let (digest, bytes) = layer::measure(&mut file)?;
    file.rewind()?;
    Ok((descriptor(&format!("{LAYER}+gzip"), digest, bytes), file))
}
