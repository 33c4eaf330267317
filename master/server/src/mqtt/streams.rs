//! Carries byte streams, such as logs, over a board's connection. The board sends only as much as
//! the reader has given it credit for, so a slow reader costs the master at most one window of
//! memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use drupe_core::authorization::Permissions;
use drupe_core::fair_share::group_of;
use drupe_model::api::failure::Failure;
use drupe_wire::level::Feature;
use drupe_wire::limits::{STREAMS, STREAMS_AT_LEVEL_1, WINDOW_BYTES};
use drupe_wire::message::{Chunk, Down, Input};
use drupe_wire::text::sanitize;
use tokio::sync::Notify;

use super::{MqttServer, SEND_QUEUE};

const FIRST_REPLY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);
/// No stream is opened while this many messages wait for the board. Otherwise a user who opens and
/// closes streams over a slow link could fill the queue, which disconnects the board.
const MAX_BACKLOG: usize = SEND_QUEUE / 4;

/// The open streams of one connection. They end when the connection does.
#[derive(Default)]
pub(super) struct Streams {
    /// The agent's protocol level, which decides how many streams it can serve.
    level: u32,
    inboxes: BTreeMap<u64, Inbox>,
}

impl Streams {
    /// Checks that the user may open another stream. No user can take all the streams, and an open
    /// stream is never closed to make room.
    fn check_quota(&self, node: &str, user: &str, is_admin: bool) -> Result<(), Failure> {
        let limit = if self.level > 1 { STREAMS } else { STREAMS_AT_LEVEL_1 };
        let (free, reserve) = (limit.saturating_sub(self.inboxes.len()), limit / 8);
        let holders = || self.inboxes.values().map(|inbox| &*inbox.user);
        let own = holders().filter(|holder| *holder == user).count();
        let of_group = holders().filter(|holder| group_of(holder) == group_of(user)).count();
        let is_allowed = if is_admin {
            free > 0 && own < limit - 2 * reserve
        } else {
            // A user may take half of the streams that others have left free. The service accounts
            // of one namespace may together take three quarters.
            free > reserve && own < free && of_group < 3 * free
        };
        if is_allowed {
            return Ok(());
        }
        let (open, streams) = (self.inboxes.len(), "logs, exec and port-forward");
        let message = match own {
            0 => {
                format!("other users hold {open} streams to {node}, for {streams}; try again later")
            }
            _ => format!(
                "{user} has a full share of the streams to {node}: {own}, for {streams}; close one"
            ),
        };
        Err(Failure::new(429, message))
    }
}

/// Buffers a stream's output until its [`Reader`] takes it.
#[derive(Default)]
struct Inbox {
    user: String,
    data: Vec<u8>,
    received: u64,
    /// The board may send up to this offset.
    limit: u64,
    has_update: bool,
    end: Option<Result<(), String>>,
    wake: Arc<Notify>,
    /// Notified when the board is ready for more input.
    input_acked: Arc<Notify>,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.wake.notify_one();
        self.input_acked.notify_one();
    }
}

/// Reads a stream's output. Dropping it cancels the stream on the board.
pub struct Reader {
    mqtt_server: Arc<MqttServer>,
    node: String,
    id: u64,
    wake: Arc<Notify>,
}

/// Sends input to a stream.
pub struct Writer {
    mqtt_server: Arc<MqttServer>,
    node: String,
    id: u64,
}

impl Writer {
    /// Returns once the board has acknowledged the input, or the stream has ended.
    pub async fn send(&self, input: Input) {
        let Some(taken) =
            self.mqtt_server.with_inbox(&self.node, self.id, |inbox| inbox.input_acked.clone())
        else {
            return;
        };
        self.mqtt_server.send(&self.node, &Down::Input { stream: self.id, input });
        taken.notified().await;
    }
}

fn not_connected(node: &str) -> Failure {
    Failure::new(503, format!("{node} is not connected; try again when it is Ready"))
}

impl MqttServer {
    pub(super) fn receive_input_ack(&self, node: &str, stream: u64) {
        self.with_inbox(node, stream, |inbox| inbox.input_acked.notify_one());
    }

    pub(super) fn set_protocol_level(&self, node: &str, level: u32) {
        if let Some(connection) = self.connections().get_mut(node) {
            connection.streams.level = level;
        }
    }

    /// Checks that the board is connected, and that its agent has the feature. An agent does not
    /// answer a request that it does not know.
    pub fn require(&self, node: &str, feature: Feature) -> Result<(), Failure> {
        match self.connections().get(node).map(|connection| connection.streams.level) {
            None | Some(0) => Err(not_connected(node)),
            Some(level) if level < feature.level() => Err(Failure::new(
                400,
                format!(
                    "the agent of {node} is too old for {feature}; upgrade the agent with `drupe upgrade agent`"
                ),
            )),
            Some(_) => Ok(()),
        }
    }

