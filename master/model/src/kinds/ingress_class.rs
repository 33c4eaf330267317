//! IngressClass: names a proxy that serves Ingresses.

use drupe_macros::schema;
use serde::Serialize;
use serde_json::Value;

use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};

/// The controller of the class that `drupe ingress enable` creates. The master itself writes the
/// routes for that class's proxy.
pub const TRAEFIK_CONTROLLER: &str = "drupe.io/traefik";
/// The name of that class, of the proxy's DaemonSet, and of the Secret that holds its routes.
pub const TRAEFIK: &str = "traefik";
/// The name of the proxy's ACME certificate resolver.
pub const ACME_RESOLVER: &str = "acme";
/// It is `true` on that class if its proxy can get certificates by ACME.
pub const ACME_ANNOTATION: &str = "drupe.io/acme";
/// It is `true` on the class that serves the Ingresses that name none.
pub const DEFAULT_ANNOTATION: &str = "ingressclass.kubernetes.io/is-default-class";

/// Names a proxy that serves Ingresses.
#[schema(kind)]
pub struct IngressClass {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// Which proxy it is.
    #[field(proto = 2)]
    pub spec: IngressClassSpec,
}

/// Which proxy an IngressClass stands for.
#[schema]
pub struct IngressClassSpec {
    /// The name of the proxy's controller, such as `traefik.io/ingress-controller`.
    #[field(proto = 1)]
    pub controller: String,

    #[field(proto = 2, unsupported = Refuse)]
    parameters: Value,
}

impl Resource for IngressClass {
    const API: Api = Api::cluster(Access::Public);
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] =
        &[Column::NAME, Column::new("Controller", |it, _| it.spec.controller.clone()), Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        if self.spec.controller.is_empty() {
            findings.refuse(Problem::new("spec.controller", "is required"));
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
