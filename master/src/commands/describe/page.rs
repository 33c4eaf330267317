//! Lays out the fields and tables of a description, and describes nodes.

use drupe_model::api::table::or_none;
use drupe_model::kinds::node::{node_status, roles};
use drupe_model::kinds::pod::pod_status;
use drupe_model::meta::Conditions;
use drupe_model::quantity::{CPU, MEMORY};
use drupe_model::{Event, Node, Object, Pod, Time, Typed};

use crate::output::format_table;

pub struct Page {
    pub text: String,
    pub now: Time,
}

impl Page {
    const MARGIN: usize = 18;

    pub fn field(&mut self, name: &str, value: impl ToString) {
        let value = or_none(value.to_string()).replace('\n', &format!("\n{:1$}", "", Self::MARGIN));
        self.text += &format!("{:1$} {value}\n", format!("{name}:"), Self::MARGIN - 1);
    }

    pub fn optional(&mut self, name: &str, value: impl AsRef<str>) {
        if !value.as_ref().is_empty() {
            self.field(name, value.as_ref());
        }
    }

    fn table<const N: usize>(
        &mut self,
        name: &str,
        head: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> =
            [head.map(String::from)].into_iter().chain(rows).map(Vec::from).collect();
        if rows.len() == 1 {
            return self.field(name, "");
        }
        self.text += &format!("{name}:\n  {}\n", format_table(&rows).replace('\n', "\n  "));
    }

    fn age(&self, time: Option<Time>) -> String {
        time.map(|time| time.age(self.now)).unwrap_or_default()
    }

    pub fn node(&mut self, node: &Node, pods: Vec<&Pod>) {
        let (status, info) = (&node.status, &node.status.node_info);
        self.field("Status", node_status(node));
        self.field("Roles", roles(node));
        self.field("Collection", node.collection());
        self.field("Taints", lines(&node.spec.taints, ToString::to_string));
        self.field(
            "Addresses",
            lines(&status.addresses, |a| format!("{} ({})", a.address, a.r#type)),
        );
        self.field("System", &info.os_image);
        self.field("Kernel", &info.kernel_version);
        self.field("Runtime", &info.container_runtime_version);
        self.field("Agent", &info.kubelet_version);
        let source = |key| status.attributes.source(key).unwrap_or("master").to_owned();
        self.table(
            "Labels",
            ["LABEL", "FROM"],
            node.metadata.labels.iter().map(|(k, v)| [format!("{k}={v}"), source(k)]),
        );
        self.conditions(&status.conditions);

        let amount = |resource: &str, millis: u64| match resource {
            CPU => format!("{millis}m"),
            MEMORY | drupe_model::quantity::DISK => format!("{}Mi", (millis / 1000) >> 20),
            _ => (millis / 1000).to_string(),
        };
        let request = |pod: &Pod, resource: &str| match resource {
            drupe_model::quantity::PODS => 1000,
            _ => pod.spec.requests().get(resource).copied().unwrap_or(0),
        };
        let resources = status.capacity.iter().map(|(name, capacity)| {
            let allocatable = status.allocatable.get(name).map_or(0, |amount| amount.millis());
            let requested =
                pods.iter().fold(0, |sum: u64, pod| sum.saturating_add(request(pod, name)));
            [
                name.clone(),
                amount(name, capacity.millis()),
                amount(name, allocatable),
                amount(name, requested),
            ]
        });
        self.table("Resources", ["RESOURCE", "CAPACITY", "ALLOCATABLE", "REQUESTED"], resources);
        let rows = pods.iter().map(|pod| {
            let [cpu, memory] =
                [CPU, MEMORY].map(|resource| amount(resource, request(pod, resource)));
            [
                pod.metadata.namespace.to_string(),
                pod.metadata.name.to_string(),
                pod_status(pod),
                cpu,
                memory,
            ]
        });
        self.table("Pods", ["NAMESPACE", "NAME", "STATUS", "CPU", "MEMORY"], rows);
    }

    pub fn conditions(&mut self, conditions: &Conditions) {
        let rows = conditions.0.iter().map(|c| {
            let status = c.status.map(|status| format!("{status:?}")).unwrap_or_default();
            [c.r#type.to_string(), status, self.age(c.last_transition_time), c.message.to_string()]
        });
        self.table("Conditions", ["TYPE", "STATUS", "FOR", "MESSAGE"], rows.collect::<Vec<_>>());
    }

    pub fn events(&mut self, mut events: Vec<Object>) {
        events.sort_by_key(|event| event.metadata().resource_version.parse::<u64>().ok());
        let rows = events.iter().filter_map(Event::of).map(|event| {
            let times =
                if event.count > 1 { format!(" (x{})", event.count) } else { String::new() };
            [
                event.r#type.clone(),
                event.reason.clone(),
                self.age(event.last_timestamp) + &times,
                event.message.clone(),
            ]
        });
        self.table("Events", ["TYPE", "REASON", "AGE", "MESSAGE"], rows.collect::<Vec<_>>());
    }
}

pub fn lines<T>(items: &[T], line: impl Fn(&T) -> String) -> String {
    items.iter().map(line).collect::<Vec<_>>().join("\n")
}
