//! Writes a delta, from stretches of the target that have been aligned with the source.

use std::io::{self, Write};

use lzma_rust2::{Lzma2Options, Lzma2Writer};

use crate::format::{DICTIONARY_BYTES, HEADER, SECTION_BYTES, SourceFile, push_number};

/// Two stretches count as similar once equal bytes lead by this many, and as different once unequal
/// bytes do.
const LEAD: usize = 12;
/// A shorter run of equal bytes costs less as zeros among the differences than as a step.
const MIN_SAME: usize = 256;
/// One step takes at most this many bytes of each section.
const STEP_BYTES: usize = 64 << 10;

/// Steps, differences and new bytes compress better apart, so each batch keeps them in sections.
pub struct Encoder<'a> {
    stream: Lzma2Writer<&'a mut dyn Write>,
    steps: Vec<u8>,
    differences: Vec<u8>,
    new: Vec<u8>,
    /// The position in the source after the last step.
    position: u64,
}

impl<'a> Encoder<'a> {
    pub fn new(delta: &'a mut dyn Write, files: &[SourceFile]) -> io::Result<Self> {
        delta.write_all(HEADER)?;
        let mut options = Lzma2Options::with_preset(6);
        options.lzma_options.dict_size = DICTIONARY_BYTES;
        (options.lzma_options.pb, options.lzma_options.nice_len) = (0, 128);
        let (mut stream, mut list, mut last) =
            (Lzma2Writer::new(delta, options), Vec::new(), &[][..]);
        push_number(&mut list, files.len() as u64);
        for SourceFile { path, bytes } in files {
            let shared = path.iter().zip(last).take_while(|(a, b)| a == b).count();
            push_number(&mut list, shared as u64);
            push_number(&mut list, (path.len() - shared) as u64);
            list.extend(&path[shared..]);
            push_number(&mut list, bytes.map_or(0, |bytes| bytes + 1));
            last = path;
        }
        stream.write_all(&list)?;
        let (steps, differences, new) = Default::default();
        Ok(Self { stream, steps, differences, new, position: 0 })
    }

    /// Encodes `new`. `old` is the source from `position`, and is shorter where the source ends.
    pub fn stretch(&mut self, position: u64, old: &[u8], new: &[u8]) -> io::Result<()> {
        let mut done = 0;
        while done < new.len() {
            let old = old.get(done..).unwrap_or_default();
            let (start, end) = similar_range(old, &new[done..]);
            let start = if start == end { new.len() - done } else { start };
            for piece in new[done..done + start].chunks(STEP_BYTES) {
                self.step(self.position, 0, [&[], &[]], piece)?;
            }
            if start < end {
                let at = position + (done + start) as u64;
                self.similar(at, &old[start..end], &new[done + start..done + end])?;
            }
            done += start.max(end);
        }
        Ok(())
    }

    fn similar(&mut self, mut position: u64, mut old: &[u8], mut new: &[u8]) -> io::Result<()> {
        while !new.is_empty() {
            let same = old.iter().zip(new).take_while(|(a, b)| a == b).count();
            let (mut end, mut index) = (same, same);
            while index < new.len().min(same + STEP_BYTES) && index - end < MIN_SAME {
                end = if old[index] == new[index] { end } else { index + 1 };
                index += 1;
            }
            self.step(position, same, [&old[same..end], &new[same..end]], &[])?;
            (position, old, new) = (position + end as u64, &old[end..], &new[end..]);
        }
        Ok(())
    }

    fn step(
        &mut self,
        position: u64,
        same: usize,
        changed: [&[u8]; 2],
        new: &[u8],
    ) -> io::Result<()> {
        leb128::write::signed(&mut self.steps, position.wrapping_sub(self.position).cast_signed())?;
        let lengths = [same, changed[0].len(), new.len()].map(|length| length as u64);
        lengths.into_iter().for_each(|length| push_number(&mut self.steps, length));
        self.position = position + lengths.iter().sum::<u64>();
        self.differences.extend(changed[0].iter().zip(changed[1]).map(|(a, b)| b.wrapping_sub(*a)));
        self.new.extend(new);
        let sections = [&self.steps, &self.differences, &self.new];
        if sections.iter().any(|it| it.len() + STEP_BYTES > SECTION_BYTES) {
            self.end_batch()
        } else {
            Ok(())
        }
    }

    fn end_batch(&mut self) -> io::Result<()> {
        for section in [&mut self.steps, &mut self.differences] {
            leb128::write::unsigned(&mut self.stream, section.len() as u64)?;
            self.stream.write_all(&std::mem::take(section))?;
        }
        self.stream.write_all(&std::mem::take(&mut self.new))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_batch()?;
        self.stream.finish()?.flush()
    }
}

/// Returns the first range in which most bytes are equal. It is empty if there is none.
fn similar_range(old: &[u8], new: &[u8]) -> (usize, usize) {
    let mut pairs = old.iter().zip(new).map(|(a, b)| a == b).zip(1..);
    let (mut start, mut lead) = (0, 0_usize);
    let found = pairs.find(|&(is_equal, next)| {
        lead = if is_equal { lead + 1 } else { lead.saturating_sub(1) };
        start = if lead == 0 { next } else { start };
        lead == LEAD
    });
    let Some((_, mut end)) = found else { return (0, 0) };
    let mut lag = 0_usize;
    for (is_equal, next) in pairs {
        lag = if is_equal { lag.saturating_sub(1) } else { lag + 1 };
        match lag {
            0 => end = next,
            _ if lag == LEAD => break,
            _ => {}
        }
    }
    (start, end)
}
