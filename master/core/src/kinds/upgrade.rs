//! Upgrades: brings boards to a new agent or system. Many download it at once, and a few at a time
//! install it.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::int_or_percent::IntOrPercent;
use drupe_model::kinds::node::NodeUpgrade;
use drupe_model::kinds::upgrade::{ReleaseDelta, ReleaseFile, UpgradeStatus};
use drupe_model::rollout::STAGES_ANNOTATION;
use drupe_model::{Change, Kind, Node, PodDisruptionBudget, Time, Typed, Upgrade};
use drupe_wire::upgrade::{Delta, Order, PATH, Part, Phase};
use smol_str::SmolStr;

use crate::action::Action;
use crate::admission::no_admission_rules;
use crate::budgets::broken_by_reboot;
use crate::controller::{
    Context, Controller, Members, Rechecks, Runs, Step, Sweep, Watch, WorkQueue,
};
use crate::stages::{Entry, Stages};
use crate::store::{NewEvent, Store};

/// The maximum number of boards that download at once. They share the master's uplink and disk.
const MAX_DOWNLOADS: usize = 64;
/// How long after the end of its trial a board may stay offline while it installs. A bad OS image
/// takes several boots to fail.
const RETURN_SECONDS: u32 = 900;
/// How often to look again at a board that waits for a disruption budget.
const BUDGET_RETRY_SECONDS: u32 = 10;

no_admission_rules!(Upgrade);

/// The upgrade state of a board that the selector matches. Boards that are closest to installing
/// sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BoardState {
    Fetched,
    Fetching,
    Waiting,
    Installing,
    Updated,
    Failed(String),
    Offline,
    Skipped(&'static str),
}

/// The states in which a board waits for the controller.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Queue {
    Fetched,
    Fetching,
    Waiting,
}

#[derive(Default)]
pub struct State {
    /// The Upgrade's uid, generation and stages. If they change, all nodes are checked again.
    basis: (SmolStr, u64, Option<String>),
    /// Keyed by node name.
    boards: BTreeMap<SmolStr, Board>,
    sweep: Sweep,
    status: UpgradeStatus,
    stages: Stages<Queue>,
    /// The number of boards that are installing, including those that install an earlier upgrade.
    installing: u32,
    /// The name of each board that has failed, with the cause.
    failures: BTreeSet<(String, String)>,
    rechecks: Rechecks,
}

/// How one node is counted.
struct Board {
    /// Set if the selector matches the node.
    state: Option<BoardState>,
    /// Set if the node is selected, online and not skipped.
    entry: Option<Entry<Queue>>,
    is_installing: bool,
}

impl Controller for Upgrade {
    type State = State;
    const WATCHES: &[Watch] = &[Watch::itself::<Self>(), Watch::of(Kind::Node, watch_nodes)];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(
        &self,
        state: &mut State,
        mut nodes: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        let (store, now, metadata) = (context.store, context.now.wall, &self.metadata);
        let basis = (
            metadata.uid.clone(),
            metadata.generation,
            metadata.annotations.get(STAGES_ANNOTATION).cloned(),
        );
        if state.basis != basis {
            *state = State { basis, stages: Stages::of(metadata), ..State::default() };
            state.sweep.restart();
        }
        nodes.extend(state.sweep.advance(store, context.allowance));
        nodes.extend(state.rechecks.take_due(now));
        for name in nodes {
            state.update(self, store.find("", &name), name, now);
        }
        // The counts are not whole until every node has been checked. The old ones go meanwhile,
        // because they may be those of another selector.
        if !state.sweep.is_done() {
            let uncounted = Self { status: UpgradeStatus::default(), ..self.clone() };
            return vec![Action::Update(uncounted.into())];
        }

        let mut actions = Vec::from_iter(state.rechecks.wake());
        match state.failures.first() {
            Some(_) if self.status.failed > 0 => {}
            Some((node, cause)) => {
                let event = NewEvent::warning("controller", "Halted", format!("{node}: {cause}"));
                actions.push(Action::Record(metadata.key(Self::KIND), event));
            }
            None if self.spec.paused => {}
            None => actions.extend(advance(self, state, store, now)),
        }
        actions.push(Action::Update(Self { status: state.status.clone(), ..self.clone() }.into()));
        actions
    }
}

