//! Nodes: what an operator's edit does to one, and when its board counts as lost.

use crate::action::RETRY_SECONDS;
use crate::network::addresses::subnet_for;
use crate::store::NewEvent;
use drupe_model::Settings;
use drupe_model::api::failure::Failure;
use drupe_model::kinds::node::PUBLIC_ADDRESS_ANNOTATION;
use drupe_model::kinds::node::{
    DOWNLOAD_RATE_ANNOTATION, KEEP_ALIVE_ANNOTATION, LOG_LEVEL_ANNOTATION, MIN_DOWNLOAD_KILOBITS,
    NodeUpgrade,
};
use drupe_model::node_labels::validate_operator_labels;
use drupe_model::taint::Effect;
use drupe_model::{Change, Findings, Kind, Node, Problem, Time, Typed, Upgrade};
use drupe_wire::assignment::LogLevel;
use drupe_wire::level::Feature;
use drupe_wire::limits::KEEP_ALIVE_SECONDS;
use drupe_wire::upgrade::Phase;

use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::store::Store;

impl Admission for Node {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        let key = self.metadata.key(Self::KIND);
        let Some(old) = old else {
            return Err(Failure::forbidden(
                &key,
                "a node appears when its board joins; see `drupe token create`",
            ));
        };
        let errors = check_edit(old, self);
        if !errors.is_empty() {
            return Err(Failure::invalid(&key, &errors));
        }
        apply_label_edits(old, self, request.warnings);
        self.follow_roles(old);
        timestamp_taints(old, self, request.now);
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, store: &Store, _: Option<u32>, _: Time) -> Deletion {
        // The board is shut out from now on, so nothing could confirm that its pods have stopped.
        Deletion::RemoveWith(
            store.pods_on(&self.metadata.name).map(|pod| pod.metadata.key(Kind::Pod)).collect(),
        )
    }
}

impl Controller for Node {
    type State = ();
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::of(Kind::Upgrade, watch_upgrades),
        Watch::of(Kind::Settings, watch_settings),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let (is_lost, time_left) = context.nodes.outages.is_lost(self, context.now.steady);
        let wake = time_left
            .map(|left| Action::WakeAt(context.now.wall.plus(left.as_secs().cast_signed())));
        let should_cancel =
            |upgrade: &NodeUpgrade| should_cancel_order(upgrade, self, context.store);

        let subnet = subnet_for(self, context.store);
        let is_changed = is_lost != self.status.is_lost
            || subnet != self.subnet()
            || self.status.upgrades.iter().any(should_cancel);
        let update = is_changed.then(|| {
            let mut node = self.clone();
            node.status.is_lost = is_lost;
            node.status.upgrades.retain(|upgrade| !should_cancel(upgrade));
            node.spec.pod_cidr = subnet.map(|subnet| subnet.to_string()).unwrap_or_default().into();
            Action::Update(node.into())
        });
        if subnet.is_none() && self.status.network.is_some() {
            let message =
                "The pod range has no subnet left for this board; widen the setting podRange";
            let event = NewEvent::warning("controller", "NoSubnet", message);
            let retry = Action::WakeAt(context.now.wall.plus(RETRY_SECONDS));
            return [Action::Record(self.metadata.key(Self::KIND), event), retry]
                .into_iter()
                .chain(update)
                .chain(wake)
                .collect();
        }
        wake.into_iter().chain(update).collect()
    }
}

fn watch_settings(change: &Change, store: &Store, queue: &mut WorkQueue) {
    if let (Some(old), Some(new)) = change.sides::<Settings>()
        && old.spec.pod_range() != new.spec.pod_range()
    {
        queue.add_all(store, Kind::Node);
    }
}

fn watch_upgrades(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let (Some(old), new) = change.sides::<Upgrade>() else { return };
    if new.is_none_or(|new| new.spec.selector != old.spec.selector) {
        queue.add_all(store, Kind::Node);
    }
}

