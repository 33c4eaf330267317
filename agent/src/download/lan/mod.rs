//! Shares files between the boards on a LAN.
//!
//! A board that wants a file broadcasts a query. Those that have the file, are downloading it or
//! want it too reply. If none has it, one of them downloads it from the master while the others wait.
//!
//! Every message needs the file's key, which the master gives only to the boards that may have the
//! file. A board listens only while it has something to share.

mod message;
mod search;
mod serve;
mod stream;

use std::path::Path;

use drupe_wire::images::File;

pub use self::search::Search;
use self::serve::Shares;
pub use self::stream::Stream;

/// A smaller file costs little more than asking the master for it.
const MIN_BYTES: u64 = 16_000;

#[derive(Default)]
pub struct Lan(Shares);

impl Lan {
    /// Begins to look for a file that belongs at `path`.
    pub fn search(&self, file: &File, path: &Path, asks_neighbours: bool) -> Search {
        let shares = (file.bytes >= MIN_BYTES).then(|| self.0.clone());
        Search::new(shares, file, path, asks_neighbours)
    }
}
