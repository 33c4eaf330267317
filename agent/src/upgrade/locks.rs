//! Makes a reboot or an upgrade wait for the pods' update locks.

use std::time::Duration;

use drupe_wire::assignment::Pod;
use drupe_wire::report::{Condition, UPDATE_LOCKED};
use drupe_wire::text::sanitize;

use super::context::Upgrader;
use crate::state::Orders;
use crate::state::update_lock::{Purpose, UpdateLock};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Upgrader {
    /// Waits until it has taken every pod's lock. Returns false if the orders change first.
    pub(super) async fn take_locks(&self, what: &str, orders: &Orders) -> bool {
        let mut has_waited = false;
        let has_taken = loop {
            if self.desired.borrow().orders != *orders {
                break false;
            }
            let holders = self.try_to_take_locks().join(", ");
            if holders.is_empty() {
                break true;
            }
            has_waited = true;
            self.report_lock(sanitize(&format!(
                "its {what} waits for the update lock of {holders}"
            )));
            tokio::time::sleep(CHECK_INTERVAL).await;
        };
        if has_waited {
            self.report_lock(String::new());
        }
        has_taken
    }

    fn report_lock(&self, message: String) {
        self.outbox.set_condition(&Condition {
            kind: UPDATE_LOCKED.into(),
            present: Some(!message.is_empty()),
            message,
        });
    }

    /// Takes all the locks or none, and returns the pods that hold theirs.
    fn try_to_take_locks(&self) -> Vec<String> {
        let desired = self.desired.borrow();
        let holders = |is_available: fn(&UpdateLock, &Pod) -> bool| {
            let pods = desired.pods.values().filter(|pod| !pod.finished);
            let holding = pods.filter(|pod| {
                UpdateLock::of(pod, self.state.dir()).is_some_and(|lock| !is_available(&lock, pod))
            });
            Vec::from_iter(holding.map(|pod| format!("{}/{}", pod.namespace, pod.name)))
        };
        // Look first, so that the other pods can take their locks while this waits.
        let mut found =
            holders(|lock, pod| pod.holds.is_overruled || lock.is_free_for(Purpose::Board));
        if found.is_empty() {
            found = holders(|lock, pod| lock.take(Purpose::Board, pod.holds.is_overruled));
        }
        if !found.is_empty() {
            self.release_locks();
        }
        found
    }

    pub(super) fn release_locks(&self) {
        self.desired
            .borrow()
            .pods
            .values()
            .filter_map(|pod| UpdateLock::of(pod, self.state.dir()))
            .for_each(|lock| lock.release(Purpose::Board));
    }
}
