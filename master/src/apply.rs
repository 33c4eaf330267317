//! `drupe apply`. It shares kubectl's record of what was last applied, so the two can take turns.

use std::collections::BTreeSet;
use std::path::PathBuf;

use drupe_model::api::failure::Failure;
use drupe_model::meta::LAST_APPLIED;
use drupe_model::schema::patch;
use drupe_model::{Key, Kind, Object, Problem};
use hyper::Method;
use serde_json::{Value, json};

use crate::client::{Client, path};
use crate::manifests::Manifest;
use crate::output::{Json, remark, say};
use crate::{manifests, output, stack};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drupe apply -f examples/web.yaml\n  drupe apply -f compose.yaml --node-selector site=barn\n  drupe apply -f examples --dry-run"
)]
pub struct Options {
    /// A file, a folder of .yaml, .yml, .json and .service files, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    boards: manifests::Boards,
    /// Have the master check everything, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the resulting objects
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

pub struct Step {
    manifest: Manifest,
    key: Key,
    live: Option<Object>,
}

pub async fn run(
    options: Options,
    client: impl FnOnce() -> anyhow::Result<Client>,
) -> anyhow::Result<()> {
    let manifests = manifests::read(&options.files, &options.boards)?;
    manifests::warn(&manifests);
    let mut client = client()?;
    let rehearsed = rehearse(manifests, &mut client).await?;

    let mut results = Vec::new();
    for (step, mut result) in rehearsed {
        if !options.dry_run {
            result = step.send(&mut client, "").await?;
            stack::prune(&result, &mut client).await?;
        }
        if options.output.is_none() {
            say(&format!(
                "{} {}{}",
                step.key,
                step.verb(&result),
                if options.dry_run { " (dry run)" } else { "" }
            ))?;
        }
        results.push(result.to_json());
    }
    if options.output.is_some() {
        output::json(&output::one_or_list(results, false))?;
    }
    Ok(())
}

/// Has the master check every object before any is changed, and returns what each would become.
pub async fn rehearse(
    mut manifests: Vec<Manifest>,
    client: &mut Client,
) -> anyhow::Result<Vec<(Step, Object)>> {
    let (mut rehearsed, mut errors, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    stack::prepare(&mut manifests, client).await?;
    // What others need comes first, and the settings that judge workloads come before those.
    manifests.sort_by_key(|manifest| {
        let order = [
            Kind::Namespace,
            Kind::User,
            Kind::ServiceAccount,
            Kind::Settings,
            Kind::Secret,
            Kind::ConfigMap,
            Kind::PersistentVolumeClaim,
        ];
        order.iter().position(|kind| *kind == manifest.object.kind()).unwrap_or(order.len())
    });
    for manifest in manifests {
        let key = manifest.key(client)?;
        if !seen.insert(key.clone()) {
            errors.push(manifest.source.repeats(&key));
        }
        let step = Step { live: client.find(&key).await?, manifest, key };
        let failure = match step.send(client, "All").await {
            Ok(result) => {
                // The file's own warnings have been shown.
                if step.key.kind == Kind::Settings {
                    client
                        .warnings
                        .iter()
                        .for_each(|warning| remark(&format!("warning: {warning}")));
                }
                rehearsed.push((step, result));
                continue;
            }
            Err(error) => error.downcast::<Failure>()?,
        };
        let home = Key::new(Kind::Namespace, "", &step.key.namespace);
        let mut problems: Vec<_> =
            failure.details.causes.iter().map(|c| Problem::new(&c.field, &c.message)).collect();
        // What it lacks is made by an earlier object of the same files.
        if failure.code == 404 && seen.iter().any(|key| failure == Failure::not_found(key)) {
            let mut result = step.manifest.object.clone();
            result.metadata_mut().namespace.clone_from(&step.key.namespace);
            rehearsed.push((step, result));
            continue;
        }
        if failure == Failure::not_found(&home) {
            let problem = Problem::new(
                "metadata.namespace",
                format!("is {}, which does not exist", home.name),
            );
            problems.push(problem.hint("add a Namespace of that name to the file"));
        } else if problems.is_empty() {
            problems.push(Problem::new("", format!("was refused: {failure}")));
        }
        errors.extend(problems.iter().map(|problem| step.manifest.source.locate(problem)));
    }
    manifests::refuse(&errors)?;
    Ok(rehearsed)
}

impl Step {
    async fn send(&self, client: &mut Client, dry_run: &str) -> anyhow::Result<Object> {
        let wanted = self.wanted();
        let (method, key, body) = match &self.live {
            None => (Method::POST, Key { name: String::new(), ..self.key.clone() }, wanted),
            Some(live) => {
                let previous = live
                    .metadata()
                    .annotations
                    .get(LAST_APPLIED)
                    .and_then(|json| json.parse().ok());
                let mut patch = patch::between(&previous.unwrap_or_default(), &wanted);
                // The master filled this in for the old strategy, and the new one forbids it.
                for (field, kind) in [("strategy", "Recreate"), ("updateStrategy", "OnDelete")] {
                    if wanted["spec"][field]["type"] == kind {
                        patch["spec"][field]["rollingUpdate"] = Value::Null;
                    }
                }
                // What was once in stringData is kept in data.
                for (name, _) in patch["stringData"]
                    .as_object()
                    .cloned()
                    .into_iter()
                    .flatten()
                    .filter(|(_, value)| value.is_null())
                {
                    patch["data"][&name] = wanted["data"][&name].clone();
                }
                (Method::PATCH, self.key.clone(), patch)
            }
        };
        let result = client.send(method, &path(&key, &[("dryRun", dry_run)]), Some(&body)).await?;
        Ok(Object::deserialize(key.kind, result)?)
    }

    /// The manifest, with a copy of itself in the annotation.
    fn wanted(&self) -> Value {
        let mut value = self.manifest.source.document.value.clone();
        // A file that came from `get` holds what the master has set since.
        for (parent, names) in [
            ("", &["status"][..]),
            ("/metadata", &["uid", "resourceVersion", "generation", "creationTimestamp"]),
        ] {
            if let Some(Value::Object(fields)) = value.pointer_mut(parent) {
                fields.retain(|name, _| !names.contains(&name.as_str()));
            }
        }
        let mut annotations = self.manifest.object.metadata().annotations.clone();
        annotations.remove(LAST_APPLIED);
        value["metadata"]["annotations"] = json!(annotations);
        if self.key.kind.is_namespaced() {
            value["metadata"]["namespace"] = json!(self.key.namespace);
        }
        // Escaped as Go does it, so that kubectl finds the very text that it would write.
        let copy = format!("{value}\n")
            .replace('&', r"\u0026")
            .replace('<', r"\u003c")
            .replace('>', r"\u003e");
        value["metadata"]["annotations"][LAST_APPLIED] = json!(copy);
        value
    }

    fn verb(&self, result: &Object) -> &'static str {
        let Some(live) = &self.live else { return "created" };
        let (before, after) = (live.metadata(), result.metadata());
        let same = live.has_spec_of(result)
            && before.labels == after.labels
            && before.annotations == after.annotations;
        if same { "unchanged" } else { "configured" }
    }
}
