//! Serves a command on the board itself.

use drupe_wire::frames::{self, EXIT, STDERR, STDOUT};
use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::{Input, StreamRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::flow::{Reader, Writer};
use crate::host::process::{Channels, HostProcess};

pub async fn serve(
    command: &[String],
    request: &StreamRequest,
    mut reader: Reader,
    writer: &mut Writer,
) -> anyhow::Result<()> {
    let mut process = HostProcess::start(command, request.tty)?;
    let Channels { input, mut output, mut errors } = process.channels()?;
    let mut input = request.stdin.then_some(input);
    writer.accept().await;
    let inwards = async {
        while let Some(next) = reader.next().await {
            match (next, &mut input) {
                (Input::Data(data), Some(input)) => _ = input.write_all(&data).await,
                (Input::Data(_), None) => {}
                (Input::End, _) => input = None,
                (Input::Resize { width, height }, _) => process.resize(width, height),
            }
        }
    };
    let outwards = async {
        // Leave room for a frame's header, so that a full read fits in one chunk.
        let (mut first, mut second) = (vec![0; CHUNK_BYTES - 8], vec![0; CHUNK_BYTES - 8]);
        loop {
            // A terminal reports its end as an error.
            let frame = tokio::select! {
                Ok(length @ 1..) = output.read(&mut first) => frames::wrap(STDOUT, &first[..length]),
                Ok(length @ 1..) = errors.read(&mut second) => frames::wrap(STDERR, &second[..length]),
                else => return anyhow::Ok(()),
            };
            writer.write(&frame).await?;
        }
    };
    tokio::select! {
        result = outwards => result?,
        () = inwards => return Ok(()),
    }
    writer.write(&frames::wrap(EXIT, process.exit_code().await?.to_string().as_bytes())).await
}
