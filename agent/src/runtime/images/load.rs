//! Rebuilds layers from deltas, and streams an image into the runtime. Every call here blocks.
//!
//! A rebuilt layer is never written to the card. Its delta is applied twice: once to check the
//! result, and once into the runtime.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use drupe_delta::Patch;
use drupe_delta::layer::Builder;
use drupe_wire::images::Layer;
use drupe_wire::upgrade::Hasher;
use serde::Serialize;

use crate::download::require_space;
use crate::net::http::error_message;

/// A runtime says nothing while it unpacks a large image onto a slow card.
const TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_ANSWER_BYTES: u64 = 64 << 10;
const BLOCK_BYTES: u64 = 512;

pub enum Part {
    /// The runtime has the layer, and takes an empty file in its place.
    Present,
    Whole(File),
    Delta {
        delta: PathBuf,
        source: File,
        bytes: u64,
    },
}

/// Starts a request. With HTTP/1.0, the answer is not in chunks and ends with the connection.
fn begin(socket: &Path, request: &str, length: u64) -> io::Result<UnixStream> {
    let mut stream = UnixStream::connect(socket)?;
    stream
        .set_read_timeout(Some(TIMEOUT))
        .and_then(|()| stream.set_write_timeout(Some(TIMEOUT)))?;
    let headers =
        format!("Host: localhost\r\nContent-Type: application/x-tar\r\nContent-Length: {length}");
    write!(stream, "{request} HTTP/1.0\r\n{headers}\r\n\r\n").map(|()| stream)
}

/// Returns the body of an answer with the status 200.
fn answer(stream: UnixStream) -> anyhow::Result<BufReader<UnixStream>> {
    let (mut stream, mut head) = (BufReader::with_capacity(64 << 10, stream), String::new());
    while (&mut stream).take(MAX_ANSWER_BYTES - head.len() as u64).read_line(&mut head)? > 2 {}
    ensure!(head.get(9..12) == Some("200"), "{}", error_message(text(&mut stream)?.as_bytes()));
    Ok(stream)
}

fn text(stream: &mut BufReader<UnixStream>) -> io::Result<String> {
    io::read_to_string(stream.take(MAX_ANSWER_BYTES))
}

/// Builds the delta's source from the container's files, and checks that the delta makes the layer.
pub fn prepare_delta(
    socket: &Path,
    container: &str,
    delta: PathBuf,
    layer: &Layer,
) -> anyhow::Result<Part> {
    // The file has no name, so nothing is left of it if the agent ends.
    let path = delta.with_extension("source");
    let source = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
    fs::remove_file(path)?;
    let (mut patch, mut builder) = (Patch::open(File::open(&delta)?)?, Builder::new(&source));
    while let Some(file) = patch.next_file()? {
        builder.add(&file)?;
    }
    require_space(&source, builder.bytes())?;
    builder.fill(&mut answer(begin(
        socket,
        &format!("GET /containers/{container}/archive?path=/"),
        0,
    )?)?)?;
    let mut hasher = Hasher::default();
    patch.apply(&source, &mut hasher, layer.bytes)?;
    ensure!(
        hasher.sha256() == layer.sha256,
        "the board's old files are not those that the delta is for"
    );
    Ok(Part::Delta { delta, source, bytes: layer.bytes })
}

/// Loads an image, in the format of `docker save`. The runtime checks each layer again.
pub fn load(socket: &Path, name: &str, config: &[u8], parts: Vec<Part>) -> anyhow::Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Manifest<'a> {
        config: &'a str,
        repo_tags: [&'a str; 1],
        layers: &'a [String],
    }
    let layers = Vec::from_iter((0..parts.len()).map(|index| format!("{index}.tar")));
    let manifest = serde_json::to_string(&[Manifest {
        config: "config.json",
        repo_tags: [name],
        layers: &layers,
    }])?;
    let small = [("manifest.json", manifest.as_bytes()), ("config.json", config)];
    let size = |part: &Part| match part {
        Part::Present => Ok(0),
        Part::Whole(file) => file.metadata().map(|it| it.len()),
        Part::Delta { bytes, .. } => Ok(*bytes),
    };
    let sizes = parts.iter().map(size).collect::<io::Result<Vec<_>>>()?;
    let all = sizes.iter().copied().chain(small.map(|(_, data)| data.len() as u64));
    let length: u64 = all.map(|it| BLOCK_BYTES + it.next_multiple_of(BLOCK_BYTES)).sum();

    let mut stream = begin(socket, "POST /images/load?quiet=1", length + 2 * BLOCK_BYTES)?;
    let send = || {
        for (name, data) in small {
            entry(&mut stream, name, data.len() as u64, &mut |stream| stream.write_all(data))?;
        }
        for ((part, name), size) in parts.iter().zip(&layers).zip(sizes) {
            entry(&mut stream, name, size, &mut |stream| match part {
                Part::Present => Ok(()),
                Part::Whole(file) => io::copy(&mut &*file, stream).map(drop),
                Part::Delta { delta, source, bytes } => {
                    Patch::open(File::open(delta)?)?.apply(source, stream, *bytes)
                }
            })?;
        }
        stream.write_all(&[0; 1024])
    };
    let sent = { send }();
    if sent.is_err() {
        _ = stream.shutdown(std::net::Shutdown::Write);
    }
    // The runtime's reason says more than a broken pipe. Docker reports a failure with the status 200.
    let text = text(&mut answer(stream)?)?;
    ensure!(
        sent.is_ok() && !text.contains("\"errorDetail\""),
        "the runtime refused the image: {}",
        text.trim()
    );
    Ok(())
}

fn entry(
    stream: &mut dyn Write,
    name: &str,
    size: u64,
    write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_size(size);
    header.set_mode(0o644);
    header.set_cksum();
    stream.write_all(header.as_bytes())?;
    write(stream)?;
    io::copy(&mut io::repeat(0).take(size.next_multiple_of(BLOCK_BYTES) - size), stream).map(drop)
}
