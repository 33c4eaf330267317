//! Brings a DaemonSet's boards to its current version, a few at a time.
//!
//! Without `maxSurge`, a pod is updated in place. Its board then has both versions in one
//! assignment, so it can pull first and go back, even if stopping the old one cuts its link.

use std::sync::Arc;

use drupe_model::apps::{self, PodTemplate};
use drupe_model::meta::Metadata;
use drupe_model::pod::{Phase, PodSpec};
use drupe_model::rollout::{self, PodRollout, Stage, Trial};
use drupe_model::{DaemonSet, Kind, Node, Pod, Time};

use super::daemon_set::{Layout, Post, Surroundings, for_node, is_available};
use super::history::History;
use super::replica_set::count;
use super::rollout::open_stage;
use super::{Action, LOOK_AGAIN};
use crate::store::NewEvent;

/// Beyond its trial, how long a board that vanished in its update holds the others back.
const RETURN_SECONDS: u32 = 120;

pub fn decide(
    set: &DaemonSet,
    model: &Pod,
    Layout { posts, leaving, .. }: &Layout,
    around: Surroundings,
    now: Time,
) -> Vec<Action> {
    let (key, is_up) = (set.metadata.key(Kind::DaemonSet), |pod: &Pod| is_available(pod, set, now));
    let is_done = |post: &Post| post.current.is_some_and(|pod| pod.works() && is_up(pod));
    // A board that is offline holds nobody up, and is brought along when it is back.
    let (online, offline): (Vec<_>, Vec<_>) = posts.iter().partition(|post| post.node.is_ready());
    let awaited: Vec<_> =
        offline.iter().filter_map(|post| awaited_until(post.current?, now)).collect();
    let mut actions = Vec::from_iter(awaited.iter().min().copied().map(Action::WakeAt));
    let replaced = online.iter().filter_map(|post| post.outdated.filter(|_| is_done(post)));
    actions.extend(replaced.map(|old| Action::Delete(old.metadata.key(Kind::Pod))));
    if set.spec.update_strategy.rolling_update.is_none() || around.history.is_halted() {
        return actions;
    }

    // A board that has not reported yet may be in the middle of its update, or have failed it.
    let is_unheard = |post: &Post| {
        let mut pods = post.current.iter().chain(&post.outdated);
        !post.node.status.is_lost && pods.any(|pod| pod.status.phase == Some(Phase::Unknown))
    };
    if let Some(deadline) = around.reconnect_deadline.filter(|_| posts.iter().any(is_unheard)) {
        actions.push(Action::WakeAt(deadline));
        return actions;
    }

    let mut queue: Vec<_> = online
        .iter()
        .filter(|post| post.current.is_none())
        .filter_map(|post| Some((post.node, post.outdated?)))
        .collect();
    if queue.is_empty() {
        // Boards are left last, once the new version works on all that stay.
        if !online.is_empty() && awaited.is_empty() && online.iter().all(|post| is_done(post)) {
            actions.extend(leave(set, leaving, count(posts.len() + leaving.len())));
        }
        return actions;
    }
    let started = online.len() - queue.len();
    let boards: Vec<_> =
        online.iter().map(|post| (&*post.node.metadata.labels, is_done(post))).collect();
    let busy = started - boards.iter().filter(|(_, is_done)| *is_done).count() + awaited.len();
    let (surge, unavailable) = set.spec.update_strategy.margins(count(posts.len()));
    let (stage, most) = open_stage(&set.metadata, &boards);
    let mut budget = surge.max(unavailable).saturating_sub(count(busy));
    let mut room = most.saturating_sub(count(started));
    // The boards that are in trouble go first, so that a mend is tried where the fault was.
    queue.sort_by_cached_key(|(_, old)| (is_up(old), old.works()));
    let mut misfit = None;
    for (node, old) in queue {
        let trial = trial(old, set, around.history, now);
        // Its board runs this version already, or is on its way back to it.
        let is_return = trial
            .as_ref()
            .is_some_and(|it| apps::revision(&it.fallback.metadata) == model.revision());
        let is_in_stage =
            room > 0 && stage.as_ref().is_none_or(|it| it.matches(&node.metadata.labels));
        // A pod that is known to be down takes nothing more away.
        let is_down = old.ready_since().is_none() && !old.is_unknown();
        let has_turn = is_return || (is_in_stage && (budget > 0 || is_down));
        if old.node().is_none() {
            actions.push(Action::Delete(old.metadata.key(Kind::Pod)));
        } else if has_turn {
            let mut new = for_node(model, &node.metadata.name);
            new.status.rollout.trial = trial.filter(|_| !is_return);
            let updated = in_place(old, &new);
            if !(around.fits)(&updated, old) {
                misfit.get_or_insert(&node.metadata.name);
                continue;
            }
            (budget, room) = (budget.saturating_sub(1), room.saturating_sub(1));
            actions.push(if surge > 0 {
                Action::Create(key.clone(), new.into())
            } else {
                Action::Update(updated.into())
            });
        }
    }
    if let Some(node) = misfit {
        let message = format!("The new version does not fit on {node}, so the old one stays");
        let event = NewEvent::warning("controller", "FailedPlacement", message);
        // Another workload may make room, which this one does not hear of.
        actions.extend([Action::Record(key, event), Action::WakeAt(now.plus(LOOK_AGAIN))]);
    }
    actions
}

