//! Kubernetes' fields that Drupe does not act on. `docs/getting-started/kubernetes.md` lists the same.
//!
//! A field that is neither in the model nor here is a mistake, and is refused as one.

use serde_json::Value;

pub(crate) enum Treatment {
    /// It asks for nothing that Drupe does not do anyway.
    Drop,
    /// The workload runs the same without it.
    Warn,
    /// Running without it would place the pod more widely, isolate it less, or break it.
    Refuse,
}

use Treatment::{Drop, Refuse, Warn};

use crate::foreign::MARATHON_FIELDS;

/// The model's type, what to do, and the fields. In `field=value`, the value is Kubernetes'
/// default, which files exported from it are full of. That value is dropped without a word.
const FIELDS: &[(&str, Treatment, &str)] = &[
    ("Metadata", Drop, "managedFields selfLink"),
    ("Metadata", Refuse, "finalizers"),
    ("NamespaceSpec", Drop, "finalizers"),
    ("NodeSpec", Warn, "podCIDR podCIDRs providerID"),
    (
        "PodSpec",
        Warn,
        "dnsPolicy=ClusterFirst serviceAccountName=default serviceAccount=default subdomain \
         automountServiceAccountToken=false enableServiceLinks=false priority=0 priorityClassName \
         preemptionPolicy=PreemptLowerPriority os",
    ),
    (
        "PodSpec",
        Refuse,
        "schedulerName=default-scheduler schedulingGates ephemeralContainers hostUsers=true \
         shareProcessNamespace=false dnsConfig hostnameOverride setHostnameAsFQDN=false \
         activeDeadlineSeconds runtimeClassName readinessGates overhead resources resourceClaims",
    ),
    (
        "Container",
        Warn,
        "terminationMessagePath=/dev/termination-log terminationMessagePolicy=File resizePolicy",
    ),
    ("Container", Drop, "stdinOnce"),
    ("Container", Refuse, "lifecycle volumeDevices restartPolicyRules"),
    ("SecurityContext", Refuse, "procMount=Default seLinuxOptions appArmorProfile windowsOptions"),
    ("PodSecurityContext", Warn, "supplementalGroupsPolicy=Merge seLinuxChangePolicy"),
    ("PodSecurityContext", Refuse, "seLinuxOptions appArmorProfile windowsOptions"),
    ("Profile", Refuse, "localhostProfile"),
    ("Probe", Refuse, "grpc terminationGracePeriodSeconds"),
    ("HttpGet", Refuse, "host"),
    ("TcpSocket", Refuse, "host"),
    (
        "ServiceSpec",
        Drop,
        "clusterIPs ipFamilies ipFamilyPolicy externalTrafficPolicy internalTrafficPolicy",
    ),
    (
        "ServiceSpec",
        Warn,
        "clusterIP sessionAffinity=None sessionAffinityConfig loadBalancerIP loadBalancerClass \
         allocateLoadBalancerNodePorts=true healthCheckNodePort trafficDistribution",
    ),
    (
        "ServiceSpec",
        Refuse,
        "externalName externalIPs loadBalancerSourceRanges publishNotReadyAddresses=false",
    ),
    ("IngressBackend", Refuse, "resource"),
    ("IngressClassSpec", Refuse, "parameters"),
    (
        "ClaimSpec",
        Refuse,
        "volumeMode=Filesystem selector dataSource dataSourceRef volumeAttributesClassName",
    ),
    ("ServiceAccount", Warn, "secrets automountServiceAccountToken=false"),
    ("ServiceAccount", Refuse, "imagePullSecrets"),
    ("FieldReference", Drop, "apiVersion"),
    ("EnvSource", Refuse, "fileKeyRef"),
    ("ResourceRequirements", Refuse, "claims"),
    ("VolumeMount", Refuse, "subPathExpr recursiveReadOnly=Disabled"),
    ("Volume", Refuse, "projected downwardAPI ephemeral image nfs csi iscsi"),
];

/// Kubernetes' kinds that Drupe lacks, and what to do without them.
const KINDS: &[(&str, &str)] = &[
    (
        "Role RoleBinding ClusterRole ClusterRoleBinding",
        "remove it; if the pod needs the API, use `drupe grant`",
    ),
    ("StatefulSet", "use a Deployment with a PersistentVolumeClaim, or a DaemonSet"),
    (
        "Job CronJob",
        "use a Pod with restartPolicy: OnFailure, or a container that sleeps between runs",
    ),
    (
        "PersistentVolume StorageClass",
        "remove it; a PersistentVolumeClaim makes its own volume on the board",
    ),
    (
        "CustomResourceDefinition APIService",
        "Drupe's API cannot be extended, and has metrics.k8s.io built in",
    ),
    ("NetworkPolicy", "Drupe does not keep the pods of a board apart"),
    (
        "HorizontalPodAutoscaler PodDisruptionBudget PriorityClass ResourceQuota LimitRange",
        "remove it, if the workload can do without",
    ),
];

pub(crate) fn instead_of(kind: &str) -> Option<&'static str> {
    KINDS.iter().find(|(kinds, _)| kinds.split(' ').any(|each| each == kind)).map(|(_, hint)| *hint)
}

pub(crate) fn treatment(record: &str, field: &str, value: &Value) -> Option<&'static Treatment> {
    let (treatment, default) =
        FIELDS.iter().chain(MARATHON_FIELDS).filter(|row| row.0 == record).find_map(|row| {
            row.2.split(' ').find_map(|entry| {
                let (name, default) = entry.split_once('=').unwrap_or((entry, ""));
                (name == field).then_some((&row.1, default))
            })
        })?;
    let asks_nothing = match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::String(text) => text.is_empty() || text == default,
        Value::Bool(_) | Value::Number(_) => default.parse::<Value>().is_ok_and(|d| d == *value),
    };
    Some(if asks_nothing { &Drop } else { treatment })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_field_that_users_hear_about() {
        let tables = [
            (FIELDS, include_str!("../../../docs/getting-started/kubernetes.md")),
            (MARATHON_FIELDS, include_str!("../../../docs/getting-started/converting.md")),
        ];
        for kind in KINDS.iter().flat_map(|(kinds, _)| kinds.split(' ')) {
            assert!(tables[0].1.contains(&format!("`{kind}`")), "{kind}");
        }
        let rows =
            tables.iter().flat_map(|(rows, manual)| rows.iter().map(move |row| (row, manual)));
        for ((_, _, fields), manual) in rows.filter(|(row, _)| !matches!(row.1, Drop)) {
            for field in fields.split(' ').filter_map(|entry| entry.split('=').next()) {
                assert!(manual.contains(&format!("`{field}`")), "{field}");
            }
        }
    }
}
