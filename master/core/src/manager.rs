//! Runs the controllers and the scheduler until there is nothing left to do in this round.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Instant;

use drupe_model::kinds::{priority_class, settings};
use drupe_model::meta::Metadata;
use drupe_model::{Change, Key, Kind, Namespace, Object, PriorityClass, Settings, Time};
use tracing::trace_span;

use crate::action::{Action, apply};
use crate::admission::{BUILT_IN_NAMESPACES, Bulk};
use crate::authorization::built_in;
use crate::clock::Now;
use crate::config_rollouts::ConfigRollouts;
use crate::controller::{Allowance, Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::finalizers::Finalizers;
use crate::kinds::service_account::withhold_granted_tokens;
use crate::node_lifecycle::NodeLifecycle;
use crate::scheduler::Scheduler;
use crate::store::{Id, Store};
use crate::timer_queue::TimerQueue;

/// The most objects that one round reconciles although nothing has just changed for them, and the
/// most pods that it schedules.
const BATCH: usize = 128;
/// How far a pass over all pods or nodes advances in a round in which many boards connect.
const PASS_WHILE_CONNECTING: usize = 4;

pub struct Manager {
    controllers: BTreeMap<Kind, Box<dyn Runner>>,
    watches: Vec<&'static Watch>,
    due: WorkQueue,
    /// The objects to reconcile after the scheduler has run.
    due_later: WorkQueue,
    /// An id is far smaller than a key. If another object gets the id, it runs once in vain.
    timers: TimerQueue<Id>,
    /// What is left in this round for each object whose controller has a state.
    allowances: BTreeMap<Key, Allowance>,
    /// What is left of [`BATCH`] for reconciling, and for scheduling.
    to_reconcile: usize,
    to_schedule: usize,
    /// How much of `to_reconcile` the passes may still take.
    to_pass: usize,
    nodes: NodeLifecycle,
    finalizers: Finalizers,
    config: ConfigRollouts,
    pub scheduler: Scheduler,
}

/// A type-erased controller.
trait Runner: Send {
    fn runs(&self) -> Runs;
    fn watches(&self) -> &'static [Watch];
    fn run(&mut self, key: &Key, changed: Members, context: &mut Context) -> Vec<Action>;
    fn forget_state(&mut self);
}

/// The controller of one kind, with its state for each object.
struct States<T: Controller>(BTreeMap<Key, T::State>, PhantomData<fn(T)>);

impl<T: Controller> Runner for States<T> {
    fn runs(&self) -> Runs {
        T::RUNS
    }

    fn watches(&self) -> &'static [Watch] {
        T::WATCHES
    }

    fn run(&mut self, key: &Key, changed: Members, context: &mut Context) -> Vec<Action> {
        // A workload must not replace its pods while it is being deleted, or is still adopting them.
        let is_held = |it: &&T| {
            let is_busy = it.metadata().is_deleted() || Bulk::of(it.metadata()).is_some();
            T::WORKLOAD.is_some() && T::KIND != Kind::Pod && is_busy
        };
        let Some(object) = context.store.get(key).and_then(T::of).filter(|it| !is_held(it)) else {
            self.0.remove(key);
            return Vec::new();
        };
        // Pods and nodes have no state, and an entry for each would only take memory.
        let mut empty = T::State::default();
        let state = match size_of::<T::State>() {
            0 => &mut empty,
            _ => self.0.entry(key.clone()).or_default(),
        };
        object.reconcile(state, changed, context)
    }

    fn forget_state(&mut self) {
        self.0.clear();
    }
}

macro_rules! all_controllers {
    ($($module:ident::$kind:ident: $($names:tt),*;)*) => {
        BTreeMap::from([$((
            Kind::$kind,
            Box::new(States::<drupe_model::$kind>(BTreeMap::new(), PhantomData)) as Box<dyn Runner>,
        )),*])
    };
}

