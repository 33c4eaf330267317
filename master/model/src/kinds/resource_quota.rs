//! ResourceQuota: limits the total resources and objects of a namespace.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::Metadata;
use crate::problem::join;
use crate::problem::{Findings, Problem};
use crate::quantity::{CPU, DISK, MEMORY, Quantities};
use crate::resource::{
    Access, Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
};
use crate::schema::string_enums;
use crate::selector::{Operator, Requirement};
use crate::validate::{is_too_long, items};
use serde::Deserialize;

const CLASS_INFIX: &str = ".storageclass.storage.k8s.io/";

/// Limits the total resources and objects of a namespace.
#[schema(kind, keep_empty)]
pub struct ResourceQuota {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The limits.
    #[field(proto = 2)]
    pub spec: QuotaSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: QuotaStatus,
}

/// What a ResourceQuota limits.
#[schema]
pub struct QuotaSpec {
    /// The limits, by names such as `requests.cpu`, `limits.memory`, `pods` or `count/jobs.batch`.
    #[field(proto = 1)]
    pub hard: Quantities,
    /// Count only the pods that are in all of these scopes.
    #[field(proto = 2)]
    pub scopes: Vec<QuotaScope>,
    /// Further scopes, which can name priority classes.
    #[field(proto = 3)]
    pub scope_selector: Option<ScopeSelector>,
}

/// Chooses the pods that a quota counts.
#[schema(atomic)]
pub struct ScopeSelector {
    /// All of these must hold.
    #[field(proto = 1)]
    pub match_expressions: Vec<ScopeRequirement>,
}

/// A test of one scope.
#[schema]
pub struct ScopeRequirement {
    /// The scope.
    #[field(proto = 1)]
    pub scope_name: Option<QuotaScope>,
    /// `Exists`. The scope `PriorityClass` also has `In`, `NotIn` and `DoesNotExist`.
    #[field(proto = 2)]
    pub operator: Option<Operator>,
    /// The names of priority classes.
    #[field(proto = 3)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum QuotaScope {
    Terminating,
    NotTerminating,
    BestEffort,
    NotBestEffort,
    PriorityClass,
}

string_enums!(QuotaScope);

/// How much of a quota is in use.
#[schema]
pub struct QuotaStatus {
    /// The limits.
    pub hard: Quantities,
    /// The totals.
    pub used: Quantities,
}

/// What one of the names in `hard` counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Counted<'a> {
    /// The pods that have not finished.
    Pods,
    Requests(&'a str),
    Limits(&'a str),
    /// The objects of a resource such as `jobs.batch`.
    Objects(&'a str),
    LoadBalancers,
    NodePorts,
    /// The claims of one storage class.
    Claims(&'a str),
    /// The sizes of the claims of one storage class, or of all.
    Storage(Option<&'a str>),
}

impl<'a> Counted<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        Some(match (name, name.split_once(CLASS_INFIX)) {
            (_, Some((class, "requests.storage"))) => Self::Storage(Some(class)),
            (_, Some((class, "persistentvolumeclaims"))) => Self::Claims(class),
            (_, Some(_)) | ("count/events", _) => return None,
            ("pods", _) => Self::Pods,
            (CPU | MEMORY | DISK, _) => Self::Requests(name),
            ("requests.storage", _) => Self::Storage(None),
            ("services.loadbalancers", _) => Self::LoadBalancers,
            ("services.nodeports", _) => Self::NodePorts,
            (
                "configmaps"
                | "persistentvolumeclaims"
                | "replicationcontrollers"
                | "resourcequotas"
                | "secrets"
                | "services",
                _,
            ) => Self::Objects(name),
            _ => match name.split_once('.') {
                _ if let Some(resource) = name.strip_prefix("count/") => Self::Objects(resource),
                Some(("requests", resource @ (CPU | MEMORY | DISK))) => Self::Requests(resource),
                Some(("requests", device)) if device.contains('/') => Self::Requests(device),
                Some(("limits", resource @ (CPU | MEMORY | DISK))) => Self::Limits(resource),
                _ => return None,
            },
        })
    }
}

impl ScopeRequirement {
    pub fn admits_class(&self, class: &str) -> bool {
        let test =
            Requirement::new("", self.operator.unwrap_or(Operator::Exists), self.values.clone());
        test.admits(Some(class).filter(|it| !it.is_empty()))
    }
}

impl QuotaSpec {
    pub fn scope_requirements(&self) -> impl Iterator<Item = ScopeRequirement> {
        let exists = |scope: &QuotaScope| ScopeRequirement {
            scope_name: Some(*scope),
            operator: Some(Operator::Exists),
            values: Vec::new(),
        };
        self.scopes
            .iter()
            .map(exists)
            .chain(self.scope_selector.iter().flat_map(|it| it.match_expressions.clone()))
    }
}

fn usage(quota: &ResourceQuota, of_limits: bool) -> String {
    let names =
        quota.status.hard.iter().filter(|(name, _)| name.starts_with("limits.") == of_limits);
    let cells = names.filter_map(|(name, hard)| {
        Some(format!("{name}: {}/{hard}", quota.status.used.get(name)?))
    });
    Vec::from_iter(cells).join(", ")
}

impl Resource for ResourceQuota {
    const API: Api = Api { access: Access::Imposed, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> =
        Storage::Part(|it| Self { status: Default::default(), ..it.clone() });
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Request", |it, _| usage(it, false)),
        Column::new("Limit", |it, _| usage(it, true)),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        is_too_long("spec.hard", self.spec.hard.len(), findings);
        is_too_long("spec.scopes", self.spec.scopes.len(), findings);
        let has_scope = self.spec.scope_requirements().next().is_some();
        for name in self.spec.hard.keys() {
            let problem = |cause| Problem::new(join("spec.hard", name), cause);
            match Counted::parse(name) {
                None => findings.refuse(problem("is nothing that a quota can count").hint(
                    "write a name such as requests.cpu, limits.memory, pods or count/jobs.batch",
                )),
                Some(
                    Counted::Pods
                    | Counted::Requests(_)
                    | Counted::Limits(_)
                    | Counted::Objects("pods"),
                ) => {}
                Some(_) if has_scope => {
                    findings.refuse(problem("is not about pods, so the quota cannot have a scope"))
                }
                Some(_) => {}
            }
        }
        let opposites = [
            [QuotaScope::Terminating, QuotaScope::NotTerminating],
            [QuotaScope::BestEffort, QuotaScope::NotBestEffort],
        ];
        if opposites.iter().any(|pair| pair.iter().all(|scope| self.spec.scopes.contains(scope))) {
            findings.refuse(Problem::new("spec.scopes", "has two that no pod can be in together"));
        }
        let tests = self.spec.scope_selector.as_ref().map_or(&[][..], |it| &it.match_expressions);
        for (path, test) in items("spec.scopeSelector.matchExpressions", tests, findings) {
            let is_valid = match (test.scope_name, test.operator) {
                (Some(QuotaScope::PriorityClass), Some(Operator::In | Operator::NotIn)) => {
                    !test.values.is_empty()
                }
                (Some(QuotaScope::PriorityClass), Some(Operator::DoesNotExist))
                | (Some(_), Some(Operator::Exists)) => test.values.is_empty(),
                _ => false,
            };
            if !is_valid {
                findings.refuse(Problem::new(
                    path,
                    "needs a scopeName with Exists, or PriorityClass with In or NotIn and values",
                ));
            }
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        require_unchanged(self.spec.scopes == old.spec.scopes, "spec.scopes", "cannot change")
    }
}
