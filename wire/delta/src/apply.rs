//! Applies a delta.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;

use lzma_rust2::Lzma2Reader;

use crate::format::{
    DICTIONARY_BYTES, HEADER, MAX_PATH_BYTES, MAX_SOURCE_FILES, SECTION_BYTES, SourceFile, invalid,
    read_length, read_number,
};

const BUFFER_BYTES: usize = 64 << 10;

/// A delta that is being read.
pub struct Patch {
    stream: BufReader<Lzma2Reader<BufReader<File>>>,
    files_left: usize,
    last_path: Vec<u8>,
}

impl Patch {
    pub fn open(delta: File) -> io::Result<Self> {
        let (mut delta, mut header) = (BufReader::new(delta), [0; HEADER.len()]);
        delta.read_exact(&mut header)?;
        if header != *HEADER {
            return Err(invalid("it does not start as format 1 does"));
        }
        let mut stream = BufReader::new(Lzma2Reader::new(delta, DICTIONARY_BYTES, None));
        let files_left = read_length(&mut stream, MAX_SOURCE_FILES)?;
        Ok(Self { stream, files_left, last_path: Vec::new() })
    }

    /// Returns the next of the files that a layer's source is made of.
    pub fn next_file(&mut self) -> io::Result<Option<SourceFile>> {
        let Some(left) = self.files_left.checked_sub(1) else { return Ok(None) };
        self.files_left = left;
        let shared = read_length(&mut self.stream, self.last_path.len())?;
        let rest = self.section(MAX_PATH_BYTES - shared)?;
        self.last_path.truncate(shared);
        self.last_path.extend(rest);
        let bytes = read_number(&mut self.stream)?.checked_sub(1);
        Ok(Some(SourceFile { path: self.last_path.clone(), bytes }))
    }

    fn section(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        let mut section = vec![0; read_length(&mut self.stream, limit)?];
        self.stream.read_exact(&mut section).map(|()| section)
    }

    /// Writes the target, which must have exactly `bytes`.
    pub fn apply(mut self, source: &File, target: &mut dyn Write, bytes: u64) -> io::Result<()> {
        while self.next_file()?.is_some() {}
        let (mut left, mut position, mut buffer) = (bytes, 0_u64, vec![0; BUFFER_BYTES]);
        while left > 0 {
            let (steps, differences) = (self.section(SECTION_BYTES)?, self.section(SECTION_BYTES)?);
            let (mut steps, mut differences, before) = (&steps[..], &differences[..], left);
            while !steps.is_empty() {
                let jump =
                    leb128::read::signed(&mut steps).map_err(|_| invalid("a step is cut"))?;
                position = position.wrapping_add_signed(jump);
                for kind in [Run::Same, Run::Changed, Run::New] {
                    let length = read_number(&mut steps)?;
                    left = left.checked_sub(length).ok_or_else(|| invalid("it is too long"))?;
                    for done in (0..length).step_by(BUFFER_BYTES) {
                        let rest = usize::try_from(length - done).unwrap_or(BUFFER_BYTES);
                        let piece = &mut buffer[..rest.min(BUFFER_BYTES)];
                        match kind {
                            Run::New => self.stream.read_exact(piece)?,
                            _ => source.read_exact_at(piece, position)?,
                        }
                        if kind == Run::Changed {
                            add(piece, &mut differences)?;
                        }
                        position = position.wrapping_add(piece.len() as u64);
                        target.write_all(piece)?;
                    }
                }
            }
            if left == before {
                return Err(invalid("a batch is empty"));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Run {
    Same,
    Changed,
    New,
}

fn add(piece: &mut [u8], differences: &mut &[u8]) -> io::Result<()> {
    let own = differences.split_off(..piece.len()).ok_or_else(|| invalid("a batch is cut"))?;
    piece.iter_mut().zip(own).for_each(|(byte, difference)| *byte = byte.wrapping_add(*difference));
    Ok(())
}
