//! Serves the sizes of the volumes on one board. The board measures them when it is asked.

use std::time::Duration;

use axum::Json;
use axum::response::IntoResponse;
use drupe_model::api::volumes::{VolumeSize, VolumeSizes};
use drupe_model::{Kind, Object, PersistentVolume, Typed};
use drupe_wire::level::Feature;
use drupe_wire::limits::MEASURED_VOLUMES;
use drupe_wire::message::{StreamKind, StreamRequest};

use crate::api::target::Target;
use crate::api::usage::query_board;
use crate::api::{Answer, Api, read};

/// A board reads every folder of its volumes. Clients wait for a minute.
const TIMEOUT: Duration = Duration::from_secs(50);

/// Whoever may read the node may ask, and sees the volumes whose claims they may read.
pub async fn serve(api: &Api, mut target: Target) -> Answer {
    target.subresource = None;
    target.authorize()?;
    let node = read::fetch(api, &target).await?.metadata().name.clone();
    api.mqtt_server.require(&node, Feature::VolumeTransfers)?;
    let (permissions, board) = (target.permissions.clone(), node.clone());
    let visible = api.engine.call(move |cluster, _| {
        let visible = cluster.store.list(Kind::PersistentVolume, None).filter_map(|object| {
            let volume = PersistentVolume::of(object)?;
            let is_own_claim = |claim: &Object| {
                matches!(claim, Object::PersistentVolumeClaim(it) if it.status.volume_name == volume.metadata.name)
                    && permissions.can_read("get", claim)
            };
            let is_visible = !volume.is_static()
                && volume.node().is_none_or(|it| it == board)
                && (permissions.can_read("get", object)
                    || cluster.store.get(&volume.spec.claim_ref.key()).is_some_and(is_own_claim));
            is_visible.then(|| (volume.metadata.name.clone(), volume.spec.handle.clone()))
        });
        Ok(Vec::from_iter(visible))
    });
    let mut answer = VolumeSizes::default();
    for volumes in visible.await?.chunks(MEASURED_VOLUMES) {
        let kind = StreamKind::Sizes(volumes.iter().map(|(_, handle)| handle.clone()).collect());
        let request = StreamRequest { kind, ..StreamRequest::default() };
        let sizes: Vec<Option<u64>> =
            query_board(api, &target.permissions, &node, request, TIMEOUT).await?;
        answer.items.extend(volumes.iter().zip(sizes).filter_map(|((name, _), bytes)| {
            Some(VolumeSize { volume: name.to_string(), bytes: bytes? })
        }));
    }
    Ok(Json(answer).into_response())
}
