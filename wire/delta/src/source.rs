//! Finds and reads places in a source of any size, within fixed memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// Two places are compared over this many bytes.
pub const SAMPLE_BYTES: usize = 64;
/// A place is found by the hash of this many bytes.
const SEED_BYTES: usize = 12;
/// The index has at most 2 to this power of the source's places, at even distances.
const PLACE_BITS: u32 = 23;
const PAGE_BYTES: usize = 4096;
const CACHED_PAGES: u64 = 8192;

pub struct Source<'a> {
    file: &'a File,
    bytes: u64,
    /// The distance between two places in the index.
    stride: u64,
    /// A hash table. Each slot has a place's number plus one, below some more bits of its hash.
    slots: Vec<u32>,
    /// Each page has its number, and overlaps the next by a sample.
    pages: Vec<(u64, Vec<u8>)>,
}

#[expect(clippy::cast_possible_truncation, reason = "each value is a few bits")]
impl<'a> Source<'a> {
    pub fn index(file: &'a File) -> io::Result<Self> {
        let bytes = file.metadata()?.len();
        let stride = (bytes >> PLACE_BITS) + 1;
        let slots = vec![0; 2 << (bytes / stride + 1).next_power_of_two().ilog2().min(PLACE_BITS)];
        let pages = (0..CACHED_PAGES).map(|_| (u64::MAX, Vec::new())).collect();
        let mut source = Self { file, bytes, stride, slots, pages };
        for (position, number) in (0..bytes / stride).map(|it| it * stride).zip(1..1 << PLACE_BITS)
        {
            let Some(hash) = hash(source.at(position)?) else { continue };
            let (slot, check) = source.slot(hash);
            if source.slots[slot] == 0 {
                source.slots[slot] = check << PLACE_BITS | number;
            }
        }
        Ok(source)
    }

    fn slot(&self, hash: u64) -> (usize, u32) {
        ((hash >> 39) as usize & (self.slots.len() - 1), (hash >> 30 & 0x1ff) as u32)
    }

    /// Returns a position at which the source probably starts as `text` does.
    pub fn find(&self, text: &[u8]) -> Option<u64> {
        let (slot, check) = self.slot(hash(text)?);
        let number = (self.slots[slot] ^ check << PLACE_BITS).checked_sub(1)?;
        (self.slots[slot] != 0 && number >> PLACE_BITS == 0)
            .then(|| u64::from(number) * self.stride)
    }

    /// Returns at least a sample from this position, unless the source ends first.
    pub fn at(&mut self, position: u64) -> io::Result<&[u8]> {
        let (number, offset) = (position / PAGE_BYTES as u64, position % PAGE_BYTES as u64);
        let slot = (number % CACHED_PAGES) as usize;
        if self.pages[slot].0 != number {
            self.pages[slot] = (number, self.read(position - offset, PAGE_BYTES + SAMPLE_BYTES)?);
        }
        Ok(self.pages[slot].1.get(offset as usize..).unwrap_or_default())
    }

    /// Reads `length` bytes, or fewer where the source ends.
    pub fn read(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let left = usize::try_from(self.bytes.saturating_sub(position)).unwrap_or(length);
        let mut data = vec![0; length.min(left)];
        self.file.read_exact_at(&mut data, position).map(|()| data)
    }
}

fn hash(text: &[u8]) -> Option<u64> {
    let seed = text.get(..SEED_BYTES)?;
    let [first, last] = [seed.first_chunk()?, seed.last_chunk()?].map(|it| u64::from_le_bytes(*it));
    let mix = |value: u64| (value ^ value >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Some(mix(mix(first).rotate_left(32) ^ last))
}
