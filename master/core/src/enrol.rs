//! Enrolment: decides which boards may join as nodes, and issues their certificates.

use drupe_model::api::failure::Failure;
use drupe_model::identity::is_of_unknown_age;
use drupe_model::kinds::node::{Identity, READY};
use drupe_model::meta::{ConditionStatus, Metadata};
use drupe_model::node_labels::GROUP_LABEL;
use drupe_model::{Key, Kind, Node, NodeGroup, Object, Time, Token};
use drupe_wire::address::Endpoint;
use drupe_wire::enrol::{Credential, Request, WAIT};
use drupe_wire::token::{is_replacement, replacement_secret};
use drupe_wire::{names, random, sha256};
use smol_str::SmolStr;
use tracing::info;

use crate::store::{NewEvent, Store};

const BOARD_CERTIFICATE_SECONDS: i64 = 365 * 86_400;
const MAX_REPLACEMENT_KEYS: usize = 4;
/// The minimum number of seconds between two certificates for one board. Each one costs a write to
/// the master's disk.
const MIN_REISSUE_SECONDS: u32 = 10;
const NEW_TOKEN: &str = "make a new one with `drupe token create`";

/// What enrolment needs of the cluster's CA. The server implements it, so this crate needs no TLS
/// library.
pub trait CertificateAuthority {
    /// The SHA-256 by which a join token names the CA.
    fn fingerprint(&self) -> [u8; 32];
    /// The hash of all the CAs that a board should trust. There are two while the CA is being
    /// replaced.
    fn trust_sha256(&self) -> String;
    /// The hash of the CA that signs boards' certificates.
    fn issuer_sha256(&self) -> String;
    /// Issues a certificate from only the name and the key, so that a board cannot influence the
    /// other fields.
    fn certify_board(
        &self,
        name: &str,
        public_key: &[u8],
        expiry: Time,
    ) -> Result<Certificate, String>;
}

pub struct Certificate {
    pub der: Vec<u8>,
    pub pem: String,
}

/// Gives the object its name and the hash of a new secret, and returns the token for boards.
pub fn issue_token(
    object: &mut Token,
    authority: &impl CertificateAuthority,
    masters: Vec<Endpoint>,
) -> drupe_wire::token::Token {
    let token = drupe_wire::token::Token {
        id: random(),
        secret: random(),
        fingerprint: authority.fingerprint(),
        masters,
    };
    object.metadata.name = hex::encode(token.id).into();
    object.status.secret_sha256 = hex::encode(sha256(&token.secret));
    token
}

/// Runs the checks that do not need the store, so that they do not block it.
pub fn check(request: &Request) -> Result<(), Failure> {
    names::node_name(&request.name)
        .map_err(|rule| Failure::new(400, format!("the name {rule}")))?;
    if !request.is_signed() {
        return Err(Failure::new(400, "the signature does not match the public key"));
    }
    Ok(())
}

