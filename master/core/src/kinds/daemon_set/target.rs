//! What each board should run: the current revision or a pinned one, with the board's own values.

use std::collections::BTreeSet;

use drupe_model::board_values::{self, Content, Value};
use drupe_model::config_versions::{self, Versions};
use drupe_model::hash::short_hash;
use drupe_model::pod_spec::PodTemplate;
use drupe_model::rollout::{self, REVISION_LABEL, Trial};
use drupe_model::selector::LabelSelector;
use drupe_model::steering::{self, OVERRIDES_ANNOTATION, WINDOW_ANNOTATION};
use drupe_model::{Change, DaemonSet, Kind, Node, Override, Pod, Secret};

use super::history::numbered;
use crate::controller::WorkQueue;
use crate::kinds::controller_revision;
use crate::kinds::each_board::{self, Selection, for_node};
use crate::store::{Store, Term};

/// As a changed member, this stands for every node.
pub const ALL_NODES: &str = "*";

/// One revision's pod before it is assigned to a node, and the nodes that should have it.
pub struct Model {
    pub pod: Pod,
    pub selection: Selection,
}

pub struct Targets {
    pub current: Model,
    pinned: Vec<(LabelSelector, Model)>,
}

pub struct Target<'a> {
    pub model: &'a Model,
    pub is_pinned: bool,
    /// The template's hash, and then that of the values if there are any.
    pub revision: String,
    values: Vec<Value<'a>>,
    secrets: Versions,
}

impl Model {
    pub fn new(set: &DaemonSet, template: &PodTemplate, hash: &str, has_planes: bool) -> Self {
        let mut pod = each_board::model(template, Kind::DaemonSet, &set.metadata);
        pod.metadata.labels.insert(REVISION_LABEL.into(), hash.into());
        let window = set.metadata.annotations.get(WINDOW_ANNOTATION);
        pod.metadata.annotations.extend(window.map(|it| (WINDOW_ANNOTATION.into(), it.clone())));
        Self { selection: Selection::new(&pod, has_planes), pod }
    }
}

/// Returns the set's Overrides that name the node or have a selector.
pub fn overrides_for<'a>(set: &DaemonSet, node: &str, store: &'a Store) -> Vec<&'a Override> {
    if store.count(Kind::Override) == 0 {
        return Vec::new();
    }
    let key = set.metadata.key(Kind::DaemonSet);
    let own =
        store.find_all(&Term::Node(node.into())).filter(|it: &&Override| it.daemon_set() == key);
    own.chain(store.find_all(&Term::Uses(key.clone())))
        .filter(|it| !it.metadata.is_deleted())
        .collect()
}

impl Targets {
    pub fn new(set: &DaemonSet, store: &Store) -> Self {
        let (template, has_planes) =
            (&set.spec.template, store.settings().enable_placement_options);
        let pins = steering::pins(&set.metadata.annotations).unwrap_or_default().into_iter();
        let pinned = pins.filter_map(|(boards, number)| {
            let revision = numbered(set, number, store)?;
            let mut model = Model::new(
                set,
                &controller_revision::template(revision)?,
                rollout::revision(&revision.metadata),
                has_planes,
            );
            model.pod.status.rollout.pins = rollout::pins(&revision.metadata);
            Some((boards, model))
        });
        Self {
            current: Model::new(set, template, &template.revision_hash(0), has_planes),
            pinned: pinned.collect(),
        }
    }

    pub fn of<'a>(&'a self, set: &DaemonSet, node: &Node, store: &'a Store) -> Target<'a> {
        let pinned = self
            .pinned
            .iter()
            .rfind(|(boards, _)| boards.matches(&node.metadata.labels))
            .map(|(_, model)| model);
        // The current revision's images may have been resolved since the pin was read.
        let model = pinned
            .filter(|it| it.pod.revision() != self.current.pod.revision())
            .unwrap_or(&self.current);
        Target::new(model, pinned.is_some(), set, node, store)
    }
}

/// Gives the board's values to a fallback that was made from a template.
pub fn with_values(mut trial: Trial, set: &DaemonSet, node: &Node, store: &Store) -> Trial {
    if !overrides_for(set, &node.metadata.name, store).is_empty() {
        let model =
            Model::new(set, &trial.fallback, rollout::revision(&trial.fallback.metadata), false);
        let Pod { metadata, spec, .. } =
            Target::new(&model, false, set, node, store).pod(&node.metadata.name);
        trial.fallback = PodTemplate { metadata, spec }.into();
    }
    trial
}

impl<'a> Target<'a> {
    fn new(
        model: &'a Model,
        is_pinned: bool,
        set: &DaemonSet,
        node: &Node,
        store: &'a Store,
    ) -> Self {
        let values = board_values::resolve(
            overrides_for(set, &node.metadata.name, store),
            node,
            &model.pod.spec,
        );
        let version = |value: &Value| {
            let Content::Secret { name, .. } = value.content else { return None };
            let secret = store.find::<Secret>(&set.metadata.namespace, name)?;
            Some(((Kind::Secret, name.to_owned()), config_versions::version(&secret.metadata)))
        };
        let (secrets, mut revision) = (
            Versions::from_iter(values.iter().filter_map(version)),
            model.pod.revision().to_owned(),
        );
        if !values.is_empty() {
            revision += &format!(".{}", short_hash(&(&values, Vec::from_iter(secrets.values()))));
        }
        Self { model, is_pinned, revision, values, secrets }
    }

    pub fn pod(&self, node: &str) -> Pod {
        let mut pod = for_node(&self.model.pod, node);
        if self.values.is_empty() {
            return pod;
        }
        self.values.iter().for_each(|value| board_values::apply(value, &mut pod));
        let versions =
            config_versions::read(&pod.metadata).into_iter().chain(self.secrets.clone()).collect();
        config_versions::write(&mut pod.metadata, &versions);
        pod.metadata.labels.insert(REVISION_LABEL.into(), self.revision.clone());
        let shared = Vec::from_iter(self.shared_overrides()).join(",");
        pod.metadata
            .annotations
            .extend((!shared.is_empty()).then(|| (OVERRIDES_ANNOTATION.into(), shared)));
        pod
    }

    /// Names the version of each Override whose values the board shares with others.
    pub fn shared_overrides(&self) -> BTreeSet<String> {
        let version = |source: &Override| {
            let secret = self.secrets.get(&(Kind::Secret, source.spec.secret_name.clone()));
            short_hash(&(config_versions::version(&source.metadata), secret))
        };
        self.values
            .iter()
            .map(|it| it.source)
            .filter(|it| it.spec.node_selector.is_some())
            .map(version)
            .collect()
    }
}

fn enqueue(changed: &Override, queue: &mut WorkQueue) {
    let node =
        if changed.spec.node_selector.is_some() { ALL_NODES } else { &changed.spec.node_name };
    queue.add_member(changed.daemon_set(), node);
}

pub fn watch_overrides(change: &Change, _: &Store, queue: &mut WorkQueue) {
    change.each().for_each(|it| enqueue(it, queue));
}

pub fn watch_secrets(change: &Change, store: &Store, queue: &mut WorkQueue) {
    store.scan_with(&Term::Uses(change.object().key())).for_each(|it| enqueue(&it, queue));
}
