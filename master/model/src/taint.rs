//! Taints keep pods off a node, and tolerations let them on.

use std::fmt;

use drupe_macros::schema;
use drupe_wire::names;
use serde::{Deserialize, Serialize};

use crate::node_labels::MANAGER_LABEL;
use crate::problem::{Findings, Problem, join};
use crate::schema::string_enums;
use crate::time::Time;
use crate::validate::items;

/// The key of the taint that a cordoned node implicitly has.
pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// The keys of the taints that a node implicitly has while it is not ready.
pub const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";

pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

/// Mirantis' name for the taint on manager nodes.
const MANAGER_ALIAS: &str = "com.docker.ucp.manager";

/// Keeps pods off a node unless they tolerate it.
#[schema]
pub struct Taint {
    /// The taint's name.
    #[field(proto = 1)]
    pub key: String,
    /// An optional value, which a toleration can match.
    #[field(proto = 2)]
    pub value: String,
    /// The taint's effect. `NoExecute` also evicts the pods that are already on the node.
    #[field(proto = 3)]
    pub effect: Option<Effect>,
    /// When a `NoExecute` taint was added. A toleration's seconds count from here.
    #[field(proto = 4)]
    pub time_added: Option<Time>,
}

/// Lets a pod onto nodes that have a matching taint.
#[schema(hash_order = "key operator value effect tolerationSeconds")]
#[derive(Eq, Hash)]
pub struct Toleration {
    /// The taint's key. Empty matches every key.
    #[field(proto = 1)]
    pub key: String,
    /// `Exists` matches any value. The default is `Equal`.
    #[field(proto = 2)]
    pub operator: Option<TolerationOperator>,
    /// The taint's value.
    #[field(proto = 3)]
    pub value: String,
    /// The taint's effect. Unset matches every effect.
    #[field(proto = 4)]
    pub effect: Option<Effect>,
    /// How long the pod may stay on a node with a `NoExecute` taint. If unset, it may stay
    /// indefinitely.
    #[field(proto = 5)]
    pub toleration_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TolerationOperator {
    Equal,
    Exists,
}

string_enums!(Effect, TolerationOperator);

impl Taint {
    pub fn no_schedule(key: &str) -> Self {
        Self { key: key.into(), effect: Some(Effect::NoSchedule), ..Self::default() }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key)?;
        if !self.value.is_empty() {
            write!(f, "={}", self.value)?;
        }
        self.effect.map_or(Ok(()), |effect| write!(f, ":{effect:?}"))
    }
}

impl Toleration {
    /// Returns a toleration for every taint with this key.
    pub fn of(key: &str) -> Self {
        Self { key: key.into(), operator: Some(TolerationOperator::Exists), ..Self::default() }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let key = if self.key == MANAGER_ALIAS && taint.key == MANAGER_LABEL {
            MANAGER_LABEL
        } else {
            &self.key
        };
        self.effect.is_none_or(|effect| Some(effect) == taint.effect)
            && (key.is_empty() || key == taint.key)
            && (self.operator == Some(TolerationOperator::Exists) || self.value == taint.value)
    }

    /// Whether the toleration names the manager taint explicitly. A wildcard toleration does not
    /// count.
    pub fn names_managers(&self) -> bool {
        [MANAGER_LABEL, MANAGER_ALIAS].contains(&&*self.key)
    }
}

pub(crate) fn validate_taints(taints: &[Taint], findings: &mut Findings) {
    for (i, (path, taint)) in items("spec.taints", taints, findings).into_iter().enumerate() {
        findings.name(&join(&path, "key"), &taint.key, names::label_key);
        findings.name(&join(&path, "value"), &taint.value, names::label_value);
        if taint.effect.is_none() {
            findings.refuse(
                Problem::new(join(&path, "effect"), "is required")
                    .hint("choose from NoSchedule, PreferNoSchedule, NoExecute"),
            );
        }
        if taints[..i].iter().any(|other| (&other.key, other.effect) == (&taint.key, taint.effect))
        {
            findings.refuse(Problem::new(path, "repeats the key and effect of an earlier taint"));
        }
    }
}
