//! Makes one file of a Compose project: of its override files, and of what it extends and includes.

use std::path::Path;

use drupe_model::Problem;
use drupe_model::problem::quote;
use serde_json::{Map, Value};

use super::field::{Field, Outcome};
use super::variables::Variables;
use super::{ComposeContext, merge};
use crate::file::{self, Document, Note};

const MAX_FILES: usize = 64;
/// How many files or services may extend or include each other in a row.
const MAX_DEPTH: usize = 10;
/// The most services in all the files, whether or not they are active.
const MAX_SERVICES: usize = 1024;

pub struct Project<'a> {
    context: &'a ComposeContext<'a>,
    pub variables: Variables,
    /// The files besides the first, with their names.
    others: Vec<(String, Document)>,
    services: usize,
}

fn beside(folder: &str, path: &str) -> String {
    if folder.is_empty()
        || path.starts_with(['/', '~'])
        || path.contains("://")
        || path.starts_with("git@")
    {
        path.into()
    } else {
        format!("{folder}/{}", path.trim_start_matches("./"))
    }
}

fn folder_of(path: &str) -> String {
    match Path::new(path).parent().and_then(Path::to_str).unwrap_or_default() {
        "" | "." => String::new(),
        folder if folder.starts_with(['/', '.']) => folder.into(),
        folder => format!("./{folder}"),
    }
}

impl<'a> Project<'a> {
    pub fn new(context: &'a ComposeContext<'a>, variables: Variables) -> Self {
        Self { context, variables, others: Vec::new(), services: 0 }
    }

    pub fn merged(&mut self, first: &Document) -> Result<Value, Note> {
        let mut merged = Value::Null;
        let own = self.resolve(first.value.clone(), first.text(), "", &mut merged, 0);
        own.map_err(|problem| first.note(&problem))?;
        for (name, bytes) in &self.context.overrides {
            let document =
                parse(bytes).map_err(|note| Note { line: None, message: note.at(name) })?;
            let own = self.resolve(document.value.clone(), document.text(), "", &mut merged, 0);
            own.map_err(|problem| Note { line: None, message: document.note(&problem).at(name) })?;
            self.others.push((name.clone(), document));
        }
        Ok(merged)
    }

    /// Locates a problem of the merged file, in the last file that has the service's key.
    pub fn note(&self, first: &Document, problem: &Problem) -> Note {
        let depth = |document: &Document| {
            let mut value = Some(&document.value);
            problem
                .path
                .split(['.', '['])
                .take(3)
                .take_while(|key| {
                    value = value.and_then(|it| it.get(key));
                    value.is_some()
                })
                .count()
        };
        let is_later = |(name, _): &(String, Document)| {
            self.context.overrides.iter().any(|(it, _)| it == name)
        };
        let candidates = self.others.iter().filter(|it| {
            depth(&it.1) + usize::from(is_later(it) && depth(&it.1) == 3) > depth(first)
        });
        match candidates.max_by_key(|(_, document)| depth(document)) {
            Some((name, document)) => Note { line: None, message: document.note(problem).at(name) },
            None => first.note(problem),
        }
    }

    /// Resolves one file, whose paths are relative to `folder`, and merges it over `base`.
    fn resolve(
        &mut self,
        mut value: Value,
        text: &str,
        folder: &str,
        base: &mut Value,
        depth: usize,
    ) -> Outcome {
        let (tags, written) = (merge::tags(text), value.clone());
        let services = written.get("services").and_then(Value::as_object).into_iter().flatten();
        for name in services.map(|(name, _)| name) {
            value["services"][name] = self.service(&written, &tags, name, folder, depth)?;
        }
        for key in ["configs", "secrets"] {
            let declared = value.get_mut(key).and_then(Value::as_object_mut).into_iter().flatten();
            declared
                .filter_map(|(_, it)| it.get_mut("file"))
                .for_each(|path| self.rebase(path, folder));
        }
        let included =
            value.as_object_mut().and_then(|it| it.remove("include")).unwrap_or_default();
        for (index, item) in included.as_array().map_or(&[][..], Vec::as_slice).iter().enumerate() {
            self.include(item, format!("include[{index}]"), folder, &mut value, depth)?;
        }
        if !included.is_null() && !included.is_array() {
            return Err(Problem::new("include", "must be a list of files"));
        }
        for tag in &tags {
            merge::remove(base, &tag.path);
            merge::remove(&mut value, if tag.is_reset { &tag.path } else { &[] });
        }
        merge::file(base, value);
        Ok(())
    }

