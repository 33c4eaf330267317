//! Settings: the cluster's settings.

use drupe_macros::schema;
use drupe_wire::network::Ipv4Net;
use drupe_wire::network::overlap;
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};
use crate::schema::string_enums;

pub const NAME: &str = "cluster";
/// No LAN and no carrier uses these two ranges. The first holds 262,144 boards.
const POD_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(240, 0, 0, 0), 6);
const SERVICE_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(244, 0, 0, 0), 16);
const RELAY_MEGABITS: u32 = 20;
/// The ranges that only hosts themselves use: this network, loopback, link-local, multicast and
/// broadcast.
const SPECIAL_RANGES: [&str; 5] =
    ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32"];

/// The cluster's settings. There is always exactly one, named `cluster`.
#[schema(kind, keep_empty)]
pub struct Settings {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The settings.
    pub spec: SettingsSpec,
}

/// The cluster's settings. The switches are all off at first.
#[schema(keep_empty)]
#[derive(Copy)]
pub struct SettingsSpec {
    /// If true, each workload runs only on the boards of its plane.
    pub enable_placement_options: bool,
    /// Let administrators' new workloads run on manager nodes.
    pub allow_admins_on_managers: bool,
    /// Let every user's new workloads run on manager nodes.
    pub allow_users_on_managers: bool,
    /// The range of the pods' addresses, of which each board gets a /24. The default is `240.0.0.0/6`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_range: Option<Ipv4Net>,
    /// The range of the Services' addresses. The default is `244.0.0.0/16`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_range: Option<Ipv4Net>,
    /// How many megabits per second a relay carries from each board. The default is 20, and 0 turns
    /// the relays off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relay_megabits: Option<u32>,
    /// Where boards get the images of other registries: `Auto`, `Master` or `Direct`. The default is `Auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pulls: Option<ImagePulls>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ImagePulls {
    /// From the master, or from the registry if the master cannot give them.
    #[default]
    Auto,
    /// Only from the master. Boards then get no logins.
    Master,
    Direct,
}

string_enums!(ImagePulls);

impl SettingsSpec {
    pub fn pod_range(&self) -> Ipv4Net {
        self.pod_range.unwrap_or(POD_RANGE)
    }

    pub fn service_range(&self) -> Ipv4Net {
        self.service_range.unwrap_or(SERVICE_RANGE)
    }

    pub fn relay_megabits(&self) -> u32 {
        self.relay_megabits.unwrap_or(RELAY_MEGABITS)
    }
}

impl Resource for Settings {
    const API: Api =
        Api { verbs: &["get", "list", "patch", "update", "watch"], ..Api::cluster(Access::Public) };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Planes", |it, _| it.spec.enable_placement_options.to_string()),
        Column::new("Admins-On-Managers", |it, _| it.spec.allow_admins_on_managers.to_string()),
        Column::new("Users-On-Managers", |it, _| it.spec.allow_users_on_managers.to_string()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        self.spec.pod_range.get_or_insert(POD_RANGE);
        self.spec.service_range.get_or_insert(SERVICE_RANGE);
        self.spec.relay_megabits.get_or_insert(RELAY_MEGABITS);
        self.spec.image_pulls.get_or_insert_default();
    }

    fn validate(&self, findings: &mut Findings) {
        if self.metadata.name != NAME {
            findings.refuse(Problem::new("metadata.name", format!("must be {NAME}")));
        }
        let (pods, services) = (self.spec.pod_range(), self.spec.service_range());
        for (path, range) in [("spec.podRange", pods), ("spec.serviceRange", services)] {
            let mut special = SPECIAL_RANGES.iter().filter_map(|text| text.parse().ok());
            let cause = match special.find(|special| overlap(range, *special)) {
                _ if range != range.trunc() => format!("must be written as {}", range.trunc()),
                _ if !(6..=24).contains(&range.prefix_len()) => "must be from a /6 to a /24".into(),
                Some(special) => format!("overlaps {special}, which cannot be routed"),
                None => continue,
            };
            findings.refuse(Problem::new(path, cause));
        }
        if overlap(pods, services) {
            findings
                .refuse(Problem::new("spec.serviceRange", format!("overlaps the podRange {pods}")));
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
