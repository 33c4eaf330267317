//! Receives manifests, records them as Images, and serves them.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Json;
use axum::extract::Request;
use axum::http::header::{CONTENT_TYPE, LINK, LOCATION};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use drupe_images::layer;
use drupe_images::oci::{Config, Descriptor, Digest, MAX_MANIFEST_BYTES, Manifest};
use drupe_model::Image;
use drupe_model::api::failure::Failure;
use drupe_model::api::registry::BUILT_QUERY;
use drupe_model::kinds::image::Blob;
use drupe_model::pod_spec::image_name;
use drupe_wire::images::MAX_CONFIG_BYTES;
use serde_json::json;

use super::repository::Repository;
use super::{DIGEST_HEADER, parameter};
use crate::api::{Answer, blocking, copies, read_body};

const MAX_BLOBS: usize = 1024;

pub(super) async fn read(repository: Repository, reference: &str) -> Answer {
    let reference = reference.replace("%3A", ":");
    let image = repository.images().find(|it| it.has_reference(&reference));
    let digest = image.and_then(|image| reference.parse().or(image.digest.parse::<Digest>()).ok());
    let digest = digest.ok_or_else(|| Failure::new(404, "the repository has no such image"))?;
    let header = [(DIGEST_HEADER, digest.to_string())];
    let (json, media_type) = blocking(404, move || {
        let json = repository.api.files.images.read(&digest, MAX_MANIFEST_BYTES)?;
        Manifest::parse(&json).map(|it| (json, it.media_type))
    })
    .await?;
    Ok((header, [(CONTENT_TYPE, media_type)], json).into_response())
}

pub(super) fn tags(repository: &Repository, uri: &Uri) -> Response {
    let (last, count) = (
        parameter(uri, "last").unwrap_or_default(),
        parameter(uri, "n").and_then(|it| it.parse().ok()),
    );
    let all =
        BTreeSet::from_iter(repository.images().flat_map(|it| &it.tags).filter(|it| **it > last));
    let page = Vec::from_iter(all.iter().take(count.unwrap_or(usize::MAX)));
    let next = page.last().filter(|_| page.len() < all.len()).map(|last| {
        [(
            LINK,
            format!("<{}/tags/list?n={}&last={last}>; rel=\"next\"", repository.path(), page.len()),
        )]
    });
    let name = format!("{}/{}", repository.namespace, repository.name);
    (next, Json(json!({ "name": name, "tags": page }))).into_response()
}

pub(super) async fn write(repository: Repository, reference: &str, request: Request) -> Answer {
    let (built, reference) =
        (parameter(request.uri(), BUILT_QUERY).is_some(), reference.replace("%3A", ":"));
    let json =
        read_body(request.into_body(), usize::try_from(MAX_MANIFEST_BYTES).unwrap_or(usize::MAX))
            .await?;
    let (digest, is_tag) = (Digest::of(&json).to_string(), !reference.contains(':'));
    if is_tag && image_name(&format!("a:{reference}")).is_err() || !is_tag && reference != digest {
        return Err(Failure::new(
            400,
            "the reference is neither a valid tag nor the manifest's digest",
        )
        .into());
    }
    let (repository, tags) = (Arc::new(repository), Vec::from_iter(is_tag.then_some(reference)));
    let mut image = Image {
        repository: repository.name.clone(),
        digest: digest.clone(),
        tags,
        built,
        ..Image::default()
    };
    image.metadata.namespace = repository.namespace.as_str().into();

    let shared = repository.clone();
    let image = blocking(400, move || {
        describe(&shared, &Manifest::parse(&json)?, &mut image)?;
        shared.api.files.images.insert_bytes(&json, &shared.holder).map(|_| image)
    });
    let (image, user) = (image.await?, repository.permissions.clone());
    repository
        .api
        .engine
        .call(move |cluster, now| cluster.store.push_image(&user, image, now.wall))
        .await?;
    let location = [(LOCATION, format!("{}/manifests/{digest}", repository.path()))];
    Ok((
        StatusCode::CREATED,
        copies::wait(&repository.api).await,
        location,
        [(DIGEST_HEADER, digest)],
        (),
    )
        .into_response())
}

/// Checks everything that the manifest refers to, and lists it in the Image.
fn describe(repository: &Repository, manifest: &Manifest, image: &mut Image) -> anyhow::Result<()> {
    let store = &repository.api.files.images;
    for Descriptor { digest, size, .. } in manifest.children() {
        ensure!(
            repository.has_blob(digest),
            "the manifest names {digest}, which has not been pushed"
        );
        ensure!(store.size(digest) == Some(*size), "the manifest has a wrong size for {digest}");
    }
    for child in &manifest.manifests {
        let inner = store.manifest(&child.digest)?;
        ensure!(inner.config.is_some(), "the index has another index in it");
        image.manifests.push(child.digest.to_string());
        describe(repository, &inner, image)?;
    }
    let Some(descriptor) = &manifest.config else { return Ok(()) };
    let config = Config::parse(&store.read(&descriptor.digest, MAX_CONFIG_BYTES)?)?;
    let mut add = |blob: &Descriptor, diff_id: String| {
        let (digest, media_type) =
            (blob.digest.to_string(), blob.media_type.chars().take(100).collect());
        if image.blobs.iter().all(|it| it.digest != digest) {
            image.blobs.push(Blob { digest, bytes: blob.size, diff_id, media_type });
        }
    };
    add(descriptor, String::new());
    // An index may also have attestations, whose layers are no files of an image.
    let is_image = config.platform.os == "linux";
    for (index, blob) in manifest.layers.iter().enumerate() {
        let diff_id = is_image
            .then(|| config.rootfs.diff_ids.get(index).context("the configuration lacks a layer"))
            .transpose()?;
        diff_id.map(|it| layer::check(store, &blob.digest, it)).transpose()?;
        add(blob, diff_id.map(Digest::to_string).unwrap_or_default());
    }
    ensure!(image.blobs.len() <= MAX_BLOBS, "the image has over {MAX_BLOBS} blobs");
    image
        .platforms
        .extend(is_image.then(|| drupe_wire::text::sanitize(&config.platform.to_string())));
    Ok(())
}
