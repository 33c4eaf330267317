//! The cluster's certificate authority.

use std::path::PathBuf;
use std::sync::{Arc, RwLock};

use anyhow::Context;
use drupe_core::enrol::{Certificate, CertificateAuthority};
use drupe_model::Time;
use drupe_model::api::authority::MASTER_LOGIN;
use drupe_storage::Storage;
use drupe_wire::network::{API_NAME, DOMAIN};
use drupe_wire::tls;
use drupe_wire::tls::{BROKER_NAME, MASTER_NAME};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm, date_time_ymd,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ClientConfig, ServerConfig};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

use crate::kubeconfig::Access;

const SETTING: &str = "authority";

/// The CA in the form that the store keeps.
#[derive(Clone, Serialize, Deserialize)]
struct Saved {
    cluster: String,
    #[serde(flatten)]
    current: Pair,
    /// The new CA, during a rotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next: Option<Pair>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pair {
    key: String,
    certificate: String,
}

impl Pair {
    fn generate(cluster: &str) -> anyhow::Result<Self> {
        let key = new_key()?;
        Ok(Self {
            certificate: authority_params(cluster).self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

/// Signs certificates. During a rotation, the old CA still signs for the master, and the new CA
/// signs for boards.
pub struct Authority {
    saved: Saved,
    /// The certificates of the current CA and, during a rotation, of the new one.
    pub pem: String,
    der: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    board_issuer: Issuer<'static, KeyPair>,
}

/// The current CA, and the listeners' TLS settings, which are replaced when the CA changes.
pub struct Pki {
    storage: Arc<Storage>,
    hosts: Vec<String>,
    kubeconfig: PathBuf,
    live: RwLock<(Arc<Authority>, [Arc<ServerConfig>; 2])>,
}

impl Pki {
    pub fn new(
        storage: Arc<Storage>,
        authority: Authority,
        hosts: Vec<String>,
        kubeconfig: PathBuf,
    ) -> anyhow::Result<Self> {
        let listeners = authority.listeners(&hosts)?;
        Ok(Self { storage, hosts, kubeconfig, live: RwLock::new((authority.into(), listeners)) })
    }

    pub fn authority(&self) -> Arc<Authority> {
        self.live.read().expect("the lock is not poisoned").0.clone()
    }

    /// Returns the TLS acceptors of the API and of the MQTT server, in that order.
    pub fn acceptors(&self) -> [TlsAcceptor; 2] {
        self.live.read().expect("the lock is not poisoned").1.clone().map(Into::into)
    }

    pub fn start_change(&self) -> anyhow::Result<()> {
        let saved = self.authority().saved.clone();
        self.replace(Saved { next: Some(Pair::generate(&saved.cluster)?), ..saved })
    }

    pub fn finish_change(&self) -> anyhow::Result<()> {
        let Saved { cluster, current, next } = self.authority().saved.clone();
        self.replace(Saved { cluster, current: next.unwrap_or(current), next: None })
    }

    fn replace(&self, saved: Saved) -> anyhow::Result<()> {
        let authority = Authority::of(saved)?;
        let (listeners, authorities) =
            (authority.listeners(&self.hosts)?, authority.pem.clone().into());
        self.storage.set(SETTING, &serde_json::to_string(&authority.saved)?)?;
        *self.live.write().expect("the lock is not poisoned") = (authority.into(), listeners);
        let update = Access::read(std::slice::from_ref(&self.kubeconfig))
            .and_then(|access| Access { authorities, ..access }.write(&self.kubeconfig));
        update.context(
            "the CA has changed, but admin.kubeconfig has not; restart the master to rewrite it",
        )
    }
}

impl Authority {
    pub fn load_or_create(storage: &Storage) -> anyhow::Result<Self> {
        if let Some(json) = storage.setting(SETTING) {
            return Self::of(
                serde_json::from_str(&json).context("cannot read the CA in the store")?,
            );
        }
        let cluster = hex::encode(drupe_wire::random::<8>());
        let saved = Saved { current: Pair::generate(&cluster)?, cluster, next: None };
        storage.set(SETTING, &serde_json::to_string(&saved)?)?;
        Self::of(saved)
    }

    fn of(saved: Saved) -> anyhow::Result<Self> {
        let issuer = |pair: &Pair| {
            KeyPair::from_pem(&pair.key)
                .map(|key| Issuer::new(authority_params(&saved.cluster), key))
        };
        Ok(Self {
            issuer: issuer(&saved.current)?,
            board_issuer: issuer(saved.next.as_ref().unwrap_or(&saved.current))?,
            der: CertificateDer::from_pem_slice(saved.current.certificate.as_bytes())?,
            pem: [&saved.current]
                .into_iter()
                .chain(&saved.next)
                .map(|pair| &*pair.certificate)
                .collect(),
            saved,
        })
    }

    /// The cluster's id.
    pub fn cluster(&self) -> &str {
        &self.saved.cluster
    }

    pub fn is_changing(&self) -> bool {
        self.saved.next.is_some()
    }

    /// Returns a new certificate for an external broker, and its key, in PEM.
    pub fn certify_broker(&self) -> anyhow::Result<[String; 2]> {
        let (mut params, key) = (params(BROKER_NAME), new_key()?);
        params.subject_alt_names = CertificateParams::new([BROKER_NAME.into()])?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok([params.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()])
    }

    /// Returns the TLS settings with which the master connects to a broker. Their key is never
    /// written to disk.
    pub fn broker_client(&self) -> anyhow::Result<Arc<ClientConfig>> {
        let (mut params, key) = (params(MASTER_LOGIN), new_key()?);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = params.signed_by(&key, &self.issuer)?.der().clone();
        let (builder, key) = (
            tls::client().with_root_certificates(self.roots()?),
            PrivatePkcs8KeyDer::from(key.serialize_der()),
        );
        Ok(builder.with_client_auth_cert(vec![certificate], key.into())?.into())
    }

    fn roots(&self) -> anyhow::Result<rustls::RootCertStore> {
        tls::roots(self.pem.as_bytes()).context("the CA's certificate is unreadable")
    }

    /// Returns the TLS settings of the API and of the MQTT server, in that order. Their key is new
    /// at each start, and is never written to disk.
    fn listeners(&self, hosts: &[String]) -> anyhow::Result<[Arc<ServerConfig>; 2]> {
        let mut params = params(MASTER_NAME);
        // Boards verify the first name. The others are for clients that do not set
        // `tls-server-name`.
        let full = format!("{API_NAME}.{DOMAIN}");
        let for_pods = ["kubernetes", "kubernetes.default", API_NAME, &full].map(String::from);
        let names = [MASTER_NAME, "localhost", "127.0.0.1", "::1"].map(String::from);
        params.subject_alt_names =
            CertificateParams::new([&names, hosts, &for_pods].concat())?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?.der().clone();
        let key = || PrivatePkcs8KeyDer::from(key.serialize_der()).into();

        // A joining board has only the CA's fingerprint, so the API also sends the CA's certificate.
        let api = tls::server()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.clone(), self.der.clone()], key())?;
        let boards =
            WebPkiClientVerifier::builder_with_provider(self.roots()?.into(), tls::provider())
                .build()?;
        let mut mqtt = tls::server()
            .with_client_cert_verifier(boards)
            .with_single_cert(vec![certificate], key())?;
        mqtt.enable_secret_extraction = true;
        Ok([api, mqtt].map(|mut config| {
            // Session tickets would add 1.3 kB to each handshake, and boards may be on metered
            // links.
            config.send_tls13_tickets = 0;
            config.session_storage = Arc::new(NoServerSessionStorage {});
            Arc::new(config)
        }))
    }
}

impl CertificateAuthority for Authority {
    fn fingerprint(&self) -> [u8; 32] {
        drupe_wire::sha256(&self.der)
    }

    fn trust_sha256(&self) -> String {
        hex::encode(drupe_wire::sha256(self.pem.as_bytes()))
    }

    fn issuer_sha256(&self) -> String {
        let pair = self.saved.next.as_ref().unwrap_or(&self.saved.current);
        hex::encode(drupe_wire::sha256(pair.certificate.as_bytes()))
    }

    fn certify_board(
        &self,
        name: &str,
        public_key: &[u8],
        expiry: Time,
    ) -> Result<Certificate, String> {
        let mut params = params(name);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.not_after =
            params.not_before + std::time::Duration::from_secs(expiry.0.unsigned_abs());
        let signed = params.signed_by(&BoardKey(public_key), &self.board_issuer);
        let signed = signed.map_err(|error| error.to_string())?;
        Ok(Certificate { der: signed.der().to_vec(), pem: signed.pem() })
    }
}

/// Uses P-256. rcgen's default is P-384, which is twenty times as slow in ring.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Certificates are valid from 1970, because that is the time on a board with no clock.
fn params(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(drupe_wire::random::<16>().to_vec().into());
    (params.not_before, params.not_after) =
        (date_time_ymd(1970, 1, 1), date_time_ymd(9999, 12, 31));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.use_authority_key_identifier_extension = true;
    params
}

/// Returns a new certificate and key for signing releases, in PEM. They are independent of the CA,
/// and a running master never has the key.
pub fn release_key() -> anyhow::Result<[String; 2]> {
    let (key, name) =
        (new_key()?, format!("Drupe release {}", hex::encode(drupe_wire::random::<4>())));
    Ok([params(&name).self_signed(&key)?.pem(), key.serialize_pem()])
}

/// The name here must never change, because it must match the CA certificates that are already
/// stored.
fn authority_params(cluster: &str) -> CertificateParams {
    let mut params = params(&format!("Drupe CA {cluster}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

struct BoardKey<'a>(&'a [u8]);

impl PublicKeyData for BoardKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

#[cfg(test)]
mod tests {
    use drupe_core::admission::max_objects;
    use drupe_core::enrol::{enrol, issue_token};
    use drupe_core::store::Store;
    use drupe_model::meta::Metadata;
    use drupe_model::{Namespace, Token};
    use drupe_wire::enrol::{Credential, Request};

    use super::*;

    #[test]
    fn at_its_object_limit_the_master_refuses_new_boards_but_renews_enrolled_ones() {
        let folder = tempfile::tempdir().unwrap();
        let (storage, _) = drupe_storage::file::load(folder.path()).unwrap();
        let (authority, mut token) =
            (Authority::load_or_create(&storage).unwrap(), Token::default());
        let drupe_wire::token::Token { id, secret, .. } =
            issue_token(&mut token, &authority, Vec::new());
        let mut store = Store::new(0, 1);
        store.put(token);
        let join = |store: &mut Store, name: &str, now| {
            let request = Request {
                name: name.into(),
                public_key: vec![4; 65],
                signature: Vec::new(),
                token: Some(Credential { id, secret }),
                certificate_sha256: None,
                authorities_sha256: None,
                displaced: false,
            };
            enrol(store, &authority, &request, "", Time(now))
        };
        assert!(join(&mut store, "last", 0).unwrap().is_some());
        while store.object_count() < max_objects(&store) {
            let name = store.object_count().to_string();
            let metadata = Metadata { name: name.into(), ..Metadata::default() };
            store.put(Namespace { metadata, ..Namespace::default() });
        }
        assert!(
            join(&mut store, "late", 0)
                .unwrap_err()
                .message
                .ends_with("its limit of 250020 objects")
        );
        assert!(join(&mut store, "last", 60).unwrap().is_some());
        assert_eq!(store.find::<Token>("", &hex::encode(id)).unwrap().status.uses, 1);
    }
}
