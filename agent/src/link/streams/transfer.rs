//! Serves a volume's transfer. The stream carries only the result. The data has a connection of its
//! own, to the master or through the tunnel to another board.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use drupe_wire::message::{Transfer, Transferred};
use drupe_wire::network::Key;
use drupe_wire::sha256;
use drupe_wire::text::sanitize;
use drupe_wire::transfer::{Duplex, NO_CONNECTION, PATH, PORT, STALL, UPGRADE, cut};
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::flow::Writer;
use crate::link::board::Board;
use crate::net::tls::Trust;
use crate::net::{http, tls};
use crate::runtime::Runtime;
use crate::state::State;

/// This is shorter than the master's wait for a stream's first reply.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A transfer that was just cancelled ends within this time.
const TURN_TIMEOUT: Duration = Duration::from_secs(2);
const TICKET_TIMEOUT: Duration = Duration::from_secs(5);

/// A failure that may pass ends the stream with an error. Any other is sent as a refusal.
pub async fn serve(board: &Board, job: &Transfer, writer: &mut Writer) -> anyhow::Result<()> {
    let turn = timeout(TURN_TIMEOUT, board.transfer_lock.lock()).await;
    let _turn = turn.map_err(|_| anyhow::anyhow!("the board is busy with another transfer"))?;
    let result = match run(board, job, writer).await {
        Ok(result) => result,
        Err(error) if Runtime::is_passing(&error) => return Err(error),
        Err(error) => {
            Transferred { refusal: Some(sanitize(&format!("{error:#}"))), ..Default::default() }
        }
    };
    writer.write(&drupe_wire::encode(&result)).await
}

async fn run(board: &Board, job: &Transfer, writer: &Writer) -> anyhow::Result<Transferred> {
    let dir = board.runtime.prepare_transfer(job).await?;
    let link = connect(&board.state, job, writer).await;
    let mut link = link.map_err(|error| cut(format!("{NO_CONNECTION}: {error:#}")))?;
    if job.is_receiver {
        board.runtime.receive_volume(job, &dir, &mut *link).await
    } else {
        board.runtime.send_volume(job, &dir, &mut *link).await
    }
}

/// Accepts the stream once the board listens, or once it is connected.
async fn connect(
    state: &State,
    job: &Transfer,
    writer: &Writer,
) -> anyhow::Result<Box<dyn Duplex>> {
    let link: Box<dyn Duplex> = match job.receiver.map(|ip| SocketAddr::from((ip, PORT))) {
        Some(address) if job.is_receiver => {
            let listener = TcpListener::bind(address).await?;
            writer.accept().await;
            return Ok(Box::new(timeout(STALL, admit(listener, &job.ticket)).await??));
        }
        Some(address) => {
            let mut stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
            stream.write_all(&job.ticket.0).await?;
            Box::new(stream)
        }
        None => dial_masters(state, &job.ticket).await?,
    };
    writer.accept().await;
    Ok(link)
}

/// Waits for the connection that shows the ticket.
async fn admit(listener: TcpListener, ticket: &Key) -> std::io::Result<TcpStream> {
    loop {
        let ((mut stream, _), mut shown) = (listener.accept().await?, [0; 32]);
        _ = timeout(TICKET_TIMEOUT, stream.read_exact(&mut shown)).await;
        // Comparing hashes takes a time that says nothing of the ticket.
        if sha256(&shown) == sha256(&ticket.0) {
            return Ok(stream);
        }
    }
}

async fn dial_masters(state: &State, ticket: &Key) -> anyhow::Result<Box<dyn Duplex>> {
    let masters = state.membership()?.map(|it| it.masters).unwrap_or_default();
    let share = CONNECT_TIMEOUT / u32::try_from(masters.len())?.max(1);
    let mut outcome = Err(anyhow::anyhow!("the board knows no master"));
    for master in masters {
        let attempt = async {
            let stream = tls::connect(&master, Trust::saved(state)?.anonymous()).await?;
            let request = Request::get(PATH)
                .header(header::HOST, master.to_string())
                .header(header::CONNECTION, "upgrade")
                .header(header::UPGRADE, UPGRADE)
                .header(header::AUTHORIZATION, hex::encode(ticket.0));
            let response = http::send(stream, request.body(Default::default())?).await?;
            let status = response.status();
            ensure!(status == StatusCode::SWITCHING_PROTOCOLS, "the master answered {status}");
            Ok(hyper::upgrade::on(response).await?)
        };
        outcome = timeout(share, attempt).await.unwrap_or_else(|late| Err(late.into()));
        if outcome.is_ok() {
            break;
        }
    }
    Ok(Box::new(TokioIo::new(outcome?)))
}
