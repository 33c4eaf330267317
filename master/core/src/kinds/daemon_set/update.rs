//! Brings a DaemonSet's boards to its current revision, a few at a time.
//!
//! Without `maxSurge`, a pod is updated in place. Its board then has both revisions in one
//! assignment, so it can pull the new images first. It can also roll back by itself, even if
//! stopping the old revision breaks its connection.

use drupe_model::steering::{self, PAUSED_ANNOTATION, PINS_ANNOTATION, WINDOW_ANNOTATION};
use drupe_model::{DaemonSet, Key, Kind};
use smol_str::SmolStr;

use super::counts::Counts;
use super::history::History;
use super::slot::{Priority, Slot};
use super::target::Targets;
use super::trial::trial;
use crate::action::{Action, RETRY_SECONDS};
use crate::admission::complete_pod;
use crate::controller::Context;
use crate::kinds::each_board::in_place;
use crate::store::NewEvent;

/// Updates as many boards as the current stage and the update strategy allow.
pub fn roll(
    set: &DaemonSet,
    targets: &Targets,
    counts: &mut Counts,
    history: &History,
    is_gated: bool,
    context: &mut Context,
) -> Vec<Action> {
    if set.spec.update_strategy.rolling_update.is_none()
        || steering::is_true(&set.metadata.annotations, PAUSED_ANNOTATION)
    {
        return Vec::new();
    }
    // A board that has not reported yet may be in the middle of its update, or may have failed it.
    if let Some(deadline) = context.reconnect_deadline().filter(|_| counts.unreported > 0) {
        return vec![Action::WakeAt(deadline)];
    }
    let (surge, unavailable) =
        set.spec.update_strategy.margins(counts.status.desired_number_scheduled);
    // A board may wait for its lock or its window for days. Once the revision has worked somewhere,
    // that does not hold up the others.
    let limit =
        surge.max(unavailable).saturating_add(if history.is_proven() { counts.held } else { 0 });
    let retry_at = context.now.wall.plus(RETRY_SECONDS);
    let mut round = Round {
        set,
        targets,
        counts,
        history,
        context,
        actions: Vec::new(),
        postponed: Vec::new(),
    };
    let started = round.update_unstaged(limit.saturating_sub(counts.on_trial + counts.awaited));
    if !history.is_halted() && !is_gated {
        round.update_staged(
            limit.saturating_sub(counts.starting + counts.awaited + started),
            surge > 0,
        );
    }
    let Round { actions, postponed, .. } = round;
    // Retry on a timer, because this controller is not woken when another workload frees up room.
    postponed.iter().for_each(|(node, lacks_room)| counts.postpone(node, *lacks_room, retry_at));
    let event = postponed.iter().find(|(_, lacks_room)| *lacks_room).map(|(node, _)| {
        let message = format!("The new version does not fit on {node}, so the old one stays");
        Action::Record(
            set.metadata.key(Kind::DaemonSet),
            NewEvent::warning("controller", "FailedPlacement", message),
        )
    });
    event.into_iter().chain(actions).collect()
}

/// The updates of one run of the controller.
struct Round<'a, 'b> {
    set: &'a DaemonSet,
    targets: &'a Targets,
    counts: &'a Counts,
    history: &'a History<'a>,
    context: &'a mut Context<'b>,
    actions: Vec<Action>,
    /// The nodes that must wait, each with whether that is for lack of room.
    postponed: Vec<(SmolStr, bool)>,
}

impl Round<'_, '_> {
    /// Updates the boards that are pinned, or whose values have changed. Returns how many.
    fn update_unstaged(&mut self, budget: u32) -> u32 {
        let mut started = 0;
        for (priority, node) in &self.counts.unstaged {
            if started >= budget && *priority > Priority::Down
                || !self.context.allowance.take_write()
            {
                break;
            }
            started += u32::from(self.update(node, *priority, false));
        }
        started
    }

