//! The messages on a board's two topics. A receiver ignores kinds and fields that it does not know.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::records;
use crate::sync::{Digest, Offer, Receipt, Stamp};

/// From a board to the master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Up {
    Hello(Hello),
    /// The last will. It names its connection, so that a late one cannot end a newer connection.
    Gone {
        connection: u64,
    },
    /// The board's facts and the status of its pods.
    Report(Offer),
    /// Answers [`Down::Assignment`].
    Receipt(Receipt),
    Event(Event),
    Chunk(Chunk),
    /// Answers [`Down::Input`], of which only one is on its way at a time.
    #[serde(rename = "taken")]
    InputAck {
        stream: u64,
    },
}

/// From the master to a board.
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
    /// The board is not, or no longer, the node. The hub closes the connection instead.
    Refused {},
    Logs(LogRequest),
    Open(StreamRequest),
    Input {
        stream: u64,
        input: Input,
    },
    /// The stream may be sent up to this offset.
    Credit {
        stream: u64,
        limit: u64,
    },
    Cancel {
        stream: u64,
    },
}

/// What a stream is for. The first three answer in [`crate::frames`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StreamKind {
    Exec(Vec<String>),
    /// To the container's own process.
    Attach,
    /// A TCP connection to this port of the pod.
    Forward(u16),
    /// One [`crate::report::Usage`].
    #[default]
    Usage,
    /// One [`crate::report::History`].
    History,
    /// The agent's latest lines, as text.
    Log,
    /// The board's part of a support bundle, as text.
    Diagnosis,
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
            Self::Diagnosis => "diagnosis",
        }
    }
}

records! {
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

    pub struct Hello {
        /// Random, and the same as in this connection's last will.
        pub connection: u64,
        /// Random. Offers and receipts repeat it, which tells current ones from late ones.
        pub session: u64,
        /// The agent's [`crate::LEVEL`].
        pub level: u32,
        /// Of the assignment that the board holds. Absent if it holds none, not even an empty one.
        pub assignment: Option<Digest>,
        /// Of the report that the board would send.
        pub report: Option<Digest>,
        /// That came with the assignment.
        pub stamp: Option<Stamp>,
    }

    pub struct Welcome {
        pub session: u64,
        /// Of the report that the master holds, if any.
        pub report: Option<Digest>,
        /// In seconds, in place of the board's own. Zero leaves that.
        pub keep_alive: u16,
        /// The master's clock, in seconds since 1970.
        pub time: i64,
    }

    /// Something that happened to a pod. It may be lost; what matters is in the report too.
    pub struct Event {
        /// The pod's uid.
        pub pod: String,
        pub warning: bool,
        pub reason: String,
        pub message: String,
    }

    pub struct LogRequest {
        pub stream: u64,
        /// The pod's uid.
        pub pod: String,
        pub container: String,
        pub follow: bool,
        /// Asks for the run before the current one.
        pub previous: bool,
        pub timestamps: bool,
        /// Lines from the end.
        pub tail: Option<u32>,
        /// Seconds since 1970.
        pub since: Option<u64>,
    }

    /// A piece of a stream.
    pub struct Chunk {
        pub stream: u64,
        /// The bytes sent before this chunk.
        pub offset: u64,
        pub data: Bytes,
        pub end: bool,
        /// Why the stream ends early.
        pub error: Option<String>,
    }
}
