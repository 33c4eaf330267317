//! Brings boards to a new agent or system: many fetch it at once, and a few at a time install it.

use drupe_model::apps::IntOrPercent;
use drupe_model::upgrade::{NodeUpgrade, ReleaseFile, UpgradeStatus};
use drupe_model::{Kind, Node, Time, Upgrade};
use drupe_wire::upgrade::{Order, PATH, Part, Phase};

use super::Action;
use super::replica_set::count;
use super::rollout::open_stage;
use crate::store::NewEvent;

/// They share the master's uplink and disk.
const FETCHING_AT_ONCE: usize = 64;
/// Beyond its trial, how long a board may be silent in its turn. A system takes several boots to fail.
const RETURN_SECONDS: u32 = 900;

/// Where a board that matches the selector stands. Those that are next come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing<'a> {
    Fetched,
    Fetching,
    Waiting,
    Installing,
    Updated,
    Failed(&'a str),
    Offline,
    Skipped(&'static str),
}

pub struct Member<'a> {
    pub node: &'a Node,
    pub standing: Standing<'a>,
}

/// While it has its turn: the time by which it must be heard from.
fn awaited_until(upgrade: &NodeUpgrade) -> Option<Time> {
    let since =
        upgrade.since.filter(|_| upgrade.order.may_install && upgrade.phase < Phase::Done)?;
    Some(since.plus(upgrade.order.trial_seconds.saturating_add(RETURN_SECONDS)))
}

fn is_online(node: &Node) -> bool {
    node.is_connected() && !node.is_ahead()
}

/// It may be on an earlier upgrade's orders.
fn is_installing(node: &Node, part: Part, now: Time) -> bool {
    node.upgrade(part).and_then(awaited_until).is_some_and(|end| is_online(node) || now < end)
}

fn standing<'a>(upgrade: &Upgrade, node: &'a Node, now: Time) -> Standing<'a> {
    let (part, spec) = (upgrade.part(), &upgrade.spec);
    let own = node.upgrade(part).filter(|it| it.order.id == upgrade.metadata.uid);
    match own {
        _ if is_installing(node, part, now) => Standing::Installing,
        Some(own) if own.phase == Phase::Done => Standing::Updated,
        Some(own) if own.phase == Phase::Failed => Standing::Failed(&own.message),
        // The upgrade may be what silenced it, and would do the same to the next.
        Some(own) if own.order.may_install => {
            Standing::Failed("it has not come back from its upgrade")
        }
        _ if let Some(reason) = upgrade.reason_to_skip(node) => Standing::Skipped(reason),
        _ if node.version(part) == spec.version => Standing::Updated,
        _ if !is_online(node) => Standing::Offline,
        Some(own) if own.phase == Phase::Fetched => Standing::Fetched,
        Some(_) => Standing::Fetching,
        None => Standing::Waiting,
    }
}

pub fn members<'a>(upgrade: &Upgrade, nodes: &[&'a Node], now: Time) -> Vec<Member<'a>> {
    let matching = nodes.iter().filter(|node| upgrade.spec.selector.matches(&node.metadata.labels));
    matching.map(|node| Member { node, standing: standing(upgrade, node, now) }).collect()
}

pub fn status(members: &[Member]) -> UpgradeStatus {
    let mut status = UpgradeStatus::default();
    for member in members {
        *match member.standing {
            Standing::Updated => &mut status.updated,
            Standing::Failed(_) => &mut status.failed,
            Standing::Offline => &mut status.offline,
            Standing::Skipped(_) => &mut status.skipped,
            _ => &mut status.pending,
        } += 1;
    }
    status
}

