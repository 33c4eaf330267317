//! The flags that select an etcd cluster, and the client that they describe.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use drupe_wire::address::Endpoint;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Etcd;
use super::client::Client;
use super::seal::ClusterKey;

#[derive(clap::Args)]
#[group(id = "etcd-options")]
#[command(next_help_heading = "Several masters")]
pub struct Options {
    /// The members of an etcd cluster, as in https://10.0.0.1:2379. Plain http is for loopback only
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = parse_url, requires = "cluster_key_file")]
    etcd: Vec<(bool, Endpoint)>,
    /// The file with the secret that the masters share. It encrypts the store
    #[arg(long, value_name = "FILE", requires = "etcd")]
    cluster_key_file: Option<PathBuf>,
    /// The CA certificate that signed etcd's certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// This master's client certificate for etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// The private key of --etcd-cert
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
}

/// Returns whether the URL uses TLS, and its address.
fn parse_url(text: &str) -> Result<(bool, Endpoint), &'static str> {
    let form = "write https://HOST:PORT";
    let (scheme, address) = text.trim().trim_end_matches('/').split_once("://").ok_or(form)?;
    let member: Endpoint =
        address.parse().or_else(|_| format!("{address}:2379").parse()).or(Err(form))?;
    let is_local =
        member.host == "localhost" || member.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match scheme {
        "https" => Ok((true, member)),
        "http" if is_local => Ok((false, member)),
        "http" => Err("plain http is only for loopback; use https, with --etcd-ca"),
        _ => Err(form),
    }
}

impl Options {
    /// Returns a client, or `None` if `--etcd` was not given.
    pub fn load(&self) -> anyhow::Result<Option<Etcd>> {
        let (Some((has_tls, _)), Some(key)) = (self.etcd.first(), &self.cluster_key_file) else {
            return Ok(None);
        };
        ensure!(
            self.etcd.iter().all(|(each, _)| each == has_tls),
            "--etcd mixes http and https; use one"
        );
        let members = self.etcd.iter().map(|(_, member)| member.clone()).collect();
        let client = Client::new(members, has_tls.then(|| self.tls()).transpose()?);
        Ok(Some(Etcd { client, key: ClusterKey::read(key)? }))
    }

    fn tls(&self) -> anyhow::Result<Arc<ClientConfig>> {
        let read = |path: &Path| {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let not_pem = |path: &Path, what| anyhow!("{} has no {what} in PEM", path.display());
        let ca = self
            .etcd_ca
            .as_deref()
            .context("--etcd uses https, so name etcd's CA with --etcd-ca")?;
        let roots = drupe_wire::tls::roots(&read(ca)?).ok_or_else(|| not_pem(ca, "certificate"))?;
        // Debian 12's etcd has no TLS 1.3.
        let builder = ClientConfig::builder_with_provider(drupe_wire::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match (&self.etcd_cert, &self.etcd_key) {
            (Some(certificate), Some(key)) => {
                let chain = CertificateDer::pem_slice_iter(&read(certificate)?)
                    .collect::<Result<Vec<_>, _>>();
                let chain = chain.ok().filter(|chain| !chain.is_empty());
                let key =
                    PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| not_pem(key, "key"))?;
                builder
                    .with_client_auth_cert(
                        chain.ok_or_else(|| not_pem(certificate, "certificate"))?,
                        key,
                    )
                    .context("--etcd-key is not the key of --etcd-cert")?
            }
            _ => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".into()];
        Ok(config.into())
    }
}
