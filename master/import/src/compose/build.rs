//! Converts a service's `build` to the flags of `docker build`.

use drupe_model::pod_spec::container::Container;

use super::Stack;
use super::field::{Field, Outcome};
use crate::file::Build;

const KEYS: &str = "context dockerfile dockerfile_inline platforms args labels target network no_cache pull cache_from \
    cache_to extra_hosts additional_contexts shm_size ssh secrets tags";

impl<'a> Stack<'a> {
    pub(super) fn build(&mut self, field: &Field<'a>, container: &Container) -> Outcome<Build> {
        let repository = format!("{}/{}", self.name, container.name);
        let mut build = Build {
            container: container.name.clone(),
            repository,
            context: ".".into(),
            ..Build::default()
        };
        if !field.value.is_object() {
            return Ok(Build { context: field.text()?, ..build });
        }
        field.only(KEYS)?;
        for (key, field) in field.entries()?.into_iter().filter(|(_, it)| !it.value.is_null()) {
            let mut flag = |name: &str, values: Vec<String>| {
                build.flags.extend(values.iter().map(|it| format!("--{name}={it}")))
            };
            let pairs = || {
                let with_values = field.pairs()?.into_iter().filter_map(|pair| {
                    let value =
                        pair.value.or_else(|| field.variables.defined.get(&pair.name).cloned());
                    value.map(|value| format!("{}={value}", pair.name))
                });
                Ok(with_values.collect())
            };
            match key {
                "context" => build.context = field.text()?,
                "dockerfile" => build.dockerfile = field.text()?,
                "dockerfile_inline" => build.inline_dockerfile = field.text()?,
                "platforms" => build.platforms = field.texts()?,
                "args" => flag("build-arg", pairs()?),
                "labels" => flag("label", pairs()?),
                "additional_contexts" => flag("build-context", pairs()?),
                "target" | "network" | "cache_from" | "cache_to" | "shm_size" => {
                    flag(&key.replace('_', "-"), field.texts()?)
                }
                "no_cache" | "pull" if field.flag()? => {
                    build.flags.push(format!("--{}", key.replace('_', "-")))
                }
                "extra_hosts" | "ssh" => {
                    let (name, separator) =
                        if key == "ssh" { ("ssh", "=") } else { ("add-host", ":") };
                    let joined = field.pairs()?.into_iter().map(|it| {
                        Vec::from_iter([it.name].into_iter().chain(it.value)).join(separator)
                    });
                    flag(name, joined.collect());
                }
                "secrets" => flag(
                    "secret",
                    field.items().iter().map(|it| self.build_secret(it)).collect::<Outcome<_>>()?,
                ),
                "tags" => {
                    self.findings.warn(field.problem("has no effect in Drupe, and is left out"))
                }
                _ => {}
            }
        }
        Ok(build)
    }

    fn build_secret(&self, item: &Field<'a>) -> Outcome<String> {
        let name = if item.value.is_object() {
            item.only("source target").and_then(|()| item.need("source")?.text())?
        } else {
            item.text()?
        };
        let id = item.get("target").map_or(Ok(name.clone()), |it| it.text())?;
        let declared = self.root.need("secrets")?.need(&name)?;
        match declared.get("environment") {
            Some(variable) => Ok(format!("id={id},env={}", variable.text()?)),
            None => Ok(format!("id={id},src={}", declared.need("file")?.text()?)),
        }
    }
}
