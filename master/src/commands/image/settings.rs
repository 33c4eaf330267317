//! Builds the card's settings from a file and from flags.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, ensure};
use drupe_config::card::{Card, Certificates};
use drupe_config::settings::Source;
use drupe_wire::names;
use toml::{Table, Value};

#[derive(clap::Args)]
#[command(next_help_heading = "The card's settings")]
pub struct Flags {
    /// A drupe.toml to start from. It can hold settings that have no flag
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The token to join with [default: a new one from the master]
    #[arg(long)]
    token: Option<String>,
    /// The node's name, for an image that goes onto one card only [default: from the serial number]
    #[arg(long)]
    name: Option<String>,
    /// Give the board this label. Repeat it for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = names::parse_label)]
    labels: Vec<(String, String)>,
    /// The Wi-Fi network to join
    #[arg(long, value_name = "SSID")]
    wifi: Option<String>,
    /// The Wi-Fi network's password
    #[arg(long, value_name = "PASSWORD", env = "DRUPE_WIFI_PASSWORD", hide_env_values = true)]
    wifi_password: Option<String>,
    /// The country whose radio rules apply, such as GB
    #[arg(long, value_name = "CODE")]
    country: Option<String>,
    /// A static address, such as 192.168.1.20/24 [default: DHCP]
    #[arg(long, value_name = "CIDR")]
    address: Option<String>,
    /// The router, for a static address
    #[arg(long, value_name = "IP")]
    gateway: Option<IpAddr>,
    /// The board's time zone, such as Europe/London [default: UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Let this public key log in as root. Repeat it for more
    #[arg(long = "ssh-key", value_name = "FILE")]
    ssh_keys: Vec<PathBuf>,
    /// Give a root shell on the serial console, with no password
    #[arg(long)]
    console_login: bool,
    /// The filesystem to mount at /var/data. It is never formatted
    #[arg(long, value_name = "LABEL=NAME|UUID=ID")]
    data_disk: Option<String>,
    /// The certificate from `drupe release key`. The board accepts only upgrades signed with that
    /// key [default: the image's own]
    #[arg(long, value_name = "FILE")]
    release_certificate: Option<PathBuf>,
    /// Make this board the master. Its kubeconfig and first token are created now
    #[arg(long)]
    master: bool,
    /// The name or address at which the master is reached [default: its static address]
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    advertise: Vec<String>,
}

pub struct Settings(Table);

fn source(path: &Path) -> anyhow::Result<Source> {
    Source::read(path)
        .map_err(Error::msg)?
        .with_context(|| format!("there is no file {}", path.display()))
}

impl Settings {
    pub fn new(flags: Flags) -> anyhow::Result<Self> {
        let source = flags.config.as_deref().map(source).transpose()?;
        let mut settings = Self(
            source.as_ref().map(Source::parse).transpose().map_err(Error::msg)?.unwrap_or_default(),
        );
        settings.overlay(flags)?;
        let Err(error) = settings.card() else { return Ok(settings) };
        // If the config file alone has the same error, report that one, because it has a line
        // number.
        let in_file = source.and_then(|source| Card::parse(&source).err());
        Err(in_file
            .filter(|located| located.ends_with(&error.to_string()))
            .map_or(error, Error::msg))
    }

    fn overlay(&mut self, flags: Flags) -> anyhow::Result<()> {
        let mut keys = Vec::new();
        for path in &flags.ssh_keys {
            keys.extend(
                source(path)?.text.lines().filter(|line| !line.trim().is_empty()).map(String::from),
            );
        }
        let list = |items: Vec<String>| (!items.is_empty()).then(|| Value::from(items));
        let password =
            flags.wifi_password.filter(|_| flags.wifi.is_some() || self.0.contains_key("wifi"));
        let certificate = flags.release_certificate.as_deref().map(source).transpose()?;
        if let Some(source) = &certificate {
            let is_one = source.text.parse::<Certificates>().is_ok();
            ensure!(
                is_one,
                source.error(
                    "it is not a certificate\n  give the .pem file from `drupe release key`"
                )
            );
        }
        let values = [
            (None, "version", Some(1.into())),
            (None, "token", flags.token.map(Value::from)),
            (None, "name", flags.name.map(Value::from)),
            (None, "time-zone", flags.time_zone.map(Value::from)),
            (None, "ssh-keys", list(keys)),
            (None, "console-login", flags.console_login.then_some(true.into())),
            (None, "data-disk", flags.data_disk.map(Value::from)),
            (None, "release-certificate", certificate.map(|source| source.text.into())),
            (None, "master", flags.master.then_some(true.into())),
            (None, "advertise", list(flags.advertise)),
            (Some("wifi"), "ssid", flags.wifi.map(Value::from)),
            (Some("wifi"), "password", password.map(Value::from)),
            (Some("wifi"), "country", flags.country.map(Value::from)),
            (Some("network"), "address", flags.address.map(Value::from)),
            (Some("network"), "gateway", flags.gateway.map(|ip| ip.to_string().into())),
        ];
        let labels = flags
            .labels
            .iter()
            .map(|(key, value)| (Some("labels"), &**key, Some(value.as_str().into())));
        for (table, key, value) in values.into_iter().chain(labels) {
            if let Some(value) = value {
                self.set(table, key, value);
            }
        }
        Ok(())
    }

    pub fn set(&mut self, table: Option<&str>, key: &str, value: impl Into<Value>) {
        let table = match table {
            Some(name) => self.0.entry(name).or_insert(Table::new().into()).as_table_mut(),
            None => Some(&mut self.0),
        };
        table.map(|table| table.insert(key.into(), value.into()));
    }

    pub fn text(&self) -> String {
        format!("# This board's settings. It reads them at each boot.\n{}", self.0)
    }

    /// Validates the settings with the same parser that the board will use.
    pub fn card(&self) -> anyhow::Result<Card> {
        let card = Source::new("", self.text().as_bytes()).and_then(|source| Card::parse(&source));
        // Drop the line number, because it refers to generated text that the user has not seen.
        card.map_err(|error| {
            Error::msg(error.split_once(": ").map_or(&*error, |(_, cause)| cause).to_owned())
        })
    }
}