/// Enrols a board whose request has passed [`check`]. Returns a new certificate, or `None` if the
/// board's current one is still good.
pub fn enrol(
    store: &mut Store,
    authority: &impl CertificateAuthority,
    request: &Request,
    directory_digest: &str,
    now: Time,
) -> Result<Option<String>, Failure> {
    let (name, public_key) = (&request.name, hex::encode(&request.public_key));
    let (mut node, token) = match store.find::<Node>("", name) {
        Some(node) if node.status.identity.public_key == public_key => (node.clone(), None),
        Some(node)
            if node.status.identity.replacement_keys.contains(&public_key)
                && !node.is_connected() =>
        {
            return Err(awaits_acceptance(node, &public_key));
        }
        existing => {
            // Check the token first, so that an unauthenticated caller cannot learn which node
            // names exist.
            let (mut token, right) = redeem(store, request.token.as_ref(), name, now)?;
            // A stolen card must not be able to use up a token that other cards still need.
            if right == Right::Join || existing.is_none() {
                token.status.uses = token.status.uses.saturating_add(1);
            }
            if existing.is_none() {
                crate::admission::require_room(store, &Key::new(Kind::Node, "", name))?;
            }
            match (existing.cloned(), right) {
                (None, Right::Join) => (new_node(name, public_key, &token, now), Some(token)),
                // Stopping a node group's machine deletes its node, but the machine may keep its
                // disk and so its replacement token.
                (None, Right::Replace) if is_awaited_machine(store, name, &token) => {
                    (new_node(name, public_key, &token, now), Some(token))
                }
                (None, Right::Replace) => {
                    let node = create_placeholder_node(store, name, &token, now)?;
                    return Err(request_replacement(store, node, public_key, token, now));
                }
                (Some(node), _) => {
                    return Err(request_replacement(store, node, public_key, token, now));
                }
            }
        }
    };
    if request.displaced && node.is_connected() {
        let message = format!(
            "two boards have the identity of {name}, as when an enrolled card is cloned; the one that is connected stays, so flash the other one again"
        );
        store.record(
            &node.metadata.key(Kind::Node),
            NewEvent::warning("master", "Cloned", &message),
            now,
        );
        return Err(Failure::new(WAIT, message));
    }

    let (identity, trust) = (&mut node.status.identity, authority.trust_sha256());
    identity.directory_digest = directory_digest.into();
    let is_fresh =
        !needs_renewal(identity, now) && identity.issuer_sha256 == authority.issuer_sha256();
    if is_fresh && request.certificate_sha256.as_ref() == Some(&identity.certificate_sha256) {
        identity.previous_certificate_sha256.clear();
        if request.authorities_sha256.as_ref() == Some(&trust) {
            identity.trust_sha256 = trust.into();
        }
        store.put(node);
        return Ok(None);
    }
    let issued = identity.certificate_expiry.map(|expiry| expiry.plus(-BOARD_CERTIFICATE_SECONDS));
    if is_fresh && issued.is_some_and(|time| !time.is_older_than(MIN_REISSUE_SECONDS, now)) {
        return Err(Failure::new(429, "this board was issued a certificate moments ago"));
    }
    // A board with no certificate cannot connect until it has saved this whole response, so it is
    // safe to assume that it has the current CAs.
    identity.trust_sha256 =
        if request.certificate_sha256.is_none() { trust.into() } else { SmolStr::default() };
    identity.issuer_sha256 = authority.issuer_sha256().into();
    let expiry = now.plus(BOARD_CERTIFICATE_SECONDS);
    let certificate = (authority.certify_board(
        &certificate_name(name, &identity.public_key),
        &request.public_key,
        expiry,
    ))
    .map_err(|error| Failure::new(500, format!("cannot make a certificate: {error}")))?;
    identity.previous_certificate_sha256 = request
        .certificate_sha256
        .clone()
        .filter(|held| identity.accepts(held))
        .unwrap_or_default();
    identity.certificate_sha256 = hex::encode(sha256(&certificate.der));
    identity.certificate_expiry = Some(expiry);

    let mut node = Object::from(node);
    if let Some(token) = token {
        info!("{name} joined with the token {}", token.metadata.name);
        store.init_metadata(&mut node, now);
        store.put(token);
    }
    store.put(node);
    Ok(Some(certificate.pem))
}

fn needs_renewal(identity: &Identity, now: Time) -> bool {
    identity
        .certificate_expiry
        .is_some_and(|expiry| expiry <= now.plus(BOARD_CERTIFICATE_SECONDS / 2))
}

/// The values that every board should have. A board that has others must enrol again.
#[derive(Default)]
pub struct Wanted {
    /// The hash of the trusted CAs.
    pub trust_sha256: String,
    /// The digest of the masters' addresses.
    pub directory_digest: String,
}

