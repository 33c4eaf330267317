//! Answers a board's request for an image, and serves the files of the offer.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use drupe_images::oci::Digest;
use drupe_model::api::failure::Failure;
use drupe_wire::images::{self as wire, MAX_CONFIG_BYTES, MAX_REQUEST_BYTES, Offer, WAIT_SECONDS};

use crate::api::connection::ClientConnection;
use crate::api::download::{Recipient, to_board};
use crate::api::{Answer, Api, blocking, read_body};

pub(in crate::api) async fn offer(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ClientConnection>,
    body: Body,
) -> Answer {
    let request: wire::Request = drupe_wire::decode(&read_body(body, MAX_REQUEST_BYTES).await?)
        .map_err(|error| Failure::new(400, error.to_string()))?;
    let (asked, own_hosts) = (request.clone(), api.membership.borrow().api_hosts());
    let job = api.engine.call(move |cluster, _| {
        let (node, pull) = cluster.store.authorize_pull(&asked, &own_hosts)?;
        Ok((node.metadata.name.clone(), cluster.store.file_signer(node), pull))
    });
    let ((node, signer, pull), store) = (job.await?, &api.files.images);
    connection.authenticated.notify_one();
    let prepare = async {
        let found = api.images.find(store, pull, &request.platform, &request.base).await?;
        api.images.layers(store, &found).await.map(|layers| (found, layers))
    };
    let Ok(prepared) = tokio::time::timeout(Duration::from_secs(WAIT_SECONDS), prepare).await
    else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let ((found, layers), store) = (prepared?, store.clone());
    let id = found.image.id.clone();
    let file = |(digest, bytes): &(Digest, u64)| signer.file(digest.hex(), *bytes);
    let layers = layers.iter().zip(&found.image.config.rootfs.diff_ids).map(|(layer, diff_id)| {
        wire::Layer {
            sha256: diff_id.hex().into(),
            bytes: layer.uncompressed_bytes,
            whole: file(&layer.whole),
            delta: layer.delta.as_ref().map(file),
        }
    });
    let offer = drupe_wire::encode(&Offer {
        layers: layers.collect(),
        config: blocking(500, move || store.read(&id, MAX_CONFIG_BYTES)).await?.into(),
        digests: found.image.digests.iter().map(Digest::to_string).collect(),
        is_public: found.is_public,
        base: found.base.as_ref().map(|base| base.id.to_string()).unwrap_or_default(),
    });
    api.mqtt_server.add_download(&node, offer.len());
    Ok(offer.into_response())
}

pub(in crate::api) async fn download(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ClientConnection>,
    request: Request,
) -> Answer {
    let path = request.uri().path().to_owned();
    let job = api.engine.call(move |cluster, _| {
        let found = cluster.store.authorize_download(&path);
        let found =
            found.and_then(|(node, hash)| Some((Recipient::of(node), Digest::from_hex(hash)?)));
        found
            .ok_or_else(|| Failure::new(403, "the path is not one that the master gave this board"))
    });
    let (recipient, digest) = job.await?;
    let file = api
        .files
        .images
        .open(&digest)
        .map_err(|_| Failure::new(410, "the master no longer has the file"))?;
    to_board(api, recipient, &connection, file, request.headers())
}
