//! Opens and closes the listening sockets as the board's Services change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use drupe_wire::report::Condition;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use super::relay;
use super::relay::FLOWS_OF_A_NAMESPACE;
use super::route::{Door, Route, doors};
use super::table::Directory;
use crate::state::Outbox;

/// How often a port that is taken is tried again.
const RETRY: Duration = Duration::from_secs(10);

/// Keeps a socket open for each door.
pub async fn run(mut directory: watch::Receiver<Directory>, outbox: Outbox) {
    let mut open: Vec<(Door, JoinHandle<()>)> = Vec::new();
    let mut flows = BTreeMap::<String, Arc<Semaphore>>::new();
    loop {
        let (wanted, mut fault) = (doors(&directory.borrow_and_update()), None);
        while let Some(index) = open.iter().position(|(door, _)| !wanted.contains(door)) {
            let (_, task) = open.swap_remove(index);
            task.abort();
            // Another door may want its port.
            _ = task.await;
        }
        flows.retain(|_, flows| Arc::strong_count(flows) > 1);
        for door in wanted {
            if open.iter().all(|(other, _)| *other != door) {
                let route = Route {
                    door: door.clone(),
                    directory: directory.clone(),
                    turns: AtomicUsize::new(0),
                    flows: flows
                        .entry(door.namespace.clone())
                        .or_insert_with(|| Semaphore::new(FLOWS_OF_A_NAMESPACE).into())
                        .clone(),
                };
                match relay::listen(Arc::new(route)).await {
                    Ok(task) => {
                        tracing::debug!(
                            service = door.service,
                            port = door.port,
                            protocol = door.protocol.as_str(),
                            "listening for a Service"
                        );
                        open.push((door, task));
                    }
                    Err(error) => {
                        fault = Some(format!(
                            "cannot listen on a Service's port {}: {error}",
                            door.port
                        ))
                    }
                }
            }
        }
        let present = Some(fault.is_some());
        outbox.set_condition(&Condition {
            kind: "ServicePortUnavailable".into(),
            present,
            message: fault.unwrap_or_default(),
        });
        tokio::select! {
            Ok(()) = directory.changed() => {}
            () = tokio::time::sleep(RETRY), if present == Some(true) => {}
            else => return,
        }
    }
}
