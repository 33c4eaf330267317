//! Keeps a DaemonSet's templates and how each has fared, from which a rollout is halted or undone.

use drupe_model::apps::{self, PodTemplate, REVISION_LABEL};
use drupe_model::meta::Metadata;
use drupe_model::rollout::{
    FAILED, IMAGES_ANNOTATION, OUTCOME_ANNOTATION, Pin, Trial, WORKED, add_pins, inherits, outcome,
    pins,
};
use drupe_model::{ControllerRevision, DaemonSet, Kind, Pod, Shared, Time};
use serde::Deserialize;
use serde_json::json;

use super::daemon_set::is_available;
use super::{Action, template_hash};

pub struct History<'a> {
    set: &'a DaemonSet,
    current: ControllerRevision,
    /// The oldest first.
    earlier: Vec<&'a ControllerRevision>,
}

impl<'a> History<'a> {
    pub fn new(
        set: &'a DaemonSet,
        mut earlier: Vec<&'a ControllerRevision>,
        pods: &[&Pod],
        now: Time,
    ) -> Self {
        let hash = template_hash(&set.spec.template, 0);
        earlier.sort_by_key(|each| each.revision);
        let known =
            earlier.iter().position(|each| each.metadata.labels.get(REVISION_LABEL) == Some(&hash));
        let mut current =
            known.map_or_else(|| revision(set, &hash), |index| earlier.remove(index).clone());
        let next = earlier.last().map_or(1, |each| each.revision + 1);
        // Coming back to a version gives it another try.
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
        let own = || pods.iter().filter(|pod| pod.revision() == hash);
        add_pins(&mut current.metadata, own().flat_map(|pod| &pod.status.rollout.unpinned));
        if own().any(|pod| pod.status.rollout.fell_back) {
            current.metadata.annotations.insert(OUTCOME_ANNOTATION.into(), FAILED.into());
        } else if own().any(|pod| pod.works() && is_available(pod, set, now)) {
            current.metadata.annotations.entry(OUTCOME_ANNOTATION.into()).or_insert(WORKED.into());
        }
        Self { set, current, earlier }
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
        all.any(|it| apps::revision(it) == hash && outcome(it) == WORKED)
    }

    fn last_good(&self) -> Option<&'a ControllerRevision> {
        let good = self.earlier.iter().rfind(|each| outcome(&each.metadata) == WORKED);
        good.copied().filter(|_| outcome(&self.current.metadata) != WORKED)
    }

    /// For a board that has had no version, while the current one has not proved itself.
    pub fn trial(&self) -> Option<Trial> {
        let (good, set) = (self.last_good()?, self.set);
        Some(Trial::new(
            template(good)?.into(),
            pins(&good.metadata),
            &set.metadata,
            &set.spec.template.spec,
        ))
    }

    pub fn save(self) -> Vec<Action> {
        let limit = self.set.spec.revision_history_limit.unwrap_or(10) as usize;
        let forgotten =
            self.earlier.iter().rev().skip(limit).filter(|each| Some(**each) != self.last_good());
        let mut actions: Vec<_> = forgotten
            .map(|each| Action::Remove(each.metadata.key(Kind::ControllerRevision)))
            .collect();
        actions.push(match self.current.metadata.uid.is_empty() {
            true => Action::Create(self.set.metadata.key(Kind::DaemonSet), self.current.into()),
            false => Action::Update(self.current.into()),
        });
        actions
    }
}

fn template(revision: &ControllerRevision) -> Option<PodTemplate> {
    let mut template = PodTemplate::deserialize(&revision.data["spec"]["template"]).ok()?;
    template.metadata.labels.clone_from(&revision.metadata.labels);
    Some(template)
}

fn revision(set: &DaemonSet, hash: &str) -> ControllerRevision {
    let (mut template, mut labels) =
        (json!(set.spec.template), set.spec.template.metadata.labels.clone());
    template["$patch"] = "replace".into();
    labels.insert(REVISION_LABEL.into(), hash.into());
    let metadata = Metadata {
        generate_name: format!("{}-", set.metadata.name),
        namespace: set.metadata.namespace.clone(),
        labels,
        owner_references: vec![set.metadata.as_controller(Kind::DaemonSet)].into(),
        ..Metadata::default()
    };
    ControllerRevision { metadata, revision: 0, data: json!({ "spec": { "template": template } }) }
}
