//! The TLS settings of both ends: version 1.3 only, with a fixed name for the master.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};

/// Every master's certificate has this name, so a master can change its address.
pub const MASTER_NAME: &str = "master.drupe.internal";
/// The name in an external broker's certificate. It differs from [`MASTER_NAME`], so a broker
/// cannot impersonate the API.
pub const BROKER_NAME: &str = "broker.drupe.internal";

pub fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
    // The ring provider is deprecated because it has no post-quantum key exchange. The alternative,
    // aws-lc, would enlarge every board's binary, cross build and handshake.
    #[expect(deprecated)]
    let usual = rustls::crypto::ring::default_provider();
    // Prefer X25519. The default order has P-384 first, which is many times slower.
    Arc::new(CryptoProvider { kx_groups: vec![X25519, SECP256R1, SECP384R1], ..usual })
}

pub fn client() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring has TLS 1.3")
}

pub fn server() -> ConfigBuilder<ServerConfig, WantsVerifier> {
    // A rustls server chooses P-384 whenever both sides have it. That would cost each handshake a
    // round trip, and many times the processor time.
    let mut provider = Arc::unwrap_or_clone(provider());
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring has TLS 1.3")
}

/// Parses the CAs in a PEM text. Returns `None` if there is no CA, or if one is damaged.
pub fn roots(pem: &[u8]) -> Option<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate.ok()?).ok()?;
    }
    Some(roots).filter(|roots| !roots.is_empty())
}
