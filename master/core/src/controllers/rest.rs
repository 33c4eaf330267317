//! Keeps the cost of a large fleet in step with its size.
//!
//! A workload's controller looks at all of its pods, and is due whenever one changes. In a large
//! fleet it therefore rests between its runs, for longer than one takes, unless its spec has changed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drupe_model::{Key, Kind, Object};

use crate::store::Store;

/// Of pods or nodes. Below it, nothing waits.
const LARGE: usize = 250;
const REST_FOR_EACH: Duration = Duration::from_micros(40);

/// By workload: the uid and generation of its last run, and the end of its rest.
#[derive(Default)]
pub struct Rests(BTreeMap<Key, (String, u64, Instant)>);

impl Rests {
    /// When the controller may run. If that is now, it is absent, and the next rest begins.
    pub fn delay(
        &mut self,
        key: &Key,
        object: Option<&Object>,
        store: &Store,
        now: Instant,
    ) -> Option<Instant> {
        let size = match object {
            Some(Object::ReplicaSet(set)) => {
                set.spec.replicas.max(set.status.replicas).unwrap_or_default() as usize
            }
            Some(Object::DaemonSet(_) | Object::Upgrade(_)) => store.count(Kind::Node),
            Some(Object::Service(_)) => store.count(Kind::Pod) / 4,
            _ => 0,
        };
        let Some(metadata) = object.map(Object::metadata).filter(|_| size >= LARGE) else {
            self.0.remove(key);
            return None;
        };
        if let Some((uid, generation, until)) = self.0.get(key)
            && (uid, *generation) == (&metadata.uid, metadata.generation)
            && now < *until
        {
            return Some(*until);
        }
        let until = now + REST_FOR_EACH * super::replica_set::count(size);
        self.0.insert(key.clone(), (metadata.uid.clone(), metadata.generation, until));
        None
    }
}