    /// Opens a stream to a board. `request` gets the new stream's id, and builds the message that
    /// asks the board for it.
    pub fn open_stream(
        self: &Arc<Self>,
        node: &str,
        permissions: &Permissions,
        request: impl FnOnce(u64) -> Down,
    ) -> Result<Reader, Failure> {
        let (id, mut inbox) = (fastrand::u64(1..), Inbox::default());
        (inbox.user, inbox.limit) = (permissions.name.clone(), WINDOW_BYTES);
        let wake = inbox.wake.clone();
        let mut connections = self.connections();
        let connection = connections.get_mut(node).ok_or_else(|| not_connected(node))?;
        connection.streams.check_quota(node, &permissions.name, permissions.is_admin())?;
        if connection.mailbox.is_none() && connection.outbox.len() >= MAX_BACKLOG {
            return Err(Failure::new(
                503,
                format!("the connection to {node} is congested; try again later"),
            ));
        }
        connection.streams.inboxes.insert(id, inbox);
        drop(connections);
        self.send(node, &request(id));
        Ok(Reader { mqtt_server: self.clone(), node: node.into(), id, wake })
    }

    pub(super) fn receive_chunk(&self, node: &str, chunk: Chunk) {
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
                    chunk.end.then(|| chunk.error.map_or(Ok(()), |error| Err(sanitize(&error))));
            }
            inbox.has_update = true;
            inbox.wake.notify_one();
        });
    }

    fn with_inbox<T>(&self, node: &str, id: u64, work: impl FnOnce(&mut Inbox) -> T) -> Option<T> {
        self.connections().get_mut(node)?.streams.inboxes.get_mut(&id).map(work)
    }
}

impl Reader {
    pub fn writer(&self) -> Writer {
        Writer { mqtt_server: self.mqtt_server.clone(), node: self.node.clone(), id: self.id }
    }

    /// Like [`Self::next`], but with a timeout, for the first reply. That reply says whether the
    /// board accepted the request.
    pub async fn first(&mut self) -> Result<Option<Bytes>, Failure> {
        let first = tokio::time::timeout(FIRST_REPLY_TIMEOUT, self.next()).await;
        first
            .map_err(|_| Failure::new(504, format!("{} did not answer", self.node)))?
            .map_err(|cause| Failure::new(400, cause))
    }

    /// Returns the next bytes, which may be empty, or `None` at the end of the stream.
    pub async fn next(&mut self) -> Result<Option<Bytes>, String> {
        loop {
            let mut credit = None;
            let taken = self.mqtt_server.with_inbox(&self.node, self.id, |inbox| {
                if let Some(end) = inbox.end.clone().filter(|_| inbox.data.is_empty()) {
                    return Some(end.map(|()| None));
                }
                if inbox.limit - inbox.received <= WINDOW_BYTES / 2 {
                    inbox.limit = inbox.received + WINDOW_BYTES;
                    credit = Some(Down::Credit { stream: self.id, limit: inbox.limit });
                }
                std::mem::take(&mut inbox.has_update)
                    .then(|| Ok(Some(std::mem::take(&mut inbox.data).into())))
            });
            if let Some(credit) = credit {
                self.mqtt_server.send(&self.node, &credit);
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
        let inbox = self
            .mqtt_server
            .connections()
            .get_mut(&*self.node)
            .and_then(|c| c.streams.inboxes.remove(&self.id));
        if inbox.is_some_and(|inbox| inbox.end != Some(Ok(()))) {
            self.mqtt_server.send(&self.node, &Down::Cancel { stream: self.id });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many streams each user gets, if each in turn opens as many as allowed.
    fn shares<const N: usize>(level: u32, users: [&str; N]) -> [usize; N] {
        let mut streams = Streams { level, ..Streams::default() };
        users.map(|user| {
            let before = streams.inboxes.len();
            while streams.check_quota("pi", user, user == "admin").is_ok() {
                let mut inbox = Inbox::default();
                inbox.user = user.into();
                streams.inboxes.insert(streams.inboxes.len() as u64, inbox);
            }
            streams.inboxes.len() - before
        })
    }

    #[test]
    fn each_user_leaves_streams_for_others_and_some_are_reserved_for_administrators() {
        assert_eq!(shares(1, ["ada", "bob", "eve", "joe", "admin"]), [4, 2, 1, 0, 1]);
        assert_eq!(shares(2, ["ada", "bob", "eve", "joe", "admin"]), [8, 4, 2, 0, 2]);
        assert_eq!(shares(2, ["shop/a", "shop/b", "shop/c", "ada"]), [8, 4, 0, 2]);
        assert_eq!(shares(1, ["admin", "ada"]), [6, 1]);
    }
}
