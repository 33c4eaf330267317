//! The sizes and rates that both ends rely on.

use std::ops::RangeInclusive;

/// The largest TCP segment between a board and its master. With its headers, it fits in IPv6's
/// minimum MTU of 1,280 bytes. Some tunnels and mobile networks silently drop larger packets.
pub const SEGMENT_BYTES: u32 = 1220;
/// The largest MQTT packet, in either direction.
pub const PACKET_BYTES: u32 = 256 * 1024;
/// The largest item of an assignment or a report, such as one pod.
pub const ITEM_BYTES: usize = 64 * 1024;
/// The most bytes of items in one offer. The remaining items are sent after its receipt.
pub const OFFER_BYTES: usize = 128 * 1024;
/// The most items in one assignment or report.
pub const ITEMS: usize = 1024;
/// The limit on items for an agent of level 1.
pub const ITEMS_AT_LEVEL_1: usize = 512;
pub const ASSIGNMENT_BYTES: usize = 16 * 1024 * 1024;
pub const REPORT_BYTES: usize = 256 * 1024;
/// The largest piece of a folder of files.
pub const BLOB_BYTES: usize = 48 * 1024;

/// The most unfinished pods on one board.
pub const PODS: u32 = 110;
/// The most labels that a board may declare. It may detect as many again.
pub const LABELS: usize = 64;
/// The total size of the keys and values of the declared labels, and likewise of the detected ones.
pub const LABEL_BYTES: usize = 8 * 1024;
/// The most addresses that a board reports, and the most masters that it remembers.
pub const ADDRESSES: usize = 16;
pub const DEVICES: usize = 64;
/// The most Services that a board can have looked up. A new lookup replaces the oldest.
pub const LOOKUPS: usize = 256;
/// The most other boards that a board remembers.
pub const PEERS: usize = 2048;
/// The longest free text from a board, such as a runtime's error.
pub const TEXT_BYTES: usize = 512;

/// The longest name of a service in a gRPC probe.
pub const GRPC_SERVICE_BYTES: usize = 127;

pub const KEEP_ALIVE_SECONDS: RangeInclusive<u16> = 5..=3600;

/// The most streams, such as logs, that can be open to one board.
pub const STREAMS: usize = 16;
/// The limit on streams for an agent of level 1.
pub const STREAMS_AT_LEVEL_1: usize = 8;
pub const CHUNK_BYTES: usize = 16 * 1024;
/// How many bytes a stream may send ahead of its reader.
pub const WINDOW_BYTES: u64 = 64 * 1024;

/// The most volumes that one stream measures.
pub const MEASURED_VOLUMES: usize = 256;

/// The largest body of an enrolment request or response.
pub const ENROLMENT_BYTES: usize = 16 * 1024;
