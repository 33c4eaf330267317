//! The masters that there are, and where boards reach them.

use drupe_storage::etcd::election::Member;
use drupe_wire::address::Endpoint;
use drupe_wire::limits::ADDRESSES;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    pub members: Vec<Member>,
    /// In place of the masters' own MQTT ports.
    pub broker: Option<Endpoint>,
}

pub fn endpoints(hosts: &[String], port: u16) -> Vec<Endpoint> {
    hosts.iter().map(|host| Endpoint { host: host.clone(), port }).collect()
}

impl Membership {
    /// `dialled` is the address that has just worked. It comes first, since behind a port forward no other does.
    pub fn api_endpoints(&self, dialled: Option<&Endpoint>) -> Vec<Endpoint> {
        self.list(dialled.cloned(), |member| member.api_port)
    }

    pub fn mqtt_endpoints(&self, dialled: Option<&Endpoint>) -> Vec<Endpoint> {
        if let Some(broker) = &self.broker {
            return vec![broker.clone()];
        }
        let first = dialled.and_then(|dialled| {
            let was_dialled =
                |member: &&Member| endpoints(&member.hosts, member.api_port).contains(dialled);
            let member = self.members.iter().find(was_dialled).or(self.members.first())?;
            Some(Endpoint { host: dialled.host.clone(), port: member.mqtt_port })
        });
        self.list(first, |member| member.mqtt_port)
    }

    /// Each master's first address comes before any one's second, so that the limit cuts no master off.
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

    /// By it, the master knows which boards have yet to hear of a change.
    pub fn digest(&self) -> String {
        let lists = drupe_wire::encode(&(self.api_endpoints(None), self.mqtt_endpoints(None)));
        hex::encode(&drupe_wire::sha256(&lists)[..8])
    }

    pub fn is_admin(&self, token_sha256: &str) -> bool {
        self.members.iter().any(|member| member.admin_sha256 == token_sha256)
    }
}
