//! Converts a Compose service to a container.

use drupe_model::Secret;
use drupe_model::kinds::image::full_name;
use drupe_model::pod_spec::compose::ImageHealthCheck;
use drupe_model::pod_spec::container::{Compose, Container, Milestone, Pull, Restart};
use drupe_model::pod_spec::environment::{EnvFrom, EnvVar, Reference};
use drupe_model::pod_spec::probe::{Exec, Probe};
use drupe_model::pod_spec::security::{Profile, ProfileType};
use drupe_model::problem::{closest, quote};
use drupe_model::quantity::{CPU, MEMORY, Quantity};
use drupe_wire::{devices, names};

use super::deploy::cores;
use super::field::{Field, Outcome, Pair};
use super::{Stack, options};
use crate::{literal, plain_name};

/// The supported service keys. `docs/getting-started/compose.md` must list them all.
pub const KEYS: &str = "image build pull_policy platform profiles command entrypoint working_dir user group_add \
    environment env_file restart depends_on healthcheck stop_signal stop_grace_period init tty stdin_open \
    ports expose networks network_mode links container_name hostname extra_hosts dns sysctls \
    volumes tmpfs configs secrets devices shm_size cap_add cap_drop privileged read_only security_opt pid \
    mem_limit mem_reservation cpus deploy ipc pids_limit ulimits labels logging runtime gpus";
/// The keys that are ignored with a warning, because the stack runs the same without them.
pub const IGNORED: &str =
    "annotations develop attach cpu_shares oom_score_adj mem_swappiness memswap_limit";

impl<'a> Stack<'a> {
    /// Converts a service. It continues after an error in one key, so that the errors in other keys
    /// are reported too.
    pub(super) fn service(&mut self, name: &str, service: &Field<'a>) -> Outcome<Container> {
        let mut container = Container { name: plain_name(name), ..Container::default() };
        self.service = name.into();
        self.findings.name(&service.path, &container.name, names::dns_label);
        let is_a_job = self.is_awaited_to_complete(name)?;
        let restart = if is_a_job { Restart::OnFailure } else { Restart::Always };
        let mut compose = Compose {
            aliases: vec![name.into()],
            restart,
            image_health_check: Some(ImageHealthCheck::default()),
            ..Compose::default()
        };
        let entries = service.entries()?.into_iter().filter(|(_, field)| !field.value.is_null());
        for (key, field) in entries {
            if let Err(problem) = self.apply(key, &field, &mut container, &mut compose) {
                self.findings.refuse(problem);
            }
        }
        if let Err(problem) = self.environment(service, &mut container) {
            self.findings.refuse(problem);
        }
        match service.get("build").map(|it| self.build(&it, &container)) {
            Some(Ok(build)) => {
                if container.image.is_empty() {
                    container.image = full_name(&self.context.namespace, &build.repository);
                }
                self.builds.push(build);
            }
            Some(Err(problem)) => self.findings.refuse(problem),
            None if service.get("image").is_none() => {
                self.findings.refuse(service.problem("has no image, and no build"))
            }
            None => {}
        }
        // An empty `entrypoint` clears the image's entry point, so `command` names the program.
        if service.get("entrypoint").is_some() && container.command.is_empty() {
            container.command = std::mem::take(&mut container.args);
        }
        // Docker's limits do not reserve resources, so keep the requests from defaulting to the
        // limits.
        let resources = &mut *container.resources;
        for name in [CPU, MEMORY].into_iter().filter(|name| resources.limits.contains_key(*name)) {
            resources.requests.entry(name.into()).or_insert(Quantity::from_millis(0));
        }
        self.finish_network(service, &mut container, &mut compose);
        Ok(Container { compose: Some(compose.into()), ..container })
    }

