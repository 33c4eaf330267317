//! The messages on a board's two topics. A receiver ignores kinds and fields that it does not know.

use std::net::Ipv4Addr;

use crate::network::{Key, Lookup, Peer, PeerRequest, Reach, Traffic};
use bytes::Bytes;
use drupe_macros::record;
use serde::{Deserialize, Serialize};

use crate::sync::{Digest, Offer, Receipt, Stamp};

/// A message from a board to the master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Up {
    Hello(Hello),
    /// The MQTT last will. It names its connection, so that a delayed will cannot end a newer
    /// connection.
    Gone {
        connection: u64,
    },
    /// The board's facts and the status of its pods.
    Report(Offer),
    /// Answers [`Down::Assignment`].
    Receipt(Receipt),
    Event(Event),
    Chunk(Chunk),
    /// Acknowledges a [`Down::Input`]. The master sends the next input only after this.
    #[serde(rename = "taken")]
    InputAck {
        stream: u64,
    },
    Peer(PeerRequest),
    Traffic(Traffic),
}

/// A message from the master to a board.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Down {
    Welcome(Welcome),
    /// The master does not know the board's session, and wants a new hello.
    Reset {},
    /// The pods that the board should run.
    Assignment(Offer),
    /// Answers [`Up::Report`].
    Receipt(Receipt),
    /// The board should enrol again, for a new certificate or new CAs.
    Renew {},
    /// The board is not, or is no longer, this node. It is sent only through an external broker,
    /// because the master's own MQTT port closes the connection instead.
    Refused {},
    Logs(LogRequest),
    Open(StreamRequest),
    Input {
        stream: u64,
        input: Input,
    },
    /// Allows the board to send the stream up to the offset `limit`.
    Credit {
        stream: u64,
        limit: u64,
    },
    Cancel {
        stream: u64,
    },
    Peer(Box<Peer>),
}

/// What a stream is for. `Exec`, `Attach` and `Forward` send their output in [`crate::frames`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StreamKind {
    Exec(Vec<String>),
    /// Attaches to the container's main process.
    Attach,
    /// Opens a TCP connection to this port of the pod.
    Forward(u16),
    /// Returns one [`crate::report::Usage`].
    #[default]
    Usage,
    /// Returns one [`crate::report::History`].
    History,
    /// Returns the latest lines of the agent's log, as text.
    Log,
    /// Returns the board's part of a support bundle, as text.
    Diagnosis,
    /// Returns one [`crate::network::Reached`].
    Reach(Reach),
    /// Like `Exec`, but on the board itself, as root.
    HostExec(Vec<String>),
    /// Like `Forward`, but to a port of the board itself.
    HostForward(u16),
    /// Returns the bytes that each of these claims takes, or null for one that is not on the board.
    Sizes(Vec<String>),
    /// Returns one [`Transferred`]. The stream ends with an error only if another try may succeed.
    Transfer(Transfer),
}

/// One board's end of a volume's transfer.
#[record]
pub struct Transfer {
    pub claim: String,
    pub is_receiver: bool,
    /// Whether to create the volume if the board lacks it.
    pub may_create: bool,
    /// Whether to refuse if the volume has any file.
    pub must_be_empty: bool,
    /// Whether to stop if a running container has the volume.
    pub must_be_idle: bool,
    /// The secret with which the data's connection begins.
    pub ticket: Key,
    /// The receiver's address in the tunnels. Without it, the board connects to the master.
    pub receiver: Option<Ipv4Addr>,
}

#[record]
pub struct Transferred {
    /// The size of the archive that a receiver has unpacked.
    pub bytes: u64,
    /// How many of those bytes it had from earlier tries.
    pub resumed_at: u64,
    /// Why the transfer cannot succeed, if it cannot.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Input {
    Data(Bytes),
    Resize { width: u16, height: u16 },
    End,
}