impl Manager {
    /// Loads `saved` into an empty store, and creates any built-in objects that are missing.
    pub fn load(store: &mut Store, saved: impl IntoIterator<Item = Object>, now: Time) -> Self {
        let controllers = drupe_model::for_each_kind!(all_controllers);
        let mut manager = Self {
            watches: controllers.values().flat_map(|controller| controller.watches()).collect(),
            controllers,
            due: WorkQueue::default(),
            due_later: WorkQueue::default(),
            timers: TimerQueue::default(),
            allowances: BTreeMap::new(),
            to_reconcile: 0,
            to_schedule: 0,
            to_pass: 0,
            nodes: NodeLifecycle::default(),
            finalizers: Finalizers::default(),
            config: ConfigRollouts::default(),
            scheduler: Scheduler::default(),
        };
        for object in saved {
            store.put(object);
            store.take_journal();
        }
        // Nodes go first, so that the scheduler can count each pod on its node.
        for kind in [Kind::Node].iter().chain(Kind::ALL.iter().filter(|it| **it != Kind::Node)) {
            for packed in store.packed(*kind, None, None) {
                let (new, packed) = (Some(packed.unpack()), [None, Some(packed.clone())]);
                let change = Change { version: 0, old: None, new, packed };
                manager.scheduler.observe(&change);
                manager.nodes.observe(&change);
                manager.finalizers.observe(&change, store);
            }
        }
        manager.resync(store);
        // Every master that gives out tokens has stored the built-in priority classes.
        if store.count(Kind::PriorityClass) == 0 {
            withhold_granted_tokens(store);
        }
        let named = |name: &str| Metadata { name: name.into(), ..Metadata::default() };
        let namespaces = BUILT_IN_NAMESPACES
            .map(|name| Namespace { metadata: named(name), ..Namespace::default() }.into());
        let settings = Settings { metadata: named(settings::NAME), ..Settings::default() };
        let roles = built_in::cluster_roles().map(Object::from);
        let classes = priority_class::BUILT_IN.map(|(name, value)| {
            PriorityClass { metadata: named(name), value, ..PriorityClass::default() }.into()
        });
        for mut object in
            namespaces.into_iter().chain([settings.into()]).chain(roles).chain(classes)
        {
            match store.get(&object.key()) {
                // A newer master may have more settings.
                Some(saved) => object = saved.clone(),
                None => store.init_metadata(&mut object, now),
            }
            object.set_defaults();
            store.put(object);
        }
        manager
    }

    /// Skips the eviction checks for the pods that were just loaded.
    pub fn skip_loaded_pods(&mut self) {
        self.due.cancel_pass(Kind::Pod);
    }

    /// Tells the object's controller of a change that is not in the store's objects.
    pub fn notify(&mut self, key: Key, member: &str) {
        self.due.add_member(key, member);
    }

    /// Makes every controller forget its state, and run again.
    pub fn resync(&mut self, store: &Store) {
        for (kind, controller) in
            self.controllers.iter_mut().filter(|(_, it)| !it.watches().is_empty())
        {
            controller.forget_state();
            self.due.add_all(store, *kind);
        }
    }

    /// Does one round's work, and calls `seen` with each change to the store.
    pub fn settle(
        &mut self,
        store: &mut Store,
        now: Now,
        are_many_connecting: bool,
        mut seen: impl FnMut(Change),
    ) {
        let unfinished = std::mem::take(&mut self.allowances).into_iter();
        unfinished.filter(|(_, it)| it.is_exceeded).for_each(|(key, _)| self.due.add(key));
        (self.to_reconcile, self.to_schedule) = (BATCH, BATCH);
        self.to_pass = if are_many_connecting { PASS_WHILE_CONNECTING } else { BATCH };
        self.finalizers.continue_bulk(store, now.wall);
        loop {
            for change in store.take_journal() {
                self.observe(&change, store);
                seen(change);
            }
            if !self.step(store, now) {
                return;
            }
            store.trim_unpacked();
        }
    }

