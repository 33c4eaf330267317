//! Stores and serves the files of upgrades. An administrator uploads them, and boards download
//! them.
//!
//! The files are too large for the store, so they are kept in a directory, each named by its
//! SHA-256.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use axum::extract::{Request, State};
use axum::http::Method;
use axum::http::header::CONTENT_RANGE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use drupe_core::authorization::Permissions;
use drupe_model::api::failure::Failure;
use drupe_model::api::releases::{UPLOAD_BYTES, UploadProgress};
use drupe_model::kinds::upgrade::ReleaseFile;
use drupe_model::{Key, Kind, Node, Upgrade};
use drupe_wire::upgrade::{DELTA_QUERY, MAX_FILE_BYTES, is_sha256, sha256_of};
use tokio::task::spawn_blocking;

use super::connection::ClientConnection;
use super::download::{self, Recipient};
use super::{Answer, Api, copies, read_body};

/// A file that no Upgrade refers to is kept this long after its last write, because its Upgrade may
/// not have been created yet.
const UNUSED_FILE_TTL: Duration = Duration::from_secs(86_400);
/// An upload must leave this much disk space free for the store.
const RESERVED_BYTES: u64 = 64 << 20;

/// The folder of the files.
struct Releases<'a> {
    dir: &'a Path,
}

impl Releases<'_> {
    fn held(&self, sha256: &str) -> UploadProgress {
        let length = |name: &str| fs::metadata(self.dir.join(name)).map(|file| file.len());
        match length(sha256) {
            Ok(bytes) => UploadProgress { bytes, is_whole: true },
            Err(_) => {
                UploadProgress { bytes: length(&partial(sha256)).unwrap_or(0), is_whole: false }
            }
        }
    }

    /// Appends a chunk to a partial file. A chunk that does not start at the file's end is ignored,
    /// and the result tells the client where to resume.
    fn append(
        &self,
        sha256: &str,
        [offset, total]: [u64; 2],
        piece: &[u8],
    ) -> io::Result<UploadProgress> {
        let (held, path) = (self.held(sha256), self.dir.join(partial(sha256)));
        // A master that stopped before verifying the checksum leaves a partial file of full length.
        // Start that file again.
        if !held.is_whole && held.bytes >= total {
            return fs::remove_file(&path).map(|()| self.held(sha256));
        }
        if held.is_whole || held.bytes != offset {
            return Ok(held);
        }
        fs::create_dir_all(self.dir)?;
        let mut file = OpenOptions::new().append(true).create(true).open(&path)?;
        let disk = nix::sys::statvfs::fstatvfs(&file)?;
        let free = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
        if free < u128::from(total.saturating_sub(offset) + RESERVED_BYTES) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.write_all(piece)?;
        if offset + piece.len() as u64 >= total {
            file.sync_all()?;
            if sha256_of(File::open(&path)?)? != sha256 {
                fs::remove_file(&path)?;
                let cause = "it does not match its checksum; send it again";
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
            fs::rename(&path, self.dir.join(sha256))?;
            File::open(self.dir)?.sync_all()?;
        }
        Ok(self.held(sha256))
    }

    fn remove_unused(&self, kept: &BTreeSet<String>) {
        for entry in fs::read_dir(self.dir).into_iter().flatten().flatten() {
            let age = entry.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok());
            if age > Some(UNUSED_FILE_TTL) && !kept.contains(&*entry.file_name().to_string_lossy())
            {
                _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn partial(sha256: &str) -> String {
    format!("{sha256}.part")
}

/// `GET` reports how much of the file the master has. `PUT` appends the chunk that `Content-Range`
/// describes.
pub(super) async fn upload(
    State(api): State<Arc<Api>>,
    Extension(permissions): Extension<Permissions>,
    axum::extract::Path(sha256): axum::extract::Path<String>,
    request: Request,
) -> Answer {
    permissions.require_admin(&Key::new(Kind::Upgrade, "", ""))?;
    if !is_sha256(&sha256) {
        return Err(Failure::new(400, "a file's name must be its SHA-256, in lower case").into());
    }
    if request.method() != Method::PUT {
        // The client will skip a file that is already here. Touch it, so that the upload of the
        // next file does not remove it as unused.
        _ = File::open(api.files.releases.join(&sha256))
            .and_then(|file| file.set_modified(SystemTime::now()));
        return Ok(Json(Releases { dir: &api.files.releases }.held(&sha256)).into_response());
    }
    let range = request.headers().get(CONTENT_RANGE).and_then(|value| {
        let (offset, rest) = value.to_str().ok()?.strip_prefix("bytes ")?.split_once('-')?;
        let [offset, total] = [offset.parse().ok()?, rest.split_once('/')?.1.parse().ok()?];
        (offset < total && total <= MAX_FILE_BYTES).then_some([offset, total])
    });
    let rule = format!(
        "Content-Range must be `bytes FIRST-LAST/ALL`, of {} GiB at most",
        MAX_FILE_BYTES >> 30
    );
    let range = range.ok_or_else(|| Failure::new(400, rule))?;
    let piece = read_body(request.into_body(), UPLOAD_BYTES).await?;
    let job = api.engine.call(|cluster, _| {
        let files = cluster.store.all::<Upgrade>().flat_map(|upgrade| &upgrade.spec.files);
        Ok(files.flat_map(ReleaseFile::hashes).cloned().collect::<BTreeSet<_>>())
    });
    let mut kept = job.await?;
    kept.extend([partial(&sha256), sha256.clone()]);
    let shared = api.clone();
    let work = spawn_blocking(move || {
        let _guard = shared.uploading.lock().expect("the lock is not poisoned");
        let releases = Releases { dir: &shared.files.releases };
        releases.remove_unused(&kept);
        releases.append(&sha256, range, &piece)
    });
    let held = work.await.map_err(io::Error::other).flatten();
    let held = held.map_err(|error| {
        let code = if error.kind() == io::ErrorKind::InvalidData { 422 } else { 500 };
        Failure::new(code, format!("the master cannot store the file: {error}"))
    })?;
    let warning = if held.is_whole { copies::wait(&api).await } else { None };
    Ok((warning, Json(held)).into_response())
}

/// Serves a file to a board. The secret path in the board's upgrade order is its only credential.
pub(super) async fn download(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ClientConnection>,
    axum::extract::Path((name, _)): axum::extract::Path<(String, String)>,
    request: Request,
) -> Answer {
    let path = drupe_wire::sha256(request.uri().path().as_bytes());
    let job = api.engine.call(move |cluster, _| {
        let find = |node: &Node| {
            let order =
                node.orders().find(|order| drupe_wire::sha256(order.path.as_bytes()) == path)?;
            Some((Recipient::of(node), order.clone()))
        };
        let found = cluster.store.find("", &name).and_then(find);
        found.ok_or_else(|| Failure::new(404, "no upgrade of that node has such a file"))
    });
    let (recipient, order) = job.await?;
    let (sha256, bytes) = match order.delta.filter(|_| request.uri().query() == Some(DELTA_QUERY)) {
        Some(delta) => (delta.sha256, delta.bytes),
        None => (order.sha256, order.bytes),
    };
    let file = File::open(api.files.releases.join(sha256)).ok();
    let file =
        file.filter(|it| it.metadata().is_ok_and(|it| it.len() == bytes)).ok_or_else(|| {
            Failure::new(410, "this master lacks the release's file; run `drupe upgrade` again")
        })?;
    download::to_board(api, recipient, &connection, file, request.headers())
}