    /// Returns a service of the file, with what it extends.
    fn service(
        &mut self,
        file: &Value,
        tags: &[merge::Tagged],
        name: &str,
        folder: &str,
        depth: usize,
    ) -> Outcome<Value> {
        let (mut own, path) = (file["services"][name].clone(), format!("services.{name}.extends"));
        self.services += 1;
        if self.services > MAX_SERVICES {
            return Err(Problem::new(
                "services",
                format!("are over {MAX_SERVICES}, with those that are extended and included"),
            ));
        }
        self.rebase_service(&mut own, folder);
        let Some(extends) =
            own.as_object_mut().and_then(|it| it.remove("extends")).filter(|it| !it.is_null())
        else {
            return Ok(own);
        };
        let field = Field { value: &extends, path: path.clone(), variables: &self.variables };
        let (other, other_file) = match extends {
            Value::Object(_) => (
                field.only("service file").and_then(|()| field.need("service")?.text())?,
                field.text_of("file")?,
            ),
            _ => (field.text()?, String::new()),
        };
        let other_file = (!other_file.is_empty()).then(|| beside(folder, &other_file));
        let read = other_file.as_ref().map(|it| self.read(it, &path, depth)).transpose()?;
        let (source, other_tags) =
            read.as_ref().map_or((file, None), |(value, text)| (value, Some(merge::tags(text))));
        if depth >= MAX_DEPTH {
            return Err(Problem::new(
                path,
                format!("goes round in a circle, or through over {MAX_DEPTH} services"),
            ));
        } else if source["services"].get(&other).is_none() {
            return Err(Problem::new(
                path,
                format!("names {}, which is not a service in that file", quote(&other)),
            ));
        }
        let other_folder = other_file.as_deref().map_or(folder.into(), folder_of);
        let mut base = self.service(
            source,
            other_tags.as_deref().unwrap_or(tags),
            &other,
            &other_folder,
            depth + 1,
        )?;
        for tag in tags.iter().filter(|it| it.path.len() > 2 && it.path[..2] == ["services", name])
        {
            merge::remove(&mut base, &tag.path[2..]);
            merge::remove(&mut own, if tag.is_reset { &tag.path[2..] } else { &[] });
        }
        merge::service(&mut base, own);
        Ok(base)
    }

    fn include(
        &mut self,
        item: &Value,
        path: String,
        folder: &str,
        into: &mut Value,
        depth: usize,
    ) -> Outcome {
        let field = Field { value: item, path: path.clone(), variables: &self.variables };
        let (files, directory, env_files) = match item {
            Value::Object(_) => {
                field.only("path project_directory env_file")?;
                (
                    field.need("path")?.texts()?,
                    field.text_of("project_directory")?,
                    field.get("env_file").map(|it| it.texts()).transpose()?,
                )
            }
            _ => (vec![field.text()?], String::new(), None),
        };
        let files = Vec::from_iter(files.iter().map(|it| beside(folder, it)));
        let first = if directory.is_empty() {
            files.first().cloned()
        } else {
            Some(beside(folder, &format!("{directory}/file")))
        };
        let own_folder = folder_of(&first.unwrap_or_default());
        let env_files = env_files.map_or(vec![beside(&own_folder, ".env")], |all| {
            all.iter().map(|it| beside(folder, it)).collect()
        });
        for name in env_files {
            let Ok(Some(found)) = (self.context.read)(&name) else { continue };
            let [file] = &found[..] else { continue };
            let parsed = self.variables.parse(&file.data).and_then(|it| self.variables.include(it));
            parsed
                .map_err(|cause| Problem::new(&path, format!("has a {name} in which {cause}")))?;
        }
        let mut included = Value::Null;
        for name in files {
            let (value, text) = self.read(&name, &path, depth)?;
            let resolved = self.resolve(value, &text, &own_folder, &mut included, depth + 1);
            resolved.map_err(|inner| {
                Problem::new(
                    &path,
                    format!("is {}, whose {} {}", quote(&name), inner.subject(), inner.cause),
                )
            })?;
        }
        for section in ["services", "volumes", "networks", "configs", "secrets"] {
            for (name, value) in
                included.get(section).and_then(Value::as_object).into_iter().flatten()
            {
                if into[section].is_null() {
                    into[section] = Map::new().into();
                }
                let old = into[section]
                    .as_object_mut()
                    .and_then(|it| it.insert(name.clone(), value.clone()));
                if old.is_some_and(|old| old != *value) {
                    return Err(Problem::new(
                        &path,
                        format!("has {section}.{name}, which is defined here too"),
                    )
                    .hint("rename one of them"));
                }
            }
        }
        if included.get(super::EXTENSION).is_some() {
            return Err(Problem::new(path, "has its own x-drupe, but the stack has one selector")
                .hint("move it to the including file"));
        }
        Ok(())
    }

