//! The `Controller` trait that each kind implements, and the helpers that controllers share.
//!
//! A controller's work must be proportional to the size of the change, not to the size of the
//! fleet. A watch therefore says which *member* of an object has changed, such as a ReplicaSet's
//! pod or a DaemonSet's node. The controller keeps counts in its `State`, and updates them only for
//! those members.
//!
//! Some changes do concern the whole fleet. That work is done in batches, one for each round, so
//! that requests are answered in between. See [`Allowance`] and [`Sweep`].

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::meta::Metadata;
use drupe_model::{Change, Key, Kind, Time, Typed};
use smol_str::SmolStr;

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
pub type Members = BTreeSet<SmolStr>;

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
    pub allowance: &'a mut Allowance,
}

/// How much one object's controller may still do in this round.
pub struct Allowance {
    /// The pods that it may create, update or delete.
    writes: usize,
    /// The nodes that it may check although they have not changed.
    reads: usize,
    /// Whether it has wanted more, and so must run again in the next round.
    pub is_exceeded: bool,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { writes: 32, reads: 128, is_exceeded: false }
    }
}

impl Allowance {
    /// Returns whether the controller may write one more pod.
    pub fn take_write(&mut self) -> bool {
        let is_allowed = self.writes > 0;
        (self.writes, self.is_exceeded) =
            (self.writes.saturating_sub(1), self.is_exceeded || !is_allowed);
        is_allowed
    }
}

/// A pass over all nodes, which may take many rounds.
#[derive(Default)]
pub struct Sweep {
    /// The name of the last node that was passed. It is `None` when no pass is under way.
    after: Option<SmolStr>,
}

impl Sweep {
    pub fn restart(&mut self) {
        self.after = Some(SmolStr::default());
    }

    pub fn is_done(&self) -> bool {
        self.after.is_none()
    }

    /// Returns the names of as many more nodes as the allowance has room for.
    pub fn advance(&mut self, store: &Store, allowance: &mut Allowance) -> Vec<SmolStr> {
        let Some(after) = self.after.take() else { return Vec::new() };
        let mut rest = store.keys(Kind::Node, None, Some(("", &after))).map(|key| key.name);
        let names = Vec::from_iter(rest.by_ref().take(allowance.reads));
        allowance.reads -= names.len();
        if rest.next().is_some() {
            (self.after, allowance.is_exceeded) =
                (Some(names.last().unwrap_or(&after).clone()), true);
        }
        names
    }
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
pub struct WorkQueue {
    due: BTreeMap<Key, Members>,
    /// For a kind, and a namespace or all of them, the last object that has been made due.
    passes: BTreeMap<(Kind, Option<SmolStr>), Option<Key>>,
}

impl WorkQueue {
    pub fn add(&mut self, key: Key) {
        self.due.entry(key).or_default();
    }

    pub fn add_member(&mut self, key: Key, member: &str) {
        let members = self.due.entry(key).or_default();
        if !members.contains(member) {
            members.insert(member.into());
        }
    }

    pub fn add_all(&mut self, store: &Store, kind: Kind) {
        self.add_all_in(store, kind, None);
    }

    /// Pods and nodes are too many for one round, so they wait for [`Self::continue_passes`].
    pub fn add_all_in(&mut self, store: &Store, kind: Kind, namespace: Option<&str>) {
        match kind {
            Kind::Pod | Kind::Node => {
                _ = self.passes.insert((kind, namespace.map(Into::into)), None)
            }
            _ => store.keys(kind, namespace, None).for_each(|key| self.add(key)),
        }
    }

    /// Makes up to `most` of the waiting pods and nodes due, and returns how many.
    pub fn continue_passes(&mut self, store: &Store, most: usize) -> usize {
        let mut added = 0;
        self.passes.retain(|(kind, namespace), last| {
            let after = last.as_ref().map(|key| (&*key.namespace, &*key.name));
            let keys =
                Vec::from_iter(store.keys(*kind, namespace.as_deref(), after).take(most - added));
            added += keys.len();
            *last = keys.last().cloned().or(last.take());
            keys.into_iter().for_each(|key| _ = self.due.entry(key).or_default());
            added == most
        });
        added
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty() && self.passes.is_empty()
    }

    pub fn pop(&mut self) -> Option<(Key, Members)> {
        self.due.pop_first()
    }

    pub fn cancel_pass(&mut self, kind: Kind) {
        self.passes.remove(&(kind, None));
    }
}

/// Timers for members whose state changes with time alone, such as a pod that becomes available.
#[derive(Default)]
pub struct Rechecks {
    timers: TimerQueue<SmolStr, Time>,
    last_check: Option<Time>,
}

impl Rechecks {
    pub fn set(&mut self, member: &SmolStr, time: Option<Time>) {
        self.timers.set(member, time);
    }

    /// Makes sure that the member is rechecked no later than `time`.
    pub fn advance(&mut self, member: &SmolStr, time: Time) {
        self.timers.set(member, Some(self.timers.get(member).map_or(time, |due| due.min(time))));
    }

    /// Removes and returns the members that are due. If the clock has been set back, it returns all
    /// members, because their timers could now be years away.
    pub fn take_due(&mut self, now: Time) -> impl Iterator<Item = SmolStr> {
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
