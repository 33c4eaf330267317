//! `drupe dashboard`.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use anyhow::Context;
use drupe_model::api::sign_in::{CODE_TTL, SIGN_IN_PATH, SignIn};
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
    /// Keep running, and serve the page on localhost, so that the browser need not trust the
    /// fleet's CA
    #[arg(long)]
    local: bool,
    /// The port for --local [default: any free port]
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
        "The link works once, within {} minutes, and signs in with your permissions.",
        CODE_TTL.as_secs() / 60
    );
    let Some(listener) = listener else {
        link(format!("https://{}", client.access.server))?;
        if client.access.server.host.parse().is_ok_and(|it: IpAddr| it.is_loopback()) {
            print_note("For a browser on another machine, put the master's address in the link.");
        }
        print_note(&format!(
            "{rule}\nThe browser will warn about the fleet's own CA. `drupe dashboard --local` avoids that."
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
    // Revoke the session. Otherwise an open page would send its token to the next program that
    // listens on this port.
    connect()?.send(Method::DELETE, SIGN_IN_PATH, Some(&json!({ "code": code }))).await?;
    Ok(())
}

/// Forwards connections to the master. It adds TLS but no credential, so other users of this
/// machine gain no access through it.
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
