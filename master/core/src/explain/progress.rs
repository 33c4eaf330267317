//! How far a rollout has come, for `drupe rollout status`.

use std::sync::Arc;

use drupe_model::api::failure::Failure;
use drupe_model::api::progress::Progress;
use drupe_model::kinds::pod::{READY, SCHEDULED, UPDATE_HELD};
use drupe_model::kinds::upgrade::UpgradeStatus;
use drupe_model::rollout::{STAGES_ANNOTATION, WORKED, outcome};
use drupe_model::steering::{self, PAUSED_ANNOTATION};
use drupe_model::{DaemonSet, Key, Kind, Node, Object, Pod, Time, Typed, Upgrade, rollout};
use drupe_scheduler::NodeConstraints;
use drupe_wire::report::UPDATE_LOCKED;
use drupe_wire::upgrade::Phase;

use crate::explain::why::pods_of;
use crate::kinds::daemon_set::history::History;
use crate::kinds::daemon_set::target::Targets;
use crate::kinds::deployment::has_template;
use crate::kinds::deployment::status::{PROGRESSING, STALLED};
use crate::kinds::each_board;
use crate::kinds::upgrade::{BoardState, board_state, holding_budget};
use crate::scheduler::Scheduler;
use crate::store::{Store, Term};

const MAX_NOTES: usize = 5;
/// Of a DaemonSet or an upgrade with more boards than this, only some are examined. The counts then
/// come from its status.
const MAX_EXAMINED: usize = 1000;
/// The time that a board is allowed for a rollback, in addition to the trial and the grace periods.
const ROLLBACK_SECONDS: u32 = 60;

/// Returns whether the pod's board has abandoned the new version, and the old version may still
/// become ready.
fn is_rolling_back(pod: &Pod, now: Time) -> bool {
    let (rollout, ready) = (&pod.status.rollout, pod.status.conditions.get(READY));
    let Some(trial) = rollout.trial.as_ref().filter(|_| rollout.fell_back) else { return false };
    let is_back = pod.ready_since().is_some() && !rollout.revision.is_empty();
    // The Ready condition last changed before the trial, and each of the two versions has a grace
    // period.
    let grace = pod.spec.termination_grace_period_seconds.unwrap_or_default();
    let seconds =
        trial.seconds.saturating_add(grace).saturating_mul(2).saturating_add(ROLLBACK_SECONDS);
    let is_late = ready
        .and_then(|it| it.last_transition_time)
        .is_none_or(|since| since.is_older_than(seconds, now));
    !is_back && !is_late && pod.failing_container().is_none()
}

/// Returns why the pod does not run `revision`, and whether that halts the rollout.
fn fault(pod: &Pod, revision: &str) -> Option<(String, bool)> {
    let rollout = &pod.status.rollout;
    if !rollout.failure.is_empty() && rollout.failed == revision {
        let state = match pod.ready_since() {
            Some(_) => "keeps the last good version",
            None if pod.is_disconnected() => "is offline, and had abandoned the new version",
            None => "has no version that is ready, and does not run the new one",
        };
        return Some((format!("{state}, because {}", rollout.failure), true));
    }
    let waiting = pod.failing_container().filter(|_| pod.revision() == revision)?;
    let halts = matches!(&*waiting.reason, "ImagePullBackOff" | "ErrImageNeverPull");
    Some((format!("has {}: {}", waiting.reason, waiting.message), halts))
}

/// Describes what the board of a pod that is not updated yet is doing.
fn step(pod: &Pod) -> &'static str {
    let rollout = &pod.status.rollout;
    match &rollout.trial {
        _ if rollout.stopping => "is stopping the old version",
        Some(trial) if rollout.revision == rollout::revision(&trial.fallback.metadata) => {
            "is pulling the new version"
        }
        _ if pod.works() => "waits until the new version has been ready for long enough",
        _ if pod.runs_own_revision() => "waits for the new version to be ready",
        _ => "is starting the new version",
    }
}

