//! The TUN interface, through which the kernel hands over the packets for other boards.
//!
//! Many TCP packets cross it as one, in both directions. That saves most of the system calls.

use std::io;

use anyhow::Context;
use tun_rs::{AsyncDevice, DeviceBuilder, GROTable, VIRTIO_NET_HDR_LEN};

use crate::network::daemon::routes::MAX_SEGMENTS;
use crate::network::daemon::tunnel::MTU;

const MAX_JOINED_BYTES: usize = VIRTIO_NET_HDR_LEN + u16::MAX as usize;
/// How many packets are offered for joining at a time. Each may grow to the largest size, so this
/// limits the memory.
const WRITE_BATCH: usize = 32;

pub struct Device {
    file: AsyncDevice,
    joined: Vec<u8>,
    segments: Vec<Vec<u8>>,
    table: GROTable,
    batch: Vec<Vec<u8>>,
}

impl Device {
    /// The interface stays when the daemon ends, so that its routes do too.
    pub fn open(name: &str) -> anyhow::Result<Self> {
        let device = DeviceBuilder::new().name(name).offload(true).build_async();
        let device =
            device.context("cannot create a TUN interface; the kernel needs the module tun")?;
        device.persist()?;
        let (joined, segments) = (vec![0; MAX_JOINED_BYTES], vec![vec![0; MTU]; MAX_SEGMENTS]);
        Ok(Self { file: device, joined, segments, table: GROTable::default(), batch: Vec::new() })
    }

    pub async fn readable(&self) -> io::Result<()> {
        self.file.readable().await
    }

    /// Reads what is waiting, up to one batch.
    pub fn read(&mut self, mut handle: impl FnMut(&[u8])) -> io::Result<()> {
        let (mut sizes, mut total) = ([0; MAX_SEGMENTS], 0);
        while total < MAX_SEGMENTS {
            let count = match self.file.try_recv_multiple(
                &mut self.joined,
                &mut self.segments,
                &mut sizes,
                0,
            ) {
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // The interface has been deleted.
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                // The packet cannot be split, and is lost.
                Err(_) => 0,
            };
            self.segments
                .iter()
                .zip(sizes)
                .take(count)
                .for_each(|(segment, size)| handle(&segment[..size]));
            total += count.max(1);
        }
        Ok(())
    }

    pub async fn write_all<'a>(&mut self, packets: impl Iterator<Item = &'a [u8]>) {
        let mut packets = packets.peekable();
        while packets.peek().is_some() {
            let mut count = 0;
            for packet in packets.by_ref().take(WRITE_BATCH) {
                if self.batch.len() == count {
                    self.batch.push(Vec::with_capacity(MAX_JOINED_BYTES + VIRTIO_NET_HDR_LEN));
                }
                let buffer = &mut self.batch[count];
                buffer.clear();
                buffer.extend_from_slice(&[0; VIRTIO_NET_HDR_LEN]);
                buffer.extend_from_slice(packet);
                count += 1;
            }
            // A packet that the kernel refuses is lost, as on any link.
            _ = self
                .file
                .send_multiple(&mut self.table, &mut self.batch[..count], VIRTIO_NET_HDR_LEN)
                .await;
        }
    }
}
