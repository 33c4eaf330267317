//! On a follower, forwards each TCP connection to the leader without decrypting it. So clients and
//! boards can connect to any master.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use drupe_storage::etcd::election::Leader;
use drupe_wire::address::Endpoint;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::listener::{self, Port};

const MAX_CONNECTIONS: usize = 30_000;
/// How long a connection waits for a leader. It is long enough for an election.
const LEADER_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const BUFFER_BYTES: usize = 4096;

/// Forwards connections, and closes them when the leader changes, so that clients need not wait for
/// a timeout. A connection past the limit is closed at once, so that its board tries another master.
pub async fn run(listener: TcpListener, leader: watch::Receiver<Option<Leader>>, port: Port) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    listener::accept(listener, port, |mut client, pending| {
        let (mut leader, permit) = (leader.clone(), permits.clone().try_acquire_owned());
        async move {
            let Ok(_place) = permit else { return };
            let found =
                async { timeout(LEADER_TIMEOUT, connect_to_leader(&mut leader, port)).await.ok()? };
            let Some((id, mut server)) = pending.run(found).await else { return };
            if !port.has_room_for(&server) {
                return;
            }
            let copy = tokio::io::copy_bidirectional_with_sizes(
                &mut client,
                &mut server,
                BUFFER_BYTES,
                BUFFER_BYTES,
            );
            tokio::select! {
                _ = copy => {}
                _ = leader.wait_for(|now| now.as_ref().is_none_or(|now| now.id != id)) => {}
            }
        }
    })
    .await;
}

async fn connect_to_leader(
    leader: &mut watch::Receiver<Option<Leader>>,
    port: Port,
) -> Option<(String, TcpStream)> {
    loop {
        let known = leader.borrow_and_update().clone().unwrap_or_default();
        let endpoints = match port {
            Port::Api => &known.api,
            Port::Mqtt => &known.mqtt,
        };
        for Endpoint { host, port } in endpoints {
            if let Ok(Ok(server)) =
                timeout(CONNECT_TIMEOUT, TcpStream::connect((&**host, *port))).await
            {
                _ = server.set_nodelay(true);
                return Some((known.id.clone(), server));
            }
        }
        leader.changed().await.ok()?;
    }
}
