//! BoardSettings: one board's Wi-Fi, address and time zone, in place of those on its card.

use std::net::IpAddr;

use drupe_macros::schema;
use drupe_wire::board_settings::{self, Order};
use serde::Serialize;
use serde_json::json;

use crate::config_versions::version;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};

pub const DHCP: &str = "dhcp";
const MAX_NAME_SERVERS: usize = 8;

/// One board's Wi-Fi, address and time zone, in place of those on its card. Its name is the node's. The board tries each change, and goes back if it loses the master.
#[schema(kind, keep_empty)]
pub struct BoardSettings {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The settings. The card decides those that are left out.
    pub spec: BoardSettingsSpec,
    /// The observed state. Only the master writes it.
    pub status: BoardSettingsStatus,
}

/// The settings that replace those on a board's card.
#[schema]
pub struct BoardSettingsSpec {
    /// A name from the tz database, as in `Europe/London`.
    pub time_zone: String,
    /// The Wi-Fi network to join.
    pub wifi: Option<Wifi>,
    /// A static address, as in `192.168.1.20/24`, or `dhcp`. It is for Wi-Fi if the board has that, and otherwise for Ethernet.
    pub address: String,
    /// The router, for a static address.
    pub gateway: String,
    /// Up to 8 DNS servers, for a static address. The default is the router.
    pub dns: Vec<String>,
    /// How long the board has to reach the master, from 30 to 3600. The default is 300.
    pub trial_seconds: Option<u32>,
    /// Raise it to make the board try the same settings again.
    pub attempt: u32,
}

/// A WPA2 network, or an open one.
#[schema]
pub struct Wifi {
    /// The network's name.
    pub ssid: String,
    /// Its password. Leave it out for an open network.
    pub password: String,
    /// The country whose radio rules apply, such as `GB`.
    pub country: String,
}

/// How the board's latest trial has ended.
#[schema]
pub struct BoardSettingsStatus {
    /// The generation that the board has tried.
    pub observed_generation: u64,
    /// Why the board does not have that generation. It is empty if the board has it.
    pub failure: String,
}

impl BoardSettingsSpec {
    fn has_static_address(&self) -> bool {
        !["", DHCP].contains(&&*self.address)
    }

    /// Returns each field whose value is wrong, with the remedy.
    fn faults(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let zone = jiff::tz::TimeZone::get(&self.time_zone).ok();
        let is_zone = self.time_zone.is_empty()
            || zone.is_some_and(|it| it.iana_name() == Some(&self.time_zone));
        let is_ip = |text: &String| text.parse::<IpAddr>().is_ok();
        let is_static = self.has_static_address();
        let checks = [
            ("timeZone", is_zone, "write its name in the tz database, as in Europe/London"),
            (
                "address",
                !is_static || self.address.parse::<ipnet::IpNet>().is_ok(),
                "write it with its prefix length, as in 192.168.1.20/24, or write dhcp",
            ),
            (
                "gateway",
                self.gateway.is_empty() || is_static && is_ip(&self.gateway),
                "write an IP address, and only beside a static address",
            ),
            (
                "dns",
                self.dns.len() <= MAX_NAME_SERVERS
                    && self.dns.iter().all(|it| is_static && is_ip(it)),
                "write up to 8 IP addresses, and only beside a static address",
            ),
            (
                "trialSeconds",
                self.trial_seconds.is_none_or(|it| (30..=3600).contains(&it)),
                "write a number from 30 to 3600",
            ),
        ];
        let wifi = self.wifi.iter().flat_map(|wifi| {
            [
                ("wifi.ssid", board_settings::ssid(&wifi.ssid).err()),
                (
                    "wifi.password",
                    board_settings::passphrase(&wifi.password)
                        .err()
                        .filter(|_| !wifi.password.is_empty()),
                ),
                ("wifi.country", board_settings::country(&wifi.country).err()),
            ]
        });
        let all = checks
            .into_iter()
            .map(|(field, is_valid, remedy)| (field, (!is_valid).then_some(remedy)))
            .chain(wifi);
        all.filter_map(|(field, remedy)| Some((field, remedy?)))
    }
}

impl Resource for BoardSettings {
    const API: Api = Api::cluster(Access::ClusterAdmins);
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Status", |it, _| match it.outcome() {
            None => "Pending".into(),
            Some(Ok(())) => "Applied".into(),
            Some(Err(_)) => "Failed".into(),
        }),
        Column::new("Wi-Fi", |it, _| it.spec.wifi.iter().map(|wifi| &*wifi.ssid).collect()),
        Column::new("Address", |it, _| it.spec.address.clone()),
        Column::new("Time Zone", |it, _| it.spec.time_zone.clone()),
        Column::AGE,
        Column::new("Message", |it, _| {
            it.outcome().and_then(Result::err).unwrap_or_default().into()
        }),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        // The message does not quote the value, which may be a password.
        for (field, remedy) in self.spec.faults() {
            findings.refuse(Problem::new(format!("spec.{field}"), "is invalid").hint(remedy));
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl BoardSettings {
    /// Returns `None` until the board has tried this generation.
    pub fn outcome(&self) -> Option<Result<(), &str>> {
        let BoardSettingsStatus { observed_generation, failure } = &self.status;
        (*observed_generation == self.metadata.generation).then_some(if failure.is_empty() {
            Ok(())
        } else {
            Err(failure)
        })
    }

    pub fn order(&self) -> Order {
        // A string or a list in JSON is also one in TOML.
        let line = |key: &str, value: &str| {
            if value.is_empty() { String::new() } else { format!("{key} = {}\n", json!(value)) }
        };
        let spec = &self.spec;
        let mut toml = line("time-zone", &spec.time_zone);
        if let Some(Wifi { ssid, password, country }) = &spec.wifi {
            toml += &[
                "[wifi]\n".into(),
                line("ssid", ssid),
                line("password", password),
                line("country", country),
            ]
            .concat();
        }
        if spec.has_static_address() {
            toml += &format!(
                "[network]\n{}{}dns = {}\n",
                line("address", &spec.address),
                line("gateway", &spec.gateway),
                json!(spec.dns)
            );
        }
        Order {
            id: version(&self.metadata),
            toml,
            uses_dhcp: spec.address == DHCP,
            trial_seconds: spec.trial_seconds,
        }
    }
}