/// Returns whether to cancel the upgrade order. It is cancelled if its Upgrade has been deleted or
/// no longer selects the node, unless the board has already started to install.
fn should_cancel_order(ordered: &NodeUpgrade, node: &Node, store: &Store) -> bool {
    let is_its_source = |upgrade: &Upgrade| {
        upgrade.metadata.uid == ordered.order.id
            && upgrade.spec.selector.matches(&node.metadata.labels)
    };
    ordered.phase < Phase::Installing && !store.all().any(is_its_source)
}

fn check_edit(old: &Node, new: &Node) -> Vec<Problem> {
    let mut findings = Findings::default();
    validate_operator_labels("metadata.labels", &new.metadata.labels, &mut findings);
    let problem =
        |key: &str, cause: &str| Problem::new(format!("metadata.annotations.{key}"), cause);
    let annotations = &new.metadata.annotations;
    if annotations.contains_key(KEEP_ALIVE_ANNOTATION) && new.keep_alive().is_none() {
        let (least, most) = KEEP_ALIVE_SECONDS.into_inner();
        findings.refuse(problem(
            KEEP_ALIVE_ANNOTATION,
            &format!("must be from {least} to {most} seconds"),
        ));
    }
    if annotations.contains_key(PUBLIC_ADDRESS_ANNOTATION) && new.public_address().is_none() {
        findings.refuse(problem(PUBLIC_ADDRESS_ANNOTATION, "must be an IP address"));
    }
    if annotations.contains_key(DOWNLOAD_RATE_ANNOTATION) && new.download_kilobits().is_none() {
        let cause =
            format!("must be a number of kilobits per second, from {MIN_DOWNLOAD_KILOBITS}");
        findings.refuse(problem(DOWNLOAD_RATE_ANNOTATION, &cause));
    }
    match new.log_level() {
        None if annotations.contains_key(LOG_LEVEL_ANNOTATION) => {
            findings.refuse(problem(LOG_LEVEL_ANNOTATION, "must be info, debug or trace"));
        }
        level @ Some(LogLevel::Debug | LogLevel::Trace)
            if level != old.log_level() && !old.supports(Feature::LogLevel) =>
        {
            let cause =
                format!("cannot be set, because the agent is too old for {}", Feature::LogLevel);
            findings.refuse(
                problem(LOG_LEVEL_ANNOTATION, &cause)
                    .hint("upgrade the agent, with `drupe upgrade agent`"),
            );
        }
        _ => {}
    }
    findings.errors
}

/// Stores each label that the user changed as an operator label, which overrides the board's own
/// value.
fn apply_label_edits(old: &Node, new: &mut Node, warnings: &mut Vec<Problem>) {
    let wanted = std::mem::take(&mut new.metadata.labels);
    let operator = &mut new.status.attributes.operator;
    operator.retain(|key, _| wanted.contains_key(key));
    let changed = wanted.iter().filter(|(key, value)| old.metadata.labels.get(*key) != Some(value));
    operator.extend(changed.map(|(key, value)| (key.clone(), value.clone())));
    new.relabel();
    for (key, value) in new.metadata.labels.iter().filter(|(key, _)| !wanted.contains_key(*key)) {
        let problem = Problem::new(
            format!("metadata.labels.{key}"),
            format!("is now {value:?}, as the board says"),
        );
        warnings.push(problem.hint("a board's own label can be overridden, but not removed"));
    }
}

/// Sets `timeAdded` on each new `NoExecute` taint. `tolerationSeconds` counts from that time.
fn timestamp_taints(old: &Node, new: &mut Node, now: Time) {
    for taint in new.spec.taints.iter_mut().filter(|taint| taint.effect == Some(Effect::NoExecute))
    {
        let before =
            old.spec.taints.iter().find(|was| (&was.key, was.effect) == (&taint.key, taint.effect));
        taint.time_added = taint.time_added.or(before.and_then(|was| was.time_added)).or(Some(now));
    }
}
