//! Reads and validates the files given with `-f`. This needs no master.

pub mod apply;
mod files;
mod local_files;
pub mod stack;

use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use drupe_import::compose::{ComposeContext, STACK_LABEL};
use drupe_import::file::Document;
use drupe_model::selector::LabelSelector;
use drupe_model::{Key, Object, Problem};
use serde_json::Value;

use crate::client::Client;
use crate::output::print_note;

/// The most errors, and separately warnings, that are printed.
const SHOWN: usize = 20;

pub struct Manifest {
    pub source: Source,
    pub object: Object,
    warnings: Vec<Problem>,
}

/// An object as it was written in its file, so that errors can name the line.
pub struct Source {
    file: String,
    /// The file's folder.
    pub folder: PathBuf,
    pub document: Document,
}

impl Source {
    pub fn locate(&self, problem: &Problem) -> String {
        self.document.note(problem).at(&self.file)
    }

    pub fn repeats(&self, key: &Key) -> String {
        self.locate(&Problem::new("metadata.name", format!("defines {key} a second time")))
    }
}

impl Manifest {
    /// Edits the manifest's source, and parses the object again.
    pub fn edit(&mut self, edit: impl FnOnce(&mut Value)) -> anyhow::Result<()> {
        edit(&mut self.source.document.value);
        let read = drupe_model::read(&self.source.document.value);
        self.object = read.map_err(|problems| anyhow!(self.source.locate(&problems[0])))?.0;
        Ok(())
    }

    /// Returns the object's key. If the manifest has no namespace, the client's is used.
    pub fn key(&self, client: &Client) -> anyhow::Result<Key> {
        let key = self.object.key();
        if key.name.is_empty() {
            bail!(self.source.locate(&Problem::new("metadata.name", "is required")));
        }
        match &client.chosen_namespace {
            _ if key.namespace.is_empty() => Ok(client.key(key.kind, &key.name)),
            Some(chosen) if *chosen != key.namespace => {
                let cause = format!("is {}, but --namespace is {chosen}", key.namespace);
                bail!(self.source.locate(
                    &Problem::new("metadata.namespace", cause).hint("leave out one of them")
                ))
            }
            _ => Ok(key),
        }
    }
}

pub fn warn(manifests: &[Manifest]) {
    let mut warnings = manifests.iter().flat_map(|manifest| {
        let converted =
            manifest.source.document.warnings.iter().map(|note| note.at(&manifest.source.file));
        converted.chain(manifest.warnings.iter().map(|problem| manifest.source.locate(problem)))
    });
    warnings.by_ref().take(SHOWN).for_each(|warning| print_note(&format!("warning: {warning}")));
    if warnings.next().is_some() {
        print_note("warning: and more");
    }
}

/// Combines the errors into one, each on its own line. Returns `Ok` if there are none.
pub fn fail_if_any(errors: &[String]) -> anyhow::Result<()> {
    let mut text = errors[..errors.len().min(SHOWN)].join("\nerror: ");
    if errors.len() > SHOWN {
        text += &format!("\nand {} more", errors.len() - SHOWN);
    }
    if errors.is_empty() { Ok(()) } else { Err(anyhow!(text)) }
}

// The flags that choose the boards for a Compose stack. A doc comment would replace a command's help.
#[derive(Default, clap::Args)]
pub struct StackPlacement {
    /// Run a Compose stack on the boards with these labels, as in site=barn [default: its current
    /// selector, the one in its x-drupe, or all boards]
    #[arg(long, value_name = "SELECTOR", value_parser = crate::values::selector)]
    pub node_selector: Option<LabelSelector>,
    /// Remove a Compose stack's selector, so that it runs on every private board
    #[arg(long, conflicts_with = "node_selector")]
    pub all_boards: bool,
}

/// Reads the manifests. Each path is a file, a folder of files, or `-` for standard input.
pub fn read(
    paths: &[PathBuf],
    boards: &StackPlacement,
    namespace: Option<&str>,
) -> anyhow::Result<Vec<Manifest>> {
    let environment = || {
        std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
    };
    let (mut manifests, mut errors) = (Vec::new(), Vec::new());
    for files::Group { path, file, bytes, overrides } in files::read(paths)? {
        if bytes.trim_ascii().is_empty() && paths.len() > 1 {
            print_note(&format!("warning: {file} is empty"));
        }
        let (name, folder) =
            (path.file_name().and_then(|name| name.to_str()), files::folder(&path));
        let full = folder.canonicalize().unwrap_or_default();
        let around = ComposeContext {
            folder: full.file_name().unwrap_or_default().to_string_lossy().into(),
            environment: environment().collect(),
            namespace: namespace.unwrap_or("default").into(),
            overrides,
            selector: boards
                .node_selector
                .clone()
                .or(boards.all_boards.then(LabelSelector::default)),
            read: &|path| local_files::read(&folder.join(path)),
        };
        let documents = drupe_import::read(name, &bytes, &around).unwrap_or_else(|notes| {
            errors.extend(notes.iter().map(|note| note.at(&file)));
            Vec::new()
        });
        for document in documents {
            match drupe_model::read(&document.value) {
                Ok((object, warnings)) => manifests.push(Manifest {
                    source: Source { file: file.clone(), folder: folder.clone(), document },
                    object,
                    warnings,
                }),
                Err(problems) => {
                    errors.extend(problems.iter().map(|problem| document.note(problem).at(&file)))
                }
            }
        }
    }
    fail_if_any(&errors)?;
    ensure!(!manifests.is_empty(), "found no object in {}", paths[0].display());
    let has_stack =
        manifests.iter().any(|it| it.object.metadata().labels.contains_key(STACK_LABEL));
    ensure!(
        has_stack || (boards.node_selector.is_none() && !boards.all_boards),
        "--node-selector and --all-boards are for Compose files\n  give a manifest a nodeSelector of its own"
    );
    Ok(manifests)
}
