//! Converts the arguments of `docker run` to a pod.

use drupe_model::Labels;
use drupe_model::pod_spec::PodSpec;
use drupe_model::pod_spec::container::{Container, ContainerPort, Protocol, Pull};
use drupe_model::pod_spec::environment::EnvVar;
use drupe_model::pod_spec::volume::{HostPath, Volume, VolumeMount};
use drupe_model::problem::quote;
use drupe_model::quantity::{CPU, MEMORY, Quantity};

use crate::literal;

const SHORT_FLAGS: &[(char, &str)] = &[
    ('d', "detach"),
    ('e', "env"),
    ('h', "hostname"),
    ('i', "interactive"),
    ('l', "label"),
    ('m', "memory"),
    ('p', "publish"),
    ('t', "tty"),
    ('u', "user"),
    ('v', "volume"),
    ('w', "workdir"),
];
const SWITCHES: [&str; 5] = ["detach", "interactive", "privileged", "rm", "tty"];

#[derive(Default)]
pub struct Run {
    /// The pod's spec, without its container.
    pub spec: PodSpec,
    pub container: Container,
    /// Phrases that complete a sentence about the command.
    pub warnings: Vec<String>,
}

/// Parses the arguments. `variables` is the environment of the `docker` command itself.
pub fn parse(words: &[String], variables: &Labels) -> Result<Run, String> {
    let (mut run, mut words) = (Run::default(), words.iter().map(String::as_str));
    let image = loop {
        let word = words.next().ok_or("names no image")?;
        if !word.starts_with('-') {
            break word;
        }
        for (flag, attached) in flags(word)? {
            let value = attached
                .or_else(|| if SWITCHES.contains(&flag) { Some("true") } else { words.next() });
            run.apply(flag, value.unwrap_or_default(), variables)
                .map_err(|cause| format!("has --{flag}, {cause}"))?;
        }
    };
    if run.spec.host_network && !std::mem::take(&mut run.container.ports).is_empty() {
        run.warnings.push("has --publish, which does nothing on the host's network".into());
    }
    // Docker's limits do not reserve resources, so keep the requests from defaulting to the limits.
    let resources = &mut run.container.resources;
    resources.requests =
        resources.limits.keys().map(|name| (name.clone(), Quantity::from_millis(0))).collect();
    run.container.image = image.into();
    run.container.args = words.map(literal).collect();
    Ok(run)
}

/// Returns the long name of each flag in one argument, with its value if that is in the same
/// argument.
fn flags(word: &str) -> Result<Vec<(&str, Option<&str>)>, String> {
    if let Some(long) = word.strip_prefix("--") {
        return Ok(vec![
            long.split_once('=').map_or((long, None), |(flag, value)| (flag, Some(value))),
        ]);
    }
    let (mut flags, mut letters) = (Vec::new(), word[1..].chars());
    while let Some(letter) = letters.next() {
        let known = SHORT_FLAGS.iter().find(|(short, _)| *short == letter);
        let (_, flag) = known.ok_or(format!("has -{letter}, which is not supported by Drupe"))?;
        if SWITCHES.contains(flag) {
            flags.push((*flag, None));
        } else {
            let rest =
                Some(letters.as_str().trim_start_matches('=')).filter(|rest| !rest.is_empty());
            flags.push((*flag, rest));
            break;
        }
    }
    Ok(flags)
}