    fn apply(
        &mut self,
        key: &str,
        field: &Field<'a>,
        container: &mut Container,
        compose: &mut Compose,
    ) -> Outcome {
        let (security, resources) = (&mut container.security_context, &mut container.resources);

        match key {
            "build" | "profiles" | "environment" | "env_file" => {}
            "image" => container.image = field.text()?,
            "pull_policy" => {
                container.image_pull_policy =
                    Some(field.parse("always, missing, build or never", pull)?)
            }
            "platform" => self.platform(field)?,
            "command" => container.args = self.move_to_secret(field, field.words()?),
            "entrypoint" => container.command = self.move_to_secret(field, field.words()?),
            "working_dir" => container.working_dir = field.text()?,
            "user" => compose.user = field.text()?,
            "group_add" => compose.groups = field.texts()?,
            "restart" => {
                if field.text()?.contains(':') {
                    self.findings.warn(field.problem(
                        "has a count, which is left out: the service restarts after every failure",
                    ));
                }
                compose.restart =
                    field.parse("no, always, unless-stopped or on-failure", restart)?
            }
            "depends_on" => self.dependencies(field, compose)?,
            "healthcheck" => {
                container.readiness_probe = self.health_check(field, compose)?.map(Box::new)
            }
            "stop_signal" => compose.stop_signal = field.text()?,
            "stop_grace_period" => {
                let grace = &mut self.spec.termination_grace_period_seconds;
                *grace = Some(field.seconds()?).max(*grace);
            }
            "init" => compose.init = field.flag()?,
            "tty" => container.tty = field.flag()?,
            "stdin_open" => container.stdin = field.flag()?,
            "volumes" | "tmpfs" | "configs" | "secrets" => {
                for item in field.items() {
                    container.volume_mounts.push(self.mount(key, &item, compose)?);
                }
            }
            "devices" => {
                field.items().iter().try_for_each(|item| self.device(item, container, compose))?
            }
            "shm_size" => compose.shm_size = Some(field.bytes()?),
            "cap_add" => security.capabilities.add = field.texts()?,
            "cap_drop" => security.capabilities.drop = field.texts()?,
            "privileged" => security.privileged = field.flag()?.into(),
            "read_only" => security.read_only_root_filesystem = field.flag()?.into(),
            "security_opt" => {
                for item in field.items() {
                    match &*item.text()?.replace('=', ":") {
                        "no-new-privileges" | "no-new-privileges:true" => {
                            security.allow_privilege_escalation = Some(false)
                        }
                        "seccomp:unconfined" => {
                            security.seccomp_profile =
                                Some(Profile { r#type: Some(ProfileType::Unconfined) })
                        }
                        _ => return Err(item.wrong("no-new-privileges or seccomp:unconfined")),
                    }
                }
            }
            "pid" => {
                compose.host_pid = field.parse("host", |text| (text == "host").then_some(true))?
            }
            "mem_limit" => _ = resources.limits.insert(MEMORY.into(), field.bytes()?),
            "mem_reservation" => _ = resources.requests.insert(MEMORY.into(), field.bytes()?),
            "cpus" => _ = resources.limits.insert(CPU.into(), cores(field)?),
            "deploy" => self.deploy(field, container, compose)?,
            _ if options::KEYS.contains(&key) => self.option(key, field, container, compose)?,
            _ if IGNORED.split(' ').any(|ignored| ignored == key) => {
                self.findings.warn(field.problem("has no effect in Drupe, and is left out"))
            }
            _ => {
                field.known(key, KEYS)?;
                self.connect(key, field, container, compose)?;
            }
        }
        Ok(())
    }

    /// Moves each argument that a variable filled in to the service's Secret, because it may be a
    /// password.
    fn move_to_secret(&mut self, field: &Field<'_>, words: Vec<String>) -> Vec<String> {
        let items = field.items();
        let has_variable = items.iter().any(Field::has_variable);
        let raw = items.iter().filter_map(|item| item.value.as_str()).map(String::from);
        let raw: Vec<_> = match field.value.as_str() {
            Some(text) if words.len() > 1 => shell_words::split(text).unwrap_or_default(),
            _ => raw.collect(),
        };
        // Each written word accounts for one argument. So a password stays secret even if it equals
        // another argument.
        let mut written = raw.iter().map(|word| word.replace("$$", "$"));
        let move_to_secret = |word: String| {
            let position = written.clone().position(|it| it == word);
            if !has_variable || position.and_then(|position| written.nth(position)).is_some() {
                return literal(&word);
            }
            let name = format!("DRUPE_WORD_{}", self.secret_args.len());
            self.secret_args.insert(name.clone(), word);
            format!("$({name})")
        };
        words.into_iter().map(move_to_secret).collect()
    }

    /// Converts the environment. Values that come from outside the Compose file may be passwords,
    /// so they go in a Secret.
    fn environment(&mut self, service: &Field<'a>, container: &mut Container) -> Outcome {
        let mut secret_values = std::mem::take(&mut self.secret_args);
        for item in service.get("env_file").iter().flat_map(Field::items) {
            let path = if item.value.is_object() {
                item.only("path required").and_then(|()| item.need("path"))?
            } else {
                item.clone()
            };
            match self.file(&path)? {
                Some(data) => secret_values.extend(
                    item.variables
                        .parse(&data)
                        .map_err(|cause| path.problem(format!("is unreadable: {cause}")))?,
                ),
                None if item.flag_of("required")? == Some(false) => {}
                None => {
                    return Err(
                        path.problem(format!("is {}, which does not exist", quote(&path.text()?)))
                    );
                }
            }
        }
        for Pair { name, value, field } in
            service.get("environment").map_or(Ok(Vec::new()), |field| field.pairs())?
        {
            secret_values.remove(&name);
            container.env.retain(|other| other.name != name);
            match value {
                Some(value) if !field.has_variable() => {
                    container.env.push(EnvVar::new(name, literal(&value)))
                }
                _ => secret_values.extend(
                    value
                        .or_else(|| field.variables.defined.get(&name).cloned())
                        .map(|value| (name, value)),
                ),
            }
        }
        if !secret_values.is_empty() {
            let name =
                self.add(Secret { string_data: secret_values, ..Secret::default() }, "environment");
            container.env_from.push(EnvFrom {
                secret_ref: Some(Reference { name, optional: false.into() }),
                ..EnvFrom::default()
            });
        }
        Ok(())
    }

    /// Returns the active service with this name. `field` is the reference to it, for the error
    /// message.
    pub(super) fn other(&self, name: &str, field: &Field<'_>) -> Outcome<Field<'a>> {
        let services = self.root.need("services")?;
        services.get(name).filter(|other| self.is_active(other) == Ok(true)).ok_or_else(|| {
            let problem = field
                .problem(format!("names {}, which is not a service in the stack", quote(name)));
            let names = services.entries().unwrap_or_default().into_iter().map(|(name, _)| name);
            match closest(name, names) {
                Some(near) if near != name => problem.hint(format!("did you mean {near}?")),
                _ => problem,
            }
        })
    }

    fn is_awaited_to_complete(&self, name: &str) -> Outcome<bool> {
        let services = self.root.need("services")?.entries()?;
        let mut conditions = services
            .iter()
            .filter_map(|(_, service)| service.get("depends_on")?.get(name)?.get("condition"));
        Ok(conditions.any(|condition| {
            condition.text().is_ok_and(|text| milestone(&text) == Some(Milestone::Completed))
        }))
    }

    pub(super) fn warn_ignored(&mut self, parent: &Field<'a>, key: &str) {
        if let Some(field) = parent.get(key) {
            self.findings.warn(field.problem("has no effect in Drupe, and is left out"));
        }
    }

    fn dependencies(&mut self, field: &Field<'a>, compose: &mut Compose) -> Outcome {
        for (name, options) in field.named()? {
            options.only("condition required restart")?;
            self.warn_ignored(&options, "restart");
            let other = match self.other(&name, &options) {
                Err(_) if options.flag_of("required")? == Some(false) => continue,
                other => other?,
            };
            let form = "service_started, service_healthy or service_completed_successfully";
            let milestone = options
                .get("condition")
                .map_or(Ok(Milestone::Started), |condition| condition.parse(form, milestone))?;
            let is_disabled = |check: Field<'_>| {
                check.flag_of("disable") == Ok(Some(true)) || check.value["test"][0] == "NONE"
            };
            if milestone == Milestone::Ready && other.get("healthcheck").is_some_and(is_disabled) {
                return Err(options.problem(format!(
                    "waits for the health of {name}, whose healthcheck is turned off"
                )));
            }
            if !self.members.contains(&&*name) {
                self.findings.warn(options.problem(format!(
                    "is left out as in Swarm, because {name} runs in another pod"
                )));
                continue;
            }
            compose.depends_on.insert(plain_name(&name), milestone);
        }
        Ok(())
    }

    /// Converts a health check to a readiness probe. As in Compose, a service that fails it is
    /// marked unhealthy but is not restarted.
    fn health_check(&mut self, check: &Field<'a>, compose: &mut Compose) -> Outcome<Option<Probe>> {
        check.only("test interval timeout retries start_period start_interval disable")?;
        self.warn_ignored(check, "start_interval");
        compose.image_health_check = None;
        if check.flag_of("disable")? == Some(true) {
            return Ok(None);
        }
        // A setting that is left out is the image's, if the test is too.
        let has_test = check.get("test").is_some();
        let seconds = |key, default| {
            check.get(key).map_or(Ok(default * u32::from(has_test)), |field| field.seconds())
        };
        let retries = check.get("retries").map_or(Ok(3 * u32::from(has_test)), |field| {
            field.parse("a number", |text| text.parse().ok())
        })?;
        let (period_seconds, timeout_seconds) = (seconds("interval", 30)?, seconds("timeout", 30)?);
        let warm_up =
            period_seconds.saturating_mul(retries).saturating_add(seconds("start_period", 0)?);
        let Some(test) = check.get("test") else {
            self.warm_up_seconds = self.warm_up_seconds.max(warm_up);
            compose.image_health_check = Some(ImageHealthCheck {
                period_seconds,
                timeout_seconds,
                failure_threshold: retries,
            });
            return Ok(None);
        };
        let (mut command, words) = match &test.texts()?[..] {
            [script] if test.value.is_string() => {
                (vec!["/bin/sh".into(), "-c".into()], vec![script.clone()])
            }
            [kind] if kind == "NONE" => return Ok(None),
            [kind, script @ ..] if kind == "CMD-SHELL" => {
                (vec!["/bin/sh".into(), "-c".into()], vec![script.join(" ")])
            }
            [kind, words @ ..] if kind == "CMD" => (Vec::new(), words.to_vec()),
            _ => return Err(test.problem("must start with CMD, CMD-SHELL or NONE")),
        };
        command.extend(self.move_to_secret(&test, words));
        self.warm_up_seconds = self.warm_up_seconds.max(warm_up);
        Ok(Some(Probe {
            exec: Some(Exec { command }),
            period_seconds,
            timeout_seconds,
            failure_threshold: retries,
            ..Probe::default()
        }))
    }

    /// Converts a device. If boards offer it as a resource, it is also requested, so that the stack
    /// runs only on boards that have it.
    fn device(
        &mut self,
        item: &Field<'a>,
        container: &mut Container,
        compose: &mut Compose,
    ) -> Outcome {
        let short;
        let item = if item.value.is_object() {
            item.only("source target permissions")?;
            let parts = [
                item.need("source")?.text()?,
                item.text_of("target")?,
                item.text_of("permissions")?,
            ];
            let [source, target, permissions] =
                parts.each_ref().map(|part| part.replace('$', "$$"));
            let target = if target.is_empty() { &source } else { &target };
            short = format!("{source}:{target}:{permissions}").trim_end_matches(':').into();
            &Field { value: &short, ..item.clone() }
        } else {
            item
        };
        let (host, inside) =
            item.parse("/dev/NAME or /dev/NAME:/dev/NAME, for reading and writing", |text| {
                match text.split(':').collect::<Vec<_>>()[..] {
                    [host] => Some((host.to_owned(), host.to_owned())),
                    [host, inside] | [host, inside, "rw" | "rwm"] => {
                        Some((host.into(), inside.into()))
                    }
                    _ => None,
                }
            })?;
        if let Some(path) =
            host.strip_prefix("/dev/").filter(|path| devices::max_pods(path).is_some())
        {
            self.request_device(path, container);
        }
        compose.devices.insert(inside, host);
        Ok(())
    }

    /// Requests the device with this path under `/dev`, once for the whole stack.
    pub(super) fn request_device(&mut self, path: &str, container: &mut Container) {
        let resource = devices::resource(path);
        if self.devices.insert(resource.clone()) {
            container.resources.limits.insert(resource.clone(), Quantity::from_millis(1000));
            container.resources.requests.insert(resource, Quantity::from_millis(1000));
        }
    }

    /// Converts `platform` to a node selector, because a board pulls images only for its own
    /// architecture.
    fn platform(&mut self, field: &Field<'a>) -> Outcome {
        let arch =
            field.parse("linux/arm64, linux/arm/v7, linux/arm/v6 or linux/amd64", |text| {
                ["arm64", "arm", "amd64"]
                    .into_iter()
                    .find(|arch| text.trim_start_matches("linux/").split('/').next() == Some(arch))
            })?;
        // `kubernetes.io/arch=arm` also matches a Pi Zero, which is ARMv6.
        if arch == "arm" && field.text()?.ends_with("/v7") {
            self.spec.node_selector.insert("arch".into(), "armv7".into());
        }
        match self.spec.node_selector.insert("kubernetes.io/arch".into(), arch.into()) {
            Some(other) if other != arch => Err(field.problem(format!(
                "is for {arch} and another service for {other}, but they share a board"
            ))),
            _ => Ok(()),
        }
    }
}

fn pull(text: &str) -> Option<Pull> {
    match text {
        "always" => Some(Pull::Always),
        "missing" | "if_not_present" | "build" => Some(Pull::IfNotPresent),
        "never" => Some(Pull::Never),
        _ => None,
    }
}

fn restart(text: &str) -> Option<Restart> {
    match text.split(':').next()? {
        "always" | "unless-stopped" => Some(Restart::Always),
        "on-failure" => Some(Restart::OnFailure),
        "no" => Some(Restart::Never),
        _ => None,
    }
}

fn milestone(text: &str) -> Option<Milestone> {
    match text {
        "service_started" => Some(Milestone::Started),
        "service_healthy" => Some(Milestone::Ready),
        "service_completed_successfully" => Some(Milestone::Completed),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_key() {
        let manual = include_str!("../../../../docs/getting-started/compose.md");
        for key in super::KEYS.split(' ').chain(super::IGNORED.split(' ')) {
            assert!(manual.contains(&format!("`{key}`")), "{key}");
        }
    }
}
