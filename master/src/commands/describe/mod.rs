//! `drupe describe`.

mod page;
mod pod;

use drupe_model::kinds::token::token_status;
use drupe_model::meta::{LAST_APPLIED, pairs};
use drupe_model::time::{age, expires};
use drupe_model::{Crash, Key, Kind, Object, Pod, Time, Typed};

use self::page::Page;
use crate::client::Client;
use crate::output::{print_line, print_note};
use crate::select::Selector;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  drupe describe node pi-4\n  drupe describe pods -l app=web")]
pub struct Options {
    /// A kind followed by any number of names, or KIND/NAME
    #[arg(value_name = "KIND [NAME]", required = true)]
    what: Vec<String>,
    #[command(flatten)]
    selector: Selector,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let keys = options.selector.keys(&options.what, &client)?;
    let mut pages = Vec::new();
    for object in options.selector.fetch(&keys, &mut client).await? {
        pages.push(describe(&object, &mut client).await?);
    }
    if pages.is_empty() {
        print_note("No resources found.");
        return Ok(());
    }
    Ok(print_line(&pages.join("\n\n"))?)
}

fn crash(crash: &Crash, now: Time) -> String {
    let Crash { container, exit_code, reason, lines, .. } = crash;
    let age = age(crash.finished_at.or(crash.metadata.creation_timestamp), now);
    let lines = String::from_iter(lines.iter().flat_map(|line| ["\n  ", line]));
    format!("{container} ended with code {exit_code} ({reason}), {age} ago{lines}")
}

pub async fn describe(object: &Object, client: &mut Client) -> anyhow::Result<String> {
    let (metadata, mut page) = (object.metadata(), Page { text: String::new(), now: Time::now() });
    page.field("Name", &metadata.name);
    page.optional("Namespace", &metadata.namespace);
    page.optional(
        "Created",
        metadata.creation_timestamp.map(|time| time.to_string()).unwrap_or_default(),
    );
    page.optional(
        "Controlled By",
        metadata.controller().map(|o| format!("{}/{}", o.kind, o.name)).unwrap_or_default(),
    );
    let mut annotations = metadata.annotations.clone();
    annotations.remove(LAST_APPLIED);
    page.optional("Annotations", pairs(&annotations).join("\n"));
    if object.kind() != Kind::Node {
        page.field("Labels", pairs(&metadata.labels).join("\n"));
    }
    match object {
        Object::Node(node) => {
            let on_node = format!("spec.nodeName={}", metadata.name);
            let pods =
                client.list(&Key::new(Kind::Pod, "", ""), &[("fieldSelector", &on_node)]).await?;
            page.node(
                node,
                pods.iter()
                    .filter_map(Pod::of)
                    .filter(|p| p.node().is_some() && !p.is_finished())
                    .collect(),
            );
        }
        Object::Pod(pod) => {
            page.pod(pod);
            let (key, of_pod) =
                (Key::new(Kind::Crash, &metadata.namespace, ""), format!("pod={}", metadata.name));
            // A role may allow reading pods, and not their crashes.
            let crashes =
                client.list(&key, &[("fieldSelector", &of_pod)]).await.unwrap_or_default();
            let mut crashes = Vec::from_iter(crashes.iter().filter_map(Crash::of));
            crashes.sort_by_key(|it| (it.metadata.creation_timestamp, it.finished_at));
            page.optional("Crashes", page::lines(&crashes, |it| crash(it, page.now)));
        }
        Object::Crash(it) => page.field("Crash", crash(it, page.now)),
        Object::Deployment(deployment) => {
            let (spec, status) = (&deployment.spec, &deployment.status);
            let (wanted, updated, available) =
                (spec.replicas.unwrap_or(0), status.updated_replicas, status.available_replicas);
            page.field(
                "Replicas",
                format!(
                    "{wanted} wanted, {} in all, {updated} updated, {available} available",
                    status.replicas
                ),
            );
            page.field("Selector", &spec.selector);
            let rolling = spec
                .strategy
                .rolling_update
                .as_ref()
                .and_then(|r| r.max_surge.zip(r.max_unavailable));
            let rolling = rolling.map(|(surge, down)| {
                format!("RollingUpdate, max surge {surge}, max unavailable {down}")
            });
            page.field("Strategy", rolling.unwrap_or("Recreate".into()));
            page.template(&spec.template);
            page.conditions(&status.conditions);
        }
        Object::ReplicaSet(set) => {
            let (wanted, current) =
                (set.spec.replicas.unwrap_or(0), set.status.replicas.unwrap_or(0));
            page.field(
                "Replicas",
                format!("{wanted} wanted, {current} in all, {} ready", set.status.ready_replicas),
            );
            page.field("Selector", &set.spec.selector);
            page.template(&set.spec.template);
        }
        Object::DaemonSet(set) => {
            let status = &set.status;
            page.field(
                "Nodes",
                format!(
                    "{} wanted, {} updated, {} available",
                    status.desired_number_scheduled,
                    status.updated_number_scheduled,
                    status.number_available
                ),
            );
            page.field("Selector", &set.spec.selector);
            page.template(&set.spec.template);
        }
        Object::Secret(secret) => {
            page.field("Type", &secret.r#type);
            page.field("Keys", secret.data.keys().cloned().collect::<Vec<_>>().join("\n"));
        }
        Object::ConfigMap(map) => {
            map.data.iter().for_each(|(key, text)| page.field(key, text.trim_end()))
        }
        Object::Namespace(namespace) => page.field("Status", &namespace.status.phase),
        Object::Token(token) => {
            page.field("Status", token_status(token, page.now));
            page.field("Uses", token.status.uses);
            page.field("Expires", expires(token.expiry()));
            page.field("Node Labels", pairs(&token.spec.node_labels).join("\n"));
        }
        Object::NodeGroup(group) => {
            let machines = group
                .status
                .machines
                .iter()
                .map(|it| format!("{} {:?}", group.node_name(it.number), it.phase));
            page.field("Provisioner", &group.spec.provisioner);
            page.field("Size", format!("{} to {}", group.spec.min, group.spec.max));
            page.field("Node Labels", pairs(&group.spec.node_labels).join("\n"));
            page.field("Machines", machines.collect::<Vec<_>>().join("\n"));
        }
        Object::Event(event) => page.field(&event.reason, &event.message),
        _ => {
            let cells = object
                .kind()
                .columns()
                .into_iter()
                .map(|(name, _)| name)
                .zip(object.cells(page.now));
            cells
                .filter(|(name, _)| !matches!(*name, "Name" | "Age"))
                .for_each(|(name, cell)| page.field(name, cell));
        }
    }
    let about = format!("involvedObject.uid={}", metadata.uid);
    page.events(client.list(&Key::new(Kind::Event, "", ""), &[("fieldSelector", &about)]).await?);
    Ok(page.text.trim_end().into())
}
