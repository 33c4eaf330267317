//! The stages of a rollout over nodes, with running counts of the online nodes in each.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::meta::Metadata;
use drupe_model::rollout::Stage;
use drupe_model::{Node, rollout};
use smol_str::SmolStr;

use crate::controller::Step;

/// A rollout's stages and their counts. `P` is the priority of a node that is waiting to be
/// updated.
pub struct Stages<P> {
    stages: Vec<(Stage, Group<P>)>,
    all: Group<P>,
}

/// The online nodes that a stage's selector matches, or all online nodes.
pub struct Group<P> {
    pub size: u32,
    pub done: u32,
    waiting: BTreeMap<P, BTreeSet<SmolStr>>,
}

/// How one online node is counted.
#[derive(Clone, Copy)]
pub struct Entry<P> {
    /// One bit for each stage whose selector matches the node.
    stages: u32,
    is_done: bool,
    /// Set while the node is waiting to be updated.
    pub priority: Option<P>,
}

impl<P> Default for Group<P> {
    fn default() -> Self {
        Self { size: 0, done: 0, waiting: BTreeMap::new() }
    }
}

impl<P> Default for Stages<P> {
    fn default() -> Self {
        Self { stages: Vec::new(), all: Group::default() }
    }
}

impl<P: Ord + Copy> Stages<P> {
    /// Reads the stages from the annotation of a workload or an upgrade.
    pub fn of(owner: &Metadata) -> Self {
        let stages = rollout::stages_with_waits(&owner.annotations).unwrap_or_default().into_iter();
        Self {
            stages: stages.map(|stage| (stage, Group::default())).collect(),
            all: Group::default(),
        }
    }

    pub fn entry(&self, node: &Node, is_done: bool, priority: Option<P>) -> Entry<P> {
        let stages = self.matching(node).fold(0, |bits, index| bits | 1 << index);
        Entry { stages, is_done, priority }
    }

    /// Returns the index of the first stage whose selector matches the node, or the number of
    /// stages if none does.
    pub fn first_stage(&self, node: &Node) -> usize {
        self.matching(node).next().unwrap_or(self.stages.len())
    }

    fn matching(&self, node: &Node) -> impl Iterator<Item = usize> {
        let matches =
            |stage: &Stage| matches!(stage, Stage::Boards(it) if it.matches(&node.metadata.labels));
        self.stages
            .iter()
            .enumerate()
            .filter(move |(_, (stage, _))| matches(stage))
            .map(|(index, _)| index)
    }

    pub fn count(&mut self, step: Step, node: &str, entry: Entry<P>) {
        let stages =
            self.stages.iter_mut().enumerate().filter(|(index, _)| entry.stages & 1 << index != 0);
        for group in stages.map(|(_, (_, group))| group).chain([&mut self.all]) {
            step.count([(&mut group.size, true), (&mut group.done, entry.is_done)]);
            if let Some(priority) = entry.priority {
                step.list(group.waiting.entry(priority).or_default(), node.into());
            }
        }
    }

    pub fn all(&self) -> &Group<P> {
        &self.all
    }

    /// Returns the nodes of the first unfinished stage, and the maximum number of nodes that may
    /// have started their update by the end of that stage.
    pub fn open_stage(&self) -> (&Group<P>, u32) {
        let open = self.stages.iter().find_map(|(stage, group)| self.if_unfinished(stage, group));
        open.unwrap_or((&self.all, u32::MAX))
    }

    fn if_unfinished<'a>(
        &'a self,
        stage: &Stage,
        group: &'a Group<P>,
    ) -> Option<(&'a Group<P>, u32)> {
        match stage {
            Stage::Share(share) => {
                let most = share.rounded_up(self.all.size);
                (self.all.done < most).then_some((&self.all, most))
            }
            // A stage with no board online has not tested the update, so it is not skipped.
            Stage::Boards(_) => {
                (group.size == 0 || group.done < group.size).then_some((group, u32::MAX))
            }
            Stage::Wait(_) => None,
        }
    }

    /// Returns the index and the seconds of each waiting stage that comes before the open stage.
    pub fn reached_waits(&self) -> impl Iterator<Item = (usize, Option<u32>)> {
        let reached = self
            .stages
            .iter()
            .take_while(|(stage, group)| self.if_unfinished(stage, group).is_none());
        reached.enumerate().filter_map(|(index, (stage, _))| {
            if let Stage::Wait(seconds) = stage { Some((index, *seconds)) } else { None }
        })
    }

    /// Returns the size of the smallest percentage stage, for a fleet of `nodes` nodes.
    pub fn smallest_share(&self, nodes: u32) -> Option<u32> {
        let sizes = self.stages.iter().filter_map(|(stage, _)| match stage {
            Stage::Share(share) => Some(share.rounded_up(nodes)),
            Stage::Boards(_) | Stage::Wait(_) => None,
        });
        sizes.min()
    }
}

impl<P: Ord> Group<P> {
    /// Returns the waiting nodes that have this priority, sorted by name.
    pub fn waiting(&self, priority: P) -> impl ExactSizeIterator<Item = &SmolStr> {
        self.waiting.get(&priority).map(BTreeSet::iter).unwrap_or_default()
    }
}