fn watch_nodes(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let node = &change.object().metadata().name;
    store.list(Kind::Upgrade, None).for_each(|upgrade| queue.add_member(upgrade.key(), node));
}

impl State {
    fn update(&mut self, upgrade: &Upgrade, node: Option<&Node>, name: SmolStr, now: Time) {
        if let Some(old) = self.boards.remove(&name) {
            self.count(Step::Subtract, &name, &old);
        }
        let deadline = node.and_then(|node| awaited_until(node.upgrade(upgrade.part())?));
        self.rechecks.set(&name, deadline.filter(|deadline| now < *deadline));
        let Some(node) = node else { return };

        let state = board_state(upgrade, node, now);
        let entry = |is_done, queue| Some(self.stages.entry(node, is_done, queue));
        let entry = match &state {
            // An offline board does not block the upgrade, and is upgraded when it reconnects.
            None | Some(BoardState::Skipped(_) | BoardState::Offline) => None,
            Some(BoardState::Fetched) => entry(false, Some(Queue::Fetched)),
            Some(BoardState::Fetching) => entry(false, Some(Queue::Fetching)),
            Some(BoardState::Waiting) => entry(false, Some(Queue::Waiting)),
            Some(BoardState::Installing | BoardState::Failed(_)) => entry(false, None),
            Some(BoardState::Updated) => entry(true, None),
        };
        let board = Board { state, entry, is_installing: is_installing(node, upgrade.part(), now) };
        self.count(Step::Add, &name, &board);
        self.boards.insert(name, board);
    }

    fn count(&mut self, step: Step, name: &str, board: &Board) {
        step.count([(&mut self.installing, board.is_installing)]);
        if let Some(state) = &board.state {
            step.count([(state.counter(&mut self.status), true)]);
        }
        if let Some(BoardState::Failed(cause)) = &board.state {
            step.list(&mut self.failures, (name.into(), cause.clone()));
        }
        if let Some(entry) = board.entry {
            self.stages.count(step, name, entry);
        }
    }
}

impl BoardState {
    /// Returns the counter in the Upgrade's status for boards in this state.
    pub fn counter<'a>(&self, status: &'a mut UpgradeStatus) -> &'a mut u32 {
        match self {
            Self::Updated => &mut status.updated,
            Self::Failed(_) => &mut status.failed,
            Self::Offline => &mut status.offline,
            Self::Skipped(_) => &mut status.skipped,
            Self::Fetched | Self::Fetching | Self::Waiting | Self::Installing => {
                &mut status.pending
            }
        }
    }
}

/// Returns the board's state, or `None` if the upgrade's selector does not match the node.
pub fn board_state(upgrade: &Upgrade, node: &Node, now: Time) -> Option<BoardState> {
    let (part, spec) = (upgrade.part(), &upgrade.spec);
    let own = node.upgrade(part).filter(|it| it.order.id == upgrade.metadata.uid);
    Some(match own {
        _ if !spec.selector.matches(&node.metadata.labels) => return None,
        _ if is_installing(node, part, now) => BoardState::Installing,
        Some(own) if own.phase == Phase::Done => BoardState::Updated,
        Some(own) if own.phase == Phase::Failed => BoardState::Failed(own.message.clone()),
        // The upgrade may have taken this board offline, and could do the same to the next one.
        Some(own) if own.order.may_install => {
            BoardState::Failed("it has not come back from its upgrade".into())
        }
        _ if let Some(reason) = upgrade.reason_to_skip(node) => BoardState::Skipped(reason),
        _ if node.version(part) == spec.version => BoardState::Updated,
        _ if !is_online(node) => BoardState::Offline,
        Some(own) if own.phase == Phase::Fetched => BoardState::Fetched,
        Some(_) => BoardState::Fetching,
        None => BoardState::Waiting,
    })
}

/// If the board has been told to install, returns the time by which it must report back.
fn awaited_until(upgrade: &NodeUpgrade) -> Option<Time> {
    let since =
        upgrade.since.filter(|_| upgrade.order.may_install && upgrade.phase < Phase::Done)?;
    Some(since.plus(upgrade.order.trial_seconds.saturating_add(RETURN_SECONDS)))
}

fn is_online(node: &Node) -> bool {
    node.is_connected() && !node.is_ahead()
}

