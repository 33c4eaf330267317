//! Receives blobs, whole or in chunks, and serves them.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::header::{CONTENT_RANGE, LOCATION, RANGE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use drupe_images::oci::Digest;
use drupe_images::store::Holder;
use drupe_model::api::failure::Failure;
use tempfile::NamedTempFile;

use super::repository::Repository;
use super::{DIGEST_HEADER, parameter};
use crate::api::upload::save;
use crate::api::{Answer, blocking, download};

const UPLOADS_OF_NAMESPACE: usize = 64;
const UPLOAD_TTL: Duration = Duration::from_secs(600);

/// The uploads that wait for their next request, by their namespace and id.
#[derive(Default)]
pub struct Uploads(Mutex<BTreeMap<(Holder, String), (NamedTempFile, Instant)>>);

impl Uploads {
    fn put(&self, holder: &Holder, id: &str, file: NamedTempFile) -> Result<(), Failure> {
        let mut all = self.0.lock().expect("the lock is not poisoned");
        all.retain(|_, (_, since)| since.elapsed() < UPLOAD_TTL);
        if all.keys().filter(|(other, _)| other == holder).count() >= UPLOADS_OF_NAMESPACE {
            return Err(Failure::new(
                429,
                format!(
                    "the namespace has {UPLOADS_OF_NAMESPACE} unfinished uploads; try again in ten minutes"
                ),
            ));
        }
        all.insert((holder.clone(), id.into()), (file, Instant::now()));
        Ok(())
    }

    fn take(&self, holder: &Holder, id: &str) -> Option<NamedTempFile> {
        Some(
            self.0
                .lock()
                .expect("the lock is not poisoned")
                .remove(&(holder.clone(), id.into()))?
                .0,
        )
    }
}

pub(super) fn read(repository: Repository, digest: &str, headers: &HeaderMap) -> Answer {
    let digest = digest.replace("%3A", ":").parse().ok().filter(|it| repository.has_blob(it));
    let found =
        digest.and_then(|it: Digest| Some((repository.api.files.images.open(&it).ok()?, it)));
    let (file, digest) =
        found.ok_or_else(|| Failure::new(404, "the namespace has no such blob"))?;
    Ok(([(DIGEST_HEADER, digest.to_string())], download::to_user(file, headers)?).into_response())
}

pub(super) async fn begin(repository: Repository, request: Request) -> Answer {
    let mounted = parameter(request.uri(), "mount").and_then(|it| it.parse().ok());
    if let Some(digest) = mounted.filter(|it| repository.has_blob(it)) {
        return Ok(created(&repository, &digest));
    }
    let store = repository.api.files.images.clone();
    let file = blocking(500, move || Ok(store.temporary()?)).await?;
    add(repository, &hex::encode(drupe_wire::random::<16>()), file, request).await
}

pub(super) async fn resume(repository: Repository, id: &str, request: Request) -> Answer {
    let file = repository.api.uploads.take(&repository.holder, id);
    let file = file.ok_or_else(|| Failure::new(404, "the upload has ended; push again"))?;
    match *request.method() {
        Method::DELETE => Ok(StatusCode::NO_CONTENT.into_response()),
        Method::GET => pause(&repository, id, file, StatusCode::NO_CONTENT),
        _ => add(repository, id, file, request).await,
    }
}

/// Adds the request's body to the upload, and ends the upload if the request names its digest.
async fn add(repository: Repository, id: &str, file: NamedTempFile, request: Request) -> Answer {
    let digest = parameter(request.uri(), "digest").map(|it| it.parse::<Digest>()).transpose();
    let digest = digest.map_err(|error| Failure::new(400, error.to_string()))?;
    let start = request
        .headers()
        .get(CONTENT_RANGE)
        .map(|it| it.to_str().ok()?.trim_start_matches("bytes ").split('-').next()?.parse().ok());
    if start.is_some_and(|start| start != Some(length(&file))) {
        return pause(&repository, id, file, StatusCode::RANGE_NOT_SATISFIABLE);
    }
    let (store, holder) = (repository.api.files.images.clone(), repository.holder.clone());
    save(request.into_body(), &file, &store).await?;
    let Some(digest) = digest else { return pause(&repository, id, file, StatusCode::ACCEPTED) };
    let digest = blocking(400, move || store.insert(file, Some(&digest), Some(&holder))).await?;
    Ok(created(&repository, &digest))
}

fn length(file: &NamedTempFile) -> u64 {
    file.as_file().metadata().map_or(0, |it| it.len())
}

fn pause(repository: &Repository, id: &str, file: NamedTempFile, status: StatusCode) -> Answer {
    let headers = [
        (LOCATION, format!("{}/blobs/uploads/{id}", repository.path())),
        (RANGE, format!("0-{}", length(&file).saturating_sub(1))),
    ];
    repository.api.uploads.put(&repository.holder, id, file)?;
    Ok((status, headers, [("docker-upload-uuid", id)]).into_response())
}

fn created(repository: &Repository, digest: &Digest) -> axum::response::Response {
    let location = [(LOCATION, format!("{}/blobs/{digest}", repository.path()))];
    (StatusCode::CREATED, location, [(DIGEST_HEADER, digest.to_string())]).into_response()
}
