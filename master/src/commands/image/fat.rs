//! Reads and writes files in a disk image's first partition, without mounting it and without root.

use std::fs::File;
use std::io;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use fatfs::{FileSystem, FsOptions};

use crate::output::progress;

const SECTOR: u64 = 512;
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";
const XZ_MEMORY_KIB: u32 = 256 * 1024;
const MAX_IMAGE_BYTES: u64 = 64 << 30;
const MAX_FILE_BYTES: u64 = 1024 * 1024;

pub fn is_compressed(image: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(image)?.take(XZ_MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(start == XZ_MAGIC)
}

/// Copies the image, and decompresses it if needed. Runs of zeros become holes, so an empty OS slot
/// takes no disk space.
pub fn copy(image: &Path, to: &mut File) -> anyhow::Result<()> {
    let mut source = File::open(image)?;
    let bar = progress("Unpacking", source.metadata()?.len());
    let file = BufReader::new(source.try_clone()?);
    let mut from: Box<dyn Read> = match is_compressed(image)? {
        true => Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, XZ_MEMORY_KIB)),
        false => Box::new(file),
    };
    let (zeros, mut block, mut length) = (vec![0; 64 * 1024], Vec::new(), 0);
    while from.by_ref().take(zeros.len() as u64).read_to_end(&mut block)? > 0 {
        if block != zeros {
            to.seek(SeekFrom::Start(length))?;
            to.write_all(&block)?;
        }
        length += block.len() as u64;
        ensure!(length <= MAX_IMAGE_BYTES, "it is over {} GiB", MAX_IMAGE_BYTES >> 30);
        block.clear();
        bar.set_position(source.stream_position()?);
    }
    Ok(to.set_len(length)?)
}

/// The image's FAT partition. Only its root directory is used.
pub struct BootPartition(FileSystem<Partition>);

impl BootPartition {
    pub fn open(mut image: File) -> anyhow::Result<Self> {
        let mut table = [0; 512];
        image.rewind()?;
        let is_image = image.read_exact(&mut table).is_ok() && table[510..] == [0x55, 0xaa];
        // The first entry of the partition table has its type at byte 450, and its start and length
        // in sectors at bytes 454 and 458.
        if !is_image || ![0x06, 0x0b, 0x0c, 0x0e].contains(&table[450]) {
            bail!(
                "it is no SD card image that starts with a FAT partition\n  give the .img or .img.xz file"
            );
        }
        let sectors = |at: usize| {
            u64::from(u32::from_le_bytes([table[at], table[at + 1], table[at + 2], table[at + 3]]))
        };
        let partition = Partition {
            start: sectors(454) * SECTOR,
            length: sectors(458) * SECTOR,
            position: 0,
            image,
        };
        ensure!(
            partition.start + partition.length <= partition.image.metadata()?.len(),
            "it is cut short\n  download it again"
        );
        Ok(Self(
            FileSystem::new(partition, FsOptions::new())
                .context("its FAT partition is unreadable")?,
        ))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.root_dir().open_file(name).is_ok()
    }

    /// Returns the file's contents, which are empty if the file does not exist.
    pub fn read(&self, name: &str) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Ok(file) = self.0.root_dir().open_file(name) {
            file.take(MAX_FILE_BYTES)
                .read_to_end(&mut bytes)
                .with_context(|| format!("cannot read {name}"))?;
        }
        Ok(bytes)
    }

    pub fn write(&self, name: &str, contents: &[u8]) -> anyhow::Result<()> {
        let written = self.0.root_dir().create_file(name).and_then(|mut file| {
            file.truncate()?;
            file.write_all(contents)?;
            file.flush()
        });
        written.with_context(|| format!("cannot write {name}"))
    }

    pub fn close(self) -> io::Result<()> {
        self.0.unmount()
    }
}

/// Presents one partition of the image as a whole file, so that a damaged FAT cannot reach outside
/// it.
struct Partition {
    image: File,
    start: u64,
    length: u64,
    position: u64,
}

impl Partition {
    /// Seeks the image to the current position. Returns how many of the `wanted` bytes fit in the
    /// partition.
    fn prepare(&mut self, wanted: usize) -> io::Result<usize> {
        self.image.seek(SeekFrom::Start(self.start + self.position))?;
        Ok(usize::try_from(self.length - self.position).map_or(wanted, |left| left.min(wanted)))
    }
}

impl Read for Partition {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.prepare(buffer.len())?;
        self.image.read(&mut buffer[..most]).inspect(|bytes| self.position += *bytes as u64)
    }
}

impl Write for Partition {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let most = self.prepare(buffer.len())?;
        self.image.write(&buffer[..most]).inspect(|bytes| self.position += *bytes as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Partition {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
        };
        self.position = position
            .filter(|&position| position <= self.length)
            .ok_or(io::ErrorKind::InvalidData)?;
        Ok(self.position)
    }
}