impl Run {
    fn apply(&mut self, flag: &str, value: &str, variables: &Labels) -> Result<(), String> {
        let Self { spec, container, warnings } = self;
        let wrong = |form: &str| format!("whose value {} is not {form}", quote(value));
        match (flag, value) {
            ("rm" | "detach" | "restart", _) | ("net" | "network", "bridge" | "default") => {}
            ("interactive" | "tty" | "label" | "log-driver" | "log-opt", _) => {
                warnings.push(format!("has --{flag}, which is left out"));
            }
            ("name", _) => container.name = value.into(),
            ("net" | "network", "host") => spec.host_network = true,
            ("pid", "host") => spec.host_pid = true,
            ("ipc", "host") => spec.host_ipc = true,
            ("net" | "network" | "pid" | "ipc", _) => return Err(wrong("host")),
            ("privileged", _) => {
                *container.security_context.privileged =
                    value.parse().map_err(|_| wrong("true or false"))?;
            }
            ("hostname", _) => spec.hostname = value.into(),
            ("workdir", _) => container.working_dir = value.into(),
            ("entrypoint", "") => return Err(wrong("a program")),
            ("entrypoint", _) => container.command = vec![literal(value)],
            ("pull", "always") => container.image_pull_policy = Some(Pull::Always),
            ("pull", "missing") => container.image_pull_policy = Some(Pull::IfNotPresent),
            ("pull", "never") => container.image_pull_policy = Some(Pull::Never),
            ("stop-timeout", _) => {
                spec.termination_grace_period_seconds =
                    Some(value.parse().map_err(|_| wrong("seconds"))?);
            }
            ("env", _) => {
                let inherited = || variables.get(value).map(|text| (value, &**text));
                let (name, text) =
                    value.split_once('=').or_else(inherited).ok_or_else(|| wrong("NAME=VALUE"))?;
                container.env.push(EnvVar::new(name, literal(text)));
            }
            ("publish", _) => container.ports.push(port(value).ok_or_else(|| {
                wrong("[IP:]HOST-PORT:PORT[/udp]; Drupe has no ranges, and picks no port")
            })?),
            ("volume", _) => {
                let (path, mount_path, read_only) = match value.split(':').collect::<Vec<_>>()[..] {
                    [host, inside] | [host, inside, "rw"] if host.starts_with('/') => {
                        (host, inside, false)
                    }
                    [host, inside, "ro"] if host.starts_with('/') => (host, inside, true),
                    _ => return Err(wrong("/HOST-PATH:/PATH[:ro]")),
                };
                mount(spec, container, path, mount_path, read_only);
            }
            ("memory", _) => {
                let bytes = bytes(value).ok_or_else(|| wrong("an amount such as 128m"))?;
                container.resources.limits.insert(MEMORY.into(), Quantity::from_bytes(bytes));
            }
            ("cpus", _) => {
                container
                    .resources
                    .limits
                    .insert(CPU.into(), value.parse().map_err(|_| wrong("a number"))?);
            }
            _ => return Err("which is not supported by Drupe".into()),
        }
        Ok(())
    }
}

pub fn mount(
    spec: &mut PodSpec,
    container: &mut Container,
    host: &str,
    path: &str,
    read_only: bool,
) {
    let name = format!("volume-{}", spec.volumes.len() + 1);
    container.volume_mounts.push(VolumeMount {
        name: name.clone(),
        mount_path: path.into(),
        read_only,
        ..VolumeMount::default()
    });
    let host_path = Some(HostPath { path: host.into(), ..HostPath::default() });
    spec.volumes.push(Volume { name, host_path, ..Volume::default() });
}

pub fn port(text: &str) -> Option<ContainerPort> {
    let text = text.to_ascii_lowercase();
    let (ports, protocol) = match text.split_once('/') {
        None => (&*text, None),
        Some((ports, "tcp")) => (ports, None),
        Some((ports, "udp")) => (ports, Some(Protocol::Udp)),
        Some(_) => return None,
    };
    let (host, inside) = ports.rsplit_once(':')?;
    let (ip, host) = host.rsplit_once(':').unwrap_or(("", host));
    Some(ContainerPort {
        container_port: inside.parse().ok()?,
        host_port: host.parse().ok().filter(|&port| port != 0)?,
        host_ip: ip.trim_matches(['[', ']']).into(),
        protocol,
        name: String::new(),
    })
}

/// Parses a size as Docker does: units are binary and case-insensitive, and the `b` is optional.
pub fn bytes(text: &str) -> Option<u64> {
    let upper = text.to_uppercase();
    let number = upper.trim_end_matches('B').trim_end_matches('I');
    let unit = if number.ends_with(['K', 'M', 'G']) { "i" } else { "" };
    Some(format!("{number}{unit}").parse::<Quantity>().ok()?.units())
}
