//! Objects as rows. The server chooses the columns, so kubectl and `drupe get` show the same.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::apps::PodTemplate;
use crate::event::ObjectReference;
use crate::selector::LabelSelector;
use crate::service::ServicePort;
use crate::summary::{expires, node_status, pod_status, roles, token_status};
use crate::{Kind, Labels, Node, Object, Time, Typed, group};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    api_version: String,
    kind: String,
    metadata: Value,
    pub column_definitions: Vec<Column>,
    pub rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    r#type: String,
    format: String,
    description: String,
    /// Above zero, it shows only with `-o wide`.
    pub priority: u8,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub cells: Vec<String>,
    pub object: Value,
    /// A node's, for the web page. As a column, they would change what kubectl prints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    faults: Vec<String>,
}

/// The usual columns and the wide ones.
pub fn columns(kind: Kind) -> [&'static [&'static str]; 2] {
    const WORKLOAD: &[&str] = &["Containers", "Images", "Selector"];
    match kind {
        Kind::Event => {
            [&["Last Seen", "Type", "Reason", "Object", "Message"], &["Source", "Count"]]
        }
        Kind::Pod => [&["Name", "Ready", "Status", "Restarts", "Age"], &["IP", "Node"]],
        Kind::ReplicaSet => [&["Name", "Desired", "Current", "Ready", "Age"], WORKLOAD],
        Kind::Deployment => [&["Name", "Ready", "Up-to-date", "Available", "Age"], WORKLOAD],
        Kind::DaemonSet => [
            &[
                "Name",
                "Desired",
                "Current",
                "Ready",
                "Up-to-date",
                "Available",
                "Node Selector",
                "Age",
            ],
            WORKLOAD,
        ],
        Kind::ConfigMap => [&["Name", "Data", "Age"], &[]],
        Kind::ControllerRevision => [&["Name", "Revision", "Age"], &[]],
        Kind::Service => [&["Name", "Type", "Port(s)", "Age"], &["Selector"]],
        Kind::EndpointSlice => [&["Name", "AddressType", "Ports", "Endpoints", "Age"], &[]],
        Kind::Ingress => [&["Name", "Class", "Hosts", "Age"], &[]],
        Kind::IngressClass => [&["Name", "Controller", "Age"], &[]],
        Kind::PersistentVolumeClaim => {
            [&["Name", "Status", "Node", "StorageClass", "Age"], &["Volume"]]
        }
        Kind::PersistentVolume => {
            [&["Name", "Status", "Claim", "Node", "StorageClass", "Age"], &["Handle"]]
        }
        Kind::Secret => [&["Name", "Type", "Data", "Age"], &[]],
        Kind::User | Kind::ServiceAccount => [&["Name", "Age"], &[]],
        Kind::Credential => [&["Name", "Subject", "Expires", "Age"], &[]],
        Kind::Grant => [&["Name", "Subject", "Role", "Namespace", "Collection", "Age"], &[]],
        Kind::Settings => [&["Name", "Planes", "Admins-On-Managers", "Users-On-Managers"], &[]],
        Kind::AuditRecord => [&["Time", "User", "Verb", "Namespace", "Object", "Fields"], &[]],
        Kind::Namespace => [&["Name", "Status", "Age"], &[]],
        Kind::Node => [
            &["Name", "Status", "Roles", "Age", "Version"],
            &["Internal-IP", "External-IP", "OS-Image", "Kernel-Version", "Container-Runtime"],
        ],
        Kind::NodeGroup => [&["Name", "Machines", "Up", "Min", "Max", "Scaling", "Age"], &[]],
        Kind::Upgrade => [
            &["Name", "Version", "Updated", "Pending", "Failed", "Offline", "Skipped", "Age"],
            &["Selector"],
        ],
        Kind::Token => [&["Name", "Status", "Uses", "Expires", "Node-Labels", "Age"], &[]],
    }
}

