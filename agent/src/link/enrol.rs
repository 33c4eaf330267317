//! Gets the board's certificate from the master, the first time and whenever it needs a new one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use drupe_wire::address::Endpoint;
use drupe_wire::enrol::{Credential, PATH, Request, Response, WAIT};
use drupe_wire::text::sanitize;
use drupe_wire::token::Token;
use drupe_wire::{limits, sha256};
use http_body_util::{BodyExt, Limited};
use hyper::header::{CONTENT_TYPE, HOST};
use pem::{EncodeConfig, LineEnding, Pem};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio::time::timeout;
use tracing::{debug, info};

use crate::backoff::Backoff;
use crate::net::http;
use crate::net::tls::{CONNECT_TIMEOUT, Trust, connect, is_other_fleet};
use crate::state;
use crate::state::{Membership, State};

pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unreachable(String),
    /// The master asked the board to try again later.
    #[error("{0}")]
    Wait(String),
    /// Trying again will not help until a person acts.
    #[error("{0}")]
    Refused(String),
    #[error("{0:#}")]
    Local(#[from] anyhow::Error),
}

/// Enrols for the first time. It retries for as long as the master cannot be reached.
pub async fn join(
    state: &State,
    token: &Token,
    name: String,
    runtime: PathBuf,
) -> anyhow::Result<Membership> {
    // Save the key before enrolling. If the answer is lost, the master recognises the key, and the
    // token is not used twice.
    if state.read(state::KEY)?.is_none() {
        let key = EcdsaKeyPair::generate_pkcs8(&P256, &SystemRandom::new())
            .or(Err(anyhow!("cannot make a key")))?;
        let format = EncodeConfig::new().set_line_ending(LineEnding::LF);
        let text = pem::encode_config(&Pem::new("PRIVATE KEY", key.as_ref()), format);
        state.write(state::KEY, text.as_bytes())?;
    }
    let masters = token.masters.clone();
    let applicant = Membership {
        name,
        cluster: String::new(),
        masters,
        brokers: Vec::new(),
        mailbox: None,
        runtime,
    };
    let mut backoff = Backoff::up_to(LONGEST_WAIT);
    loop {
        match enrol(state, &applicant, Trust::Fingerprint(token.fingerprint), Some(token), false)
            .await
        {
            Ok(membership) => {
                info!("joined as {}", membership.name);
                return Ok(membership);
            }
            Err(Error::Unreachable(cause) | Error::Wait(cause)) => backoff.wait(cause).await,
            Err(error) => bail!(error),
        }
    }
}

/// Renews the certificate if it is due, and learns the master's current addresses.
pub async fn refresh(
    state: &State,
    membership: &Membership,
    token: Option<&Token>,
    displaced: bool,
) -> Result<Membership, Error> {
    let mut membership = membership.clone();
    // Add the token's addresses. A new token is how a person tells a board that its master has
    // moved.
    let new =
        token.iter().flat_map(|token| &token.masters).filter(|m| !membership.masters.contains(m));
    membership.masters.extend(new.cloned().collect::<Vec<_>>());
    enrol(state, &membership, Trust::saved(state)?, token, displaced).await
}

async fn enrol(
    state: &State,
    known: &Membership,
    trust: Trust,
    token: Option<&Token>,
    displaced: bool,
) -> Result<Membership, Error> {
    let request = request(state, &known.name, token, displaced)?;
    let response = ask_any(&known.masters, trust.anonymous(), Some(&request)).await?;
    state.write(state::AUTHORITIES, response.authorities.as_bytes())?;
    if let Some(certificate) = response.certificate {
        state.save_certificate(certificate.as_bytes());
    }
    let few = |all: Vec<Endpoint>| all.into_iter().take(limits::ADDRESSES).collect();
    let membership = Membership {
        mailbox: response.mailbox.filter(|name| is_mailbox(name)),
        cluster: response.cluster,
        masters: few(response.masters),
        brokers: few(response.brokers),
        ..known.clone()
    };
    state.save_membership(&membership)?;
    Ok(membership)
}

