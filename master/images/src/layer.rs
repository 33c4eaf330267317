//! Uncompresses a layer, and checks it against its image's configuration.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, ensure};
use drupe_wire::upgrade::Hasher;
use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::oci::Digest;
use crate::store::Store;

/// A layer may grow to this size when it is uncompressed, or further by [`MAX_GROWTH`] times.
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 30;
const MAX_GROWTH: u64 = 100;
const MAX_BYTES: u64 = 64 << 30;
/// The note on a blob that has its digest and size once it is uncompressed.
const NOTE: &str = "uncompressed";

/// Returns the end of the media type of a layer that starts with these bytes.
pub fn compression(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x1f, 0x8b, ..] => Some("+gzip"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("+zstd"),
        _ => None,
    }
}

/// Returns the data of a file that has `bytes`, and may be compressed. Reading a bomb fails.
pub fn uncompress<'a>(file: impl Read + 'a, bytes: u64) -> io::Result<impl Read + 'a> {
    let mut file = BufReader::with_capacity(64 << 10, file);
    let data: Box<dyn Read> = match compression(file.fill_buf()?) {
        Some("+gzip") => Box::new(MultiGzDecoder::new(file)),
        Some(_) => Box::new(Zstd(Some(StreamingDecoder::new(file).map_err(io::Error::other)?))),
        None => Box::new(file),
    };
    let limit = bytes.saturating_mul(MAX_GROWTH).clamp(ALWAYS_ALLOWED_BYTES, MAX_BYTES);
    Ok(BufReader::with_capacity(64 << 10, Bounded(data.take(limit), limit)))
}

struct Bounded<R>(io::Take<R>, u64);

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.limit() {
            0 => Err(io::Error::other(format!(
                "it grows to over {} MiB when it is uncompressed",
                self.1 >> 20
            ))),
            _ => self.0.read(buffer),
        }
    }
}

/// The decoder stops after one frame, and a layer may have many.
struct Zstd<R: BufRead>(Option<StreamingDecoder<R, FrameDecoder>>);

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.0 {
            if let length @ 1.. = decoder.read(buffer)? {
                return Ok(length);
            }
            let Some(mut file) = self.0.take().map(StreamingDecoder::into_inner) else { break };
            // A skippable frame has a magic number, its length, and data that is no part of the layer.
            while matches!(file.fill_buf()?, [0x50..=0x5f, ..]) {
                let mut header = [0; 8];
                file.read_exact(&mut header)?;
                io::copy(&mut (&mut file).take(u64::from_le_bytes(header) >> 32), &mut io::sink())?;
            }
            if !file.fill_buf()?.is_empty() {
                self.0 = Some(StreamingDecoder::new(file).map_err(io::Error::other)?);
            }
        }
        Ok(0)
    }
}

/// Returns the digest and the size of what is read.
pub fn measure(mut data: impl Read) -> anyhow::Result<(Digest, u64)> {
    let mut hasher = Hasher::default();
    let bytes = io::copy(&mut data, &mut hasher)?;
    Ok((format!("sha256:{}", hasher.sha256()).parse()?, bytes))
}

pub fn open(store: &Store, blob: &Digest) -> io::Result<impl Read + use<>> {
    let file = store.open(blob)?;
    let bytes = file.metadata()?.len();
    uncompress(file, bytes)
}

/// Checks that a blob is the layer with this diffID, and returns its uncompressed size.
///
/// A board reuses the layers that it has, by their diffIDs. So an image with a false one could get
/// the files of another namespace's image.
pub fn check(store: &Store, blob: &Digest, diff_id: &Digest) -> anyhow::Result<u64> {
    let noted = store.note(blob, NOTE).and_then(|it| serde_json::from_str(&it).ok());
    let (found, bytes): (Digest, u64) = match noted {
        Some(noted) => noted,
        None => {
            let measured = open(store, blob).map_err(Into::into).and_then(measure);
            let measured = measured.with_context(|| format!("the layer {blob} is unreadable"))?;
            store.set_note(blob, NOTE, &serde_json::to_string(&measured)?)?;
            measured
        }
    };
    ensure!(
        found == *diff_id,
        "the layer {blob} is not the one that its image's configuration names"
    );
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    #[test]
    fn every_frame_of_zstd_is_read() {
        let frame = |text: &str| compress_to_vec(text.as_bytes(), CompressionLevel::Fastest);
        let skippable = vec![0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 7];
        let file = [frame("one"), skippable.clone(), frame("two"), skippable].concat();
        assert_eq!(io::read_to_string(uncompress(&file[..], 0).unwrap()).unwrap(), "onetwo");
    }

    #[test]
    fn a_bomb_is_refused() {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        member.write_all(&vec![0; 4 << 20]).unwrap();
        let bomb = member.finish().unwrap().repeat(300);
        let mut data = uncompress(&bomb[..], bomb.len() as u64).unwrap();
        let error = io::copy(&mut data, &mut io::sink()).unwrap_err();
        assert_eq!(error.to_string(), "it grows to over 1024 MiB when it is uncompressed");
    }
}