pub(crate) fn of(
    store: &Store,
    scheduler: &mut Scheduler,
    key: &Key,
    now: Time,
) -> Result<Progress, Failure> {
    let (object, mut progress) =
        (store.get(key).ok_or_else(|| Failure::not_found(key))?, Progress::default());
    if let Object::Upgrade(upgrade) = object {
        let mut progress = of_upgrade(upgrade, store, now);
        let mut fetched = store
            .scan::<Node>(None)
            .take(MAX_EXAMINED)
            .filter(|it| board_state(upgrade, it, now) == Some(BoardState::Fetched));
        progress.notes.extend(fetched.find_map(|node| {
            let budget = &holding_budget(upgrade, &node.metadata.name, &[], store, now)?.metadata;
            let (node, namespace, name) = (&node.metadata.name, &budget.namespace, &budget.name);
            Some(format!("{node} waits for the disruption budget {namespace}/{name}"))
        }));
        return Ok(progress);
    }
    if let Object::StatefulSet(set) = object {
        return Ok(crate::kinds::stateful_set::progress(set, store, now));
    }
    let (metadata, annotations) = (object.metadata(), &object.metadata().annotations);
    let pod_count = store.count_with(Kind::Pod, &Term::Owner(metadata.uid.clone()));
    let large_set = DaemonSet::of(object).filter(|_| pod_count > MAX_EXAMINED);
    let pods: Box<dyn Iterator<Item = Arc<Pod>>> = match large_set {
        Some(_) => {
            let faulty = store.scan_controlled(metadata, &Term::Exceptional).take(MAX_EXAMINED);
            let busy = store.scan_controlled(metadata, &Term::Unsettled).take(MAX_NOTES);
            let busy = busy.filter(|pod| !pod.has_fault() && pod.node().is_some());
            Box::new(faulty.chain(busy).filter(|pod| pod.is_active()))
        }
        None => Box::new(pods_of(store, object)),
    };
    // In a large fleet, a DaemonSet's counts follow a change only after several rounds.
    let is_counted = DaemonSet::of(object)
        .is_none_or(|set| set.status.observed_generation == metadata.generation);
    let (mut model, mut tolerated) = (None, 0);
    let has_worked;
    let (wanted, revision, min_ready_seconds) = match object {
        Object::DaemonSet(set) => {
            let wanted = set.status.desired_number_scheduled as usize;
            let revision =
                model.insert((set, Targets::new(set, store))).1.current.pod.revision().to_owned();
            let history = History::new(set, &revision, store);
            progress.is_halted = !set.spec.suspend && (history.is_halted() || wanted == 0);
            progress.is_paused = steering::is_true(annotations, PAUSED_ANNOTATION);
            progress.gate.clone_from(&set.status.gate);
            if !progress.gate.is_empty() {
                let until = set
                    .status
                    .gate_ends
                    .map(|time| format!("until {time}, or "))
                    .unwrap_or_default();
                progress.notes.push(format!(
                    "It waits {until}for `drupe rollout promote daemonset/{}`",
                    key.name
                ));
            }
            tolerated = steering::max_failures(annotations)
                .map_or(0, |it| it.rounded_down(set.status.desired_number_scheduled))
                as usize;
            has_worked = set.spec.suspend || (wanted > 0 && history.has_worked(&revision));
            if set.spec.suspend {
                progress.notes.push(format!(
                    "It is stopped; `drupe rollout start daemonset/{}` starts it",
                    key.name
                ));
            } else if wanted == 0 && is_counted {
                let kept = if pod_count == 0 { "" } else { ", so the old version stays" };
                progress
                    .notes
                    .push(format!("No board matches{kept}; `drupe why {}` says why", key.name));
            }
            // A board that is online gets its pod at once.
            progress.offline = wanted.saturating_sub(set.status.current_number_scheduled as usize);
            (wanted, revision, set.spec.min_ready_seconds)
        }
        Object::Deployment(it) => {
            let condition = it.status.conditions.get(PROGRESSING);
            progress.is_halted =
                it.spec.paused || condition.is_some_and(|condition| condition.reason == STALLED);
            progress.notes.extend(
                condition
                    .filter(|_| progress.is_halted)
                    .map(|condition| condition.message.to_string()),
            );
            progress.is_paused = it.spec.paused;
            let mut sets = store.controlled(&it.metadata).into_iter();
            let new = sets.find(|set| has_template(set, it)).map(|set| &set.metadata);
            has_worked =
                it.spec.replicas == Some(0) || new.is_some_and(|set| outcome(set) == WORKED);
            (
                it.spec.replicas.unwrap_or_default() as usize,
                new.map_or("", rollout::revision).into(),
                it.spec.min_ready_seconds,
            )
        }
        _ => {
            return Err(Failure::new(
                400,
                format!("{key} has no rollout; name a Deployment, a DaemonSet or an upgrade"),
            ));
        }
    };

    let has_planes = store.settings().enable_placement_options;
    let (mut old_pods, mut rolling_back, mut has_no_room) = (0, 0, false);
    let (mut halting, mut pinned) = (0, 0);
    for pod in pods {
        let pod = &*pod;
        let node = pod.node().unwrap_or(&pod.metadata.name);
        let board = pod.target_node().and_then(|name| store.peek::<Node>("", name));
        let board = board.as_deref();
        let target =
            model.as_ref().zip(board).map(|((set, targets), board)| targets.of(set, board, store));
        let revision = target.as_ref().map_or(&revision, |it| &it.revision);
        let (is_new, board) = (pod.revision() == revision, board.filter(|_| pod.node().is_some()));
        let update = target
            .as_ref()
            .filter(|_| !is_new && board.is_some())
            .map(|it| (&it.model.pod, it.pod(node)));
        pinned += usize::from(target.as_ref().is_some_and(|it| it.is_pinned));
        let is_offline = board.is_some_and(|board| !board.is_ready());
        if !is_offline && is_new && is_rolling_back(pod, now) {
            rolling_back += 1;
            let cause = &pod.status.rollout.failure;
            progress
                .notes
                .push(format!("{node} is rolling back to the last good version, because {cause}"));
        } else if let Some((cause, halts)) = fault(pod, revision) {
            (progress.failed, halting) = (progress.failed + 1, halting + usize::from(halts));
            progress.notes.push(format!("{node} {cause}"));
        } else if is_offline {
            progress.offline += 1;
        } else if !is_new
            && update.as_ref().zip(board).is_some_and(|((it, _), board)| {
                !NodeConstraints::new(&it.metadata, &it.spec, has_planes).selects(board)
            })
        {
            old_pods += 1;
            if wanted > 0 {
                progress.notes.push(format!(
                    "{node} is no longer selected, and its pod will be removed later in the rollout"
                ));
            }
        } else if !is_new
            && update
                .as_ref()
                .is_some_and(|(_, new)| !scheduler.fits(&each_board::in_place(pod, new), pod))
        {
            (progress.failed, has_no_room) = (progress.failed + 1, true);
            progress.notes.push(format!(
                "{node} keeps its version, because the new one does not fit; `drupe why` says more"
            ));
        } else if let Some(hold) = pod.status.conditions.get(UPDATE_HELD) {
            old_pods += usize::from(!is_new);
            progress.notes.extend(
                hold.last_transition_time
                    .map(|since| format!("{node} waits for {}, since {since}", hold.message)),
            );
        } else if !is_new {
            old_pods += 1;
        } else if pod.works()
            && pod.ready_since().is_some_and(|since| since.is_older_than(min_ready_seconds, now))
        {
            progress.updated += 1;
        } else if pod.node().is_some() {
            progress.notes.push(format!("{node} {}", step(pod)));
        } else {
            progress.notes.extend(
                pod.status
                    .conditions
                    .get(SCHEDULED)
                    .map(|it| format!("{node} has no board: {}", it.message)),
            );
        }
    }
    if let Some(DaemonSet { status, .. }) = large_set {
        progress.updated = if is_counted { status.updated_number_available as usize } else { 0 };
        progress.offline = status.number_offline as usize;
        progress.failed += status.number_without_room as usize;
        has_no_room |= status.number_without_room > 0;
        // Only the examined pods are known to be on pinned boards.
        (old_pods, pinned) = (status.number_misscheduled as usize, 0);
    }
    progress.pending = wanted.saturating_sub(progress.updated + progress.failed + progress.offline);
    let is_known_to_work = has_worked || progress.updated > 0;
    if !is_known_to_work && progress.offline > 0 && progress.pending == 0 {
        progress
            .notes
            .push("No board that is online runs it, so it has not been seen to work".into());
    }
    progress.notes.extend((pinned > 0).then(|| format!("Pinned boards: {pinned}")));
    let intolerable =
        if progress.failed == halting && halting <= tolerated { 0 } else { progress.failed };
    progress.is_halted |= halting > tolerated || progress.is_paused;
    progress.is_done = is_counted
        && is_known_to_work
        && progress.pending + intolerable + old_pods + rolling_back == 0;
    progress.is_halted = is_counted
        && !progress.is_done
        && rolling_back == 0
        && (progress.is_halted || progress.pending + old_pods == 0 && has_no_room);
    end_notes(&mut progress, annotations.get(STAGES_ANNOTATION).filter(|_| old_pods > 0));
    Ok(progress)
}

