//! Brings a DaemonSet's boards to its current revision, a few at a time.
//!
//! Without `maxSurge`, a pod is updated in place. Its board then has both revisions in one
//! assignment, so it can pull the new images first. It can also roll back by itself, even if
//! stopping the old revision breaks its connection.

use drupe_model::{DaemonSet, Key, Kind};

use super::pods::trial;
use crate::action::{Action, RETRY_SECONDS};
use crate::admission::complete_pod;
use crate::controller::Context;
use crate::kinds::daemon_set::counts::Counts;
use crate::kinds::daemon_set::history::History;
use crate::kinds::daemon_set::slot::{Priority, Rules};
use crate::kinds::each_board::{for_node, in_place};
use crate::store::NewEvent;

/// Updates as many boards as the current stage and the update strategy allow.
pub fn roll(
    set: &DaemonSet,
    rules: &Rules,
    counts: &mut Counts,
    history: &History,
    context: &mut Context,
) -> Vec<Action> {
    if set.spec.update_strategy.rolling_update.is_none() || history.is_halted() {
        return Vec::new();
    }
    // A board that has not reported yet may be in the middle of its update, or may have failed it.
    if let Some(deadline) = context.reconnect_deadline().filter(|_| counts.unreported > 0) {
        return vec![Action::WakeAt(deadline)];
    }
    let online = counts.stages.all();
    if counts.outdated == 0 {
        // Pods on deselected boards are removed last, once the new revision works on all the
        // remaining boards.
        let works_everywhere = online.size > 0 && online.done == online.size && counts.awaited == 0;
        return if works_everywhere { remove_deselected(set, counts) } else { Vec::new() };
    }

    let (key, store, now) = (set.metadata.key(Kind::DaemonSet), context.store, context.now.wall);
    let outdated_pod = |node: &str| rules.slot(set, node, store).outdated;
    let unbound = online.waiting(Priority::Unbound).filter_map(|node| outdated_pod(node));
    let mut actions = Vec::from_iter(unbound.map(Action::delete_pod));

    let (surge, unavailable) =
        set.spec.update_strategy.margins(counts.status.desired_number_scheduled);
    let (stage, stage_size) = counts.stages.open_stage();
    let started = online.size - counts.outdated;
    let mut budget = surge.max(unavailable).saturating_sub(started - online.done + counts.awaited);
    let mut room_in_stage = stage_size.saturating_sub(started);
    let returning = online.waiting(Priority::Returning).map(|node| (Priority::Returning, node));
    let staged = Priority::STAGED
        .into_iter()
        .flat_map(|priority| stage.waiting(priority).map(move |node| (priority, node)));
    let mut nodes_without_room = Vec::new();
    for (priority, node) in returning.chain(staged) {
        let is_returning = priority == Priority::Returning;
        if !is_returning && (room_in_stage == 0 || (budget == 0 && priority != Priority::Down)) {
            break;
        }
        let Some(old) = outdated_pod(node) else { continue };
        let mut new = for_node(&rules.model, node);
        new.status.rollout.trial = trial(old, set, history, now).filter(|_| !is_returning);
        // Admission reports a failure, when it does the same.
        _ = complete_pod(store, &mut new.spec, &set.metadata.namespace);
        let updated = in_place(old, &new);
        if !context.scheduler.fits(&updated, old) {
            nodes_without_room.push(node.clone());
            continue;
        }
        (budget, room_in_stage) = (budget.saturating_sub(1), room_in_stage.saturating_sub(1));
        actions.push(if surge > 0 {
            Action::Create(key.clone(), new.into())
        } else {
            Action::Replace(key.clone(), updated.into())
        });
    }

    // Retry on a timer, because this controller is not woken when another workload frees up room.
    nodes_without_room.iter().for_each(|node| counts.postpone(node, now.plus(RETRY_SECONDS)));
    let event = nodes_without_room.first().map(|node| {
        let message = format!("The new version does not fit on {node}, so the old one stays");
        Action::Record(key, NewEvent::warning("controller", "FailedPlacement", message))
    });
    event.into_iter().chain(actions).collect()
}

/// Stops the next few pods on boards that the new revision does not select, one stage at a time.
fn remove_deselected(set: &DaemonSet, counts: &Counts) -> Vec<Action> {
    let boards = counts.status.desired_number_scheduled + counts.leaving_nodes;
    let (surge, unavailable) = set.spec.update_strategy.margins(boards);
    let at_once =
        surge.max(unavailable).min(counts.stages.smallest_share(boards).unwrap_or(u32::MAX));
    let open_stage = counts.leaving.first().map(|first| first.stage);
    (counts.leaving.iter())
        .take_while(|leaving| Some(leaving.stage) == open_stage && !leaving.is_stopping)
        .take(at_once.saturating_sub(counts.stopping) as usize)
        .map(|leaving| Action::Delete(Key::new(Kind::Pod, &set.metadata.namespace, &leaving.pod)))
        .collect()
}
