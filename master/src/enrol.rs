//! Who may become a node, and who may connect as one.

use drupe_model::meta::{Metadata, Truth};
use drupe_model::node::READY;
use drupe_model::{Node, Object, Time, Token};
use drupe_wire::address::Endpoint;
use drupe_wire::enrol::{Credential, Request};
use drupe_wire::{names, random, sha256};
use tracing::info;

use crate::failure::Failure;
use crate::pki::{Authority, BOARD_CERTIFICATE_SECONDS};
use crate::store::Store;

const NEW_TOKEN: &str = "make a new one with `drupe token create`";

/// Gives the object its name and the hash of a new secret, and returns the token for boards.
pub fn mint(
    object: &mut Token,
    authority: &Authority,
    masters: Vec<Endpoint>,
) -> drupe_wire::token::Token {
    let token = drupe_wire::token::Token {
        id: random(),
        secret: random(),
        fingerprint: authority.fingerprint(),
        masters,
    };
    object.metadata.name = hex::encode(token.id);
    object.status.secret_sha256 = hex::encode(sha256(&token.secret));
    token
}

/// What can be checked without the store, and so without holding it up.
pub fn check(request: &Request) -> Result<(), Failure> {
    names::node_name(&request.name)
        .map_err(|rule| Failure::new(400, format!("the name {rule}")))?;
    if !request.is_signed() {
        return Err(Failure::new(400, "the signature is not that of the public key"));
    }
    Ok(())
}

/// Takes a request that has passed [`check`]. Returns a certificate, unless the board's is still good.
pub fn enrol(
    store: &mut Store,
    authority: &Authority,
    request: &Request,
    now: Time,
) -> Result<Option<String>, Failure> {
    let (name, public_key) = (&request.name, hex::encode(&request.public_key));
    let (mut node, token) = match store.find::<Node>("", name) {
        Some(node) if node.status.identity.public_key == public_key => (node.clone(), None),
        existing => {
            // The token comes first, so that a stranger learns nothing of which names exist.
            let token = redeem(store, request.token.as_ref(), now)?;
            if existing.is_some() {
                return Err(Failure::new(
                    409,
                    format!(
                        "another board has joined as {name}; choose another --name, or if this board replaces it, \
                     run `drupe delete node {name}` first"
                    ),
                ));
            }
            (newcomer(name, public_key, &token, now), Some(token))
        }
    };

    let identity = &mut node.status.identity;
    let is_fresh = identity.certificate_expiry > Some(now.plus(BOARD_CERTIFICATE_SECONDS / 2));
    if is_fresh && request.holds.as_ref() == Some(&identity.certificate_sha256) {
        return Ok(None);
    }
    let expiry = now.plus(BOARD_CERTIFICATE_SECONDS);
    let certificate = (authority.certify_board(name, &request.public_key, expiry))
        .map_err(|error| Failure::new(500, format!("cannot make a certificate: {error}")))?;
    identity.previous_certificate_sha256 =
        request.holds.clone().filter(|held| identity.accepts(held)).unwrap_or_default();
    identity.certificate_sha256 = hex::encode(sha256(certificate.der()));
    identity.certificate_expiry = Some(expiry);

    let mut node = Object::from(node);
    if let Some(token) = token {
        info!("{name} joined with the token {}", token.metadata.name);
        store.christen(&mut node, now);
        store.put(token);
    }
    store.put(node);
    Ok(Some(certificate.pem()))
}

/// Returns the token with this use counted.
fn redeem(store: &Store, credential: Option<&Credential>, now: Time) -> Result<Token, Failure> {
    let refuse = |why: &str| Err(Failure::new(403, why));
    let Some(Credential { id, secret }) = credential else {
        return refuse(
            "it is not in the fleet, or its node was deleted; to join as new, restart it with a valid --token",
        );
    };
    // Comparing hashes leaks nothing of the secret, however long it takes.
    let token = store.find::<Token>("", &hex::encode(id));
    let Some(token) =
        token.filter(|token| token.status.secret_sha256 == hex::encode(sha256(secret)))
    else {
        return refuse(&format!("the token is wrong, or has been revoked; {NEW_TOKEN}"));
    };
    if let Some(expiry) = token.expiry().filter(|_| token.is_expired(now)) {
        return refuse(&format!("the token expired at {expiry}; {NEW_TOKEN}"));
    }
    if token.is_used_up() {
        return refuse(&format!("the token is used up; {NEW_TOKEN}"));
    }
    let mut token = token.clone();
    token.status.uses = token.status.uses.saturating_add(1);
    Ok(token)
}

fn newcomer(name: &str, public_key: String, token: &Token, now: Time) -> Node {
    let mut node =
        Node { metadata: Metadata { name: name.into(), ..Metadata::default() }, ..Node::default() };
    node.status.identity.public_key = public_key;
    node.status.attributes.operator = token.spec.node_labels.clone();
    let message = "The board has enrolled, but has not reached the MQTT port yet";
    node.status.conditions.set(READY, Truth::Unknown, "NodeStatusNeverUpdated", message, now);
    node.relabel();
    node.follow_roles(&Node::default());
    node
}

/// Only the certificates that a node records count. So deleting the node ends them, with no revocation list.
pub fn is_current(store: &Store, name: &str, certificate: &[u8]) -> bool {
    let node = store.find::<Node>("", name);
    node.is_some_and(|node| node.status.identity.accepts(&hex::encode(sha256(certificate))))
}
