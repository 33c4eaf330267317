//! The rules that depend only on the node, and not on the pods that it has.

use std::ops::Deref;

use drupe_model::Node;
use drupe_model::taint::{Effect, Taint};

use crate::constraints::NodeConstraints;
use crate::rules::Rejection;

impl NodeConstraints {
    /// Whether the pod could run on the node, if the node were Ready and had enough resources.
    pub fn admits(&self, node: &Node) -> bool {
        self.rejections(node, &node.spec.taints, true).next().is_none()
    }

    /// Describes how the node violates the pod's role, plane or collections, as a phrase to follow
    /// the node's name.
    pub fn violation(&self, node: &Node) -> Option<String> {
        let broken =
            self.clauses.iter().find(|clause| clause.enforced.is_some() && !clause.admits(node))?;
        Some(Rejection::Labels(broken).detail(node))
    }

    /// `taints` are the node's. They are apart because the rejections outlive an unpacked node.
    pub(crate) fn rejections<'a>(
        &'a self,
        node: impl Deref<Target = Node>,
        taints: &'a [Taint],
        is_ready: bool,
    ) -> impl Iterator<Item = Rejection<'a>> {
        // As in Kubernetes, `nodeName` bypasses cordons and `NoSchedule` taints. The exception is
        // the manager taint, for a confined pod.
        let has_no_node_name = self.named.is_none();
        let is_other = self.named.as_ref().is_some_and(|name| *name != node.metadata.name);
        let is_cordoned = has_no_node_name && self.tolerance.is_cordoned_off(&node);
        let state = [
            (is_other, Rejection::OtherNamed),
            (is_cordoned, Rejection::Cordoned),
            (!is_ready, Rejection::NotReady),
        ];
        let taints = taints.iter().filter(move |taint| {
            (has_no_node_name
                || taint.effect == Some(Effect::NoExecute)
                || self.tolerance.needs_explicit_toleration(taint))
                && self.tolerance.is_blocked_by(taint)
        });
        (state.into_iter().filter_map(|(applies, rejection)| applies.then_some(rejection)))
            .chain(taints.map(Rejection::Taint))
            .chain(
                self.clauses
                    .iter()
                    .filter(move |clause| !clause.admits(&node))
                    .map(Rejection::Labels),
            )
    }
}
