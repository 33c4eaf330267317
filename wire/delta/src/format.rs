//! The constants and the parts of a delta that its writer and its reader share.

use std::io::{self, Read};

pub const HEADER: &[u8; 14] = b"drupe-delta 1\n";
/// The size of LZMA's dictionary, which the reader holds in memory.
pub const DICTIONARY_BYTES: u32 = 1 << 20;
/// The most that a batch's steps may take, and likewise its differences.
pub const SECTION_BYTES: usize = 512 << 10;
pub const MAX_SOURCE_FILES: usize = 100_000;
pub const MAX_PATH_BYTES: usize = 4096;

/// A file of an old image that is part of a layer's source.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub path: Vec<u8>,
    /// It is `None` for a hard link to the previous file.
    pub bytes: Option<u64>,
}

pub fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the delta is damaged: {cause}"))
}

pub fn read_number(mut from: &mut dyn Read) -> io::Result<u64> {
    leb128::read::unsigned(&mut from).map_err(|_| invalid("a number is unreadable"))
}

pub fn read_length(from: &mut dyn Read, limit: usize) -> io::Result<usize> {
    let length = usize::try_from(read_number(from)?).ok().filter(|length| *length <= limit);
    length.ok_or_else(|| invalid("a length is over its limit"))
}

pub fn push_number(to: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(to, number).expect("a Vec takes every write");
}
