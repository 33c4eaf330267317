//! Passes pods' connections to the API on to a master. Their TLS ends at the master.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use drupe_wire::assignment::Protocol;
use drupe_wire::network::{API_PORT, Rule, Traffic};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::network::control::{Config, Event};

/// The firewall sends the API's address here.
pub const PORT: u16 = 41843;
/// Any more connections are closed at once.
const MAX_CONNECTIONS: usize = 256;
const MAX_CONNECTIONS_OF_POD: usize = 32;
/// How long each of the masters' addresses has to answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Serves on the board's gateway address. It returns only with an error.
pub async fn serve(
    address: Ipv4Addr,
    config: &watch::Receiver<Option<Arc<Config>>>,
    events: &mpsc::Sender<Event>,
) -> std::io::Result<()> {
    let (listener, mut connections) = (TcpListener::bind((address, PORT)).await?, JoinSet::new());
    // The master that answered last, which is tried first.
    let preferred = watch::Sender::new(0);
    let mut clients = Vec::new();
    loop {
        let Ok((pod, client)) = listener.accept().await else {
            // The board may be out of file descriptors for a while.
            tokio::time::sleep(CONNECT_TIMEOUT).await;
            continue;
        };
        while let Some(Ok((ended, ()))) = connections.try_join_next_with_id() {
            clients.retain(|(task, _)| *task != ended);
        }
        let own = clients.iter().filter(|(_, ip)| *ip == client.ip()).count();
        let config = config.borrow().clone().filter(|it| is_allowed(client.ip(), it));
        if let Some(config) =
            config.filter(|_| clients.len() < MAX_CONNECTIONS && own < MAX_CONNECTIONS_OF_POD)
        {
            let task = connections.spawn(forward(pod, config, preferred.clone(), events.clone()));
            clients.push((task.id(), client.ip()));
        }
    }
}

/// The API has no pod that a policy could select. So a pod whose egress is limited needs a rule that
/// allows the API's port, or the master's.
fn is_allowed(client: IpAddr, config: &Config) -> bool {
    let ports = || config.masters.iter().map(|it| it.port).chain([API_PORT]);
    let pod = config.interfaces().find(|(_, it)| client == it.actual);
    pod.is_none_or(|(pod, own)| {
        let allows = |rules: &Vec<Rule>| {
            rules.iter().any(|it| ports().any(|port| it.allows_port(Protocol::Tcp, port)))
        };
        !own.is_internal() && pod.network.egress.as_ref().is_none_or(allows)
    })
}

async fn forward(
    mut pod: TcpStream,
    config: Arc<Config>,
    preferred: watch::Sender<usize>,
    events: mpsc::Sender<Event>,
) {
    let (all, first) = (config.masters.iter().enumerate(), *preferred.borrow());
    for (index, master) in all.cycle().skip(first).take(config.masters.len()) {
        let Ok(Ok(mut master)) = timeout(CONNECT_TIMEOUT, drupe_wire::tcp::dial(master)).await
        else {
            continue;
        };
        preferred.send_replace(index);
        _ = pod.set_nodelay(true);
        if let Ok((sent, received)) = tokio::io::copy_bidirectional(&mut pod, &mut master).await {
            _ = events.try_send(Event::Traffic(Traffic {
                direct: sent + received,
                ..Traffic::default()
            }));
        }
        return;
    }
}
