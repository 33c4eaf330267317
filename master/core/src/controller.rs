//! The `Controller` trait that each kind implements, and the helpers that controllers share.
//!
//! A controller's work must be proportional to the size of the change, not to the size of the
//! fleet. A watch therefore says which *member* of an object has changed, such as a ReplicaSet's
//! pod or a DaemonSet's node. The controller keeps counts in its `State`, and updates them only for
//! those members.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::meta::Metadata;
use drupe_model::{Change, Key, Kind, Time, Typed};

use crate::action::Action;
use crate::clock::Now;
use crate::node_lifecycle::NodeLifecycle;
use crate::scheduler::Scheduler;
use crate::store::Store;
pub use crate::store::count;
use crate::timer_queue::TimerQueue;

pub trait Controller: Typed {
    /// What the controller remembers of one object between runs. A restart loses it, so the
    /// controller must be able to rebuild it from the store.
    type State: Default + Send;
    /// The changes that make the controller run.
    const WATCHES: &[Watch];
    const RUNS: Runs;

    /// Returns the actions that bring the object one step closer to its spec. `changed` names the
    /// members that have changed since the last run.
    fn reconcile(
        &self,
        state: &mut Self::State,
        changed: Members,
        context: &mut Context,
    ) -> Vec<Action>;
}

/// Implements [`Controller`] for a kind that needs no reconciling.
macro_rules! no_controller {
    ($($kind:ty),*) => {$(
        impl $crate::controller::Controller for $kind {
            type State = ();
            const WATCHES: &[$crate::controller::Watch] = &[];
            const RUNS: $crate::controller::Runs = $crate::controller::Runs::BeforeScheduling;

            fn reconcile(&self, (): &mut (), _: $crate::controller::Members, _: &mut $crate::controller::Context) -> Vec<$crate::action::Action> {
                Vec::new()
            }
        }
    )*};
}
pub(crate) use no_controller;

/// The names of pods or of nodes.
pub type Members = BTreeSet<String>;

#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    BeforeScheduling,
    /// For a controller that needs to know which pods are unschedulable.
    AfterScheduling,
}

pub struct Context<'a> {
    pub store: &'a Store,
    pub scheduler: &'a mut Scheduler,
    pub nodes: &'a mut NodeLifecycle,
    pub now: Now,
}

impl Context<'_> {
    /// Returns when the master will stop waiting for boards to reconnect after its start, or `None`
    /// if it has stopped waiting.
    pub fn reconnect_deadline(&self) -> Option<Time> {
        // A plan is a simulation, so it has no boards to wait for.
        self.nodes.outages.reconnect_deadline(self.now).filter(|_| !self.scheduler.is_planning())
    }

    /// Returns whether placement planes are enabled.
    pub fn has_planes(&self) -> bool {
        self.store.settings().enable_placement_options
    }
}

/// Turns a change of some object into work for a controller.
pub struct Watch {
    /// `None` watches every kind.
    pub kind: Option<Kind>,
    pub enqueue: fn(&Change, &Store, &mut WorkQueue),
}

impl Watch {
    pub const fn of(kind: Kind, enqueue: fn(&Change, &Store, &mut WorkQueue)) -> Self {
        Self { kind: Some(kind), enqueue }
    }

    /// Runs the controller of a `T` when that object changes.
    pub const fn itself<T: Typed>() -> Self {
        Self::of(T::KIND, |change, _, queue| queue.add(change.object().key()))
    }

    /// Runs the controller of a `T` when one of its dependents of this kind changes.
    pub const fn dependents<T: Typed>(kind: Kind) -> Self {
        Self::of(kind, |change, _, queue| {
            change
                .objects()
                .filter_map(|it| owner::<T>(it.metadata()))
                .for_each(|key| queue.add(key));
        })
    }
}

/// Returns the key of the object's controlling owner, if that owner is a `T`.
pub fn owner<T: Typed>(metadata: &Metadata) -> Option<Key> {
    metadata.is_controlled_by(T::KIND).then(|| metadata.controller_key())?
}

/// The objects that need reconciling, each with its changed members. They are popped in the order
/// in which the model's registry lists their kinds.
#[derive(Default)]
pub struct WorkQueue(BTreeMap<Key, Members>);

impl WorkQueue {
    pub fn add(&mut self, key: Key) {
        self.0.entry(key).or_default();
    }

    pub fn add_member(&mut self, key: Key, member: &str) {
        self.0.entry(key).or_default().insert(member.into());
    }

    pub fn add_all(&mut self, store: &Store, kind: Kind) {
        store.list(kind, None).for_each(|object| self.add(object.key()));
    }

    pub fn pop(&mut self) -> Option<(Key, Members)> {
        self.0.pop_first()
    }

    pub fn remove_all(&mut self, kind: Kind) {
        self.0.retain(|key, _| key.kind != kind);
    }
}

/// Timers for members whose state changes with time alone, such as a pod that becomes available.
#[derive(Default)]
pub struct Rechecks {
    timers: TimerQueue<String, Time>,
    last_check: Option<Time>,
}

impl Rechecks {
    pub fn set(&mut self, member: &String, time: Option<Time>) {
        self.timers.set(member, time);
    }

    /// Makes sure that the member is rechecked no later than `time`.
    pub fn advance(&mut self, member: &String, time: Time) {
        self.timers.set(member, Some(self.timers.get(member).map_or(time, |due| due.min(time))));
    }

    /// Removes and returns the members that are due. If the clock has been set back, it returns all
    /// members, because their timers could now be years away.
    pub fn take_due(&mut self, now: Time) -> impl Iterator<Item = String> {
        let was_set_back = self.last_check.replace(now) > Some(now);
        let limit = if was_set_back { Time(i64::MAX) } else { now };
        std::iter::from_fn(move || self.timers.pop_due(limit))
    }

    pub fn wake(&self) -> Option<Action> {
        self.timers.next().map(Action::WakeAt)
    }
}

/// Whether a member is being added to a controller's counts or subtracted from them.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Add,
    Subtract,
}

impl Step {
    /// Increments or decrements each counter whose condition is true.
    pub fn count<const N: usize>(self, counters: [(&mut u32, bool); N]) {
        for (counter, _) in counters.into_iter().filter(|(_, applies)| *applies) {
            *counter = if self == Self::Add { *counter + 1 } else { *counter - 1 };
        }
    }

    /// Inserts the item, or removes it.
    pub fn list<T: Ord>(self, set: &mut BTreeSet<T>, item: T) {
        if self == Self::Add {
            set.insert(item)
        } else {
            set.remove(&item)
        };
    }
}

/// The maximum number of pods that a controller creates in one run. Creating them triggers another
/// run, so this only limits the work that is wasted while creations fail.
pub const MAX_CREATIONS: usize = 256;
