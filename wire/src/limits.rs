//! The sizes and rates that both ends rely on.

use std::ops::RangeInclusive;

/// The largest TCP segment between a board and its master. With its headers it fits in 1,280 bytes,
/// IPv6's least MTU. Some tunnels and mobile networks drop larger packets, and tell neither end.
pub const SEGMENT_BYTES: u32 = 1220;
/// The largest MQTT packet, in either direction.
pub const PACKET_BYTES: u32 = 256 * 1024;
/// The largest item of an assignment or a report, such as one pod.
pub const ITEM_BYTES: usize = 64 * 1024;
/// The items that one offer carries. The rest follow its receipt.
pub const OFFER_BYTES: usize = 128 * 1024;
/// The items in one assignment or report.
pub const ITEMS: usize = 512;
pub const ASSIGNMENT_BYTES: usize = 16 * 1024 * 1024;
pub const REPORT_BYTES: usize = 256 * 1024;
/// One piece of a folder of files.
pub const BLOB_BYTES: usize = 48 * 1024;

/// The unfinished pods on one board.
pub const PODS: u32 = 110;
/// The labels that a board may declare, and those it may detect.
pub const LABELS: usize = 64;
/// The keys and values of either kind, added up.
pub const LABEL_BYTES: usize = 8 * 1024;
/// The addresses that a board reports, and those of the masters that it remembers.
pub const ADDRESSES: usize = 16;
pub const DEVICES: usize = 64;
/// Any free text from a board, such as a runtime's error.
pub const TEXT_BYTES: usize = 512;

pub const KEEP_ALIVE_SECONDS: RangeInclusive<u16> = 5..=3600;

/// The streams, such as logs, open to one board.
pub const STREAMS: usize = 16;
/// The same, for an agent of level 1.
pub const STREAMS_AT_LEVEL_1: usize = 8;
pub const CHUNK_BYTES: usize = 16 * 1024;
/// How far a stream may run ahead of its reader.
pub const WINDOW_BYTES: u64 = 64 * 1024;

/// The body of an enrolment request, or of its answer.
pub const ENROLMENT_BYTES: usize = 16 * 1024;
