//! LimitRange: default resources for a namespace's containers, and bounds on what each may ask for.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::Metadata;
use crate::pod_spec::PodSpec;
use crate::pod_spec::container::ResourceRequirements;
use crate::problem::join;
use crate::problem::{Findings, Problem};
use crate::quantity::{Quantities, Quantity};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};
use crate::schema::string_enums;
use crate::validate::items;
use serde::Deserialize;

/// Default resources for a namespace's containers, and bounds on what each may ask for.
#[schema(kind, keep_empty)]
pub struct LimitRange {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The defaults and the bounds.
    #[field(proto = 2)]
    pub spec: LimitRangeSpec,
}

/// The rules of a LimitRange.
#[schema]
pub struct LimitRangeSpec {
    /// One rule for each type of object.
    #[field(proto = 1)]
    pub limits: Vec<LimitRule>,
}

/// The defaults and the bounds for one type of object.
#[schema]
pub struct LimitRule {
    /// What the rule applies to.
    #[field(proto = 1)]
    pub r#type: Option<LimitType>,
    /// The highest limits.
    #[field(proto = 2)]
    pub max: Quantities,
    /// The lowest requests.
    #[field(proto = 3)]
    pub min: Quantities,
    /// The limits of a container that sets none. The default is `max`.
    #[field(proto = 4)]
    pub default: Quantities,
    /// The requests of a container that sets none. The default is `default`, and then `min`.
    #[field(proto = 5)]
    pub default_request: Quantities,
    /// How many times its request a limit may be.
    #[field(proto = 6)]
    pub max_limit_request_ratio: Quantities,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LimitType {
    Container,
    Pod,
    PersistentVolumeClaim,
}

string_enums!(LimitType);

fn fill(amounts: &mut Quantities, defaults: &Quantities) {
    for (name, amount) in defaults {
        amounts.entry(name.clone()).or_insert_with(|| amount.clone());
    }
}

impl Resource for LimitRange {
    const API: Api = Api { access: Access::Imposed, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[Column::NAME, Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        for rule in self.spec.limits.iter_mut().filter(|it| it.r#type == Some(LimitType::Container))
        {
            fill(&mut rule.default, &rule.max);
            fill(&mut rule.default_request, &rule.default);
            fill(&mut rule.default_request, &rule.min);
        }
    }

    fn validate(&self, findings: &mut Findings) {
        let rules = &self.spec.limits;
        for (i, (path, rule)) in items("spec.limits", rules, findings).into_iter().enumerate() {
            let mut refuse = |field: &str, cause: String| {
                findings.refuse(Problem::new(join(&path, field), cause))
            };
            if rule.r#type.is_none() || rules[..i].iter().any(|other| other.r#type == rule.r#type) {
                refuse("type", "is required, and must differ from that of every other rule".into());
            }
            if rule.r#type != Some(LimitType::Container)
                && rule.default.len() + rule.default_request.len() > 0
            {
                refuse("type", "must be Container in a rule that has defaults".into());
            }
            let rising = [
                ("min", &rule.min),
                ("defaultRequest", &rule.default_request),
                ("default", &rule.default),
                ("max", &rule.max),
            ];
            for (at, (field, amounts)) in rising.iter().enumerate() {
                for (name, amount) in *amounts {
                    let is_lower = |other: &Quantities| {
                        other.get(name).is_some_and(|it| it.millis() < amount.millis())
                    };
                    if let Some((other, _)) =
                        rising[at + 1..].iter().find(|(_, other)| is_lower(other))
                    {
                        refuse(&join(field, name), format!("is over its {other}"));
                    }
                }
            }
            for (name, _) in
                rule.max_limit_request_ratio.iter().filter(|(_, ratio)| ratio.millis() < 1000)
            {
                refuse(&join("maxLimitRequestRatio", name), "must be at least 1".into());
            }
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl LimitRange {
    pub fn rule(&self, wanted: LimitType) -> Option<&LimitRule> {
        self.spec.limits.iter().find(|rule| rule.r#type == Some(wanted))
    }

    pub fn set_pod_defaults(&self, spec: &mut PodSpec) {
        let Some(rule) = self.rule(LimitType::Container) else { return };
        for container in spec.init_containers.iter_mut().chain(spec.containers.iter_mut()) {
            fill(&mut container.resources.limits, &rule.default);
            fill(&mut container.resources.requests, &rule.default_request);
        }
    }

    /// Describes the first bound that the pod passes.
    pub fn check_pod(&self, spec: &PodSpec) -> Result<(), String> {
        for container in spec.init_containers.iter().chain(&spec.containers) {
            let outcome =
                self.rule(LimitType::Container).map_or(Ok(()), |it| it.check(&container.resources));
            outcome.map_err(|cause| format!("the container {} {cause}", container.name))?;
        }
        let Some(rule) = self.rule(LimitType::Pod) else { return Ok(()) };
        let [requests, limits] = [spec.requests(), spec.limits()].map(|totals| {
            totals
                .into_iter()
                .map(|(name, millis)| (name.into(), Quantity::of(name, millis)))
                .collect()
        });
        let mut whole = ResourceRequirements { requests, limits };
        // One container without a limit leaves the whole pod without one.
        whole.limits.retain(|name, _| {
            spec.containers.iter().all(|it| it.resources.limits.contains_key(name))
        });
        rule.check(&whole).map_err(|cause| format!("the pod {cause}"))
    }
}

impl LimitRule {
    /// Describes the first bound that the resources pass, as a phrase to follow their owner's name.
    pub fn check(
        &self,
        ResourceRequirements { requests, limits }: &ResourceRequirements,
    ) -> Result<(), String> {
        // A claim has only requests.
        let (highest, word) = if self.r#type == Some(LimitType::PersistentVolumeClaim) {
            (requests, "request")
        } else {
            (limits, "limit")
        };
        let millis = |amounts: &Quantities, name: &str| amounts.get(name).map(Quantity::millis);
        if let Some((name, least)) =
            self.min.iter().find(|(name, least)| millis(requests, name) < Some(least.millis()))
        {
            return Err(format!("must request at least {least} of {name}"));
        }
        if let Some((name, most)) = self
            .max
            .iter()
            .find(|(name, most)| millis(highest, name).is_none_or(|it| it > most.millis()))
        {
            return Err(format!("must have a {word} of at most {most} of {name}"));
        }
        if let Some((name, request)) = requests
            .iter()
            .find(|(name, it)| millis(limits, name).is_some_and(|limit| limit < it.millis()))
        {
            return Err(format!("requests {request} of {name}, which is over the default limit"));
        }
        for (name, ratio) in &self.max_limit_request_ratio {
            let [request, limit] =
                [requests, limits].map(|it| u128::from(millis(it, name).unwrap_or(0)));
            if limit == 0 || limit * 1000 > request * u128::from(ratio.millis()) {
                return Err(format!(
                    "must have a limit of {name} that is at most {ratio} times its request"
                ));
            }
        }
        Ok(())
    }
}
