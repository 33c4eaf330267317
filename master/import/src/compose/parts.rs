//! Splits a stack into its workloads: one for all that runs on each board, and one for each service
//! that is placed apart.

use std::collections::BTreeSet;

use drupe_model::meta::Metadata;
use drupe_model::pod_spec::container::{Container, Network};
use drupe_model::pod_spec::{PodSpec, PodTemplate};
use drupe_model::rollout::{DEFAULT_TRIAL_SECONDS, TRIAL_ANNOTATION};
use drupe_model::workload::Strategy;
use drupe_model::{Kind, Labels, Object, Problem};
use serde_json::{Value, json};

use super::deploy::Apart;
use super::field::{Field, Outcome};
use super::{PART_OF_LABEL, Stack, metadata, relative, stack_networks};
use crate::file::Build;
use crate::{manifest, plain_name, workload};

/// A workload before its manifest is written.
struct Part {
    name: String,
    apart: Option<Apart>,
    /// The pod's spec, without its containers.
    spec: PodSpec,
    /// How many of the stack's containers are its own.
    containers: usize,
    warm_up_seconds: u32,
    builds: Vec<Build>,
}

impl<'a> Stack<'a> {
    /// Returns the manifests, each with its builds. The workloads come last.
    pub(super) fn manifests(
        mut self,
        services: Vec<(&'a str, Field<'a>)>,
    ) -> Outcome<Vec<(Value, Vec<Build>)>> {
        self.written = relative::written(&services);
        let (mut groups, mut together) = (Vec::new(), Vec::new());
        for (name, service) in services {
            match Apart::of(&service)? {
                Some(apart) => groups.push((
                    format!("{}-{}", self.name, plain_name(name)),
                    Some(apart),
                    vec![(name, service)],
                )),
                None => together.push((name, service)),
            }
        }
        groups.extend((!together.is_empty()).then(|| (self.name.clone(), None, together)));

        let (mut parts, mut services, mut containers) = (Vec::new(), Vec::new(), Vec::new());
        for (name, apart, members) in groups {
            (self.workload, self.members) =
                (name.clone(), members.iter().map(|(name, _)| *name).collect());
            for (name, service) in &members {
                containers.push(self.service(name, service)?);
            }
            self.devices.clear();
            let (spec, warm_up_seconds, builds) = (
                std::mem::take(&mut self.spec),
                std::mem::take(&mut self.warm_up_seconds),
                std::mem::take(&mut self.builds),
            );
            parts.push(Part {
                name,
                apart,
                spec,
                containers: members.len(),
                warm_up_seconds,
                builds,
            });
            services.extend(members);
        }
        stack_networks::assign(
            &self.root,
            &self.project,
            &services,
            &mut containers,
            self.findings,
        )?;
        if parts.iter().any(|it| it.apart.is_some()) {
            link(&parts, &mut containers)?;
        }

        let mut objects =
            Vec::from_iter(self.objects.iter().map(|it| (claim_for(it, &parts), Vec::new())));
        for part in parts {
            let own = sort_by_dependencies(containers.drain(..part.containers).collect())?;
            objects.extend(
                part.apart.is_some().then(|| (self.headless_service(&part.name), Vec::new())),
            );
            objects.push(self.workload(part, own)?);
        }
        Ok(objects)
    }

    fn part_metadata(&self, name: &str) -> Metadata {
        let mut metadata = metadata(name.into(), name);
        metadata
            .labels
            .extend((name != self.name).then(|| (PART_OF_LABEL.into(), self.name.clone())));
        metadata
    }

    fn headless_service(&self, name: &str) -> Value {
        let spec = json!({ "clusterIP": "None", "selector": { "app": name } });
        json!({ "apiVersion": "v1", "kind": "Service", "metadata": self.part_metadata(name), "spec": spec })
    }

