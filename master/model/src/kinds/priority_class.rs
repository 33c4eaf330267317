//! PriorityClass: names a priority that pods can have.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::Metadata;
use crate::pod_spec::PreemptionPolicy;
use crate::problem::{Findings, Problem};
use crate::resource::{
    Access, Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
    variant_name,
};

/// The classes that every cluster has, with their values.
pub const BUILT_IN: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
const MAX_VALUE: i32 = 1_000_000_000;

/// Names a priority. A pod that fits nowhere may preempt pods of a lower priority.
#[schema(kind, keep_empty)]
pub struct PriorityClass {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The priority, at most 1000000000. A pod without a class has 0.
    #[field(proto = 2)]
    pub value: i32,
    /// Whether pods that name no class get this one.
    #[field(proto = 3)]
    pub global_default: bool,
    /// When to use the class.
    #[field(proto = 4)]
    pub description: String,
    /// With `Never`, its pods go first in the queue, but preempt no pod.
    #[field(proto = 5)]
    pub preemption_policy: Option<PreemptionPolicy>,
}

impl Resource for PriorityClass {
    const API: Api = Api::cluster(Access::Public);
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Value", |it, _| it.value.to_string()),
        Column::new("Global-Default", |it, _| it.global_default.to_string()),
        Column::new("PreemptionPolicy", |it, _| variant_name(it.preemption_policy)),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        (self.value, self.global_default, &self.description, self.preemption_policy)
    }

    fn set_defaults(&mut self) {
        self.preemption_policy.get_or_insert_default();
    }

    fn validate(&self, findings: &mut Findings) {
        if self.metadata.name.starts_with("system-") {
            if !BUILT_IN.contains(&(&self.metadata.name, self.value)) {
                findings.refuse(Problem::new(
                    "metadata.name",
                    "starts with system-, which is reserved",
                ));
            }
        } else if self.value > MAX_VALUE {
            findings.refuse(Problem::new("value", format!("may be at most {MAX_VALUE}")));
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        require_unchanged(self.value == old.value, "value", "cannot change")?;
        require_unchanged(
            self.preemption_policy == old.preemption_policy,
            "preemptionPolicy",
            "cannot change",
        )
    }
}
