//! Opens and closes the listening sockets as the board's Services change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use drupe_wire::report::Condition;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use super::relay;
use super::relay::FLOWS_PER_NAMESPACE;
use super::route::{Listener, Route, wanted_listeners};
use super::table::ServiceTable;
use crate::state::Outbox;

/// How often to retry a port that is in use.
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// Keeps a socket open for each [`Listener`] that the Services need.
pub async fn run(mut service_table: watch::Receiver<ServiceTable>, outbox: Outbox) {
    let mut open: Vec<(Listener, JoinHandle<()>)> = Vec::new();
    let mut flows = BTreeMap::<String, Arc<Semaphore>>::new();
    loop {
        let (wanted, mut fault) = (wanted_listeners(&service_table.borrow_and_update()), None);
        while let Some(index) = open.iter().position(|(listener, _)| !wanted.contains(listener)) {
            let (_, task) = open.swap_remove(index);
            task.abort();
            // Wait until the socket is closed, because a new listener may need its port.
            _ = task.await;
        }
        flows.retain(|_, flows| Arc::strong_count(flows) > 1);
        for listener in wanted {
            if open.iter().all(|(other, _)| *other != listener) {
                let route = Route {
                    listener: listener.clone(),
                    service_table: service_table.clone(),
                    next_backend: AtomicUsize::new(0),
                    flows: flows
                        .entry(listener.namespace.clone())
                        .or_insert_with(|| Semaphore::new(FLOWS_PER_NAMESPACE).into())
                        .clone(),
                };
                match relay::listen(Arc::new(route)).await {
                    Ok(task) => {
                        tracing::debug!(
                            service = listener.service,
                            port = listener.port,
                            protocol = listener.protocol.as_str(),
                            "listening for a Service"
                        );
                        open.push((listener, task));
                    }
                    Err(error) => {
                        fault = Some(format!(
                            "cannot listen on a Service's port {}: {error}",
                            listener.port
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
            Ok(()) = service_table.changed() => {}
            () = tokio::time::sleep(RETRY_DELAY), if present == Some(true) => {}
            else => return,
        }
    }
}
