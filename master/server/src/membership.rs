//! The list of masters, and the addresses at which boards reach them.

use drupe_storage::etcd::election::Member;
use drupe_wire::address::Endpoint;
use drupe_wire::limits::ADDRESSES;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    pub members: Vec<Member>,
    /// The external MQTT brokers, which boards use instead of the masters' own MQTT ports.
    pub brokers: Vec<Endpoint>,
}

pub fn endpoints(hosts: &[String], port: u16) -> Vec<Endpoint> {
    hosts.iter().map(|host| Endpoint { host: host.clone(), port }).collect()
}

/// Sorts the brokers into the order in which the board should try them. Each board has its own
/// order, so the boards spread evenly, and so do those of a broker that fails.
pub fn sort_for_board(brokers: &mut [Endpoint], node: &str) {
    brokers.sort_by_cached_key(|broker| drupe_wire::sha256(format!("{node} {broker}").as_bytes()));
}

impl Membership {
    /// Lists the addresses of the API. `dialled` is the address that the board has just used. It
    /// comes first, because behind a port forward it is the only one that works.
    pub fn api_endpoints(&self, dialled: Option<&Endpoint>) -> Vec<Endpoint> {
        self.list(dialled.cloned(), |member| member.api_port)
    }

    /// Lists the same as the names of registries, under which users push images.
    pub fn api_hosts(&self) -> Vec<String> {
        self.api_endpoints(None).iter().map(Endpoint::to_string).collect()
    }

    pub fn mqtt_endpoints(&self, dialled: Option<&Endpoint>) -> Vec<Endpoint> {
        if !self.brokers.is_empty() {
            return self.brokers.clone();
        }
        let first = dialled.and_then(|dialled| {
            let was_dialled =
                |member: &&Member| endpoints(&member.hosts, member.api_port).contains(dialled);
            let member = self.members.iter().find(was_dialled).or(self.members.first())?;
            Some(Endpoint { host: dialled.host.clone(), port: member.mqtt_port })
        });
        self.list(first, |member| member.mqtt_port)
    }

    /// Lists every master's first address before any second address, so that the length limit
    /// leaves no master out.
    fn list(&self, first: Option<Endpoint>, port: fn(&Member) -> u16) -> Vec<Endpoint> {
        let mut list = Vec::from_iter(first);
        for (index, member) in
            (0..ADDRESSES).flat_map(|index| self.members.iter().map(move |it| (index, it)))
        {
            let endpoint = member
                .hosts
                .get(index)
                .map(|host| Endpoint { host: host.clone(), port: port(member) });
            let is_new = |endpoint: &Endpoint| list.len() < ADDRESSES && !list.contains(endpoint);
            list.extend(endpoint.filter(is_new));
        }
        list
    }

    /// A hash of the address lists. The master uses it to find the boards that still have old
    /// lists.
    pub fn digest(&self) -> String {
        let lists = drupe_wire::encode(&(self.api_endpoints(None), self.mqtt_endpoints(None)));
        hex::encode(&drupe_wire::sha256(&lists)[..8])
    }

    pub fn is_admin(&self, token_sha256: &str) -> bool {
        self.members.iter().any(|member| member.admin_sha256 == token_sha256)
    }
}
