//! Stores and serves the files of upgrades. An administrator uploads them, and boards download
//! them.
//!
//! The files are too large for the store, so they are kept in a directory, each named by its
//! SHA-256.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, OpenOptions};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use drupe_core::authorization::Permissions;
use drupe_model::api::failure::Failure;
use drupe_model::api::releases::{UPLOAD_BYTES, UploadProgress};
use drupe_model::{Key, Kind, Node, Upgrade};
use drupe_wire::upgrade::{MAX_FILE_BYTES, is_sha256, sha256_of};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use super::connection::ClientConnection;
use super::{Answer, Api, read_body};

const PIECE_BYTES: usize = 32 * 1024;
/// A file that no Upgrade refers to is kept this long after its last write, because its Upgrade may
/// not have been created yet.
const UNUSED_FILE_TTL: Duration = Duration::from_secs(86_400);
/// An upload must leave this much disk space free for the store.
const RESERVED_BYTES: u64 = 64 << 20;

pub struct Releases {
    dir: PathBuf,
    /// The handle that closes each node's current download. A node may have only one download at a
    /// time.
    downloads: Mutex<BTreeMap<String, Weak<Notify>>>,
    /// Serializes uploads, because two uploads of one file would mix their chunks.
    uploading: Mutex<()>,
}

impl Releases {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, downloads: Mutex::default(), uploading: Mutex::default() }
    }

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
        let _guard = self.uploading.lock().expect("the lock is not poisoned");
        let (held, path) = (self.held(sha256), self.dir.join(partial(sha256)));
        // A master that stopped before verifying the checksum leaves a partial file of full length.
        // Start that file again.
        if !held.is_whole && held.bytes >= total {
            return fs::remove_file(&path).map(|()| self.held(sha256));
        }
        if held.is_whole || held.bytes != offset {
            return Ok(held);
        }
        fs::create_dir_all(&self.dir)?;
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
            File::open(&self.dir)?.sync_all()?;
        }
        Ok(self.held(sha256))
    }

    fn remove_unused(&self, kept: &BTreeSet<String>) {
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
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
        _ = File::open(api.releases.dir.join(&sha256))
            .and_then(|file| file.set_modified(SystemTime::now()));
        return Ok(Json(api.releases.held(&sha256)).into_response());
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
        Ok(files.map(|file| file.sha256.clone()).collect::<BTreeSet<_>>())
    });
    let mut kept = job.await?;
    kept.extend([partial(&sha256), sha256.clone()]);
    let work = spawn_blocking(move || {
        api.releases.remove_unused(&kept);
        api.releases.append(&sha256, range, &piece)
    });
    let held = work.await.map_err(io::Error::other).flatten();
    let held = held.map_err(|error| {
        let code = if error.kind() == io::ErrorKind::InvalidData { 422 } else { 500 };
        Failure::new(code, format!("the master cannot store the file: {error}"))
    })?;
    Ok(Json(held).into_response())
}

/// Serves a file to a board. The secret path in the board's upgrade order is its only credential.
pub(super) async fn download(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ClientConnection>,
    axum::extract::Path((name, _)): axum::extract::Path<(String, String)>,
    request: Request,
) -> Answer {
    let (node, path) = (name.clone(), drupe_wire::sha256(request.uri().path().as_bytes()));
    let job = api.engine.call(move |cluster, _| {
        let mut orders = cluster.store.find::<Node>("", &node).into_iter().flat_map(Node::orders);
        let order = orders.find(|order| drupe_wire::sha256(order.path.as_bytes()) == path);
        order.cloned().ok_or_else(|| Failure::new(404, "no upgrade of that node has such a file"))
    });
    let order = job.await?;
    let range = request
        .headers()
        .get(RANGE)
        .map(|value| value.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    let offset: u64 = (range.unwrap_or(Some(0)).filter(|offset| *offset < order.bytes))
        .ok_or_else(|| Failure::new(416, "Range must be `bytes=FIRST-`, inside the file"))?;
    let file =
        open_at(&api.releases.dir.join(&order.sha256), offset, order.bytes).map_err(|_| {
            Failure::new(410, "this master lacks the release's file; run `drupe upgrade` again")
        })?;

    let mut downloads = api.releases.downloads.lock().expect("the lock is not poisoned");
    downloads.retain(|_, end| end.strong_count() > 0);
    let earlier = downloads.insert(name, Arc::downgrade(&connection.close));
    if let Some(end) =
        earlier.and_then(|it| it.upgrade()).filter(|it| !Arc::ptr_eq(it, &connection.close))
    {
        end.notify_one();
    }
    connection.authenticated.notify_one();

    let pieces = ReaderStream::with_capacity(tokio::fs::File::from_std(file), PIECE_BYTES);
    let headers = [
        (CONTENT_RANGE, format!("bytes {offset}-{}/{}", order.bytes - 1, order.bytes)),
        (CONTENT_LENGTH, (order.bytes - offset).to_string()),
    ];
    Ok((StatusCode::PARTIAL_CONTENT, headers, Body::from_stream(pieces)).into_response())
}

fn open_at(path: &Path, offset: u64, length: u64) -> io::Result<File> {
    let mut file = File::open(path)?;
    if file.metadata()?.len() != length {
        return Err(io::ErrorKind::InvalidData.into());
    }
    file.seek(SeekFrom::Start(offset))?;
    Ok(file)
}
