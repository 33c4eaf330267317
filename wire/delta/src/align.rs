//! Makes a delta, by aligning each stretch of the target with a similar one in the source.
//!
//! As in bsdiff, stretches need only be similar. A program that is built again differs mostly in
//! its addresses, and those differences repeat. Unlike bsdiff, this samples the source into a hash
//! table, so that neither file has to fit in memory.

use std::fs::File;
use std::io::{self, Read, Write};

use crate::encode::Encoder;
use crate::format::SourceFile;
use crate::source::{SAMPLE_BYTES, Source};

/// How much of the target is in memory at a time.
const WINDOW_BYTES: u64 = 4 << 20;
/// A new alignment needs this many equal bytes in a sample, and this many more than the current one.
const MIN_EQUAL: usize = 52;
const MIN_GAIN: usize = 8;
/// How far before its first match a new alignment may begin.
const LOOK_BACK_BYTES: usize = 1024;

/// Writes the delta from `source` to `target`. `files` is empty unless the target is a layer.
pub fn make(
    source: &File,
    files: &[SourceFile],
    target: &mut dyn Read,
    delta: &mut dyn Write,
) -> io::Result<()> {
    let (mut source, mut encoder) = (Source::index(source)?, Encoder::new(delta, files)?);
    let (mut window, mut position) = (Vec::new(), 0);
    while target.take(WINDOW_BYTES).read_to_end(&mut window)? > 0 {
        // `rest` is aligned with the source at `position`, and has been searched up to `searched`.
        let (mut rest, mut searched) = (&window[..], 0);
        while let Some((index, found)) = next_better(&mut source, position, rest, searched)? {
            let back = look_back(&source, [position + index as u64, found], &rest[..index])?;
            let (stretch, next) = rest.split_at(index - back);
            encoder.stretch(position, &source.read(position, stretch.len())?, stretch)?;
            (rest, position, searched) = (next, found - back as u64, back + 1);
        }
        encoder.stretch(position, &source.read(position, rest.len())?, rest)?;
        position += rest.len() as u64;
        window.clear();
    }
    encoder.finish()
}

/// Returns the first index in `new` that another place in the source fits clearly better, and that
/// place.
fn next_better(
    source: &mut Source,
    position: u64,
    new: &[u8],
    mut index: usize,
) -> io::Result<Option<(usize, u64)>> {
    while let Some(sample) = new.get(index..index + SAMPLE_BYTES) {
        let equal = |old: &[u8]| old.iter().zip(sample).filter(|(a, b)| a == b).count();
        let current = equal(source.at(position + index as u64)?);
        if current + MIN_GAIN > SAMPLE_BYTES {
            index += SAMPLE_BYTES / 4;
            continue;
        }
        if let Some(found) = source.find(sample)
            && equal(source.at(found)?) >= MIN_EQUAL.max(current + MIN_GAIN)
        {
            return Ok(Some((index, found)));
        }
        index += 1;
    }
    Ok(None)
}

/// Returns how many bytes at the end of `new` fit the second alignment better than the first. Each
/// alignment is the position in the source at which `new` ends.
fn look_back(source: &Source, ends: [u64; 2], new: &[u8]) -> io::Result<usize> {
    let length = usize::try_from(ends[1]).unwrap_or(usize::MAX).min(new.len()).min(LOOK_BACK_BYTES);
    let [first, second] = ends.map(|end| source.read(end - length as u64, length));
    let (first, second, mut gain, mut best) = (first?, second?, 0, (0, 0));
    for (index, byte) in new[new.len() - length..].iter().enumerate().rev() {
        gain +=
            i32::from(second.get(index) == Some(byte)) - i32::from(first.get(index) == Some(byte));
        if gain > best.0 {
            best = (gain, length - index);
        }
    }
    Ok(best.1)
}
