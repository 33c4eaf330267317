//! The actions that controllers return. Controllers only read the store, and the manager applies
//! their actions.

use drupe_model::api::failure::Failure;
use drupe_model::{Key, Kind, Object, Pod, Time};

use crate::admission;
use crate::store::{NewEvent, Store};

/// How long to wait before retrying something that failed for lack of capacity.
pub const RETRY_SECONDS: i64 = 60;

#[derive(Debug)]
pub enum Action {
    /// Create the object for the owner that has this key. If admission rejects the object, the
    /// owner gets an event and the remaining actions are dropped.
    Create(Key, Object),
    /// Give a pod a new spec in place. Admission may reject that, as it may a creation.
    Replace(Key, Object),
    Update(Object),
    /// Delete the object as a user would: gracefully, and with its dependents.
    Delete(Key),
    /// Remove the object as soon as it has no finalizers, and leave its dependents.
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

    /// Removes the pod's controller reference and leaves the pod running. This happens when a user
    /// changes the pod's labels, usually to debug it.
    pub fn release(pod: &Pod) -> Self {
        let mut pod = pod.clone();
        pod.metadata.owner_references.retain(|owner| !*owner.controller);
        Self::Update(pod.into())
    }
}

/// Applies the actions, and returns the earliest time at which the controller wants to run again.
pub fn apply(store: &mut Store, actions: Vec<Action>, now: Time) -> Option<Time> {
    let mut wakes = Vec::new();
    for action in actions {
        match action {
            Action::Create(owner, mut object) => {
                object.set_defaults();
                let admitted = admission::create(store, object, now);
                if !put_admitted(store, &owner, admitted, now) {
                    return Some(now.plus(RETRY_SECONDS));
                }
            }
            Action::Replace(owner, object) => {
                let admitted = admission::replace(store, object);
                if !put_admitted(store, &owner, admitted, now) {
                    return Some(now.plus(RETRY_SECONDS));
                }
            }
            Action::Update(object) => _ = store.put(object),
            Action::Delete(key) => admission::delete(store, &key, None, now),
            Action::Remove(key) => admission::finish_deletion(store, &key, now),
            Action::Record(about, event) => store.record(&about, event, now),
            Action::WakeAt(time) => wakes.push(time),
        }
    }
    wakes.into_iter().min()
}

/// Stores the object, or gives its owner an event. Returns false for a rejection, after which the
/// owner's other objects would fail in the same way.
fn put_admitted(
    store: &mut Store,
    owner: &Key,
    admitted: Result<Object, Failure>,
    now: Time,
) -> bool {
    let Err(failure) = admitted.map(|object| store.put(object)) else { return true };
    store.record(owner, NewEvent::warning("controller", "FailedCreate", failure.message), now);
    false
}
