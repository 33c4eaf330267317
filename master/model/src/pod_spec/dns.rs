//! A pod's DNS settings.

use drupe_macros::schema;
use serde::{Deserialize, Serialize};

use crate::schema::string_enums;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DnsPolicy {
    #[default]
    ClusterFirst,
    ClusterFirstWithHostNet,
    Default,
    None,
}

string_enums!(DnsPolicy);

/// Additions to a pod's `/etc/resolv.conf`.
#[schema(hash_order = "nameservers searches options")]
pub struct DnsConfig {
    /// The IP addresses of up to three name servers.
    #[field(proto = 1)]
    pub nameservers: Vec<String>,
    /// Domains to add to the search path.
    #[field(proto = 2)]
    pub searches: Vec<String>,
    /// Resolver options. Each replaces the default option of the same name.
    #[field(proto = 3)]
    pub options: Vec<DnsOption>,
}

/// A resolver option.
#[schema(hash_order = "name value")]
pub struct DnsOption {
    /// The option's name, such as `ndots`.
    #[field(proto = 1)]
    pub name: String,
    /// Its value, if it takes one.
    #[field(proto = 2)]
    pub value: String,
}