    fn update_staged(&mut self, mut budget: u32, has_surge: bool) {
        let (counts, online) = (self.counts, self.counts.stages.all());
        if counts.outdated == 0 {
            // Pods on deselected boards are removed last, once the new revision works on all the
            // remaining boards, and none of those has just been given new values.
            let is_steady = counts.awaited == 0 && self.actions.is_empty();
            if online.size > counts.failed && online.done == online.size && is_steady {
                let removals = remove_deselected(self.set, counts);
                self.actions.extend(removals.take_while(|_| self.context.allowance.take_write()));
            }
            return;
        }
        // With a pin or a window, a board must never run two versions at once.
        let may_surge = has_surge
            && [PINS_ANNOTATION, WINDOW_ANNOTATION]
                .iter()
                .all(|key| !self.set.metadata.annotations.contains_key(*key));
        for node in online.waiting(Priority::Unbound) {
            if !self.context.allowance.take_write() {
                return;
            }
            self.update(node, Priority::Unbound, false);
        }
        let (stage, stage_size) = counts.stages.open_stage();
        let mut room_in_stage = stage_size.saturating_sub(online.size - counts.outdated);
        let returning = online.waiting(Priority::Returning).map(|node| (Priority::Returning, node));
        let staged = Priority::STAGED
            .into_iter()
            .flat_map(|priority| stage.waiting(priority).map(move |node| (priority, node)));
        for (priority, node) in returning.chain(staged) {
            if priority != Priority::Returning
                && (room_in_stage == 0 || (budget == 0 && priority != Priority::Down))
                || !self.context.allowance.take_write()
            {
                break;
            }
            if self.update(node, priority, may_surge) {
                (budget, room_in_stage) =
                    (budget.saturating_sub(1), room_in_stage.saturating_sub(1));
            }
        }
    }

    /// Gives the board what it should run, and returns whether it could.
    fn update(&mut self, node: &str, priority: Priority, surges: bool) -> bool {
        let (set, store, key) =
            (self.set, self.context.store, self.set.metadata.key(Kind::DaemonSet));
        let Slot { outdated: Some(old), target: Some(target), .. } =
            Slot::new(set, self.targets, node, store)
        else {
            return false;
        };
        if priority == Priority::Unbound {
            self.actions.push(Action::delete_pod(old));
            return false;
        }
        // Values that have made one board roll back go to no other.
        if priority != Priority::Returning
            && target.shared_overrides().iter().any(|it| self.counts.is_suspect(it))
        {
            self.postponed.push((node.into(), false));
            return false;
        }
        let mut new = target.pod(node);
        new.status.rollout.trial = trial(old, set, self.history, self.context.now.wall)
            .filter(|_| priority != Priority::Returning);
        // Admission reports a failure, when it does the same.
        _ = complete_pod(store, &mut new.spec, &set.metadata.namespace);
        let updated = in_place(old, &new);
        if !self.context.scheduler.fits(&updated, old) {
            self.postponed.push((node.into(), true));
            return false;
        }
        self.actions.push(if surges {
            Action::Create(key, new.into())
        } else {
            Action::Replace(key, updated.into())
        });
        true
    }
}

/// Stops the next few pods on boards that the new revision does not select, one stage at a time.
fn remove_deselected(set: &DaemonSet, counts: &Counts) -> impl Iterator<Item = Action> {
    let boards = counts.status.desired_number_scheduled + counts.leaving_nodes;
    let (surge, unavailable) = set.spec.update_strategy.margins(boards);
    let at_once =
        surge.max(unavailable).min(counts.stages.smallest_share(boards).unwrap_or(u32::MAX));
    let open_stage = counts.leaving.first().map(|first| first.stage);
    (counts.leaving.iter())
        .take_while(move |leaving| Some(leaving.stage) == open_stage && !leaving.is_stopping)
        .take(at_once.saturating_sub(counts.stopping) as usize)
        .map(|leaving| Action::Delete(Key::new(Kind::Pod, &set.metadata.namespace, &leaving.pod)))
}
