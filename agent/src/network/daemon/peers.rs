//! The other boards that this one has been introduced to. They are saved, so that tunnels open
//! again after a reboot with no master.
//!
//! The file is only a cache. If it is lost, the master introduces the boards again.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drupe_wire::limits::PEERS;
use drupe_wire::network::Peer;
use tracing::warn;

use crate::state;

/// The file is written no more often than this.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

pub struct SavedPeers {
    path: PathBuf,
    /// The least recently changed comes first.
    peers: VecDeque<Peer>,
    is_changed: bool,
    next_save: Instant,
}

impl SavedPeers {
    pub fn load(state_dir: &Path) -> Self {
        let path = state_dir.join(state::PEERS);
        let peers =
            std::fs::read(&path).ok().and_then(|bytes| drupe_wire::tree::decode(&bytes).ok());
        Self {
            path,
            peers: peers.unwrap_or_default(),
            is_changed: false,
            next_save: Instant::now(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter()
    }

    pub fn set(&mut self, peer: &Peer) {
        let peer = Peer { is_calling: false, ..peer.clone() };
        let index = self.peers.iter().position(|it| it.subnet == peer.subnet);
        if index.map_or(peer.key.is_none(), |index| self.peers[index] == peer) {
            return;
        }
        index.map(|index| self.peers.remove(index));
        if self.peers.len() >= PEERS {
            self.peers.pop_front();
        }
        self.peers.extend(Some(peer).filter(|peer| peer.key.is_some()));
        self.is_changed = true;
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.is_changed.then_some(self.next_save)
    }

    pub async fn save(&mut self) {
        (self.is_changed, self.next_save) = (false, Instant::now() + SAVE_INTERVAL);
        let (path, bytes) = (self.path.clone(), drupe_wire::encode(&self.peers));
        let write = move || state::replace_file(&path, &bytes);
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            warn!(%error, "cannot save the peers; after a reboot, tunnels will need the master");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn format_1_is_read_whole_and_written_the_same() {
        let (dir, sample) =
            (tempfile::tempdir().unwrap(), include_bytes!("../../../tests/golden/peers-1"));
        let path = dir.path().join(state::PEERS);
        std::fs::write(&path, sample).unwrap();
        let mut saved = SavedPeers::load(dir.path());
        assert_eq!(Vec::from_iter(saved.all().map(|peer| &*peer.node)), ["b"]);
        std::fs::remove_file(&path).unwrap();
        saved.save().await;
        assert_eq!(std::fs::read(path).unwrap(), sample);
    }
}
