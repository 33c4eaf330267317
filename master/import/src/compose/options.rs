//! Converts the keys of a service that only the container runtime acts on.

use drupe_model::pod_spec::compose::{Compose, MAX_LOG_BYTES, Ulimit};
use drupe_model::pod_spec::container::Container;
use drupe_model::quantity::Quantity;
use drupe_wire::devices::GPU;

use super::Stack;
use super::field::{Field, Outcome};

pub const KEYS: [&str; 7] =
    ["ipc", "pids_limit", "ulimits", "labels", "logging", "runtime", "gpus"];
const MAX_GPUS: u32 = 16;

impl<'a> Stack<'a> {
    pub(super) fn option(
        &mut self,
        key: &str,
        field: &Field<'a>,
        container: &mut Container,
        compose: &mut Compose,
    ) -> Outcome {
        match key {
            "ipc" => compose.ipc = self.ipc(field)?,
            "pids_limit" => compose.pids_limit = pids(field)?,
            "labels" => {
                compose.labels = field
                    .pairs()?
                    .into_iter()
                    .map(|it| (it.name, it.value.unwrap_or_default()))
                    .collect()
            }
            "logging" => self.logging(field, compose)?,
            "ulimits" => {
                let number = |field: &Field<'_>| {
                    field.parse("a number, or -1 for no limit", |it| it.parse().ok())
                };
                for (name, limit) in field.entries()? {
                    let [soft, hard] = match limit.value.is_object() {
                        true => limit.only("soft hard").and_then(|()| {
                            Ok([number(&limit.need("soft")?)?, number(&limit.need("hard")?)?])
                        })?,
                        false => [number(&limit)?; 2],
                    };
                    compose.ulimits.insert(name.into(), Ulimit { soft, hard });
                }
            }
            "runtime" => {
                // Each board has one of these two as its default.
                compose.runtime = Some(field.text()?)
                    .filter(|it| !["runc", "crun"].contains(&&**it))
                    .unwrap_or_default();
                if compose.runtime == "nvidia" {
                    self.request_device(GPU, container);
                }
            }
            _ if field.value.is_string() => {
                compose.gpus =
                    vec![field.parse("all, or a list of requests", |it| {
                        (it == "all").then(|| it.into())
                    })?];
                self.request_device(GPU, container);
            }
            _ => field.items().iter().try_for_each(|it| self.gpu(it, container, compose))?,
        }
        Ok(())
    }

    fn ipc(&self, field: &Field<'a>) -> Outcome<String> {
        let mode = field.text()?;
        match &*mode {
            "private" => Ok(String::new()),
            "host" | "shareable" => Ok(mode),
            _ if !mode.starts_with("service:") => {
                Err(field.wrong("private, shareable, host or service:NAME"))
            }
            _ if self.root.need("services")?.need(&self.service)?.text_of("network_mode")?
                == mode =>
            {
                Ok("peer".into())
            }
            _ => Err(field
                .problem("can be shared only together with the network")
                .hint(format!("add `network_mode: {mode}`, or use `ipc: host` in both"))),
        }
    }

    fn logging(&mut self, field: &Field<'a>, compose: &mut Compose) -> Outcome {
        field.only("driver options")?;
        match &*field.text_of("driver")? {
            "" | "json-file" | "local" => {}
            driver @ ("journald" | "none") => compose.log_driver = driver.into(),
            _ => {
                let problem =
                    field.need("driver")?.problem("is left out, because Podman does not have it");
                self.findings.warn(problem.hint("the log stays on the board, for `drupe logs`"));
                return Ok(());
            }
        }
        for (key, option) in field.get("options").map_or(Ok(Vec::new()), |it| it.entries())? {
            match key {
                "max-size" if compose.log_driver.is_empty() => {
                    compose.log_file_size = Some(option.bytes()?)
                }
                "max-file" if compose.log_driver.is_empty() => {
                    compose.log_files = option
                        .parse("a number from 1", |it| it.parse().ok().filter(|it| *it > 0))?
                }
                _ => self.findings.warn(option.problem("has no effect in Drupe, and is left out")),
            }
        }
        let files = if compose.log_files == 0 { 2 } else { compose.log_files.into() };
        if compose.log_file_size.as_ref().map_or(2_000_000, Quantity::units).saturating_mul(files)
            > MAX_LOG_BYTES
        {
            (compose.log_file_size, compose.log_files) =
                (Some(Quantity::from_bytes(MAX_LOG_BYTES / 2)), 2);
            self.findings.warn(field.problem(format!(
                "is cut down to {} MiB, which is the most that a service's log may take",
                MAX_LOG_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// Converts an item of `gpus`, or of `deploy.resources.reservations.devices`.
    pub(super) fn gpu(
        &mut self,
        request: &Field<'a>,
        container: &mut Container,
        compose: &mut Compose,
    ) -> Outcome {
        request.only("driver count device_ids capabilities")?;
        request.get("driver").iter().try_for_each(|it| {
            it.parse("nvidia; other devices go under `devices`", |it| {
                (it == "nvidia").then_some(())
            })
        })?;
        for capability in request.get("capabilities").iter().flat_map(Field::items) {
            let known = ["gpu", "compute", "utility", "video", "graphics", "display", "compat32"];
            capability.parse("gpu, or a capability of NVIDIA's driver", |it| {
                known.contains(&it).then_some(())
            })?;
        }
        let count = |text: &str| match text {
            "all" | "-1" => Some(vec!["all".into()]),
            _ => text
                .parse()
                .ok()
                .filter(|it| (1..=MAX_GPUS).contains(it))
                .map(|count| (0..count).map(|it| it.to_string()).collect()),
        };
        compose.gpus.extend(match (request.get("device_ids"), request.get("count")) {
            (Some(ids), _) => ids.texts()?,
            (None, Some(field)) => {
                field.parse(&format!("all, or a number from 1 to {MAX_GPUS}"), count)?
            }
            (None, None) => vec!["all".into()],
        });
        self.request_device(GPU, container);
        Ok(())
    }
}

pub(super) fn pids(field: &Field<'_>) -> Outcome<u32> {
    field.parse(
        "a number, or -1 for no limit",
        |it| if it == "-1" { Some(0) } else { it.parse().ok() },
    )
}
