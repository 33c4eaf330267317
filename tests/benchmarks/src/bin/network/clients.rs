//! What one Service costs when every board is its client. The master's logic runs in this process.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drupe_core::admission;
use drupe_core::authorization::Permissions;
use drupe_core::cluster::{Cluster, Now};
use drupe_core::store::Store;
use drupe_model::{Node, Time};
use drupe_wire::message::{Down, Hello, Up};
use drupe_wire::network::{Identity, Key, Lookup, PORT, PeerRequest};
use drupe_wire::report::{Facts, Reported};
use drupe_wire::sync::{Receiver, Sender, Set};
use drupe_wire::{LEVEL, encode, limits};
use serde_json::{Value, json};

const BACKENDS: usize = 3;
/// The cost is that of the last boards to join, when the fleet is largest.
const SAMPLE: u32 = 50;

/// The average cost of one client that joins, looks up the Service and calls its backends.
pub struct Cost {
    /// What the master sends because of it, to any board.
    pub bytes: f64,
    pub millis: f64,
}

struct Fleet {
    cluster: Cluster,
    now: Now,
    assignments: BTreeMap<String, Receiver>,
    /// What the master has sent to any board, and how long it has worked.
    bytes: u32,
    work: Duration,
}

impl Fleet {
    /// Gives the master a message, and answers its offers until it is silent.
    fn send(&mut self, board: &str, message: Up) {
        let mut messages = vec![(board.to_owned(), message)];
        while !messages.is_empty() {
            let start = Instant::now();
            messages.drain(..).for_each(|(name, up)| self.cluster.receive(&name, up, self.now));
            let outcome = self.cluster.settle(self.now);
            self.work += start.elapsed();
            for (name, down) in outcome.messages {
                self.bytes += u32::try_from(encode(&down).len()).expect("a message is small");
                if let (Down::Assignment(offer), Some(receiver)) =
                    (down, self.assignments.get_mut(&*name))
                {
                    let (receipt, _) = receiver.accept(offer).expect("the offer is valid");
                    messages.push((name.into(), Up::Receipt(receipt)));
                }
            }
        }
    }

    fn join(&mut self, name: &str, lookups: Vec<Lookup>) {
        let mut node = Node::default();
        (node.metadata.name, node.metadata.uid) = (name.into(), name.into());
        self.cluster.store.put(node);
        let mut assignment = Receiver::new(None, limits::ASSIGNMENT_BYTES);
        assignment.begin(1);
        self.assignments.insert(name.into(), assignment);
        self.send(name, Up::Hello(Hello { session: 1, level: LEVEL, ..Hello::default() }));
        let network = Some(Identity { key: Key::derive(name.as_bytes(), &[]), port: PORT });
        let facts = Reported::Facts(Facts { network, ..Facts::default() }.into());
        let report = Set::from_iter([facts, Reported::Lookups(lookups)].iter().map(encode));
        let offer = Sender::new(1, report, None).poll(self.now.steady).expect("the report is new");
        self.send(name, Up::Report(offer));
    }

    fn create(&mut self, manifest: &Value) {
        let (store, object) =
            (&mut self.cluster.store, drupe_model::read(manifest).expect("valid").0);
        let admitted = admission::admit(
            store,
            &Permissions::admin(),
            None,
            object,
            self.now.wall,
            &mut Vec::new(),
        );
        store.put(admitted.expect("the master takes it"));
    }
}

pub fn measure(clients: u32) -> Cost {
    let now = Now { wall: Time(1_000_000), steady: Instant::now() };
    let cluster = Cluster::new(Store::new(0, 1), Vec::new(), now);
    let mut fleet =
        Fleet { cluster, now, assignments: BTreeMap::new(), bytes: 0, work: Duration::ZERO };
    let backends = [(); BACKENDS].map(|()| {
        let name = format!("backend-{}", fleet.assignments.len());
        fleet.join(&name, Vec::new());
        fleet.cluster.store.find("", &name).and_then(Node::subnet).expect("it is on the network")
    });
    let metadata = json!({ "name": "web", "namespace": "default" });
    let (ports, addresses) =
        (json!([{ "port": 80 }]), backends.map(|it| json!({ "ip": it.host(2) })));
    fleet.create(&json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": { "ports": ports } }));
    let subsets = json!([{ "addresses": addresses, "ports": ports }]);
    fleet.create(&json!({ "apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets }));

    for number in 0..clients {
        if number == clients - SAMPLE {
            (fleet.bytes, fleet.work) = Default::default();
        }
        let name = format!("client-{number:04}");
        fleet.join(&name, vec![Lookup::Name { namespace: "default".into(), name: "web".into() }]);
        for subnet in backends {
            fleet.send(&name, Up::Peer(PeerRequest { subnet, wakes: true }));
        }
    }
    let each = |total: f64| total / f64::from(SAMPLE);
    Cost { bytes: each(fleet.bytes.into()), millis: each(fleet.work.as_secs_f64() * 1000.0) }
}
