//! How far a rollout has come, for `drupe rollout status`.

use std::collections::BTreeSet;

use drupe_model::apps;
use drupe_model::pod::SCHEDULED;
use drupe_model::rollout::STAGES_ANNOTATION;
use drupe_model::upgrade::UpgradeStatus;
use drupe_model::{Key, Node, Object, Pod, Time, Upgrade};
use drupe_wire::upgrade::Phase;
use serde::{Deserialize, Serialize};

use crate::controllers::deployment::{PROGRESSING, STALLED, has_template};
use crate::controllers::history::History;
use crate::controllers::upgrade::{Member, Standing, members, status};
use crate::controllers::{Controllers, daemon_set, daemon_update};
use crate::failure::Failure;
use crate::inquiry::why::pods_of;
use crate::store::Store;

const MAX_NOTES: usize = 5;

/// It counts boards, or a Deployment's replicas.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub updated: usize,
    pub pending: usize,
    pub failed: usize,
    pub offline: usize,
    /// Only boards that are offline are left.
    pub is_done: bool,
    /// It goes no further as it is.
    pub is_halted: bool,
    pub is_paused: bool,
    /// What has failed, or what is waited for.
    pub notes: Vec<String>,
}

/// What keeps the pod from running `revision`, and whether that halts the rollout.
fn fault(pod: &Pod, revision: &str) -> Option<(String, bool)> {
    let (status, rollout, is_new) = (&pod.status, &pod.status.rollout, pod.revision() == revision);
    if !rollout.failure.is_empty() && rollout.failed == revision {
        return Some((format!("keeps the last good version, because {}", rollout.failure), true));
    }
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let mut waiting =
        containers.filter_map(|container| container.state.waiting.as_ref()).filter(|_| is_new);
    let waiting = waiting.find(|it| it.reason.contains("Err") || it.reason.ends_with("BackOff"))?;
    let halts = matches!(&*waiting.reason, "ImagePullBackOff" | "ErrImageNeverPull");
    Some((format!("has {}: {}", waiting.reason, waiting.message), halts))
}

