//! A DaemonSet's ControllerRevisions, and whether each one has worked. They are used to halt a
//! rollout and to roll it back.

use drupe_model::rollout::{
    FAILED, IMAGES_ANNOTATION, OUTCOME_ANNOTATION, Pin, Trial, WORKED, add_pins, inherits, outcome,
    pins,
};
use drupe_model::{ControllerRevision, DaemonSet, Kind, Pod, Shared, Time, rollout};

use crate::action::Action;
use crate::kinds::controller_revision::{self, template};
use crate::store::Store;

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
        if pod.revision() != rollout::revision(metadata) {
            return;
        }
        if !rollout.unpinned.is_empty() {
            add_pins(metadata, rollout.unpinned.iter());
        }
        if rollout.fell_back {
            metadata.annotations.insert(OUTCOME_ANNOTATION.into(), FAILED.into());
        } else if outcome(metadata).is_empty()
            && pod.works()
            && pod.is_available(self.set.spec.min_ready_seconds, now)
        {
            metadata.annotations.insert(OUTCOME_ANNOTATION.into(), WORKED.into());
        }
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
        let expired =
            self.earlier.iter().rev().skip(limit).filter(|each| Some(**each) != self.last_good());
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
