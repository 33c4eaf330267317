//! `drupe.toml`, the one file on a card that configures its board.
//!
//! `drupe image configure` writes it, and `drupelet` reads it. Its values are copied into other
//! programs' files, so each has a type that rejects anything those programs could read as syntax.

use std::net::IpAddr;
use std::ops::Deref;

use drupe_wire::address::is_host;
use drupe_wire::token::Token;
use drupe_wire::{Labels, board_settings, names, tls};
use serde::Deserialize;

use crate::settings::{KeepAlive, LabelTable, Source};

pub const FILE: &str = "drupe.toml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Card {
    version: Option<u32>,
    pub token: Option<TokenText>,
    pub name: Option<NodeName>,
    pub keep_alive: Option<KeepAlive>,
    /// Whether this board runs the master. It then also joins that master as a node.
    pub master: bool,
    /// The hosts at which boards reach this master. It defaults to the static address, and is never
    /// empty for a master.
    pub advertise: Vec<Host>,
    pub ntp: Vec<Host>,
    pub time_zone: Option<TimeZone>,
    pub proxy: Option<ProxyUrl>,
    pub no_proxy: Vec<NoProxy>,
    pub ssh_keys: Vec<SshKey>,
    pub console_login: bool,
    pub data_disk: Option<DataDisk>,
    /// The certificate to verify upgrades with, instead of the one in the image.
    pub release_certificate: Option<Certificates>,
    pub wifi: Option<Wifi>,
    pub network: Option<Network>,
    pub registry: Registry,
    pub interfaces: Interfaces,
    #[serde(rename = "labels")]
    label_table: LabelTable,
    #[serde(skip)]
    pub labels: Labels,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wifi {
    pub ssid: Ssid,
    /// `None` for an open network.
    pub password: Option<Passphrase>,
    pub country: Country,
}

/// A static address. It applies to Wi-Fi if that is configured, and otherwise to Ethernet.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub address: Cidr,
    pub gateway: Option<IpAddr>,
    #[serde(default)]
    pub dns: Vec<IpAddr>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registry {
    /// A registry to try before Docker Hub.
    pub mirror: Option<RegistryName>,
    /// The registries that are reached without TLS.
    pub insecure: Vec<RegistryName>,
    pub ca: Option<Certificates>,
}

/// Which interfaces on a Pi's pin header are switched on.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Interfaces {
    /// By default, I2C is on in Drupe's image and off in Raspberry Pi OS.
    pub i2c: Option<bool>,
    pub spi: bool,
    pub one_wire: bool,
    /// Whether pods get the UART, instead of the serial console.
    pub uart: bool,
}

impl Network {
    /// Returns the DNS servers. The default is the gateway, because most home routers also answer
    /// DNS.
    pub fn name_servers(&self) -> &[IpAddr] {
        if self.dns.is_empty() { self.gateway.as_slice() } else { &self.dns }
    }
}

impl Card {
    pub fn parse(source: &Source) -> Result<Self, String> {
        let mut card: Self = source.parse()?;
        card.labels = source.labels(&card.label_table)?;
        if card.master && card.advertise.is_empty() {
            let fixed = card.network.as_ref().and_then(|network| network.address.split('/').next());
            card.advertise.extend(fixed.map(|ip| Host(ip.into())));
        }
        if card.console_login && card.interfaces.uart {
            return Err(source.error("console-login and uart need the same pins; keep one of them"));
        }
        match (card.master, card.token.is_some(), card.advertise.is_empty()) {
            (true, true, _) => Err(source.error("a master joins itself, so it takes no token")),
            (true, _, true) => Err(source.error(
                "boards must know where the master will be; give it a static address, or a name with advertise",
            )),
            (false, _, false) => Err(source.error("advertise goes only with `master = true`")),
            _ => Ok(card),
        }
    }
}

macro_rules! checked_text {
    ($($name:ident: $check:expr;)*) => {$(
        #[derive(Clone, Debug, PartialEq, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let check: fn(&str) -> Result<(), String> = $check;
                check(&text).map(|()| Self(text))
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                text.to_owned().try_into()
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }
    )*};
}

checked_text! {
    TokenText: |text| match text.parse::<Token>() {
        Ok(_) => Ok(()),
        Err(cause) => Err(format!("{cause}; copy all that `drupe token create` prints")),
    };
    NodeName: |text| names::node_name(text).map_err(|rule| format!("the name {rule}"));
    Host: |text| require(is_host(text), "write a DNS name or an IP address, with no port");
    TimeZone: |text| require(
        text.len() <= 64 && text.split('/').all(|part| is_made_of(part, "_+-")),
        "write the time zone by its name in the tz database, as in Europe/London",
    );
    ProxyUrl: |text| require(
        text.split_once("://").is_some_and(|(scheme, rest)| {
            ["http", "https", "socks5"].contains(&scheme) && is_made_of(rest, "-._~%:@[]/")
        }),
        "write the proxy as in http://proxy.example:3128, with any other symbol in a password as %XX",
    );
    NoProxy: |text| require(is_made_of(text, "-.:/*"), "write a host, a .domain or a range of addresses");
    SshKey: |text| require(
        ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| text.starts_with(kind)) && is_one_line(text.trim_end()),
        "an SSH key is the one line in a .pub file",
    );
    DataDisk: |text| require(
        text.split_once('=').is_some_and(|(by, name)| ["LABEL", "UUID"].contains(&by) && is_made_of(name, "-_.")),
        "name the disk's filesystem as LABEL=NAME or UUID=ID",
    );
    Ssid: |text| Ok(board_settings::ssid(text)?);
    Passphrase: |text| Ok(board_settings::passphrase(text)?);
    Country: |text| Ok(board_settings::country(text)?);
    Cidr: |text| require(
        text.split_once('/').and_then(|(ip, bits)| Some((ip.parse::<IpAddr>().ok()?, bits.parse::<u8>().ok()?)))
            .is_some_and(|(ip, bits)| bits <= if ip.is_ipv4() { 32 } else { 128 }),
        "write the address with its prefix length, as in 192.168.1.20/24",
    );
    RegistryName: |text| require(
        is_made_of(text, "-._:/") && !text.contains("//") && !text.ends_with('/'),
        "write a registry as in registry.example:5000, with no https://",
    );
    Certificates: |text| require(
        tls::roots(text.as_bytes()).is_some() && !text.contains("PRIVATE KEY"),
        "put the certificate here in PEM, between \"\"\" and \"\"\", without its key",
    );
}

fn require(is_valid: bool, otherwise: &str) -> Result<(), String> {
    if is_valid { Ok(()) } else { Err(otherwise.into()) }
}

fn is_made_of(text: &str, symbols: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
}

fn is_one_line(text: &str) -> bool {
    !text.contains(char::is_control)
}
