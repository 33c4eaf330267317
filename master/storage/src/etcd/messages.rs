//! The few messages of etcd's v3 API that Drupe uses, with only the fields that it needs.

use bytes::Bytes;
use prost::Message;

#[derive(Clone, Message)]
pub struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// A range of keys to read or delete. With an empty `end`, it is the single `key`.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub end: String,
    #[prost(int64, tag = "3")]
    pub limit: i64,
}

#[derive(Clone, Message)]
pub struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<Entry>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Clone, Message)]
pub struct Put {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

/// Exactly one of the two fields is set.
#[derive(Clone, Message)]
pub struct Operation {
    #[prost(message, optional, tag = "2")]
    pub put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    pub delete: Option<Range>,
}

/// A transaction's condition that `key` has this lease. A missing key has the lease 0.
#[derive(Clone, Message)]
pub struct Condition {
    /// The attribute to compare. The default value means the lease.
    #[prost(int32, required, tag = "2", default = "4")]
    pub target: i32,
    #[prost(string, tag = "3")]
    pub key: String,
    #[prost(int64, required, tag = "8")]
    pub lease: i64,
}

#[derive(Clone, Message)]
pub struct Transaction {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "2")]
    pub operations: Vec<Operation>,
}

#[derive(Clone, Message)]
pub struct TransactionResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
}

/// Any request that has a single number: a lease's TTL, a lease's id, or a revision to compact to.
#[derive(Clone, Message)]
pub struct Number {
    #[prost(int64, tag = "1")]
    pub value: i64,
}

#[derive(Clone, Message)]
pub struct Lease {
    #[prost(int64, tag = "2")]
    pub id: i64,
    /// The remaining TTL, which is zero once the lease has expired.
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}
