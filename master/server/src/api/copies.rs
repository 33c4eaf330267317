//! The leader's side of keeping every master's files alike. `serve::copies` is the followers' side.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Path, Request, State};
use axum::http::header::WARNING;
use axum::http::{HeaderName, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use drupe_core::authorization::{Permissions, TokenDigest};
use drupe_images::oci::Digest;
use drupe_model::api::failure::Failure;
use drupe_model::api::registry::{FileList, SharedFile};
use drupe_model::kinds::upgrade::ReleaseFile;
use drupe_model::{Image, Key, Kind, Upgrade};
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Answer, Api, blocking, download, upload};

/// A follower that has every file waits this long for a new list.
const POLL: Duration = Duration::from_secs(30);
/// A follower that has been silent for this long is taken to be down.
const SILENCE: Duration = Duration::from_secs(45);
/// An upload waits this long for its copies.
const PATIENCE: Duration = Duration::from_secs(45);
const RECENT_RELEASE: Duration = Duration::from_secs(3600);

pub struct Followers {
    /// It grows with each upload. Its start is random, so that it differs from an earlier leader's.
    generation: watch::Sender<u64>,
    /// The generation that each follower has, and when it was last heard, by its token's hash.
    copied: watch::Sender<BTreeMap<String, (u64, Instant)>>,
}

impl Default for Followers {
    fn default() -> Self {
        let start = u64::from(u32::from_le_bytes(drupe_wire::random())) << 20;
        Self { generation: watch::Sender::new(start), copied: watch::Sender::default() }
    }
}

/// Waits until the followers have the files so far. Returns a warning's header if one has not.
pub async fn wait(api: &Api) -> Option<[(HeaderName, String); 1]> {
    let (Followers { generation, copied }, mut wanted) = (&api.followers, 0);
    generation.send_modify(|it| (*it, wanted) = (*it + 1, *it + 1));
    let has_it = |(own, _): &(u64, Instant)| (wanted..=*generation.borrow()).contains(own);
    let is_done = |all: &BTreeMap<_, _>| {
        all.values().all(|it: &(u64, Instant)| has_it(it) || it.1.elapsed() > SILENCE)
    };
    _ = timeout(PATIENCE, copied.subscribe().wait_for(is_done)).await;
    let (copies, masters) = (
        copied.borrow().values().filter(|it| has_it(it)).count() + 1,
        api.membership.borrow().members.len(),
    );
    (copies < masters).then(|| {
        [(WARNING, format!("299 - \"only {copies} of {masters} masters have the files so far\""))]
    })
}

/// Lists the files, once there are others than those of the generation in the query.
pub(super) async fn list(
    State(api): State<Arc<Api>>,
    Extension(permissions): Extension<Permissions>,
    Extension(token): Extension<TokenDigest>,
    request: Request,
) -> Answer {
    permissions.require_admin(&Key::new(Kind::Image, "", ""))?;
    let had = request.uri().query().and_then(|it| it.parse().ok()).unwrap_or_default();
    if api.membership.borrow().is_admin(&token.sha256) {
        api.followers.copied.send_modify(|all| _ = all.insert(token.sha256, (had, Instant::now())));
    }
    _ = timeout(POLL, api.followers.generation.subscribe().wait_for(|now| *now != had)).await;
    let generation = *api.followers.generation.borrow();
    let job = api.engine.call(|cluster, _| {
        let blobs = cluster
            .store
            .all::<Image>()
            .flat_map(Image::digests)
            .filter_map(|it| Some((it.parse().ok()?, false)));
        let releases = cluster
            .store
            .all::<Upgrade>()
            .flat_map(|it| &it.spec.files)
            .flat_map(ReleaseFile::hashes);
        Ok(BTreeSet::from_iter(
            blobs.chain(releases.filter_map(|it| Some((Digest::from_hex(it)?, true)))),
        ))
    });
    let mut wanted = job.await?;
    let files = blocking(500, move || {
        // A release is uploaded before its Upgrade is created.
        for entry in api.files.releases.read_dir().into_iter().flatten().flatten() {
            if entry.metadata()?.modified()?.elapsed().unwrap_or_default() < RECENT_RELEASE {
                wanted.extend(
                    Digest::from_hex(&entry.file_name().to_string_lossy()).map(|it| (it, true)),
                );
            }
        }
        let file = |(digest, is_release): (Digest, bool)| {
            let bytes = api.files.path(&digest, is_release).metadata().ok().map(|it| it.len());
            SharedFile { sha256: digest.hex().into(), is_release, bytes }
        };
        Ok(wanted.into_iter().map(file).collect())
    });
    Ok(Json(FileList { generation, files: files.await? }).into_response())
}

/// Returns the digest of the request's file, and whether it is a release's.
fn named(
    permissions: &Permissions,
    sha256: &str,
    request: &Request,
) -> Result<(Digest, bool), Failure> {
    permissions.require_admin(&Key::new(Kind::Image, "", ""))?;
    let digest = Digest::from_hex(sha256)
        .ok_or_else(|| Failure::new(400, "a file's name must be its SHA-256"))?;
    Ok((digest, request.uri().query() == Some("release")))
}

pub(super) async fn read(
    State(api): State<Arc<Api>>,
    Extension(permissions): Extension<Permissions>,
    Path(sha256): Path<String>,
    request: Request,
) -> Answer {
    let (digest, is_release) = named(&permissions, &sha256, &request)?;
    let file = File::open(api.files.path(&digest, is_release));
    download::to_user(
        file.map_err(|_| Failure::new(404, "the leader lacks the file"))?,
        request.headers(),
    )
}

/// Takes a file that this master missed before it became the leader.
pub(super) async fn write(
    State(api): State<Arc<Api>>,
    Extension(permissions): Extension<Permissions>,
    Path(sha256): Path<String>,
    request: Request,
) -> Answer {
    let ((digest, is_release), files) =
        (named(&permissions, &sha256, &request)?, api.files.clone());
    let file = files.images.temporary().map_err(|error| Failure::new(500, error.to_string()))?;
    upload::save(request.into_body(), &file, &files.images).await?;
    blocking(400, move || files.insert(file, &digest, is_release)).await?;
    api.followers.generation.send_modify(|it| *it += 1);
    Ok(StatusCode::CREATED.into_response())
}
