//! TLS connections to the master. A board verifies its master by the fleet's CA and a fixed name,
//! whichever address it dialled.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use drupe_wire::address::Endpoint;
use drupe_wire::tls;
use drupe_wire::tls::{BROKER_NAME, MASTER_NAME};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    Resumption, WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::state;
use crate::state::State;

/// This is long enough for a cellular link.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub enum Trust {
    /// Trust the CA with this SHA-256. It is used before enrolment, when the master sends its CA
    /// with its certificate.
    Fingerprint([u8; 32]),
    Authorities(RootCertStore),
    /// Trust any certificate. It is used for probes, which test only that a container answers.
    Anyone,
}

impl Trust {
    pub fn saved(state: &State) -> anyhow::Result<Self> {
        let roots = tls::roots(&required(state, state::AUTHORITIES)?);
        Ok(Self::Authorities(roots.context("the saved CA is unreadable")?))
    }

    /// Builds a configuration without a client certificate, as enrolment needs.
    pub fn anonymous(self) -> Arc<ClientConfig> {
        finish(self.builder(MASTER_NAME).with_no_client_auth())
    }

    fn builder(self, name: &'static str) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let algorithms = tls::provider().signature_verification_algorithms;
        tls::client().dangerous().with_custom_certificate_verifier(Arc::new(Verifier {
            trust: self,
            name,
            algorithms,
        }))
    }
}

/// Builds the configuration for MQTT, with the board's certificate.
///
/// The master's MQTT port and an external broker use different names for a board. So the board
/// accepts only the kind of server that it enrolled for.
pub fn member(state: &State, has_broker: bool) -> anyhow::Result<Arc<ClientConfig>> {
    let certificate = state.certificate()?.context("the board has no certificate")?;
    let certificate = CertificateDer::from_pem_slice(&certificate)?;
    let key = PrivateKeyDer::from_pem_slice(&required(state, state::KEY)?)?;
    Ok(finish(
        Trust::saved(state)?
            .builder(if has_broker { BROKER_NAME } else { MASTER_NAME })
            .with_client_auth_cert(vec![certificate], key)?,
    ))
}

/// Connects to a master's HTTPS port.
pub async fn connect(
    master: &Endpoint,
    tls: Arc<ClientConfig>,
) -> anyhow::Result<TlsStream<TcpStream>> {
    Ok(TlsConnector::from(tls)
        .connect(MASTER_NAME.try_into()?, drupe_wire::tcp::dial(master).await?)
        .await?)
}

/// Whether a handshake failed because the server's certificate is not from this fleet.
pub fn is_other_fleet(error: &io::Error) -> bool {
    fault(error).is_some()
}

/// Whether the server belongs to this fleet, but is a broker where the master was expected, or the
/// reverse.
pub fn is_wrong_server_kind(error: &io::Error) -> bool {
    matches!(fault(error), Some(CertificateError::NotValidForName))
}

fn fault(error: &io::Error) -> Option<&CertificateError> {
    match error.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(fault) => Some(fault),
        _ => None,
    }
}

fn required(state: &State, name: &str) -> anyhow::Result<Vec<u8>> {
    state.read(name)?.with_context(|| format!("{name} is missing from the state folder"))
}

fn finish(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    name: &'static str,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let mut pinned = RootCertStore::empty();
        let roots = match &self.trust {
            Trust::Anyone => return Ok(ServerCertVerified::assertion()),
            Trust::Authorities(roots) => roots,
            Trust::Fingerprint(fingerprint) => {
                let authority = chain.iter().find(|ca| drupe_wire::sha256(ca) == *fingerprint);
                pinned.add(authority.ok_or(CertificateError::UnknownIssuer)?.clone())?;
                &pinned
            }
        };
        let certificate = certificate.try_into()?;
        verify_server_cert_signed_by_trust_anchor(
            &certificate,
            roots,
            &[],
            now,
            self.algorithms.all,
        )?;
        let name = ServerName::try_from(self.name);
        if !name.is_ok_and(|name| verify_server_name(&certificate, &name).is_ok()) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