    fn workload(
        &mut self,
        Part { name, apart, spec, warm_up_seconds, builds, .. }: Part,
        containers: Vec<Container>,
    ) -> Outcome<(Value, Vec<Build>)> {
        self.spec = PodSpec { containers: containers.into(), ..spec };
        self.spec.termination_grace_period_seconds.get_or_insert(10);
        let (mut metadata, mut template, mut strategy) =
            (self.part_metadata(&name), Metadata::default(), Strategy::default());
        if warm_up_seconds > 0 {
            metadata.annotations.insert(
                TRIAL_ANNOTATION.into(),
                warm_up_seconds.saturating_add(DEFAULT_TRIAL_SECONDS).to_string(),
            );
        }
        self.extension(
            apart.as_ref(),
            &mut metadata.annotations,
            &mut template.annotations,
            &mut strategy,
        )?;
        let (template, replicas) = (
            PodTemplate { metadata: template, spec: std::mem::take(&mut self.spec) },
            apart.as_ref().and_then(|it| it.replicas),
        );
        let mut manifest = workload(metadata, template, replicas, strategy);
        apart.iter().for_each(|it| it.add_rules(&mut manifest));
        // As in Swarm, a replica stops before its replacement starts, which may need its ports and data.
        match replicas {
            Some(1) => manifest["spec"]["strategy"] = json!({ "type": "Recreate" }),
            Some(_) => {
                manifest["spec"]["strategy"] =
                    json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } })
            }
            None => {}
        }
        Ok((manifest, builds))
    }
}

/// Returns the object's manifest. A claim that only a single replica uses is an ordinary one, so that
/// the replica always returns to its data.
fn claim_for(object: &Object, parts: &[Part]) -> Value {
    let (mut manifest, key) = (manifest(object), object.key());
    let users =
        Vec::from_iter(parts.iter().filter(|part| part.spec.claims().any(|it| *it == key.name)));
    if key.kind == Kind::PersistentVolumeClaim
        && matches!(users[..], [Part { apart: Some(Apart { replicas: Some(0 | 1), .. }), .. }])
    {
        manifest["spec"] = json!({});
    }
    manifest
}

/// Gives each container the names of the services in the other pods.
fn link(parts: &[Part], containers: &mut [Container]) -> Outcome {
    let owners =
        Vec::from_iter(parts.iter().flat_map(|part| std::iter::repeat_n(part, part.containers)));
    let mut names = Vec::new();
    for (part, container) in owners.iter().zip(&*containers) {
        let Some(compose) = &container.compose else { continue };
        if !compose.networks.is_empty() {
            let problem = Problem::new(
                "networks",
                "keep services apart or fix their addresses, which works only if no service is placed apart",
            );
            return Err(problem.hint(
                "put the services on one network, and separate the pods with a NetworkPolicy",
            ));
        }
        let target = if part.apart.is_some() {
            part.name.clone()
        } else {
            format!("{}.{}", container.name, part.name)
        };
        names.extend(
            compose.aliases.iter().map(|alias| (&part.name, alias.clone(), target.clone())),
        );
    }
    for (part, compose) in
        owners.iter().zip(containers).filter_map(|(part, it)| Some((part, it.compose.as_mut()?)))
    {
        let others = names.iter().filter(|(owner, ..)| **owner != part.name);
        compose.links =
            Labels::from_iter(others.map(|(_, alias, target)| (alias.clone(), target.clone())));
    }
    Ok(())
}

/// Sorts the containers so that each comes after its dependencies.
fn sort_by_dependencies(mut waiting: Vec<Container>) -> Outcome<Vec<Container>> {
    let (mut ordered, mut started) = (Vec::new(), BTreeSet::new());
    while !waiting.is_empty() {
        let may_start = |container: &Container| {
            container.compose.iter().all(|compose| {
                let peer = if let Network::Of(name) = &compose.network { Some(name) } else { None };
                compose.depends_on.keys().chain(peer).all(|name| started.contains(name))
            })
        };
        let Some(index) = waiting.iter().position(may_start) else {
            let names: Vec<_> = waiting.iter().map(|container| &*container.name).collect();
            return Err(Problem::new(
                "services",
                format!("depend on each other in a cycle: {}", names.join(", ")),
            ));
        };
        started.insert(waiting[index].name.clone());
        ordered.push(waiting.remove(index));
    }
    Ok(ordered)
}