/// Stops the next few pods on boards that the new version does not select, one stage at a time.
fn leave(set: &DaemonSet, leaving: &[(&Node, &Pod)], boards: u32) -> Vec<Action> {
    let stages = rollout::stages(&set.metadata.annotations).unwrap_or_default();
    let stage_of = |node: &Node| {
        let has_it =
            |stage: &Stage| matches!(stage, Stage::Boards(it) if it.matches(&node.metadata.labels));
        stages.iter().position(has_it).unwrap_or(stages.len())
    };
    let online = || leaving.iter().filter(|(node, _)| node.is_ready());
    let open = online().map(|(node, _)| stage_of(node)).min();
    let shares = stages.iter().filter_map(|stage| match stage {
        Stage::Share(share) => Some(share.rounded_up(boards)),
        Stage::Boards(_) => None,
    });
    let (surge, unavailable) = set.spec.update_strategy.margins(boards);
    let stopping = online().filter(|(_, pod)| !pod.is_active()).count();
    let budget = (shares.fold(surge.max(unavailable), u32::min) as usize).saturating_sub(stopping);
    let due = online().filter(|(node, pod)| pod.is_active() && Some(stage_of(node)) == open);
    due.take(budget).map(|(_, pod)| Action::Delete(pod.metadata.key(Kind::Pod))).collect()
}

/// For a pod whose board has gone silent. The update itself may be what cut its link.
fn awaited_until(pod: &Pod, now: Time) -> Option<Time> {
    let rollout = &pod.status.rollout;
    let trial = rollout.trial.as_ref().filter(|_| !rollout.has_worked)?;
    let seconds = trial.seconds.saturating_add(RETURN_SECONDS);
    trial.since.filter(|since| !since.is_older_than(seconds, now)).map(|since| since.plus(seconds))
}

/// With the version that last worked on the old pod's board, if one has.
fn trial(old: &Pod, set: &DaemonSet, history: &History, now: Time) -> Option<Trial> {
    let own = || {
        let metadata = Metadata {
            labels: old.metadata.labels.clone(),
            annotations: old.metadata.annotations.clone(),
            ..Metadata::default()
        };
        (
            Arc::new(PodTemplate { metadata, spec: old.spec.clone() }),
            old.status.rollout.pins.clone(),
        )
    };
    let earlier =
        old.status.rollout.trial.as_ref().map(|it| (it.fallback.clone(), it.pins.clone()));
    // The master forgets at a restart that a pod has worked, and remembers that its revision has.
    let has_worked = old.status.rollout.has_worked || history.has_worked(old.revision());
    let (fallback, pins) =
        if old.works() { own() } else { earlier.or_else(|| has_worked.then(own))? };
    Some(Trial {
        since: Some(now),
        ..Trial::new(fallback, pins, &set.metadata, &set.spec.template.spec)
    })
}

pub fn in_place(old: &Pod, new: &Pod) -> Pod {
    let mut pod = old.clone();
    pod.metadata.labels.clone_from(&new.metadata.labels);
    pod.metadata.annotations.clone_from(&new.metadata.annotations);
    pod.spec = PodSpec { node_name: old.spec.node_name.clone(), ..new.spec.clone() };
    let revision = old.status.rollout.revision.clone();
    pod.status.rollout = PodRollout { revision, ..new.status.rollout.clone() };
    pod
}
