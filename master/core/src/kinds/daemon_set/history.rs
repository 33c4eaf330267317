//! A DaemonSet's ControllerRevisions, and whether each one has worked. They are used to halt a
//! rollout and to roll it back.

use drupe_model::rollout::{
    FAILED, IMAGES_ANNOTATION, OUTCOME_ANNOTATION, Pin, Trial, WORKED, add_pins, inherits, outcome,
    pins,
};
use drupe_model::{ControllerRevision, DaemonSet, Kind, Pod, Shared, Time, rollout};

use crate::action::Action;
use crate::kinds::controller_revision::{self, template};
use crate::stages::Stages;
use crate::store::Store;
use drupe_model::steering::{self, PROMOTED_ANNOTATION};

/// The numbers that a revision had before a rollout returned to it. A pin may still use them.
const FORMER_NUMBERS_ANNOTATION: &str = "drupe.io/former-numbers";
const MAX_FORMER_NUMBERS: usize = 100;
/// The index of the first waiting stage that the revision has not passed, and since when it waits there.
const GATE_ANNOTATION: &str = "drupe.io/gate";

fn numbers(revision: &ControllerRevision) -> impl Iterator<Item = u64> {
    let former = revision
        .metadata
        .annotations
        .get(FORMER_NUMBERS_ANNOTATION)
        .into_iter()
        .flat_map(|it| it.split(','));
    [revision.revision].into_iter().chain(former.filter_map(|it| it.parse().ok()))
}

pub fn numbered<'a>(
    set: &DaemonSet,
    number: u64,
    store: &'a Store,
) -> Option<&'a ControllerRevision> {
    store.controlled(&set.metadata).into_iter().find(|it| numbers(it).any(|own| own == number))
}

pub struct History<'a> {
    set: &'a DaemonSet,
    current: ControllerRevision,
    /// The other revisions, the oldest first.
    earlier: Vec<&'a ControllerRevision>,
}

impl<'a> History<'a> {
    /// Loads the set's revisions. `hash` is the hash of its current template.
    pub fn new(set: &'a DaemonSet, hash: &str, store: &'a Store) -> Self {
        let mut earlier = store.controlled::<ControllerRevision>(&set.metadata);
        earlier.sort_by_key(|each| each.revision);
        let known = earlier.iter().position(|each| rollout::revision(&each.metadata) == hash);
        let mut current = known.map_or_else(
            || controller_revision::new(&set.metadata, Kind::DaemonSet, &set.spec.template, hash),
            |index| earlier.remove(index).clone(),
        );
        let next = earlier.last().map_or(1, |each| each.revision + 1);
        // Returning to an earlier revision makes it the newest, and clears any recorded failure.
        if current.revision < next {
            if current.revision > 0 {
                let former = Vec::from_iter(
                    numbers(&current).take(MAX_FORMER_NUMBERS).map(|it| it.to_string()),
                )
                .join(",");
                current.metadata.annotations.insert(FORMER_NUMBERS_ANNOTATION.into(), former);
            }
            current.metadata.annotations.remove(GATE_ANNOTATION);
            steering::copy_author(&set.metadata.annotations, &mut current.metadata.annotations);
            current.revision = next;
            if outcome(&current.metadata) != WORKED {
                current
                    .metadata
                    .annotations
                    .retain(|key, _| ![OUTCOME_ANNOTATION, IMAGES_ANNOTATION].contains(&&**key));
                let good = earlier.iter().rfind(|each| outcome(&each.metadata) == WORKED);
                if let Some((good, was)) = good.and_then(|good| Some((good, template(good)?))) {
                    let (known, is) = (pins(&good.metadata), &set.spec.template);
                    add_pins(
                        &mut current.metadata,
                        known.iter().filter(|pin| inherits(pin, &was, is, true)),
                    );
                }
            }
        }
        Self { set, current, earlier }
    }

    pub fn is_stored(&self) -> bool {
        !self.current.metadata.uid.is_empty()
    }

    /// Records what the pod shows about the current revision: its images, and whether it works.
    pub fn learn_from(&mut self, pod: &Pod, now: Time) {
        let (metadata, rollout) = (&mut self.current.metadata, &pod.status.rollout);
        if rollout::template_hash(pod.revision()) != rollout::revision(metadata) {
            return;
        }
        if !rollout.unpinned.is_empty() {
            add_pins(metadata, rollout.unpinned.iter());
        }
        if outcome(metadata).is_empty()
            && pod.works()
            && pod.is_available(self.set.spec.min_ready_seconds, now)
        {
            metadata.annotations.insert(OUTCOME_ANNOTATION.into(), WORKED.into());
        }
    }