fn end_notes(progress: &mut Progress, stages: Option<&String>) {
    progress.notes.truncate(MAX_NOTES);
    progress.notes.extend(stages.filter(|_| progress.notes.is_empty()).map(|stages| {
        format!("It follows the stages {stages}, and each needs a board that is online")
    }));
}

fn of_upgrade(upgrade: &Upgrade, store: &Store, now: Time) -> Progress {
    let with_state = |node: Arc<Node>| Some((board_state(upgrade, &node, now)?, node));
    let is_large = store.count(Kind::Node) > MAX_EXAMINED;
    let nodes: Box<dyn Iterator<Item = _>> = match is_large {
        true => Box::new(store.scan_with(&Term::Upgrading)),
        false => Box::new(store.scan(None)),
    };
    let members = nodes.take(MAX_EXAMINED).filter_map(with_state);
    let mut members = Vec::from_iter(members.map(|(state, node)| (node, state)));
    let mut status = UpgradeStatus::default();
    members.iter().for_each(|(_, state)| *state.counter(&mut status) += 1);
    if is_large {
        status = upgrade.status.clone();
        // The controller may not have counted the boards yet.
        status.pending += u32::from(
            status == UpgradeStatus::default()
                && store.scan(None).any(|it| with_state(it).is_some()),
        );
    }
    let UpgradeStatus { updated, pending, failed, offline, .. } = status;
    // Failures are the most important notes, and then the boards that are installing.
    members.sort_by_cached_key(|(_, state)| {
        (!matches!(state, BoardState::Failed(_)), *state != BoardState::Installing, state.clone())
    });
    let note = |(node, state): &(Arc<Node>, BoardState)| {
        let (name, own) = (&node.metadata.name, node.upgrade(upgrade.part()));
        Some(match state {
            BoardState::Failed(cause) => format!("{name} has failed: {cause}"),
            BoardState::Skipped(cause) => format!("{name} is left out, because {cause}"),
            BoardState::Fetching if !own?.message.is_empty() => format!("{name} {}", own?.message),
            BoardState::Fetching => format!("{name} has fetched {}%", own?.percent),
            BoardState::Installing if !node.is_connected() => format!("{name} is restarting"),
            BoardState::Installing
                if let Some(lock) = node
                    .status
                    .conditions
                    .get(UPDATE_LOCKED)
                    .filter(|_| node.status.conditions.is_true(UPDATE_LOCKED)) =>
            {
                format!("{name}: {}", lock.message)
            }
            BoardState::Installing if own?.phase == Phase::Trial => format!("{name} is on trial"),
            BoardState::Installing => format!("{name} is installing"),
            _ => return None,
        })
    };
    let is_done = pending + failed == 0;
    let mut progress = Progress {
        updated: updated as usize,
        pending: pending as usize,
        failed: failed as usize,
        offline: offline as usize,
        is_done,
        is_halted: !is_done && (failed > 0 || upgrade.spec.paused),
        is_paused: upgrade.spec.paused,
        gate: String::new(),
        notes: members.iter().filter_map(note).take(MAX_NOTES).collect(),
    };
    end_notes(
        &mut progress,
        upgrade.metadata.annotations.get(STAGES_ANNOTATION).filter(|_| pending > 0),
    );
    progress
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_halts_only_the_rollout_of_the_revision_that_failed() {
        let mut pod = Pod::default();
        pod.status.rollout.failure = "app:2 cannot be pulled".into();
        pod.status.rollout.failed = "second".into();
        assert!(fault(&pod, "second").is_some_and(|(_, halts)| halts));
        for other_revision in ["first", "third"] {
            assert_eq!(fault(&pod, other_revision), None);
        }
    }
}
