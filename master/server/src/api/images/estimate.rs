//! Works out how much boards would download in a plan.

use std::time::Duration;

use drupe_core::explain::downloads::Need;
use drupe_core::store::count;
use drupe_model::api::failure::Failure;
use drupe_model::api::plan::Download;
use futures_util::future::join_all;

use crate::api::Api;

/// A plan waits this long for images and deltas.
const PATIENCE: Duration = Duration::from_secs(45);
const MAX_NEEDS: usize = 128;

pub async fn estimate(api: &Api, needs: Vec<Need>) -> Vec<Download> {
    let estimate = async |(index, need): (usize, Need)| {
        let (image, platform, boards) =
            (need.image.clone(), need.platform.clone(), count(need.boards.len()));
        let mut download = Download { image, platform, boards, ..Download::default() };
        download.note = match index {
            MAX_NEEDS.. => format!("only {MAX_NEEDS} images are measured"),
            _ => match tokio::time::timeout(PATIENCE, measure(api, need, &mut download)).await {
                Ok(outcome) => outcome.err().map(|it| it.message).unwrap_or_default(),
                Err(_) => "the master is still pulling it, or making its deltas".into(),
            },
        };
        download
    };
    join_all(needs.into_iter().enumerate().map(estimate)).await
}

/// Fills in what the manifests say, and then lowers that by the deltas.
async fn measure(api: &Api, need: Need, download: &mut Download) -> Result<(), Failure> {
    let store = &api.files.images;
    let found = api.images.find(store, need.pull?, &need.platform, &need.base).await?;
    let shared = found.base.as_ref().map_or(0, |base| found.image.shared_layers(base));
    let sum = |skipped| {
        found.image.layers.iter().skip(skipped).fold(0, |sum, it| it.size.saturating_add(sum))
    };
    (download.whole_bytes, download.bytes) = (Some(sum(0)), Some(sum(shared)));
    if found.base.is_some() {
        let layers = api.images.layers(store, &found).await?;
        download.bytes = Some(
            layers.iter().skip(shared).map(|it| it.delta.as_ref().unwrap_or(&it.whole).1).sum(),
        );
    }
    Ok(())
}