/// `upgrade` is absent once it has been deleted.
pub fn decide(part: Part, upgrade: Option<&Upgrade>, nodes: &[&Node], now: Time) -> Vec<Action> {
    let is_void = |node: &Node| {
        let is_wanted = |order: &Order| {
            upgrade.is_some_and(|it| {
                it.metadata.uid == order.id && it.spec.selector.matches(&node.metadata.labels)
            })
        };
        node.upgrade(part).is_some_and(|it| it.phase < Phase::Installing && !is_wanted(&it.order))
    };
    let void = nodes.iter().filter(|node| is_void(node));
    let mut actions = Vec::from_iter(void.map(|node| with_order(node, part, None, now)));
    let Some(upgrade) = upgrade else { return actions };

    let awaited = nodes.iter().filter_map(|node| awaited_until(node.upgrade(part)?));
    actions.extend(awaited.filter(|end| now < *end).min().map(Action::WakeAt));
    let members = members(upgrade, nodes, now);
    let status = status(&members);
    let failure = members.iter().find_map(|member| match member.standing {
        Standing::Failed(cause) => Some(format!("{}: {cause}", member.node.metadata.name)),
        _ => None,
    });
    match failure {
        Some(_) if upgrade.status.failed > 0 => {}
        Some(cause) => {
            let event = NewEvent::warning("controller", "Halted", cause);
            actions.push(Action::Record(upgrade.metadata.key(Kind::Upgrade), event));
        }
        None if upgrade.spec.paused => {}
        None => {
            let busy = nodes.iter().filter(|node| is_installing(node, part, now)).count();
            actions.extend(advance(upgrade, members, busy, now));
        }
    }
    actions.push(Action::Update(Upgrade { status, ..upgrade.clone() }.into()));
    actions
}

fn advance(upgrade: &Upgrade, mut members: Vec<Member>, busy: usize, now: Time) -> Vec<Action> {
    members.retain(|member| !matches!(member.standing, Standing::Skipped(_)));
    let limit = upgrade.spec.max_unavailable.unwrap_or(IntOrPercent::Pods(1));
    let mut turns = (limit.rounded_up(count(members.len())) as usize).saturating_sub(busy);
    // A board that is offline holds nobody up, and is brought along when it is back.
    members.retain(|member| member.standing != Standing::Offline);
    let boards =
        members.iter().map(|it| (&*it.node.metadata.labels, it.standing == Standing::Updated));
    let (stage, most) = open_stage(&upgrade.metadata, &Vec::from_iter(boards));
    let tally =
        |is_it: fn(&Standing) -> bool| members.iter().filter(|it| is_it(&it.standing)).count();
    let room = (most as usize).saturating_sub(tally(|it| *it > Standing::Waiting));
    let mut fetches = FETCHING_AT_ONCE.saturating_sub(tally(|it| *it == Standing::Fetching));

    members.retain(|Member { node, standing }| {
        *standing <= Standing::Waiting
            && stage.as_ref().is_none_or(|stage| stage.matches(&node.metadata.labels))
    });
    members.sort_by_key(|member| member.standing);
    let next = members.into_iter().take(room).filter_map(|Member { node, standing }| {
        let places = match standing {
            Standing::Fetched => &mut turns,
            Standing::Waiting => &mut fetches,
            _ => return None,
        };
        *places = places.checked_sub(1)?;
        let order = order(upgrade, upgrade.file_for(node)?, node, standing == Standing::Fetched);
        Some(with_order(node, upgrade.part(), Some(order), now))
    });
    next.collect()
}

fn order(upgrade: &Upgrade, file: &ReleaseFile, node: &Node, may_install: bool) -> Order {
    // No other board knows this node's uid, so none can fetch in its name.
    let ticket =
        drupe_wire::sha256(format!("{}{}", upgrade.metadata.uid, node.metadata.uid).as_bytes());
    Order {
        part: upgrade.part(),
        id: upgrade.metadata.uid.clone(),
        version: upgrade.spec.version.clone(),
        path: format!("{PATH}/{}/{}", node.metadata.name, hex::encode(&ticket[..16])),
        sha256: file.sha256.clone(),
        bytes: file.bytes,
        signature: file.signature.clone(),
        allow_downgrade: upgrade.spec.allow_downgrade,
        trial_seconds: upgrade.trial_seconds(),
        may_install,
    }
}

fn with_order(node: &Node, part: Part, order: Option<Order>, now: Time) -> Action {
    let mut node = node.clone();
    node.status.upgrades.retain(|upgrade| upgrade.order.part != part);
    node.status.upgrades.extend(order.map(|order| NodeUpgrade {
        phase: if order.may_install { Phase::Fetched } else { Phase::Fetching },
        since: Some(now),
        order,
        ..NodeUpgrade::default()
    }));
    node.status.upgrades.shrink_to_fit();
    Action::Update(node.into())
}
