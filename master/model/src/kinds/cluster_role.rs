//! ClusterRole: a list of things that may be done, in whichever namespaces it is bound.

use drupe_macros::schema;
use serde::Serialize;

use crate::Shared;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::rbac::{PolicyRule, validate_rules};
use crate::resource::{Access, Api, Column, Names, Resource, SelectableField, Storage, Workload};
use crate::selector::LabelSelector;
use crate::validate::{items, label_selector};

/// The label of the roles that the master itself defines.
pub const BUILT_IN_LABEL: &str = "drupe.io/built-in";

/// A list of things that may be done, in whichever namespaces it is bound.
#[schema(kind)]
pub struct ClusterRole {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// What the role allows.
    #[field(proto = 2)]
    pub rules: Shared<Vec<PolicyRule>>,
    /// If set, the master writes `rules`, by joining those of other ClusterRoles.
    #[field(proto = 3)]
    pub aggregation_rule: Option<AggregationRule>,
}

/// Chooses the ClusterRoles whose rules another one has.
#[schema]
pub struct AggregationRule {
    /// A ClusterRole must match one of these.
    #[field(proto = 1)]
    pub cluster_role_selectors: Vec<LabelSelector>,
}

impl Resource for ClusterRole {
    const API: Api = Api { names: Names::Rbac, ..Api::cluster(Access::ClusterAdmins) };
    const STORAGE: Storage<Self> = Storage::OnlyIf(|it| !it.is_built_in());
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[Column::NAME, Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        (&self.rules, &self.aggregation_rule)
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        validate_rules(&self.rules, false, findings);
        let selectors =
            self.aggregation_rule.as_ref().map_or(&[][..], |it| &it.cluster_role_selectors);
        for (path, selector) in items("aggregationRule.clusterRoleSelectors", selectors, findings) {
            label_selector(&path, selector, findings);
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl ClusterRole {
    pub fn is_built_in(&self) -> bool {
        self.metadata.labels.contains_key(BUILT_IN_LABEL)
    }
}
