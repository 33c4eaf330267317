//! Ingresses: writes the routes for Traefik on the public boards, and says where each is served.
//!
//! The proxy reads its routes from a Secret, like any pod's files. So it needs no access to the API,
//! gets only the certificates that Ingresses name, and starts from its board's disk with no master.

mod admission;
mod routes;
mod traefik;

use base64::prelude::{BASE64_STANDARD, Engine};
use drupe_model::kinds::ingress::IngressStatus;
use drupe_model::kinds::ingress_class::{DEFAULT_ANNOTATION, TRAEFIK, TRAEFIK_CONTROLLER};
use drupe_model::kinds::service::{LoadBalancerStatus, PublicAddress};
use drupe_model::meta::Metadata;
use drupe_model::{
    Change, DaemonSet, Ingress, IngressClass, Key, Kind, Labels, Node, Pod, Secret, Typed,
};

use self::routes::Routes;
use crate::action::Action;
use crate::admission::{SYSTEM_NAMESPACE, no_admission_rules};
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::store::{Store, Term};

/// The name of the file that holds the routes. Traefik reads it as YAML, of which JSON is a part.
const ROUTES_FILE: &str = "routes.yaml";

no_admission_rules!(IngressClass);

fn class_of<'a>(ingress: &Ingress, store: &'a Store) -> Option<&'a IngressClass> {
    let is_default = |class: &&IngressClass| {
        class.metadata.annotations.get(DEFAULT_ANNOTATION).is_some_and(|it| it == "true")
    };
    match ingress.class() {
        Some(name) => store.find("", name),
        None => store.all().find(is_default),
    }
}

fn is_built_in(class: &IngressClass) -> bool {
    class.metadata.name == TRAEFIK && class.spec.controller == TRAEFIK_CONTROLLER
}

impl Controller for IngressClass {
    type State = ();
    const WATCHES: &[Watch] = &[
        Watch::of(Kind::IngressClass, enqueue_classes),
        Watch::of(Kind::Ingress, enqueue_classes),
        Watch::of(Kind::Service, enqueue_classes_if_named),
        Watch::of(Kind::Secret, enqueue_classes_if_named),
        Watch::dependents::<Self>(Kind::Secret),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let store = context.store;
        if !is_built_in(self) {
            return Vec::new();
        }
        let own = store.all::<Ingress>().filter(|it| class_of(it, store).is_some_and(is_built_in));
        let file = traefik::configuration(own.map(|ingress| Routes::of(ingress, self, store)));
        let data = Labels::from([(ROUTES_FILE.into(), BASE64_STANDARD.encode(file))]);
        let metadata = Metadata {
            name: TRAEFIK.into(),
            namespace: SYSTEM_NAMESPACE.into(),
            owner_references: vec![self.metadata.as_controller(Self::KIND)].into(),
            ..Metadata::default()
        };
        match store.find::<Secret>(SYSTEM_NAMESPACE, TRAEFIK) {
            None => vec![Action::Create(
                self.metadata.key(Self::KIND),
                Secret { metadata, data, ..Secret::default() }.into(),
            )],
            Some(old) if old.metadata.is_controlled_by(Self::KIND) => {
                vec![Action::Update(Secret { data, ..old.clone() }.into())]
            }
            // The Secret is a user's own. Each Ingress's status says so.
            Some(_) => Vec::new(),
        }
    }
}

fn enqueue_classes(_: &Change, store: &Store, queue: &mut WorkQueue) {
    queue.add_all(store, Kind::IngressClass);
}

fn enqueue_classes_if_named(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let key = change.object().key();
    if key == routes_key() || store.find_all::<Ingress>(&Term::Uses(key)).next().is_some() {
        enqueue_classes(change, store, queue);
    }
}

fn routes_key() -> Key {
    Key::new(Kind::Secret, SYSTEM_NAMESPACE, TRAEFIK)
}

impl Controller for Ingress {
    type State = ();
    const WATCHES: &[Watch] = &[
        Watch::of(Kind::Ingress, watch_ingresses),
        Watch::of(Kind::IngressClass, |_, store, queue| queue.add_all(store, Kind::Ingress)),
        Watch::of(Kind::Service, watch_named),
        Watch::of(Kind::Secret, watch_named),
        Watch::of(Kind::Pod, |change, store, queue| {
            let metadata = change.object().metadata();
            if metadata.namespace == SYSTEM_NAMESPACE
                && metadata.controller().is_some_and(|it| it.name == TRAEFIK)
            {
                queue.add_all(store, Kind::Ingress);
            }
        }),
        Watch::of(Kind::Node, |change, store, queue| {
            if change.each().any(Node::is_public) {
                queue.add_all(store, Kind::Ingress);
            }
        }),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let status = status(self, context.store);
        Vec::from_iter(
            (status != self.status).then(|| Action::Update(Self { status, ..self.clone() }.into())),
        )
    }
}

/// An Ingress may be waiting for another one's host name.
fn watch_ingresses(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let (old, new) = change.sides::<Ingress>();
    queue.add(change.object().key());
    if old.map(|it| it.metadata.generation) != new.map(|it| it.metadata.generation) {
        let hosts = change.each().flat_map(Ingress::hosts);
        for other in hosts.flat_map(|host| store.find_all::<Ingress>(&Term::Host(host.into()))) {
            queue.add(other.metadata.key(Kind::Ingress));
        }
    }
}

fn watch_named(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let key = change.object().key();
    if key == routes_key() {
        queue.add_all(store, Kind::Ingress);
    }
    store
        .find_all(&Term::Uses(key))
        .for_each(|it: &Ingress| queue.add(it.metadata.key(Kind::Ingress)));
}

fn status(ingress: &Ingress, store: &Store) -> IngressStatus {
    let unserved = |problem: String| IngressStatus { problem, ..IngressStatus::default() };
    let class = match (class_of(ingress, store), ingress.class()) {
        (Some(class), _) if is_built_in(class) => class,
        // Drupe cannot tell what a user's own proxy does.
        (Some(_), _) => return IngressStatus::default(),
        (None, Some(name)) if name != TRAEFIK => {
            return unserved(format!("there is no IngressClass {name}"));
        }
        (None, _) => return unserved("no proxy serves it; run `drupe ingress enable`".into()),
    };
    if store
        .get(&routes_key())
        .is_some_and(|it| !it.metadata().is_controlled_by(Kind::IngressClass))
    {
        return unserved(format!(
            "the Secret {TRAEFIK} in {SYSTEM_NAMESPACE} is in the way of the proxy's routes; delete it"
        ));
    }
    let routes = Routes::of(ingress, class, store);
    let proxies = store
        .find::<DaemonSet>(SYSTEM_NAMESPACE, TRAEFIK)
        .map(|set| store.controlled::<Pod>(&set.metadata));
    let ready = proxies.into_iter().flatten().filter(|pod| pod.ready_since().is_some());
    let addresses = ready.filter_map(|pod| store.find::<Node>("", pod.node()?)?.public_address());
    let addresses = Vec::from_iter(addresses.map(|ip| PublicAddress { ip: ip.to_string() }));
    let problem = routes.problems.into_iter().next();
    match problem {
        Some(problem) if routes.routes.is_empty() => unserved(problem),
        _ if addresses.is_empty() => unserved("the proxy is not ready on any public board".into()),
        _ => IngressStatus {
            load_balancer: LoadBalancerStatus { ingress: addresses },
            problem: problem.unwrap_or_default(),
        },
    }
}
