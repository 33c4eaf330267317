//! Kubernetes' fields that Drupe does not act on. `docs/workloads.md` lists the same.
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
        "schedulerName=default-scheduler schedulingGates ephemeralContainers securityContext \
         imagePullSecrets hostUsers=true shareProcessNamespace=false hostAliases dnsConfig \
         hostnameOverride setHostnameAsFQDN=false activeDeadlineSeconds runtimeClassName \
         readinessGates overhead resources resourceClaims",
    ),
    (
        "Container",
        Warn,
        "terminationMessagePath=/dev/termination-log terminationMessagePolicy=File resizePolicy",
    ),
    (
        "Container",
        Refuse,
        "lifecycle envFrom volumeDevices restartPolicyRules stdin=false stdinOnce=false tty=false",
    ),
    (
        "SecurityContext",
        Refuse,
        "capabilities runAsUser runAsGroup runAsNonRoot=false readOnlyRootFilesystem=false \
         allowPrivilegeEscalation=true procMount=Default seLinuxOptions seccompProfile \
         appArmorProfile windowsOptions",
    ),
    ("Probe", Refuse, "grpc terminationGracePeriodSeconds"),
    ("HttpGet", Refuse, "host"),
    ("TcpSocket", Refuse, "host"),
    ("DaemonSetSpec", Warn, "revisionHistoryLimit=10"),
    ("ServiceAccount", Warn, "secrets automountServiceAccountToken=false"),
    ("ServiceAccount", Refuse, "imagePullSecrets"),
    ("EnvVar", Refuse, "valueFrom"),
    ("ResourceRequirements", Refuse, "claims"),
    ("VolumeMount", Refuse, "subPath subPathExpr mountPropagation=None recursiveReadOnly=Disabled"),
    (
        "Volume",
        Refuse,
        "emptyDir configMap secret persistentVolumeClaim projected downwardAPI ephemeral image nfs \
         csi iscsi",
    ),
];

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
        // `emptyDir: {}` is a whole volume.
        Value::Object(fields) => fields.is_empty() && record != "Volume",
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
            (FIELDS, include_str!("../../../docs/workloads.md")),
            (MARATHON_FIELDS, include_str!("../../../docs/converting.md")),
        ];
        let rows =
            tables.iter().flat_map(|(rows, manual)| rows.iter().map(move |row| (row, manual)));
        for ((_, _, fields), manual) in rows.filter(|(row, _)| !matches!(row.1, Drop)) {
            for field in fields.split(' ').filter_map(|entry| entry.split('=').next()) {
                assert!(manual.contains(&format!("`{field}`")), "{field}");
            }
        }
    }
}