fn is_mailbox(name: &str) -> bool {
    name.len() <= 128
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn request(
    state: &State,
    name: &str,
    token: Option<&Token>,
    displaced: bool,
) -> anyhow::Result<String> {
    let key = state.read(state::KEY)?.context("the board's key is missing")?;
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(
        &P256,
        PrivatePkcs8KeyDer::from_pem_slice(&key)?.secret_pkcs8_der(),
        &random,
    )
    .map_err(|cause| anyhow!("the board's key is invalid: {cause}"))?;
    let public_key = key.public_key().as_ref().to_vec();
    let signature = key
        .sign(&random, &Request::statement(name, &public_key))
        .or(Err(anyhow!("cannot sign")))?;
    // Ignore a missing or damaged certificate, since the master then issues a new one.
    let certificate = state.certificate().ok().flatten();
    let certificate = certificate.and_then(|pem| CertificateDer::from_pem_slice(&pem).ok());
    Ok(serde_json::to_string(&Request {
        name: name.into(),
        public_key,
        signature: signature.as_ref().into(),
        token: token.map(|token| Credential { id: token.id, secret: token.secret }),
        certificate_sha256: certificate.map(|der| hex::encode(sha256(&der))),
        authorities_sha256: state
            .read(state::AUTHORITIES)
            .ok()
            .flatten()
            .map(|pem| hex::encode(sha256(&pem))),
        displaced,
    })?)
}

/// Asks the master for its time and its brokers' addresses, without enrolling.
pub async fn probe(masters: &[Endpoint], trust: Trust) -> Result<Response, Error> {
    ask_any(masters, trust.anonymous(), None).await
}

async fn ask_any(
    masters: &[Endpoint],
    tls: Arc<rustls::ClientConfig>,
    request: Option<&str>,
) -> Result<Response, Error> {
    let (mut causes, mut other_fleets) = (Vec::new(), 0);
    for master in masters {
        let cause = match timeout(CONNECT_TIMEOUT, ask(master, tls.clone(), request)).await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(error)) => error,
            Err(_) => anyhow!("no answer"),
        };
        other_fleets += usize::from(cause.downcast_ref().is_some_and(is_other_fleet));
        causes.push(format!("{master}: {cause}"));
    }
    if other_fleets == masters.len() {
        return Err(Error::Refused(format!(
            "the server's certificate does not match this fleet's fingerprint, so no secret was sent ({})\n  \
             if the master was set up again, get a new token from it with `drupe token create`",
            causes.join("; ")
        )));
    }
    Err(Error::Unreachable(unreachable(&causes)))
}

/// Sends one request. The outer error is a failure to get an answer, and the inner error is the
/// master's refusal.
async fn ask(
    master: &Endpoint,
    tls: Arc<rustls::ClientConfig>,
    request: Option<&str>,
) -> anyhow::Result<Result<Response, Error>> {
    // The handshake verifies the master, so the token's secret goes to no one else.
    let stream = connect(master, tls).await?;
    let request = hyper::Request::builder()
        .method(if request.is_some() { "POST" } else { "GET" })
        .uri(PATH)
        .header(HOST, master.to_string())
        .header(CONTENT_TYPE, "application/json")
        .body(request.unwrap_or_default().to_owned().into())?;
    let response = http::send(stream, request).await?;
    let status = response.status();
    debug!(%master, status = status.as_u16(), "the master answered an enrolment request");
    let body = Limited::new(response.into_body(), limits::ENROLMENT_BYTES).collect().await;
    let body = body.map_err(|cause| anyhow!(cause))?.to_bytes();
    if status.is_success() {
        return Ok(Ok(serde_json::from_slice(&body)?));
    }
    let message = sanitize(&http::error_message(&body));
    if status.is_server_error() || status == hyper::StatusCode::TOO_MANY_REQUESTS {
        bail!(message);
    }
    Ok(Err(match status.as_u16() {
        WAIT => Error::Wait(message),
        _ => Error::Refused(format!("the master refused this board: {message}")),
    }))
}

pub(super) fn unreachable(causes: &[String]) -> String {
    format!(
        "cannot reach the master ({}). Check that `drupe serve` runs, that no \
         firewall blocks the port, and that its --advertise is an address that this board can reach",
        causes.join("; ")
    )
}