/// Whether the board is installing this part, for the current upgrade or for an earlier one.
fn is_installing(node: &Node, part: Part, now: Time) -> bool {
    node.upgrade(part).and_then(awaited_until).is_some_and(|end| is_online(node) || now < end)
}

/// Tells the next boards of the open stage to install, or to download.
fn advance(upgrade: &Upgrade, state: &State, store: &Store, now: Time) -> Vec<Action> {
    let (online, (stage, stage_size)) = (state.stages.all(), state.stages.open_stage());
    let limit = upgrade.spec.max_unavailable.unwrap_or(IntOrPercent::Pods(1));
    let installs = limit
        .rounded_up(online.size + state.status.offline)
        .saturating_sub(state.installing) as usize;
    let downloads = MAX_DOWNLOADS.saturating_sub(online.waiting(Queue::Fetching).len());

    // A board counts against the stage's size from when it starts to download.
    let waiting =
        [Queue::Fetched, Queue::Fetching, Queue::Waiting].map(|queue| online.waiting(queue).len());
    let started = online.size as usize - waiting.iter().sum::<usize>();
    let room = (stage_size as usize).saturating_sub(started);
    let room_left = room
        .saturating_sub(stage.waiting(Queue::Fetched).len() + stage.waiting(Queue::Fetching).len());

    let (mut chosen, mut is_held) = (Vec::new(), false);
    for name in stage.waiting(Queue::Fetched) {
        if chosen.len() >= installs.min(room) {
            break;
        } else if holding_budget(upgrade, name, &chosen, store, now).is_some() {
            is_held = true;
        } else {
            chosen.push(name.as_str());
        }
    }
    let to_install = chosen.into_iter().map(|name| (name, true));
    let to_download = stage
        .waiting(Queue::Waiting)
        .take(downloads.min(room_left))
        .map(|name| (name.as_str(), false));
    let orders = to_install.chain(to_download).filter_map(|(name, may_install)| {
        let node = store.find("", name)?;
        Some(give_order(node, order(upgrade, upgrade.file_for(node)?, node, may_install), now))
    });
    orders.chain(is_held.then(|| Action::WakeAt(now.plus(BUDGET_RETRY_SECONDS)))).collect()
}

/// Returns the budget that keeps a board from installing now. Only a new system stops its pods.
/// `chosen` are the boards that are about to be told to install.
pub fn holding_budget<'a>(
    upgrade: &Upgrade,
    node: &'a str,
    chosen: &[&str],
    store: &'a Store,
    now: Time,
) -> Option<&'a PodDisruptionBudget> {
    let is_going_down =
        |it: &Node| chosen.contains(&&*it.metadata.name) || is_installing(it, Part::Os, now);
    (upgrade.part() == Part::Os).then(|| broken_by_reboot(node, store, is_going_down))?
}

fn order(upgrade: &Upgrade, file: &ReleaseFile, node: &Node, may_install: bool) -> Order {
    // No other board knows this node's uid, so no other board can download with this ticket.
    let ticket =
        drupe_wire::sha256(format!("{}{}", upgrade.metadata.uid, node.metadata.uid).as_bytes());
    Order {
        part: upgrade.part(),
        id: upgrade.metadata.uid.to_string(),
        version: upgrade.spec.version.clone(),
        path: format!("{PATH}/{}/{}", node.metadata.name, hex::encode(&ticket[..16])),
        sha256: file.sha256.clone(),
        bytes: file.bytes,
        signature: file.signature.clone(),
        allow_downgrade: upgrade.spec.allow_downgrade,
        trial_seconds: upgrade.trial_seconds(),
        may_install,
        delta: file.delta_for(node, upgrade.part()).cloned().map(|it| {
            let ReleaseDelta { sha256, bytes, result_sha256, result_bytes, .. } = it;
            Delta { sha256, bytes, result_sha256, result_bytes }.into()
        }),
    }
}

fn give_order(node: &Node, order: Order, now: Time) -> Action {
    let mut node = node.clone();
    node.status.upgrades.retain(|upgrade| upgrade.order.part != order.part);
    node.status.upgrades.push(NodeUpgrade {
        phase: if order.may_install { Phase::Fetched } else { Phase::Fetching },
        since: Some(now),
        order,
        ..NodeUpgrade::default()
    });
    node.status.upgrades.shrink_to_fit();
    Action::Update(node.into())
}
