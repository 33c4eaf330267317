//! PodDisruptionBudget: limits how many of an application's pods may be stopped on purpose.

use drupe_macros::schema;
use serde::{Deserialize, Serialize};

use super::pod::Pod;
use crate::int_or_percent::IntOrPercent;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload};
use crate::schema::string_enums;
use crate::selector::LabelSelector;
use crate::validate::label_selector;

/// Limits how many of an application's pods a drain, an eviction or an upgrade may stop at a time.
#[schema(kind, keep_empty)]
pub struct PodDisruptionBudget {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: BudgetSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: BudgetStatus,
}

/// Which pods a budget protects, and how many of them.
#[schema]
pub struct BudgetSpec {
    /// How many of the pods must stay ready.
    #[field(proto = 1)]
    pub min_available: Option<IntOrPercent>,
    /// Selects the pods. An empty selector matches all in the namespace, and a missing one none.
    #[field(proto = 2)]
    pub selector: Option<LabelSelector>,
    /// How many of the pods may be not ready.
    #[field(proto = 3)]
    pub max_unavailable: Option<IntOrPercent>,
    /// When a pod that is not ready may be evicted. The default is `IfHealthyBudget`.
    #[field(proto = 4)]
    pub unhealthy_pod_eviction_policy: Option<UnhealthyPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum UnhealthyPolicy {
    IfHealthyBudget,
    AlwaysAllow,
}

string_enums!(UnhealthyPolicy);

/// Counts of a budget's pods.
#[schema(keep_empty)]
pub struct BudgetStatus {
    /// The latest generation that the controller has processed.
    pub observed_generation: u64,
    /// How many ready pods may be stopped now.
    pub disruptions_allowed: u32,
    /// The number of ready pods.
    pub current_healthy: u32,
    /// How many pods must stay ready.
    pub desired_healthy: u32,
    /// How many pods there should be.
    pub expected_pods: u32,
}

fn share(value: Option<IntOrPercent>) -> String {
    value.map_or("N/A".into(), |it| it.to_string())
}

impl Resource for PodDisruptionBudget {
    const API: Api = Api::NAMESPACED;
    const STORAGE: Storage<Self> =
        Storage::Part(|it| Self { status: Default::default(), ..it.clone() });
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Min Available", |it, _| share(it.spec.min_available)),
        Column::new("Max Unavailable", |it, _| share(it.spec.max_unavailable)),
        Column::new("Allowed Disruptions", |it, _| it.status.disruptions_allowed.to_string()),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        let spec = &self.spec;
        spec.selector.iter().for_each(|it| label_selector("spec.selector", it, findings));
        if spec.min_available.is_some() && spec.max_unavailable.is_some() {
            findings.refuse(Problem::new(
                "spec.maxUnavailable",
                "cannot be combined with minAvailable",
            ));
        }
        for (path, share) in [
            ("spec.minAvailable", spec.min_available),
            ("spec.maxUnavailable", spec.max_unavailable),
        ] {
            if matches!(share, Some(IntOrPercent::Percent(101..))) {
                findings.refuse(Problem::new(path, "cannot be over 100%"));
            }
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl PodDisruptionBudget {
    /// The pod must be in the budget's namespace.
    pub fn selects(&self, pod: &Pod) -> bool {
        self.spec.selector.as_ref().is_some_and(|it| it.matches(&pod.metadata.labels))
    }
}
