//! ConfigMap: settings that pods get as variables or files.

use drupe_macros::schema;
use drupe_wire::Labels;
use serde::Serialize;

use crate::data::validate_data;
use crate::defaulted::Defaulted;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem, join};
use crate::resource::{
    Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
};

/// Settings that pods get as variables or files.
#[schema(kind)]
pub struct ConfigMap {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// If true, the data cannot be changed.
    #[field(proto = 4)]
    pub immutable: Defaulted<bool>,
    /// Text values, by key.
    #[field(proto = 2)]
    pub data: Labels,
    /// Binary values, encoded in base64.
    #[field(proto = 3, base64)]
    pub binary_data: Labels,
}

impl Resource for ConfigMap {
    const API: Api = Api::NAMESPACED;
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Data", |it, _| (it.data.len() + it.binary_data.len()).to_string()),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        (&self.immutable, &self.data, &self.binary_data)
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        validate_data(("data", &self.data), ("binaryData", &self.binary_data), findings);
        for key in self.binary_data.keys().filter(|key| self.data.contains_key(*key)) {
            findings.refuse(Problem::new(join("binaryData", key), "is also a key of data"));
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        let is_allowed = !*old.immutable || self.spec() == old.spec();
        require_unchanged(is_allowed, "data", "cannot change in an immutable ConfigMap")
    }
}
