//! gRPC probes. One small request needs so little of HTTP/2 that a library for it is not worth its size.

use anyhow::{bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
/// A server may send no larger frame to a client that has not offered more.
const MAX_FRAME_BYTES: usize = 16 * 1024;
/// The whole answer of a healthy server: gRPC's prefix, and then the status SERVING in protobuf.
const SERVING: [u8; 7] = [0, 0, 0, 0, 2, 8, 1];

const REQUEST_HEADERS: [(&str, &str); 6] = [
    (":method", "POST"),
    (":scheme", "http"),
    (":path", "/grpc.health.v1.Health/Check"),
    (":authority", "localhost"),
    ("content-type", "application/grpc"),
    ("te", "trailers"),
];

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    let [.., high, low] = payload.len().to_be_bytes();
    [&[0, high, low, kind, flags, 0, 0, 0, stream], payload].concat()
}

/// Writes a text after its length. Up to 127 bytes, HPACK and protobuf do that in the same way.
fn short(text: &[u8]) -> Vec<u8> {
    [&text.len().to_le_bytes()[..1], text].concat()
}

/// Asks whether the service is serving. An empty name stands for the whole server.
pub async fn check(
    mut server: impl AsyncRead + AsyncWrite + Unpin,
    service: &str,
) -> anyhow::Result<()> {
    let literal = |(name, value): (&str, &str)| {
        [vec![0], short(name.as_bytes()), short(value.as_bytes())].concat()
    };
    let question = [vec![0x0a], short(service.as_bytes())].concat();
    let request = [
        PREFACE.into(),
        frame(SETTINGS, 0, 0, &[]),
        frame(HEADERS, END_HEADERS, 1, &REQUEST_HEADERS.map(literal).concat()),
        frame(DATA, END_STREAM, 1, &[vec![0; 4], short(&question)].concat()),
    ];
    server.write_all(&request.concat()).await?;
    let mut answer = Vec::new();
    while answer != SERVING {
        let mut head = [0; 9];
        server.read_exact(&mut head).await?;
        let [high, middle, low, kind, flags, ..] = head;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        ensure!(length <= MAX_FRAME_BYTES, "it does not speak gRPC");
        let mut payload = vec![0; length];
        server.read_exact(&mut payload).await?;
        match kind {
            DATA => answer.extend(payload),
            SETTINGS if flags & ACK == 0 => server.write_all(&frame(SETTINGS, ACK, 0, &[])).await?,
            HEADERS if flags & END_STREAM != 0 && answer.is_empty() => {
                bail!("it does not know the service, or has no health service")
            }
            HEADERS if flags & END_STREAM != 0 => bail!("it is not serving"),
            RST_STREAM | GOAWAY => bail!("it refused the request"),
            _ => {}
        }
        ensure!(answer.len() <= SERVING.len(), "it is not serving");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn outcome(answer: &[u8]) -> anyhow::Result<()> {
        check(tokio::io::join(answer, tokio::io::sink()), "").await
    }

    #[tokio::test]
    async fn only_a_whole_answer_passes_and_no_damage_causes_a_panic() {
        let good = [
            frame(SETTINGS, 0, 0, &[]),
            frame(HEADERS, END_HEADERS, 1, &[0x88]),
            frame(DATA, 0, 1, &SERVING),
        ]
        .concat();
        outcome(&good).await.unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..good.len() {
            assert!(outcome(&good[..length]).await.is_err());
            for _ in 0..100 {
                let mut damaged = good.clone();
                damaged[length] = random.u8(..);
                assert!(outcome(&damaged).await.is_err() || damaged.ends_with(&SERVING));
            }
        }
    }
}
