//! One file for each kind, and the registry that lists them. `docs/contributing.md` says how to add
//! one.

pub mod audit_record;
pub mod board_settings;
pub mod cluster_role;
pub mod cluster_role_binding;
pub mod config_map;
pub mod controller_revision;
pub mod crash;
pub mod credential;
pub mod cron_job;
pub mod daemon_set;
pub mod deployment;
pub mod endpoint_slice;
pub mod endpoints;
pub mod event;
pub mod grant;
pub mod horizontal_pod_autoscaler;
pub mod image;
pub mod ingress;
pub mod ingress_class;
pub mod job;
pub mod lease;
pub mod limit_range;
pub mod namespace;
pub mod network_policy;
pub mod node;
pub mod node_group;
pub mod overrides;
pub mod persistent_volume;
pub mod persistent_volume_claim;
pub mod pod;
pub mod pod_disruption_budget;
pub mod priority_class;
pub mod replica_set;
pub mod resource_quota;
pub mod role;
pub mod role_binding;
pub mod secret;
pub mod service;
pub mod service_account;
pub mod settings;
pub mod stateful_set;
pub mod storage_class;
pub mod token;
pub mod upgrade;
pub mod user;

/// The registry of kinds. It passes the list to another macro, which generates code for each kind.
///
/// Each line gives the module and type, the API version, the plural, the short names and the scope.
/// Controllers run in this order. Dependents come before their owners, so that an owner never acts
/// on stale counts.
#[macro_export]
macro_rules! for_each_kind {
    ($then:ident) => {
        $then! {
            event::Event: "v1", "events", ["ev"], Namespaced;
            pod::Pod: "v1", "pods", ["po"], Namespaced;
            replica_set::ReplicaSet: "apps/v1", "replicasets", ["rs"], Namespaced;
            deployment::Deployment: "apps/v1", "deployments", ["deploy"], Namespaced;
            controller_revision::ControllerRevision: "apps/v1", "controllerrevisions", [], Namespaced;
            daemon_set::DaemonSet: "apps/v1", "daemonsets", ["ds"], Namespaced;
            overrides::Override: "drupe.io/v1", "overrides", [], Namespaced;
            crash::Crash: "drupe.io/v1", "crashes", [], Namespaced;
            image::Image: "drupe.io/v1", "images", [], Namespaced;
            stateful_set::StatefulSet: "apps/v1", "statefulsets", ["sts"], Namespaced;
            job::Job: "batch/v1", "jobs", [], Namespaced;
            cron_job::CronJob: "batch/v1", "cronjobs", ["cj"], Namespaced;
            pod_disruption_budget::PodDisruptionBudget: "policy/v1", "poddisruptionbudgets", ["pdb"], Namespaced;
            horizontal_pod_autoscaler::HorizontalPodAutoscaler: "autoscaling/v2", "horizontalpodautoscalers", ["hpa"], Namespaced;
            priority_class::PriorityClass: "scheduling.k8s.io/v1", "priorityclasses", ["pc"], Cluster;
            limit_range::LimitRange: "v1", "limitranges", ["limits"], Namespaced;
            resource_quota::ResourceQuota: "v1", "resourcequotas", ["quota"], Namespaced;
            endpoint_slice::EndpointSlice: "discovery.k8s.io/v1", "endpointslices", [], Namespaced;
            endpoints::Endpoints: "v1", "endpoints", ["ep"], Namespaced;
            service::Service: "v1", "services", ["svc"], Namespaced;
            ingress::Ingress: "networking.k8s.io/v1", "ingresses", ["ing"], Namespaced;
            ingress_class::IngressClass: "networking.k8s.io/v1", "ingressclasses", [], Cluster;
            network_policy::NetworkPolicy: "networking.k8s.io/v1", "networkpolicies", ["netpol"], Namespaced;
            persistent_volume_claim::PersistentVolumeClaim: "v1", "persistentvolumeclaims", ["pvc"], Namespaced;
            persistent_volume::PersistentVolume: "v1", "persistentvolumes", ["pv"], Cluster;
            storage_class::StorageClass: "storage.k8s.io/v1", "storageclasses", ["sc"], Cluster;
            config_map::ConfigMap: "v1", "configmaps", ["cm"], Namespaced;
            secret::Secret: "v1", "secrets", [], Namespaced;
            lease::Lease: "coordination.k8s.io/v1", "leases", [], Namespaced;
            role_binding::RoleBinding: "rbac.authorization.k8s.io/v1", "rolebindings", [], Namespaced;
            role::Role: "rbac.authorization.k8s.io/v1", "roles", [], Namespaced;
            cluster_role_binding::ClusterRoleBinding: "rbac.authorization.k8s.io/v1", "clusterrolebindings", [], Cluster;
            cluster_role::ClusterRole: "rbac.authorization.k8s.io/v1", "clusterroles", [], Cluster;
            credential::Credential: "drupe.io/v1", "credentials", [], Cluster;
            grant::Grant: "drupe.io/v1", "grants", [], Cluster;
            service_account::ServiceAccount: "v1", "serviceaccounts", ["sa"], Namespaced;
            user::User: "drupe.io/v1", "users", [], Cluster;
            namespace::Namespace: "v1", "namespaces", ["ns"], Cluster;
            node::Node: "v1", "nodes", ["no"], Cluster;
            board_settings::BoardSettings: "drupe.io/v1", "boardsettings", [], Cluster;
            node_group::NodeGroup: "drupe.io/v1", "nodegroups", ["ng"], Cluster;
            upgrade::Upgrade: "drupe.io/v1", "upgrades", [], Cluster;
            token::Token: "drupe.io/v1", "tokens", [], Cluster;
            settings::Settings: "drupe.io/v1", "settings", [], Cluster;
            audit_record::AuditRecord: "drupe.io/v1", "auditrecords", ["audit"], Cluster;
        }
    };
}
