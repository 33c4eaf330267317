//! `drupe port-forward`.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use drupe_model::Kind;
use drupe_model::api::failure::Failure;
use drupe_wire::limits::STREAMS;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};

use crate::client::{Client, path, with_query};
use crate::output::{print_line, print_note};
use crate::select::{self, choose_pod};
use crate::stream::relay;

/// Further connections wait. This leaves the user one stream to the board, for logs.
const CONNECTIONS: usize = STREAMS / 2 - 1;
/// When the board has no free stream, a connection retries for a minute.
const RETRY: Duration = Duration::from_millis(250);
const RETRIES: u32 = 240;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drupe port-forward web-x7k2p 8080:80\n  drupe port-forward deployment/web :80\n  drupe port-forward node/pi-4 2222:22"
)]
pub struct Options {
    /// A pod's name, KIND/NAME of a workload for one of its pods, or node/NAME for a board itself
    #[arg(value_name = "POD")]
    what: String,
    /// The ports to forward. With an empty LOCAL, any free port is used
    #[arg(value_name = "[LOCAL:]PORT", required = true, value_parser = ports)]
    ports: Vec<(u16, u16)>,
    /// The container's name, in a Compose stack [default: the one that has the port, or the first]
    #[arg(short, long, value_name = "NAME", default_value = "", hide_default_value = true)]
    container: String,
    /// The local address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    address: IpAddr,
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let local = if local.is_empty() { Ok(0) } else { local.parse() };
    (local.ok().zip(remote.parse().ok()))
        .filter(|(_, remote)| *remote > 0)
        .ok_or("write it as 80 or 8080:80")
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let place = match options.what.split_once('/') {
        Some((word, name)) if select::kind(word)? == Kind::Node => {
            client.get(&client.key(Kind::Node, name)).await?.key()
        }
        _ => choose_pod(&options.what, &mut client).await?,
    };
    let client = &client;
    let serve = async |&(local, remote): &(u16, u16)| {
        let listener = TcpListener::bind((options.address, local)).await;
        let listener = listener.with_context(|| {
            format!("cannot listen on port {local}; choose another, as in 8080:{remote}")
        })?;
        print_line(&format!("Forwarding from {} -> {remote}", listener.local_addr()?))?;
        let path = with_query(
            path(&place, &[]) + "/portforward",
            &[("port", &remote.to_string()), ("container", &options.container)],
        );
        let connections = stream::poll_fn(|context| listener.poll_accept(context).map(Result::ok));
        let each = connections.for_each_concurrent(CONNECTIONS, async |(connection, _)| {
            if let Err(error) = forward(connection, &path, client).await {
                print_note(&format!("warning: {error:#}"));
            }
        });
        each.await;
        Err::<(), _>(anyhow::anyhow!("cannot accept connections on port {local}"))
    };
    try_join_all(options.ports.iter().map(serve)).await.map(drop)
}

async fn forward(mut connection: TcpStream, path: &str, client: &Client) -> anyhow::Result<()> {
    let is_full =
        |error: &anyhow::Error| error.downcast_ref().is_some_and(|it: &Failure| it.code == 429);
    let mut retries = 0..RETRIES;
    let socket = loop {
        match client.socket(path).await {
            Err(error) if is_full(&error) && retries.next().is_some() => {
                tokio::time::sleep(RETRY).await
            }
            opened => break opened?,
        }
    };
    let (input, output) = connection.split();
    relay(socket, Some(input), output, false).await
}
