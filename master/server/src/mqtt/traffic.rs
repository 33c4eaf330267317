//! Estimates the traffic of each board's link, downloads and tunnels since the master started.

use drupe_wire::network;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use drupe_wire::limits::SEGMENT_BYTES;
use tokio::time::Instant;

/// The overhead of a packet, which the server cannot measure: the TLS, TCP and IPv4 headers, and
/// half of a TCP acknowledgement.
const PACKET_BYTES: u64 = 100;
const HANDSHAKE_BYTES: u64 = 3000;

pub struct Traffic {
    since: Instant,
    bytes: AtomicU64,
    downloads: AtomicU64,
    connections: AtomicU64,
    /// What the board says that its tunnels have carried.
    tunnels: Mutex<network::Traffic>,
}

fn with_overhead(bytes: usize) -> u64 {
    let bytes = bytes as u64;
    bytes + bytes.div_ceil(SEGMENT_BYTES.into()) * PACKET_BYTES
}

impl Traffic {
    pub fn new() -> Self {
        Self {
            since: Instant::now(),
            bytes: 0.into(),
            downloads: 0.into(),
            connections: 0.into(),
            tunnels: Mutex::default(),
        }
    }

    pub fn connect(&self) {
        self.connections.fetch_add(1, Ordering::Relaxed);
        self.bytes.fetch_add(HANDSHAKE_BYTES, Ordering::Relaxed);
    }

    pub fn add(&self, bytes: usize) {
        self.bytes.fetch_add(with_overhead(bytes), Ordering::Relaxed);
    }

    pub fn add_download(&self, bytes: usize) {
        self.downloads.fetch_add(with_overhead(bytes), Ordering::Relaxed);
    }

    pub fn add_tunnels(&self, bytes: network::Traffic) {
        self.tunnels().add(bytes);
    }

    fn tunnels(&self) -> MutexGuard<'_, network::Traffic> {
        self.tunnels.lock().expect("the lock is not poisoned")
    }

    pub fn summary(&self) -> String {
        let network::Traffic { direct, relayed, carried } = *self.tunnels();
        let downloads = self.downloads.load(Ordering::Relaxed);
        let bytes = [direct, relayed, carried, downloads]
            .into_iter()
            .fold(self.bytes.load(Ordering::Relaxed), u64::saturating_add);
        let seconds = self.since.elapsed().as_secs();
        let connections = self.connections.load(Ordering::Relaxed);
        let mut text = format!(
            "About {} kB in {} min, without direct pulls; connections: {connections}",
            bytes / 1000,
            seconds / 60
        );
        if downloads > 0 {
            text += &format!("; images and upgrades: {} kB", downloads / 1000);
        }
        if direct > 0 || relayed > 0 {
            text +=
                &format!("; tunnels: {} kB direct, {} kB relayed", direct / 1000, relayed / 1000);
        }
        if carried > 0 {
            text += &format!("; as a relay for other boards: {} kB", carried / 1000);
        }
        // Over less than an hour, the handshake would distort the monthly estimate.
        if seconds >= 3600 {
            text += &format!(
                "; at that rate, {:.1} MB in 30 days",
                bytes as f64 / seconds as f64 * 30.0 * 86_400.0 / 1e6
            );
        }
        text
    }
}
