//! How a board gets an image from the master: it posts a [`Request`], and downloads the files in
//! the [`Offer`] that it lacks.

mod name;

use bytes::Bytes;
use drupe_macros::record;

pub use self::name::{REGISTRY, is_on_board, is_pushed, logins_for, split, tag};
use crate::network::Key;

/// The path on the master's HTTPS port. The master answers 202 while it prepares the offer.
pub const PATH: &str = "/images/v1";
/// The start of each [`File`]'s path.
pub const FILES_PATH: &str = "/files/v1";
/// The master answers a request within this time.
pub const WAIT_SECONDS: u64 = 40;
pub const MAX_REQUEST_BYTES: usize = 4096;
pub const MAX_CONFIG_BYTES: u64 = 1 << 20;
/// The runtimes take no more.
pub const MAX_LAYERS: usize = 128;

#[record]
pub struct Request {
    /// The ticket in the pod's assignment.
    pub ticket: String,
    /// The image's name, as the pod has it.
    pub name: String,
    /// Whether it is for the pod's next revision.
    pub is_next: bool,
    /// The board's platform, as in `linux/arm/v7`.
    pub platform: String,
    /// The pin's digests. If there are any, the name's tag is not used.
    pub digests: Vec<String>,
    /// The digests of an image of the same repository that the board has.
    pub base: Vec<String>,
}

#[record]
pub struct Offer {
    /// The image's configuration, whose hash is its id.
    pub config: Bytes,
    /// The digest of the image's index if it has one, and that of its manifest.
    pub digests: Vec<String>,
    /// Whether any namespace may run the image.
    pub is_public: bool,
    pub layers: Vec<Layer>,
    /// The id of the image from which the deltas start.
    pub base: String,
}

#[record]
pub struct Layer {
    /// The SHA-256 and the size of the layer once it is uncompressed.
    pub sha256: String,
    pub bytes: u64,
    pub whole: File,
    pub delta: Option<File>,
}

/// A file that a board may download.
#[record]
pub struct File {
    /// Its path on the master's HTTPS port, which is also the board's credential.
    pub path: String,
    pub sha256: String,
    pub bytes: u64,
    /// The secret with which the boards that may have the file share it on a LAN.
    pub key: Key,
}