impl Up {
    /// The message's name on the wire.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Hello(_) => "hello",
            Self::Gone { .. } => "gone",
            Self::Report(_) => "report",
            Self::Receipt(_) => "receipt",
            Self::Event(_) => "event",
            Self::Chunk(_) => "chunk",
            Self::InputAck { .. } => "taken",
            Self::Peer(_) => "peer",
            Self::Traffic(_) => "traffic",
        }
    }
}

impl Down {
    /// The message's name on the wire.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Welcome(_) => "welcome",
            Self::Reset {} => "reset",
            Self::Assignment(_) => "assignment",
            Self::Receipt(_) => "receipt",
            Self::Renew {} => "renew",
            Self::Refused {} => "refused",
            Self::Logs(_) => "logs",
            Self::Open(_) => "open",
            Self::Input { .. } => "input",
            Self::Credit { .. } => "credit",
            Self::Cancel { .. } => "cancel",
            Self::Peer(_) => "peer",
        }
    }
}

impl StreamKind {
    /// The kind's name on the wire. It leaves out the command of an `exec`, which may be secret.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exec(_) => "exec",
            Self::Attach => "attach",
            Self::Forward(_) => "forward",
            Self::Usage => "usage",
            Self::History => "history",
            Self::Log => "log",
            Self::Reach(_) => "reach",
            Self::Diagnosis => "diagnosis",
            Self::HostExec(_) => "hostExec",
            Self::HostForward(_) => "hostForward",
            Self::Sizes(_) => "sizes",
            Self::Transfer(_) => "transfer",
        }
    }
}

#[record]
pub struct StreamRequest {
    pub stream: u64,
    #[serde(rename = "job")]
    pub kind: StreamKind,
    /// The pod's uid.
    pub pod: String,
    pub container: String,
    pub stdin: bool,
    pub tty: bool,
}

#[record]
pub struct Hello {
    /// A random id, which this connection's last will also has.
    pub connection: u64,
    /// A random id. Offers and receipts repeat it, so that those of an earlier session can be
    /// ignored.
    pub session: u64,
    /// The agent's [`crate::LEVEL`].
    pub level: u32,
    /// The digest of the board's assignment. It is `None` if the board has never had one, which
    /// differs from an empty one.
    pub assignment: Option<Digest>,
    /// The digest of the board's current report.
    pub report: Option<Digest>,
    /// The stamp that came with the board's assignment.
    pub stamp: Option<Stamp>,
    /// The lookups in the board's report. A master that has just started needs them before that
    /// report, or its first assignment would take the board's Services away.
    pub lookups: Vec<Lookup>,
}

#[record]
pub struct Welcome {
    pub session: u64,
    /// The digest of the report that the master has, if it has one.
    pub report: Option<Digest>,
    /// The keep-alive that the board should use, in seconds. Zero lets the board keep its own.
    pub keep_alive: u16,
    /// The master's clock, in seconds since 1970.
    pub time: i64,
}

/// Something that happened to a pod. An event can be lost, so anything important is also in the
/// report.
#[record]
pub struct Event {
    /// The pod's uid.
    pub pod: String,
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

#[record]
pub struct LogRequest {
    pub stream: u64,
    /// The pod's uid.
    pub pod: String,
    pub container: String,
    pub follow: bool,
    /// Asks for the logs of the container's previous run.
    pub previous: bool,
    pub timestamps: bool,
    /// Asks for only this many lines from the end.
    pub tail: Option<u32>,
    /// Asks for only the lines after this time, in seconds since 1970.
    pub since: Option<u64>,
    /// Asks for only the lines of this many last seconds. Unlike `since`, it is right even if the
    /// board's clock differs from the master's.
    pub since_seconds: Option<i64>,
}

/// A piece of a stream.
#[record]
pub struct Chunk {
    pub stream: u64,
    /// How many bytes were sent before this chunk.
    pub offset: u64,
    pub data: Bytes,
    pub end: bool,
    /// Why the stream ended early, if it did.
    pub error: Option<String>,
}
