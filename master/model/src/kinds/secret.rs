//! Secret: passwords and keys that pods get as variables or files.

use base64::prelude::{BASE64_STANDARD, Engine};
use drupe_macros::schema;
use drupe_wire::Labels;
use serde::Serialize;

use crate::data::validate_data;
use crate::defaulted::Defaulted;
use crate::identity::GrantRole;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem, join};
use crate::resource::{
    Access, Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
};

/// Passwords and keys that pods get as variables or files. Viewers cannot read it.
#[schema(kind)]
pub struct Secret {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The type of Secret, such as `kubernetes.io/tls`. The default is `Opaque`.
    #[field(proto = 3)]
    pub r#type: String,
    /// If true, the data cannot be changed.
    #[field(proto = 5)]
    pub immutable: Defaulted<bool>,
    /// The values, encoded in base64.
    #[field(proto = 2, base64)]
    pub data: Labels,
    /// Values in plain text. They are encoded and moved into `data` when the Secret is written.
    #[field(proto = 4)]
    pub string_data: Labels,
}

impl Resource for Secret {
    const API: Api = Api {
        access: Access::Namespaced { read: GrantRole::Deployer, write: GrantRole::Deployer },
        ..Api::NAMESPACED
    };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Type", |it, _| it.r#type.clone()),
        Column::new("Data", |it, _| it.data.len().to_string()),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[("type", |it| it.r#type.clone())];

    fn spec(&self) -> impl PartialEq + Serialize {
        (&self.r#type, &self.immutable, &self.data)
    }

    fn set_defaults(&mut self) {
        let plain = std::mem::take(&mut self.string_data).into_iter();
        self.data.extend(plain.map(|(key, value)| (key, BASE64_STANDARD.encode(value))));
        if self.r#type.is_empty() {
            self.r#type = "Opaque".into();
        }
    }

    fn validate(&self, findings: &mut Findings) {
        validate_data(("stringData", &self.string_data), ("data", &self.data), findings);
        let needed: &[&str] = match &*self.r#type {
            "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
            "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
            "kubernetes.io/tls" => &["tls.crt", "tls.key"],
            "kubernetes.io/service-account-token" => {
                return findings.refuse(
                    Problem::new("type", "is not supported by Drupe")
                        .hint("use `drupe user kubeconfig NAMESPACE/NAME`"),
                );
            }
            _ => &[],
        };
        for key in needed.iter().filter(|key| !self.data.contains_key(**key)) {
            findings.refuse(Problem::new(join("data", key), "is required for this type"));
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        let is_allowed = !*old.immutable || self.spec() == old.spec();
        require_unchanged(is_allowed, "data", "cannot change in an immutable Secret")?;
        require_unchanged(self.r#type == old.r#type, "type", "cannot change")
    }
}