    /// Returns the value and the text of a file, which the field at `path` names.
    fn read(&mut self, name: &str, path: &str, depth: usize) -> Outcome<(Value, String)> {
        let problem = |cause: String| Problem::new(path, format!("names {}, {cause}", quote(name)));
        if depth >= MAX_DEPTH {
            return Err(problem(format!(
                "which goes round in a circle, or through over {MAX_DEPTH} files"
            )));
        }
        if self.others.iter().all(|(known, _)| known != name) {
            if self.others.len() >= MAX_FILES {
                return Err(problem(format!("but a stack has at most {MAX_FILES} files")));
            }
            let found = (self.context.read)(name)
                .map_err(|cause| problem(format!("which is unreadable: {cause}")))?;
            let file = found
                .into_iter()
                .flatten()
                .find(|it| it.path.is_empty())
                .ok_or_else(|| problem("where there is no file".into()))?;
            let document = parse(&file.data)
                .map_err(|note| problem(format!("which is unreadable: {}", note.at(&name))))?;
            self.others.push((name.into(), document));
        }
        let known = self.others.iter().find(|(known, _)| known == name);
        Ok(known.map(|(_, it)| (it.value.clone(), it.text().into())).unwrap_or_default())
    }

    /// Makes the service's paths relative to the first file.
    fn rebase_service(&self, service: &mut Value, folder: &str) {
        let Some(service) = service.as_object_mut().filter(|_| !folder.is_empty()) else { return };
        for (key, value) in service {
            let items = if let Value::Array(items) = value {
                &mut items[..]
            } else {
                std::slice::from_mut(value)
            };
            for item in items {
                let is_relative =
                    |it: &str| self.variables.expand(it).is_ok_and(|it| it.starts_with('.'));
                match (&**key, item) {
                    ("volumes", item) if item.as_str().is_some_and(is_relative) => {
                        self.rebase(item, folder)
                    }
                    ("volumes", item) if item["type"] == "bind" => {
                        self.rebase(&mut item["source"], folder)
                    }
                    ("env_file", item @ Value::Object(_)) => self.rebase(&mut item["path"], folder),
                    ("build", Value::Object(build)) => {
                        self.rebase(build.entry("context").or_insert(".".into()), folder)
                    }
                    ("env_file" | "build", item) => self.rebase(item, folder),
                    _ => {}
                }
            }
        }
    }

    fn rebase(&self, path: &mut Value, folder: &str) {
        if let Some(text) = path
            .as_str()
            .filter(|_| !folder.is_empty())
            .and_then(|it| self.variables.expand(it).ok())
        {
            *path = beside(folder, &text).replace('$', "$$").into();
        }
    }
}

fn parse(bytes: &[u8]) -> Result<Document, Note> {
    let document = file::parse(bytes)?.into_iter().next().filter(|it| it.value.is_object());
    let message = "it is not a Compose file".into();
    document.map(Document::into_yaml_1_2).ok_or(Note { line: None, message })
}
