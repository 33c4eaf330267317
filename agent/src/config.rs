//! The agent's settings. A flag overrides the settings file, which overrides the default.

use std::path::PathBuf;

use anyhow::{Error, anyhow, bail, ensure};
use drupe_config::card::{NodeName, TokenText};
use drupe_config::settings::{
    KeepAlive, LabelTable, Source, check_declared_label, check_label_limits,
};
use drupe_wire::token::Token;
use drupe_wire::{Labels, names};
use serde::Deserialize;

const DEFAULT_FILE: &str = "/etc/drupe/drupelet.toml";

#[derive(clap::Args, Default)]
pub struct Flags {
    /// From `drupe token create`. It is needed only until the board has joined
    #[arg(long, env = "DRUPE_TOKEN", hide_env_values = true, global = true)]
    pub token: Option<String>,
    /// The node's name, fixed when it joins [default: the host name and the serial number]
    #[arg(long, global = true)]
    pub name: Option<NodeName>,
    /// Declare an attribute, or override a detected one. Repeat it for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = names::parse_label, global = true)]
    pub labels: Vec<(String, String)>,
    /// Where the board's key and assignment live [default: /var/lib/drupelet]
    #[arg(long, value_name = "DIR", global = true)]
    pub state_dir: Option<PathBuf>,
    /// Podman's or Docker's socket [default: detected]
    #[arg(long, value_name = "unix://PATH", global = true)]
    pub runtime: Option<String>,
    /// How often an idle link is tested, from 5 to 3600 [default: 30]
    #[arg(long, value_name = "SECONDS", global = true)]
    pub keep_alive: Option<KeepAlive>,
    /// Memory reserved for the system [default: a tenth, from 64 to 512]
    #[arg(long, value_name = "MIB", global = true)]
    pub reserve_memory: Option<u32>,
    /// Thousandths of a core reserved for the system [default: 100]
    #[arg(long, value_name = "MILLICORES", global = true)]
    pub reserve_cpu: Option<u32>,
    /// Executables here print more attributes, as KEY=VALUE [default: /etc/drupe/facts.d]
    #[arg(long, value_name = "DIR", global = true)]
    pub facts_dir: Option<PathBuf>,
    /// Where the data disk is mounted. Pods with a host path in it wait while the disk is missing
    #[arg(long, value_name = "DIR", global = true)]
    pub data_mount: Option<PathBuf>,
    /// The certificate from `drupe release key`. Only an agent signed with its key is installed [default: /etc/drupe/release.pem]
    #[arg(long, value_name = "FILE", global = true)]
    pub release_certificate: Option<PathBuf>,
    /// Stay off the network between boards. The board's pods then have no Services
    #[arg(long, global = true)]
    pub no_network: bool,
    /// A TOML file of the settings above [default: /etc/drupe/drupelet.toml]
    #[arg(long, value_name = "FILE", env = "DRUPE_CONFIG", global = true)]
    pub config: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    version: Option<u32>,
    token: Option<TokenText>,
    name: Option<NodeName>,
    state_dir: Option<PathBuf>,
    runtime: Option<String>,
    keep_alive: Option<KeepAlive>,
    reserve_memory: Option<u32>,
    reserve_cpu: Option<u32>,
    facts_dir: Option<PathBuf>,
    data_mount: Option<PathBuf>,
    release_certificate: Option<PathBuf>,
    no_network: bool,
    labels: LabelTable,
}

#[derive(Debug, PartialEq)]
pub struct Config {
    /// The file that the settings were read from.
    pub file: Option<PathBuf>,
    pub token: Option<Token>,
    pub name: Option<String>,
    pub labels: Labels,
    pub state_dir: PathBuf,
    pub runtime: Option<PathBuf>,
    pub keep_alive: u16,
    pub reserve_memory_mib: Option<u32>,
    pub reserve_cpu_millis: u32,
    pub facts_dir: PathBuf,
    pub data_mount: Option<PathBuf>,
    pub release_certificate: PathBuf,
    pub has_network: bool,
}

impl Config {
    pub fn load(flags: Flags) -> anyhow::Result<Self> {
        let path = flags.config.clone().unwrap_or(DEFAULT_FILE.into());
        match Source::read(&path).map_err(Error::msg)? {
            None if flags.config.is_some() => bail!("there is no file {}", path.display()),
            None => Self::merge(flags, None),
            Some(source) => Ok(Self { file: Some(path), ..Self::merge(flags, Some(&source))? }),
        }
    }

    pub fn merge(flags: Flags, source: Option<&Source>) -> anyhow::Result<Self> {
        let read = |source: &Source| {
            source.parse().and_then(|file: File| Ok((source.labels(&file.labels)?, file)))
        };
        let (mut labels, file) =
            source.map(read).transpose().map_err(Error::msg)?.unwrap_or_default();
        for (key, value) in flags.labels {
            check_declared_label(&key, &value).map_err(|cause| anyhow!("--label: {cause}"))?;
            labels.insert(key, value);
        }
        check_label_limits(&labels).map_err(Error::msg)?;

        let token = flags
            .token
            .filter(|token| !token.is_empty())
            .or(file.token.map(|token| token.to_string()));
        let token = token.map(|token| token.parse()).transpose().map_err(|cause| {
            anyhow!("{cause}\n  copy the whole line that `drupe token create` prints")
        })?;
        Ok(Self {
            file: None,
            token,
            name: flags.name.or(file.name).map(|name| name.to_string()),
            labels,
            state_dir: flags.state_dir.or(file.state_dir).unwrap_or("/var/lib/drupelet".into()),
            runtime: flags.runtime.or(file.runtime).as_deref().map(socket_path).transpose()?,
            keep_alive: flags.keep_alive.or(file.keep_alive).map_or(30, |seconds| seconds.0),
            reserve_memory_mib: flags.reserve_memory.or(file.reserve_memory),
            reserve_cpu_millis: flags.reserve_cpu.or(file.reserve_cpu).unwrap_or(100),
            facts_dir: flags.facts_dir.or(file.facts_dir).unwrap_or("/etc/drupe/facts.d".into()),
            data_mount: flags
                .data_mount
                .or(file.data_mount)
                .map(std::path::absolute)
                .transpose()?,
            release_certificate: (flags.release_certificate.or(file.release_certificate))
                .unwrap_or("/etc/drupe/release.pem".into()),
            has_network: !flags.no_network && !file.no_network,
        })
    }
}

