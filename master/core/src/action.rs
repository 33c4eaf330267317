//! What a controller asks for. Controllers only read the store, and the manager carries their actions out.

use drupe_model::{Key, Kind, Object, Pod, Time};

use crate::admission;
use crate::store::{NewEvent, Store};

/// The wait before another try, after something failed for lack of room.
pub const RETRY_SECONDS: i64 = 60;

#[derive(Debug)]
pub enum Action {
    /// The key is the owner's. If admission refuses the object, the owner gets an event, and the
    /// actions that follow are dropped.
    Create(Key, Object),
    Update(Object),
    /// Delete it as a user would: gracefully, and with its dependents.
    Delete(Key),
    /// Remove it from the store at once, and leave its dependents.
    Remove(Key),
    Record(Key, NewEvent),
    /// Run this controller again at that time, even if nothing has changed.
    WakeAt(Time),
}

impl Action {
    pub fn delete_pod(pod: &Pod) -> Self {
        Self::Delete(pod.metadata.key(Kind::Pod))
    }

    /// Deletes the pod, with an event that says why.
    pub fn evict(pod: &Pod, reason: &str, message: String) -> Vec<Self> {
        let event = NewEvent::normal("controller", reason, message);
        vec![Self::Record(pod.metadata.key(Kind::Pod), event), Self::delete_pod(pod)]
    }

    /// Takes a pod out of its workload, and leaves it running. Users do this by changing the pod's labels, to debug it.
    pub fn release(pod: &Pod) -> Self {
        let mut pod = pod.clone();
        pod.metadata.owner_references.retain(|owner| !*owner.controller);
        Self::Update(pod.into())
    }
}

/// Returns the earliest time at which the controller wants to run again.
pub fn apply(store: &mut Store, actions: Vec<Action>, now: Time) -> Option<Time> {
    let mut wakes = Vec::new();
    for action in actions {
        match action {
            Action::Create(owner, mut object) => {
                object.set_defaults();
                match admission::create(store, object, now) {
                    Ok(object) => _ = store.put(object),
                    Err(failure) => {
                        store.record(
                            &owner,
                            NewEvent::warning("controller", "FailedCreate", failure.message),
                            now,
                        );
                        // The other creations would fail in the same way.
                        return Some(now.plus(RETRY_SECONDS));
                    }
                }
            }
            Action::Update(object) => _ = store.put(object),
            Action::Delete(key) => admission::delete(store, &key, None, now),
            Action::Remove(key) => store.remove(&key),
            Action::Record(about, event) => store.record(&about, event, now),
            Action::WakeAt(time) => wakes.push(time),
        }
    }
    wakes.into_iter().min()
}
