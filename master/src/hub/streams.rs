//! Streams from boards, such as logs. A board sends only what the reader has made room for, so a
//! slow reader costs the master one window of memory and nothing more.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use drupe_wire::limits::{STREAMS, WINDOW_BYTES};
use drupe_wire::message::{Chunk, Down, Input};
use drupe_wire::text::tidy;
use tokio::sync::Notify;

use super::Hub;
use crate::failure::Failure;

const FIRST_ANSWER: std::time::Duration = std::time::Duration::from_secs(30);

/// The streams of one connection. They end with it.
#[derive(Default)]
pub(super) struct Open(HashMap<u64, Inbox>);

#[derive(Default)]
struct Inbox {
    data: Vec<u8>,
    received: u64,
    /// The board may send up to this offset.
    limit: u64,
    has_news: bool,
    end: Option<Result<(), String>>,
    wake: Arc<Notify>,
    /// The board is ready for more input.
    taken: Arc<Notify>,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.wake.notify_one();
        self.taken.notify_one();
    }
}

/// Dropping it cancels the stream on the board.
pub struct Reader {
    hub: Arc<Hub>,
    node: String,
    id: u64,
    wake: Arc<Notify>,
}

/// The way into a stream.
pub struct Writer {
    hub: Arc<Hub>,
    node: String,
    id: u64,
}

impl Writer {
    /// Returns once the board has taken it, or the stream is gone.
    pub async fn send(&self, input: Input) {
        let Some(taken) = self.hub.with_inbox(&self.node, self.id, |inbox| inbox.taken.clone())
        else {
            return;
        };
        self.hub.send(&self.node, &Down::Input { stream: self.id, input });
        taken.notified().await;
    }
}

impl Hub {
    pub(super) fn take_receipt(&self, node: &str, stream: u64) {
        self.with_inbox(node, stream, |inbox| inbox.taken.notify_one());
    }

    /// `request` makes the message that asks the board for the stream of this id.
    pub fn open_stream(
        self: &Arc<Self>,
        node: &str,
        request: impl FnOnce(u64) -> Down,
    ) -> Result<Reader, Failure> {
        let (id, mut inbox) = (fastrand::u64(1..), Inbox::default());
        inbox.limit = WINDOW_BYTES;
        let wake = inbox.wake.clone();
        match self.connections().get_mut(node).map(|connection| &mut connection.streams.0) {
            None => {
                return Err(Failure::new(
                    503,
                    format!("{node} is not connected; try again when it is Ready"),
                ));
            }
            Some(open) if open.len() >= STREAMS => {
                return Err(Failure::new(
                    429,
                    format!("{node} has {STREAMS} streams open; close one"),
                ));
            }
            Some(open) => open.insert(id, inbox),
        };
        self.send(node, &request(id));
        Ok(Reader { hub: self.clone(), node: node.into(), id, wake })
    }

    pub(super) fn take_chunk(&self, node: &str, chunk: Chunk) {
        self.with_inbox(node, chunk.stream, |inbox| {
            let end = inbox.received + chunk.data.len() as u64;
            if inbox.end.is_some() || chunk.offset < inbox.received {
                return;
            } else if chunk.offset > inbox.received || end > inbox.limit {
                inbox.end = Some(Err("part of the stream was lost".into()));
            } else {
                inbox.data.extend_from_slice(&chunk.data);
                inbox.received = end;
                inbox.end =
                    chunk.end.then(|| chunk.error.map_or(Ok(()), |error| Err(tidy(&error))));
            }
            inbox.has_news = true;
            inbox.wake.notify_one();
        });
    }

    fn with_inbox<T>(&self, node: &str, id: u64, work: impl FnOnce(&mut Inbox) -> T) -> Option<T> {
        self.connections().get_mut(node)?.streams.0.get_mut(&id).map(work)
    }
}

impl Reader {
    pub fn writer(&self) -> Writer {
        Writer { hub: self.hub.clone(), node: self.node.clone(), id: self.id }
    }

    /// Like [`Self::next`], for the board's verdict on the request.
    pub async fn first(&mut self) -> Result<Option<Bytes>, Failure> {
        let first = tokio::time::timeout(FIRST_ANSWER, self.next()).await;
        first
            .map_err(|_| Failure::new(504, format!("{} did not answer", self.node)))?
            .map_err(|cause| Failure::new(400, cause))
    }

    /// The next bytes, which may be none, or `None` at the stream's end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, String> {
        loop {
            let mut credit = None;
            let taken = self.hub.with_inbox(&self.node, self.id, |inbox| {
                if let Some(end) = inbox.end.clone().filter(|_| inbox.data.is_empty()) {
                    return Some(end.map(|()| None));
                }
                if inbox.limit - inbox.received <= WINDOW_BYTES / 2 {
                    inbox.limit = inbox.received + WINDOW_BYTES;
                    credit = Some(Down::Credit { stream: self.id, limit: inbox.limit });
                }
                std::mem::take(&mut inbox.has_news)
                    .then(|| Ok(Some(std::mem::take(&mut inbox.data).into())))
            });
            if let Some(credit) = credit {
                self.hub.send(&self.node, &credit);
            }
            match taken {
                None => return Err(format!("the connection to {} was lost", self.node)),
                Some(Some(result)) => return result,
                Some(None) => self.wake.notified().await,
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let inbox =
            self.hub.connections().get_mut(&self.node).and_then(|c| c.streams.0.remove(&self.id));
        if inbox.is_some_and(|inbox| inbox.end != Some(Ok(()))) {
            self.hub.send(&self.node, &Down::Cancel { stream: self.id });
        }
    }
}