    /// Whether the last round has left work for the next.
    pub fn has_backlog(&self) -> bool {
        self.allowances.values().any(|it| it.is_exceeded)
            || !self.due.is_empty()
            || self.scheduler.has_untried_pods()
            || self.nodes.has_backlog()
            || self.finalizers.has_backlog()
    }

    pub fn deadline(&self) -> Option<Instant> {
        [self.timers.next(), self.nodes.deadline(), self.scheduler.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    fn observe(&mut self, change: &Change, store: &Store) {
        let kind = change.object().kind();
        self.scheduler.observe(change);
        self.nodes.observe(change);
        self.finalizers.observe(change, store);
        self.config.observe(change);
        for watch in self.watches.iter().filter(|watch| watch.kind.is_none_or(|it| it == kind)) {
            (watch.enqueue)(change, store, &mut self.due);
        }
    }

    /// Does one piece of work. Returns whether there was any.
    fn step(&mut self, store: &mut Store, now: Now) -> bool {
        if self.config.step(store, now.wall)
            || self.finalizers.step(store, now.wall)
            || self.nodes.update(store, now)
        {
            return true;
        }
        let fired =
            std::iter::from_fn(|| self.timers.pop_due(now.steady)).filter_map(|id| store.key(id));
        for key in fired
            .chain(std::iter::from_fn(|| self.nodes.pop_affected(store)))
            .take(self.to_reconcile)
        {
            self.to_reconcile -= 1;
            self.due.add(key);
        }
        if let most @ 1.. = self.to_reconcile.min(self.to_pass) {
            let count = self.due.continue_passes(store, most);
            (self.to_reconcile, self.to_pass) = (self.to_reconcile - count, self.to_pass - count);
        }
        while let Some((key, changed)) = self.due.pop() {
            if self.controllers[&key.kind].runs() == Runs::BeforeScheduling {
                self.reconcile(store, &key, changed, now);
                return true;
            }
            changed.iter().for_each(|member| self.due_later.add_member(key.clone(), member));
            self.due_later.add(key);
        }
        self.scheduler.retry_if_due(now.steady);
        // Whatever makes the scheduler retry a pod may also let that pod fit on a new machine.
        if self.scheduler.has_untried_pods() {
            self.due_later.add_all(store, Kind::NodeGroup);
        }
        // All pod creations and deletions are done by now, so the scheduler sees all the free
        // capacity.
        let actions = self.scheduler.run(store, now, &mut self.to_schedule);
        if !actions.is_empty() {
            apply(store, actions, now.wall);
            return true;
        } else if self.scheduler.has_untried_pods() {
            return false;
        }
        if self.to_reconcile > 0 && self.nodes.replace_one_pod(store, &mut self.scheduler, now) {
            self.to_reconcile -= 1;
            return true;
        }
        let Some((key, changed)) = self.due_later.pop() else { return false };
        self.reconcile(store, &key, changed, now);
        true
    }

    fn reconcile(&mut self, store: &mut Store, key: &Key, changed: Members, now: Now) {
        let _span = trace_span!("reconcile", object = %key, namespace = &*key.namespace).entered();
        let allowance = match key.kind {
            Kind::Pod | Kind::Node => &mut Allowance::default(),
            _ => self.allowances.entry(key.clone()).or_default(),
        };
        let (scheduler, nodes) = (&mut self.scheduler, &mut self.nodes);
        let mut context = Context { store, scheduler, nodes, now, allowance };
        let actions =
            self.controllers.get_mut(&key.kind).map(|it| it.run(key, changed, &mut context));
        let actions = actions.unwrap_or_default();
        tracing::trace!(actions = actions.len(), "reconciled");
        let wake = apply(store, actions, now.wall).map(|time| now.wake_time(time));
        store.id(key).inspect(|id| self.timers.set(id, wake));
    }
}