/// Whether the board should enrol again.
pub fn is_due(node: &Node, wanted: &Wanted, now: Time) -> bool {
    let identity = &node.status.identity;
    needs_renewal(identity, now)
        || identity.trust_sha256 != wanted.trust_sha256
        || identity.directory_digest != wanted.directory_digest
}

/// Returns the name in a board's certificate. An MQTT broker identifies the board only by this
/// name, so it includes a hash of the key. The certificate of a deleted or replaced board then
/// gives access only to unused topics.
pub fn certificate_name(name: &str, public_key: &str) -> String {
    format!("{name}_{}", hex::encode(&sha256(public_key.as_bytes())[..16]))
}

/// Records a board's request to replace a node, and returns the error that tells it to wait. A
/// token alone cannot replace a node, because that would give its holder the node's roles and
/// Secrets.
fn request_replacement(
    store: &mut Store,
    mut node: Node,
    public_key: String,
    token: Token,
    now: Time,
) -> Failure {
    let name = node.metadata.name.clone();
    if node.is_connected() {
        return Failure::new(
            409,
            format!(
                "another board has joined as {name}; choose another --name, or if this board replaces it, turn that one off"
            ),
        );
    }
    let (key, refusal) = (fingerprint(&public_key), awaits_acceptance(&node, &public_key));
    let message = format!(
        "A board with the token {} and the key {key} asks to replace this one; to allow that, run `drupe node accept {name}`",
        token.metadata.name
    );
    let replacement_keys = &mut node.status.identity.replacement_keys;
    replacement_keys.push(public_key);
    replacement_keys.drain(..replacement_keys.len().saturating_sub(MAX_REPLACEMENT_KEYS));
    store.record(
        &node.metadata.key(Kind::Node),
        NewEvent::warning("master", "Replacement", message),
        now,
    );
    store.put(node);
    store.put(token);
    refusal
}

/// Returns the short fingerprint of a key that is shown to operators.
fn fingerprint(public_key: &str) -> String {
    hex::encode(&sha256(public_key.as_bytes())[..8])
}

fn awaits_acceptance(node: &Node, public_key: &str) -> Failure {
    let (name, key) = (&node.metadata.name, fingerprint(public_key));
    let why = if node.status.identity.public_key.is_empty() {
        format!(
            "{name} was deleted, or joined after the master's backup; to let this board back in"
        )
    } else {
        format!("another board has joined as {name}; to have this one replace it")
    };
    Failure::new(WAIT, format!("{why}, run `drupe node accept {name} --key {key}`"))
}

/// Gives the node, with its labels and pods, to a board that has asked to replace it. `key` may be
/// empty if only one board has asked.
pub fn replace(store: &mut Store, name: &str, key: &str) -> Result<(), Failure> {
    let missing = || Failure::not_found(&Key::new(Kind::Node, "", name));
    let mut node = store.find::<Node>("", name).ok_or_else(missing)?.clone();
    let replacement_keys = std::mem::take(&mut node.status.identity.replacement_keys);
    let public_key = match &replacement_keys[..] {
        [] => {
            let message = format!("{name} is not ahead of the master, and no board has asked to replace it");
            return Err(Failure::new(409, message));
        }
        [only] if key.is_empty() => only,
        all => all.iter().find(|each| fingerprint(each) == key).ok_or_else(|| {
            let keys = Vec::from_iter(all.iter().map(|each| fingerprint(each))).join(", ");
            Failure::new(409, format!("the boards that ask to replace {name} have the keys {keys}; choose one with --key; each board prints its key in its log"))
        })?,
    };
    node.status.identity = Identity { public_key: public_key.clone(), ..Identity::default() };
    store.put(node);
    Ok(())
}

/// What a token's holder may do.
#[derive(Clone, Copy, PartialEq)]
enum Right {
    Join,
    /// Ask to replace the one node that the token was derived for.
    Replace,
}