pub(crate) fn of(
    store: &Store,
    controllers: &mut Controllers,
    key: &Key,
    now: Time,
) -> Result<Progress, Failure> {
    let (object, mut progress) =
        (store.get(key).ok_or_else(|| Failure::not_found(key))?, Progress::default());
    if let Object::Upgrade(upgrade) = object {
        return Ok(of_upgrade(upgrade, &Vec::from_iter(store.all()), now));
    }
    let (pods, annotations) = (pods_of(store, object, 2), &object.metadata().annotations);
    let mut model = None;
    let (wanted, revision, min_ready_seconds) = match object {
        Object::DaemonSet(set) => {
            let wanted = set.status.desired_number_scheduled as usize;
            progress.is_halted =
                History::new(set, store.controlled(&set.metadata), &pods).is_halted();
            if wanted == 0 {
                progress.notes.push(format!("No board matches; `drupe why {}` says why", key.name));
            }
            // A board that is online gets its pod at once.
            let pods = store.dependents(&set.metadata).filter_map(drupe_model::Typed::of);
            progress.offline =
                wanted.saturating_sub(pods.map(daemon_set::target).collect::<BTreeSet<_>>().len());
            (
                wanted,
                model.insert(daemon_set::model(set)).revision().to_owned(),
                set.spec.min_ready_seconds,
            )
        }
        Object::Deployment(it) => {
            let condition = it.status.conditions.get(PROGRESSING);
            progress.is_halted =
                it.spec.paused || condition.is_some_and(|condition| condition.reason == STALLED);
            progress.notes.extend(
                condition.filter(|_| progress.is_halted).map(|condition| condition.message.clone()),
            );
            progress.is_paused = it.spec.paused;
            let mut sets = store.controlled(&it.metadata).into_iter();
            let new = sets.find(|set| has_template(set, it)).map(|set| &set.metadata);
            (
                it.spec.replicas.unwrap_or_default() as usize,
                new.map_or("", apps::revision).into(),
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

    let (mut old_pods, mut has_misfit) = (0, false);
    for pod in pods {
        let (is_new, node) = (pod.revision() == revision, pod.node().unwrap_or(&pod.metadata.name));
        if store.find::<Node>("", node).is_some_and(|node| !node.is_ready()) {
            progress.offline += 1;
        } else if let Some((cause, halts)) = fault(pod, &revision) {
            (progress.failed, progress.is_halted) =
                (progress.failed + 1, progress.is_halted || halts);
            progress.notes.push(format!("{node} {cause}"));
        } else if !is_new
            && model.as_ref().is_some_and(|model| {
                !controllers
                    .scheduler
                    .fits(&daemon_update::in_place(pod, &daemon_set::for_node(model, node)), pod)
            })
        {
            (progress.failed, has_misfit) = (progress.failed + 1, true);
            progress.notes.push(format!(
                "{node} keeps its version, because the new one does not fit; `drupe why` says more"
            ));
        } else if !is_new {
            old_pods += 1;
        } else if pod.works()
            && pod.ready_since().is_some_and(|since| since.is_older_than(min_ready_seconds, now))
        {
            progress.updated += 1;
        } else if !pod.runs_own_revision() {
            progress.notes.push(format!("{node} is pulling the new version"));
        } else if pod.node().is_none() {
            progress.notes.extend(
                pod.status
                    .conditions
                    .get(SCHEDULED)
                    .map(|it| format!("{node} has no board: {}", it.message)),
            );
        }
    }
    progress.pending = wanted.saturating_sub(progress.updated + progress.failed + progress.offline);
    progress.is_done = progress.pending + progress.failed + old_pods == 0;
    progress.is_halted =
        !progress.is_done && (progress.is_halted || progress.pending + old_pods == 0 && has_misfit);
    progress.end_notes(annotations.get(STAGES_ANNOTATION).filter(|_| old_pods > 0));
    Ok(progress)
}

impl Progress {
    fn end_notes(&mut self, stages: Option<&String>) {
        self.notes.truncate(MAX_NOTES);
        self.notes.extend(stages.filter(|_| self.notes.is_empty()).map(|stages| {
            format!("It goes by the stages {stages}, and each needs a board that is online")
        }));
    }
}

fn of_upgrade(upgrade: &Upgrade, nodes: &[&Node], now: Time) -> Progress {
    let mut members = members(upgrade, nodes, now);
    let UpgradeStatus { updated, pending, failed, offline, .. } = status(&members);
    members.sort_by_key(|it| {
        (
            !matches!(it.standing, Standing::Failed(_)),
            it.standing != Standing::Installing,
            it.standing,
        )
    });
    let note = |Member { node, standing }: &Member| {
        let (name, own) = (&node.metadata.name, node.upgrade(upgrade.part()));
        Some(match standing {
            Standing::Failed(cause) => format!("{name} has failed: {cause}"),
            Standing::Skipped(cause) => format!("{name} is left out, because {cause}"),
            Standing::Fetching if !own?.message.is_empty() => format!("{name} {}", own?.message),
            Standing::Fetching => format!("{name} has fetched {}%", own?.percent),
            Standing::Installing if !node.is_connected() => format!("{name} is restarting"),
            Standing::Installing if own?.phase == Phase::Trial => format!("{name} is on trial"),
            Standing::Installing => format!("{name} is installing"),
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
        notes: members.iter().filter_map(note).take(MAX_NOTES).collect(),
    };
    progress.end_notes(upgrade.metadata.annotations.get(STAGES_ANNOTATION).filter(|_| pending > 0));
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
        for undone_or_mended in ["first", "third"] {
            assert_eq!(fault(&pod, undone_or_mended), None);
        }
    }
}
