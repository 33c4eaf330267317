//! Fills in what Kubernetes fills in, so that clients and controllers find every field set.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::apps::{IntOrPercent, Strategy, StrategyType};
use crate::pod::{Phase, PodSpec, Pull};
use crate::probe::{Port, Probe, Scheme};
use crate::rollout::{IMAGES_ANNOTATION, OUTCOME_ANNOTATION};
use crate::service::ServiceType;
use crate::{Deployment, Object};

pub fn fill(object: &mut Object) {
    if let Some((_, spec)) = object.template_mut() {
        template(spec);
    }
    match object {
        Object::Pod(pod) => {
            let pod = Arc::make_mut(pod);
            pod.status.phase.get_or_insert(Phase::Pending);
            pod_only(&mut pod.spec);
        }
        Object::ReplicaSet(set) => _ = Arc::make_mut(set).spec.replicas.get_or_insert(1),
        Object::Deployment(deployment) => {
            let Deployment { metadata, spec, .. } = Arc::make_mut(deployment);
            // `kubectl rollout undo` copies these from a ReplicaSet.
            metadata
                .annotations
                .retain(|key, _| ![OUTCOME_ANNOTATION, IMAGES_ANNOTATION].contains(&&**key));
            spec.replicas.get_or_insert(1);
            spec.revision_history_limit.get_or_insert(10);
            spec.progress_deadline_seconds.get_or_insert(600);
            strategy(&mut spec.strategy, IntOrPercent::Percent(25), IntOrPercent::Percent(25));
        }
        Object::DaemonSet(set) => {
            strategy(
                &mut Arc::make_mut(set).spec.update_strategy,
                IntOrPercent::Pods(0),
                IntOrPercent::Pods(1),
            );
        }
        Object::Namespace(namespace) => Arc::make_mut(namespace).status.phase = "Active".into(),
        Object::Service(service) => {
            let spec = &mut Arc::make_mut(service).spec;
            spec.r#type.get_or_insert(ServiceType::ClusterIP);
            for port in &mut spec.ports {
                port.protocol.get_or_insert_default();
                port.target_port.get_or_insert(Port::Number(port.port));
            }
        }
        Object::Secret(secret) => {
            let secret = Arc::make_mut(secret);
            let plain = std::mem::take(&mut secret.string_data).into_iter();
            secret.data.extend(plain.map(|(key, value)| (key, BASE64_STANDARD.encode(value))));
            if secret.r#type.is_empty() {
                secret.r#type = "Opaque".into();
            }
        }
        _ => {}
    }
}

fn strategy(strategy: &mut Strategy, surge: IntOrPercent, unavailable: IntOrPercent) {
    if *strategy.r#type.get_or_insert(StrategyType::RollingUpdate) == StrategyType::RollingUpdate {
        let rolling = strategy.rolling_update.get_or_insert_default();
        rolling.max_surge.get_or_insert(surge);
        rolling.max_unavailable.get_or_insert(unavailable);
    }
}

fn probe(probe: &mut Probe) {
    let numbers = [
        (&mut probe.timeout_seconds, 1),
        (&mut probe.period_seconds, 10),
        (&mut probe.success_threshold, 1),
        (&mut probe.failure_threshold, 3),
    ];
    for (number, default) in numbers.into_iter().filter(|(number, _)| **number == 0) {
        *number = default;
    }
    if let Some(http) = &mut probe.http_get {
        http.scheme.get_or_insert(Scheme::Http);
        if http.path.is_empty() {
            http.path = "/".into();
        }
    }
}

fn template(spec: &mut PodSpec) {
    spec.restart_policy.get_or_insert_default();
    spec.termination_grace_period_seconds.get_or_insert(30);
    for container in spec.all_containers_mut() {
        [
            &mut container.startup_probe,
            &mut container.readiness_probe,
            &mut container.liveness_probe,
        ]
        .into_iter()
        .flatten()
        .for_each(|each| probe(each));
        let name = container.image.rsplit('/').next().unwrap_or_default();
        let moving = !name.contains(':') || name.ends_with(":latest");
        container.image_pull_policy.get_or_insert(if moving {
            Pull::Always
        } else {
            Pull::IfNotPresent
        });
        for port in &mut container.ports {
            port.protocol.get_or_insert_default();
        }
    }
}

/// Kept out of templates, where they would go stale when the field they follow is edited.
pub fn pod_only(spec: &mut PodSpec) {
    let host_network = spec.host_network;
    for container in spec.all_containers_mut() {
        let resources = &mut container.resources;
        for (name, limit) in &resources.limits {
            resources.requests.entry(name.clone()).or_insert_with(|| limit.clone());
        }
        for port in container.ports.iter_mut().filter(|port| host_network && port.host_port == 0) {
            port.host_port = port.container_port;
        }
    }
}