fn socket_path(url: &str) -> anyhow::Result<PathBuf> {
    let path = url.strip_prefix("unix://").unwrap_or(url);
    ensure!(
        !path.is_empty() && !path.contains("://"),
        "the runtime {url:?} is no Unix socket\n  write it as in unix:///run/podman/podman.sock"
    );
    Ok(std::path::absolute(path)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str, flags: Flags) -> Result<Config, String> {
        Config::merge(flags, Some(&Source::new("f.toml", text.as_bytes())?))
            .map_err(|e| e.to_string())
    }

    #[test]
    fn the_file_of_version_1_is_read_whole() {
        let config =
            load(include_str!("../tests/golden/drupelet-1.toml"), Flags::default()).unwrap();
        assert!(config.token.is_some());
        let expected = Config {
            file: None,
            token: config.token.clone(),
            name: Some("barn-1".into()),
            labels: Labels::from([("site".into(), "barn".into())]),
            state_dir: "/data/state".into(),
            runtime: Some("/run/docker.sock".into()),
            keep_alive: 120,
            reserve_memory_mib: Some(200),
            reserve_cpu_millis: 250,
            facts_dir: "/data/facts.d".into(),
            data_mount: Some("/data".into()),
            has_network: true,
            release_certificate: "/data/release.pem".into(),
        };
        assert_eq!(config, expected);
    }

    #[test]
    fn flags_override_the_file_label_by_label() {
        let file =
            "\u{feff}name = 'a'\r\nkeep-alive = 60\r\n[labels]\r\nssd = true\r\nfloor = 2\r\n";
        let labels = vec![("ssd".into(), "false".into())];
        let config =
            load(file, Flags { name: "b".parse().ok(), labels, ..Flags::default() }).unwrap();
        assert_eq!((config.name.as_deref(), config.keep_alive), (Some("b"), 60));
        assert_eq!(
            config.labels,
            Labels::from([("floor".into(), "2".into()), ("ssd".into(), "false".into())])
        );
    }

    #[test]
    fn labels_that_the_master_would_not_keep_are_refused_wherever_they_come_from() {
        let load_with = |in_file: usize, in_flags: usize, prefix: &str| {
            let keys = |stem, count| (0..count).map(move |n| format!("{prefix}{stem}{n}"));
            let lines: String = keys("a", in_file).map(|key| format!("'{key}' = 'x'\n")).collect();
            let labels = keys("b", in_flags).map(|key| (key, "x".into())).collect();
            load(&format!("[labels]\n{lines}"), Flags { labels, ..Flags::default() })
        };
        let long = format!("{0}.{0}.{0}/", "p".repeat(60));
        assert_eq!(load_with(32, 32, "").unwrap().labels.len(), 64);
        assert_eq!(load_with(20, 20, &long).unwrap().labels.len(), 40);
        for (in_file, in_flags, prefix) in
            [(65, 0, ""), (32, 33, ""), (50, 0, &long), (25, 25, &long)]
        {
            let error = load_with(in_file, in_flags, prefix).unwrap_err();
            assert!(error.ends_with("at most 64 labels, of 8192 bytes in all"), "{error}");
        }
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        let cases = [
            ("\nnmae = 'a'", "f.toml:2: unknown field `nmae`"),
            ("[labels]\nssd = 'yes'", "f.toml:2: ssd is one of true, false"),
            ("[labels]\nrev = 1.10", "f.toml:2: put the value of the label rev in quotes"),
            ("[labels]\na.b = 'c'", "f.toml:2: put the label key"),
            ("[labels]\n'drupe.io/x' = 'y'", "f.toml:2: a board cannot give itself"),
            ("[labels]\ntoken = 'secret'", "f.toml:2: token is a setting"),
            ("version = 2", "f.toml: this Drupe reads only `version = 1`, with no quotes"),
            (
                "name = 4",
                "f.toml:1: invalid type: integer `4`, expected a string; put quotes around it",
            ),
            (
                "name = 'a'\rversion = 2\r",
                "f.toml: this Drupe reads only `version = 1`, with no quotes",
            ),
            ("\nname = “a”", "f.toml:2: this line has curly quotes"),
            ("keep-alive = 1", "f.toml:1: keep-alive is 1, but must be from 5 to 3600"),
            ("runtime = 'tcp://a:1'", "the runtime \"tcp://a:1\" is no Unix socket"),
            ("token = 'drupe1-secret'", "f.toml:1: the token is cut short"),
        ];
        for (text, start) in cases {
            let error = load(text, Flags::default()).unwrap_err();
            assert!(error.starts_with(start) && !error.contains("secret"), "{error}");
        }
    }
}
