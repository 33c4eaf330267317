//! `drupe dashboard`.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use anyhow::Context;
use drupe_model::api::sign_in::{CODE_LIFE, SIGN_IN_PATH, SignIn};
use hyper::Method;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;

use crate::client::Client;
use crate::output::{print_line, print_note};

const MAX_CONNECTIONS: usize = 64;

#[derive(clap::Args)]
pub struct Options {
    /// Stay, and pass the page through this machine, so that the browser need not know the fleet's CA
    #[arg(long)]
    local: bool,
    /// The port for that [default: any free one]
    #[arg(long, requires = "local")]
    port: Option<u16>,
}

pub async fn run(
    Options { local, port }: Options,
    connect: impl Fn() -> anyhow::Result<Client>,
) -> anyhow::Result<()> {
    let mut client = connect()?;
    let listener = match local {
        true => Some(TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await),
        false => None,
    };
    let listener = listener.transpose().context("cannot listen on that --port")?;
    let SignIn { code } =
        serde_json::from_value(client.send(Method::POST, SIGN_IN_PATH, None).await?)?;
    let link =
        |site: String| print_line(&format!("{site}{}#/sign-in/{code}", drupe_model::api::WEB_PATH));
    let rule = format!(
        "It works once, within {} minutes, and signs in with your rights.",
        CODE_LIFE.as_secs() / 60
    );
    let Some(listener) = listener else {
        link(format!("https://{}", client.access.server))?;
        if client.access.server.host.parse().is_ok_and(|it: IpAddr| it.is_loopback()) {
            print_note("For a browser on another machine, put the master's address in the link.");
        }
        print_note(&format!(
            "{rule}\nA browser warns of the fleet's own CA. `drupe dashboard --local` avoids that."
        ));
        return Ok(());
    };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (mut terminate, mut hangup) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    link(format!("http://{}", listener.local_addr()?))?;
    print_note(&format!("{rule} Ctrl-C ends it."));
    tokio::select! {
        result = proxy(&listener, connect()?) => result?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    // An open page would hand its session to whoever takes the port next.
    connect()?.send(Method::DELETE, SIGN_IN_PATH, Some(&json!({ "code": code }))).await?;
    Ok(())
}

/// It adds TLS and no credential, so another user of this machine gains nothing by it.
async fn proxy(listener: &TcpListener, client: Client) -> anyhow::Result<()> {
    let (client, permits) = (Arc::new(client), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    loop {
        let permit = permits.clone().acquire_owned().await?;
        let ((mut browser, _), client) = (listener.accept().await?, client.clone());
        tokio::spawn(async move {
            match client.dial().await {
                Ok(mut master) => {
                    _ = tokio::io::copy_bidirectional(&mut browser, &mut master).await
                }
                Err(error) => print_note(&format!("warning: {error:#}")),
            }
            drop(permit);
        });
    }
}
