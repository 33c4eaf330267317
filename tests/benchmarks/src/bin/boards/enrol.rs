//! Gets a certificate for each simulated board.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use drupe::client::Client;
use drupe_wire::address::Endpoint;
use drupe_wire::enrol::{Credential, PATH, Request, Response};
use drupe_wire::tls;
use drupe_wire::token::Token;
use hyper::Method;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair, KeyPair};
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

const CONNECTIONS: u32 = 64;

pub struct Member {
    pub number: u32,
    /// The name in the board's client id and topics.
    pub mailbox: String,
    pub servers: Vec<Endpoint>,
    pub has_broker: bool,
    key: Vec<u8>,
    certificate: String,
    authorities: String,
}

impl Member {
    pub fn tls(&self) -> anyhow::Result<Arc<ClientConfig>> {
        let roots = tls::roots(self.authorities.as_bytes()).context("the CA is unreadable")?;
        let mut config = tls::client().with_root_certificates(roots).with_client_auth_cert(
            vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?],
            PrivatePkcs8KeyDer::from(self.key.clone()).into(),
        )?;
        config.resumption = Resumption::disabled();
        Ok(config.into())
    }
}

pub async fn all(kubeconfig: &str, token: &Token, count: u32) -> anyhow::Result<Vec<Member>> {
    let share = async |first: u32| {
        let (mut client, mut members) = (Client::new(Some(kubeconfig.into()), None)?, Vec::new());
        // Joining takes long, and the master soon closes a connection on which no user has signed in.
        client.send(Method::GET, "/api/v1/namespaces/default", None).await?;
        for number in (first..count).step_by(CONNECTIONS as usize) {
            members.push(enrol(&mut client, token, number).await?);
        }
        anyhow::Ok(members)
    };
    let shares = futures_util::future::try_join_all((0..CONNECTIONS).map(share)).await?;
    Ok(shares.into_iter().flatten().collect())
}

async fn enrol(client: &mut Client, token: &Token, number: u32) -> anyhow::Result<Member> {
    let (name, random) = (format!("sim-{number}"), SystemRandom::new());
    let key = EcdsaKeyPair::generate_pkcs8(&P256, &random).map_err(|it| anyhow!("{it}"))?;
    let pair =
        EcdsaKeyPair::from_pkcs8(&P256, key.as_ref(), &random).map_err(|it| anyhow!("{it}"))?;
    let public_key = pair.public_key().as_ref().to_vec();
    let signature = pair.sign(&random, &Request::statement(&name, &public_key));
    let request = Request {
        name: name.clone(),
        public_key,
        signature: signature.map_err(|it| anyhow!("{it}"))?.as_ref().into(),
        token: Some(Credential { id: token.id, secret: token.secret }),
        certificate_sha256: None,
        authorities_sha256: None,
        displaced: false,
    };
    let answer = client.send(Method::POST, PATH, Some(&serde_json::to_value(request)?)).await?;
    let Response { certificate, authorities, brokers, mailbox, .. } =
        serde_json::from_value(answer)?;
    Ok(Member {
        number,
        has_broker: mailbox.is_some(),
        mailbox: mailbox.unwrap_or(name),
        servers: brokers,
        key: key.as_ref().into(),
        certificate: certificate.context("the master sent no certificate")?,
        authorities,
    })
}