fn redeem(
    store: &Store,
    credential: Option<&Credential>,
    name: &str,
    now: Time,
) -> Result<(Token, Right), Failure> {
    let refuse = |why: &str| Err(Failure::new(403, why));
    let Some(Credential { id, secret }) = credential else {
        return refuse(
            "it is not in the fleet, or its node was deleted; to join as new, restart it with a valid --token",
        );
    };
    // This compares hashes, so its timing reveals nothing about the secret.
    let found = store.find::<Token>("", &hex::encode(id)).and_then(|token| {
        let (stored, given) = (hex::decode(&token.status.secret_sha256).ok()?, sha256(secret));
        let replaces = given == sha256(&replacement_secret(&stored, name));
        let right =
            if stored == given { Some(Right::Join) } else { replaces.then_some(Right::Replace) };
        Some((token, right?))
    });
    let (token, right) = match found {
        Some(found) => found,
        None if is_replacement(secret) => {
            return refuse(&format!(
                "the token is from the card of a board that joined under another name, or has been revoked; {NEW_TOKEN}"
            ));
        }
        None => return refuse(&format!("the token is wrong, or has been revoked; {NEW_TOKEN}")),
    };
    if is_of_unknown_age(&token.metadata, token.spec.ttl_seconds, now) {
        return refuse(&format!(
            "the master's clock is earlier than the token's creation time; set it, or {NEW_TOKEN}"
        ));
    }
    if let Some(expiry) = token.expiry().filter(|_| token.is_expired(now)) {
        return refuse(&format!("the token expired at {expiry}; {NEW_TOKEN}"));
    }
    if token.is_used_up() {
        return refuse(&format!("the token is used up; {NEW_TOKEN}"));
    }
    Ok((token.clone(), right))
}

/// Whether the token's node group has just started the machine with this name.
fn is_awaited_machine(store: &Store, name: &str, token: &Token) -> bool {
    let group = token
        .spec
        .node_labels
        .get(GROUP_LABEL)
        .and_then(|group| store.find::<NodeGroup>("", group));
    group.is_some_and(|group| group.is_starting(name))
}

/// Creates a node with no key. No board can connect as this node until an operator accepts one.
///
/// The master cannot distinguish a stolen card whose node was deleted from a board whose node was
/// lost in a restore. The stolen card must get no access, and the lost board must be recoverable
/// without physical access.
fn create_placeholder_node(
    store: &mut Store,
    name: &str,
    token: &Token,
    now: Time,
) -> Result<Node, Failure> {
    let mut node = new_node(name, String::new(), token, now);
    let message = format!(
        "A board that once had this name asks to come back; if its card was stolen, run `drupe token revoke {}` and delete the node",
        token.metadata.name
    );
    node.status.conditions.set(
        READY,
        ConditionStatus::Unknown,
        "NodeStatusNeverUpdated",
        &message,
        now,
    );
    let mut node = Object::from(node);
    store.init_metadata(&mut node, now);
    store.put(node);
    let missing = || Failure::not_found(&Key::new(Kind::Node, "", name));
    store.find::<Node>("", name).cloned().ok_or_else(missing)
}

fn new_node(name: &str, public_key: String, token: &Token, now: Time) -> Node {
    let mut node =
        Node { metadata: Metadata { name: name.into(), ..Metadata::default() }, ..Node::default() };
    node.status.identity.public_key = public_key;
    node.status.attributes.operator = token.spec.node_labels.clone().into();
    let message = "The board has enrolled, but has not reached the MQTT port yet";
    node.status.conditions.set(
        READY,
        ConditionStatus::Unknown,
        "NodeStatusNeverUpdated",
        message,
        now,
    );
    node.relabel();
    node.follow_roles(&Node::default());
    node
}

/// Returns whether the node's record lists this certificate. Deleting a node therefore revokes its
/// certificates, without a revocation list.
pub fn is_current(store: &Store, name: &str, certificate: &[u8]) -> bool {
    let node = store.find::<Node>("", name);
    node.is_some_and(|node| node.status.identity.accepts(&hex::encode(sha256(certificate))))
}