    /// Halts the rollout if too many boards have rolled back, and lets it go on if the limit was raised.
    pub fn judge(&mut self, failed: u32, updated: u32, boards: u32) {
        let limit = steering::max_failures(&self.set.metadata.annotations)
            .map_or(0, |it| it.rounded_down(boards));
        let (is_halted, annotations) = (self.is_halted(), &mut self.current.metadata.annotations);
        if failed > limit {
            annotations.insert(OUTCOME_ANNOTATION.into(), FAILED.into());
        } else if is_halted && failed > 0 {
            annotations.insert(OUTCOME_ANNOTATION.into(), WORKED.into());
            annotations.retain(|key, _| key != OUTCOME_ANNOTATION || updated > 0);
        }
    }

    /// Returns the name of the stage at which the rollout waits, and when that ends by itself.
    pub fn gate<P: Ord + Copy>(
        &mut self,
        stages: &Stages<P>,
        now: Time,
    ) -> Option<(String, Option<Time>)> {
        let (number, is_proven) =
            (self.current.revision, outcome(&self.current.metadata) == WORKED);
        let annotations = &mut self.current.metadata.annotations;
        // An undo must not wait.
        if is_proven && annotations.contains_key(FORMER_NUMBERS_ANNOTATION) {
            return None;
        }
        for (index, seconds) in stages.reached_waits() {
            let noted = annotations.get(GATE_ANNOTATION).map_or("0", String::as_str);
            let (first, since) = noted.split_once(' ').unwrap_or((noted, ""));
            let first = first.parse().unwrap_or(0);
            if index < first {
                continue;
            }
            let since =
                since.parse().ok().filter(|since| first == index && *since <= now).unwrap_or(now);
            let (name, end) = (format!("{number}.{index}"), seconds.map(|it| since.plus(it)));
            if self.set.metadata.annotations.get(PROMOTED_ANNOTATION) != Some(&name)
                && end.is_none_or(|end| now < end)
            {
                annotations.insert(GATE_ANNOTATION.into(), format!("{index} {since}"));
                return Some((name, end));
            }
            annotations.insert(GATE_ANNOTATION.into(), (index + 1).to_string());
        }
        None
    }

    pub fn is_proven(&self) -> bool {
        outcome(&self.current.metadata) == WORKED
    }

    pub fn is_halted(&self) -> bool {
        outcome(&self.current.metadata) == FAILED
    }

    pub fn pins(&self) -> Shared<Vec<Pin>> {
        pins(&self.current.metadata)
    }

    /// Whether the revision with this hash has been seen to work.
    pub fn has_worked(&self, hash: &str) -> bool {
        let mut all =
            self.earlier.iter().map(|each| &each.metadata).chain([&self.current.metadata]);
        all.any(|it| rollout::revision(it) == hash && outcome(it) == WORKED)
    }

    fn last_good(&self) -> Option<&'a ControllerRevision> {
        let good = self.earlier.iter().rfind(|each| outcome(&each.metadata) == WORKED);
        good.copied().filter(|_| outcome(&self.current.metadata) != WORKED)
    }

    /// Returns the trial for a board that has no pod yet, or `None` once the current revision has
    /// worked.
    pub fn trial(&self) -> Option<Trial> {
        let (good, set) = (self.last_good()?, self.set);
        Some(Trial::new(
            template(good)?.into(),
            pins(&good.metadata),
            &set.metadata,
            &set.spec.template.spec,
        ))
    }

    /// Stores the current revision, and removes the revisions beyond `revisionHistoryLimit`.
    pub fn save(self) -> Vec<Action> {
        let limit = self.set.spec.revision_history_limit.unwrap_or(10) as usize;
        let pinned = Vec::from_iter(
            steering::pins(&self.set.metadata.annotations)
                .into_iter()
                .flatten()
                .map(|(_, number)| number),
        );
        let is_needed = |each: &ControllerRevision| {
            Some(each) == self.last_good() || numbers(each).any(|it| pinned.contains(&it))
        };
        let expired = self.earlier.iter().rev().skip(limit).filter(|each| !is_needed(each));
        let mut actions: Vec<_> = expired
            .map(|each| Action::Remove(each.metadata.key(Kind::ControllerRevision)))
            .collect();
        actions.push(match self.is_stored() {
            true => Action::Update(self.current.into()),
            false => Action::Create(self.set.metadata.key(Kind::DaemonSet), self.current.into()),
        });
        actions
    }
}
