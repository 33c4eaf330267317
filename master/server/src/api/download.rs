//! Sends a large file, from the offset that the client asks for. A board gets it within its rate.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use drupe_model::Node;
use drupe_model::api::failure::Failure;
use futures_util::StreamExt;
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::io::ReaderStream;

use super::connection::ClientConnection;
use super::{Answer, Api};

const PIECE_BYTES: usize = 32 * 1024;
/// A board downloads an image and an upgrade at a time. A further download closes its oldest.
const DOWNLOADS_OF_BOARD: usize = 2;

pub struct Recipient {
    node: String,
    kilobits: Option<u32>,
}

impl Recipient {
    pub fn of(node: &Node) -> Self {
        Self { node: node.metadata.name.to_string(), kilobits: node.download_kilobits() }
    }
}

/// The boards that are downloading, by their names.
#[derive(Default)]
pub struct Downloads(Mutex<BTreeMap<String, Weak<Mutex<Board>>>>);

struct Board {
    /// The handles that close its connections.
    connections: VecDeque<Weak<Notify>>,
    kilobits: Option<u32>,
    /// When its rate allows the next piece.
    next_piece: Instant,
}

impl Downloads {
    fn begin(&self, recipient: &Recipient, connection: &ClientConnection) -> Arc<Mutex<Board>> {
        let mut all = self.0.lock().expect("the lock is not poisoned");
        all.retain(|_, board| board.strong_count() > 0);
        let shared = all.get(&recipient.node).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(Mutex::new(Board {
                connections: VecDeque::new(),
                kilobits: None,
                next_piece: Instant::now(),
            }))
        });
        all.insert(recipient.node.clone(), Arc::downgrade(&shared));
        let (mut board, own) =
            (shared.lock().expect("the lock is not poisoned"), Arc::downgrade(&connection.close));
        board.kilobits = recipient.kilobits;
        board.connections.retain(|it| it.strong_count() > 0 && !it.ptr_eq(&own));
        board.connections.push_back(own);
        if board.connections.len() > DOWNLOADS_OF_BOARD {
            board.connections.pop_front().and_then(|it| it.upgrade()).inspect(|it| it.notify_one());
        }
        drop(board);
        shared
    }
}

impl Board {
    /// Returns when a piece of this size may be sent.
    fn reserve(&mut self, bytes: usize) -> Option<Instant> {
        let (start, kilobits) = (self.next_piece.max(Instant::now()), self.kilobits?);
        self.next_piece = start + Duration::from_micros(bytes as u64 * 8000 / u64::from(kilobits));
        Some(start)
    }
}

/// Returns the response's status and headers, and the part of the file that the request asks for.
fn part(
    mut file: File,
    request: &HeaderMap,
) -> Result<(impl IntoResponse + use<>, impl tokio::io::AsyncRead + use<>), Failure> {
    let unreadable = |error| Failure::new(500, format!("the master cannot read the file: {error}"));
    let bytes = file.metadata().map_err(unreadable)?.len();
    let range = request.get(RANGE).map(|value| {
        let (first, last) = value.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
        let end = if last.is_empty() { bytes } else { last.parse::<u64>().ok()?.saturating_add(1) };
        Some(first.parse().ok()?..end.min(bytes)).filter(|it| !it.is_empty())
    });
    let (status, range) = match range {
        None => (StatusCode::OK, 0..bytes),
        Some(Some(range)) => (StatusCode::PARTIAL_CONTENT, range),
        Some(None) => {
            return Err(Failure::new(
                416,
                "Range must be `bytes=FIRST-` or `bytes=FIRST-LAST`, inside the file",
            ));
        }
    };
    file.seek(SeekFrom::Start(range.start)).map_err(unreadable)?;
    let length = range.end - range.start;
    let place = (status != StatusCode::OK)
        .then(|| [(CONTENT_RANGE, format!("bytes {}-{}/{bytes}", range.start, range.end - 1))]);
    Ok((
        (status, place, [(CONTENT_LENGTH, length)], ()),
        tokio::fs::File::from_std(file).take(length),
    ))
}

pub(super) fn to_user(file: File, request: &HeaderMap) -> Answer {
    let (head, data) = part(file, request)?;
    Ok(head
        .into_response()
        .map(|_| Body::from_stream(ReaderStream::with_capacity(data, PIECE_BYTES))))
}

pub(super) fn to_board(
    api: Arc<Api>,
    recipient: Recipient,
    connection: &ClientConnection,
    file: File,
    request: &HeaderMap,
) -> Answer {
    let ((head, data), board) = (part(file, request)?, api.downloads.begin(&recipient, connection));
    connection.authenticated.notify_one();
    // At a low rate a piece takes at most a second, so the board never takes the link for dead.
    let piece_bytes = recipient
        .kilobits
        .map_or(PIECE_BYTES, |it| (it as usize).saturating_mul(125).min(PIECE_BYTES));
    let pieces = ReaderStream::with_capacity(data, piece_bytes).then(move |piece| {
        let bytes = piece.as_ref().map_or(0, |it| it.len());
        api.mqtt_server.add_download(&recipient.node, bytes);
        let start = board.lock().expect("the lock is not poisoned").reserve(bytes);
        async move {
            if let Some(start) = start {
                sleep_until(start).await;
            }
            piece
        }
    });
    Ok(head.into_response().map(|_| Body::from_stream(pieces)))
}