/// `has_objects` puts each whole object in its row, and not only its metadata.
pub fn of(kind: Kind, has_objects: bool, objects: &[Object], version: &str, now: Time) -> Table {
    let column_definitions = (0..).zip(columns(kind)).flat_map(|(priority, names)| {
        names.iter().map(move |&name| Column {
            name: name.into(),
            r#type: "string".into(),
            format: if name == "Name" { "name" } else { "" }.into(),
            description: String::new(),
            priority,
        })
    });
    let mut objects: Vec<_> = objects.iter().collect();
    if kind == Kind::Event {
        objects.sort_by_key(|event| event.metadata().resource_version.parse::<u64>().ok());
    }
    let rows = objects.into_iter().map(|object| Row {
        cells: cells(object, now).into_iter().map(or_none).collect(),
        faults: Node::of(object).into_iter().flat_map(Node::faults).map(Into::into).collect(),
        object: match has_objects { true => object.to_json(), false => json!({ "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object.metadata() }),
        },
    });
    Table {
        api_version: "meta.k8s.io/v1".into(),
        kind: "Table".into(),
        metadata: json!({ "resourceVersion": version }),
        column_definitions: column_definitions.collect(),
        rows: rows.collect(),
    }
}

pub fn or_none(text: String) -> String {
    if text.is_empty() { "<none>".into() } else { text }
}

pub fn pairs(labels: &Labels) -> Vec<String> {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

pub fn cells(object: &Object, now: Time) -> Vec<String> {
    let since = |time: Option<Time>| time.map(|time| time.age(now)).unwrap_or_default();
    let (name, age) = (&object.metadata().name, since(object.metadata().creation_timestamp));
    match object {
        Object::Event(event) => {
            row![
                since(event.last_timestamp),
                event.r#type,
                event.reason,
                short(&event.involved_object),
                event.message,
                event.source.component,
                event.count
            ]
        }
        Object::Pod(pod) => {
            let lasting = || {
                pod.spec
                    .init_containers
                    .iter()
                    .filter(|c| c.is_sidecar())
                    .chain(&pod.spec.containers)
            };
            let statuses =
                pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
            let ready =
                statuses.filter(|status| status.ready && lasting().any(|c| c.name == status.name));
            let ready = format!("{}/{}", ready.count(), lasting().count());
            row![
                name,
                ready,
                pod_status(pod),
                pod.restarts(),
                age,
                pod.status.pod_ip,
                pod.node().unwrap_or_default()
            ]
        }
        Object::ReplicaSet(set) => {
            let (wanted, current) =
                (set.spec.replicas.unwrap_or(0), set.status.replicas.unwrap_or(0));
            [
                row![name, wanted, current, set.status.ready_replicas, age],
                workload(&set.spec.template, &set.spec.selector),
            ]
            .concat()
        }
        Object::Deployment(deployment) => {
            let (spec, status) = (&deployment.spec, &deployment.status);
            let ready = format!("{}/{}", status.ready_replicas, spec.replicas.unwrap_or(0));
            [
                row![name, ready, status.updated_replicas, status.available_replicas, age],
                workload(&spec.template, &spec.selector),
            ]
            .concat()
        }
        Object::DaemonSet(set) => {
            let (spec, status) = (&set.spec, &set.status);
            let counts = row![
                name,
                status.desired_number_scheduled,
                status.current_number_scheduled,
                status.number_ready,
                status.updated_number_scheduled,
                status.number_available
            ];
            let selector = spec.template.spec.describe_selector();
            [counts, row![selector, age], workload(&spec.template, &spec.selector)].concat()
        }
        Object::ConfigMap(map) => row![name, map.data.len() + map.binary_data.len(), age],
        Object::ControllerRevision(each) => row![name, each.revision, age],
        Object::Service(service) => {
            let port = |port: &ServicePort| {
                let outer = if port.node_port == 0 {
                    String::new()
                } else {
                    format!(":{}", port.node_port)
                };
                format!(
                    "{}{outer}/{}",
                    port.port,
                    port.protocol.unwrap_or_default().as_str().to_uppercase()
                )
            };
            let (spec, kind) = (&service.spec, service.spec.r#type.map(|kind| format!("{kind:?}")));
            row![
                name,
                kind.unwrap_or_default(),
                list(&spec.ports, port),
                age,
                pairs(&spec.selector).join(",")
            ]
        }
        Object::EndpointSlice(slice) => {
            row![
                name,
                slice.address_type,
                list(&slice.ports, |it| it.port.to_string()),
                list(&slice.endpoints, |it| it.addresses.concat()),
                age
            ]
        }
        Object::Ingress(it) => row![
            name,
            it.spec.ingress_class_name,
            list(&it.spec.rules, |rule| rule.host.clone()),
            age
        ],
        Object::IngressClass(class) => row![name, class.spec.controller, age],
        Object::PersistentVolumeClaim(claim) => row![
            name,
            phase(object, &claim.status.phase),
            claim.node().unwrap_or_default(),
            claim.spec.storage_class_name,
            age,
            claim.status.volume_name
        ],
        Object::PersistentVolume(volume) => {
            let (spec, claim) = (&volume.spec, &volume.spec.claim_ref);
            let claim = format!("{}/{}", claim.namespace, claim.name);
            let node = volume.node().unwrap_or("<all>");
            row![
                name,
                phase(object, &volume.status.phase),
                claim,
                node,
                spec.storage_class_name,
                age,
                spec.handle
            ]
        }
        Object::Secret(secret) => row![name, secret.r#type, secret.data.len(), age],
        Object::User(_) | Object::ServiceAccount(_) => row![name, age],
        Object::Credential(credential) => {
            row![name, credential.spec.subject, expires(credential.expiry()), age]
        }
        Object::Grant(grant) => {
            let spec = &grant.spec;
            let role = spec.role.map(|role| role.to_string()).unwrap_or_default();
            let namespace = if spec.namespace.is_empty() { "<all>" } else { &spec.namespace };
            row![name, spec.subject, role, namespace, spec.collection, age]
        }
        Object::Settings(settings) => {
            let spec = settings.spec;
            row![
                name,
                spec.enable_placement_options,
                spec.allow_admins_on_managers,
                spec.allow_users_on_managers
            ]
        }
        Object::AuditRecord(record) => {
            let time =
                record.metadata.creation_timestamp.map(|time| time.to_string()).unwrap_or_default();
            row![
                time,
                record.user,
                record.verb,
                record.object.namespace,
                short(&record.object),
                record.fields.join(",")
            ]
        }
        Object::Namespace(namespace) => row![name, namespace.status.phase, age],
        Object::Node(node) => {
            let (info, address) =
                (&node.status.node_info, |kind| node.address(kind).unwrap_or_default());
            let usual = row![name, node_status(node), roles(node), age, info.kubelet_version];
            let wide = row![
                address("InternalIP"),
                address("ExternalIP"),
                info.os_image,
                info.kernel_version,
                info.container_runtime_version
            ];
            [usual, wide].concat()
        }
        Object::NodeGroup(group) => {
            let (spec, status) = (&group.spec, &group.status);
            let up = status
                .machines
                .iter()
                .filter(|it| matches!(it.phase, group::Phase::Idle | group::Phase::Busy));
            let scaling = match spec.replicas {
                _ if status.is_held_by_data => "HeldByData".into(),
                Some(count) => format!("Fixed:{count}"),
                None => "ByDemand".into(),
            };
            row![name, status.machines.len(), up.count(), spec.min, spec.max, scaling, age]
        }
        Object::Upgrade(upgrade) => {
            let (spec, it) = (&upgrade.spec, &upgrade.status);
            row![
                name,
                spec.version,
                it.updated,
                it.pending,
                it.failed,
                it.offline,
                it.skipped,
                age,
                spec.selector
            ]
        }
        Object::Token(token) => {
            let most = token.spec.max_uses.map(|most| format!("/{most}")).unwrap_or_default();
            let labels = pairs(&token.spec.node_labels).join(",");
            row![
                name,
                token_status(token, now),
                format!("{}{most}", token.status.uses),
                expires(token.expiry()),
                labels,
                age
            ]
        }
    }
}

fn phase<'a>(object: &Object, phase: &'a str) -> &'a str {
    if object.metadata().is_deleted() { "Terminating" } else { phase }
}

fn list<T>(items: &[T], text: impl Fn(&T) -> String) -> String {
    items.iter().map(text).collect::<Vec<_>>().join(",")
}

fn short(object: &ObjectReference) -> String {
    format!("{}/{}", object.kind.to_lowercase(), object.name)
}

fn workload(template: &PodTemplate, selector: &LabelSelector) -> Vec<String> {
    let (names, images): (Vec<_>, Vec<_>) =
        template.spec.containers.iter().map(|c| (&*c.name, &*c.image)).unzip();
    row![names.join(","), images.join(","), selector]
}
