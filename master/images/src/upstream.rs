//! Pulls manifests and blobs from another registry, whose answers are not trusted.

use std::io::{self, Read};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use drupe_wire::assignment::Login;
use drupe_wire::images::split;
use serde::Deserialize;
use ureq::http::header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE};
use ureq::http::{Response, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder};

use crate::oci::{Descriptor, Digest, MANIFEST_TYPES, MAX_MANIFEST_BYTES, Manifest};
use crate::store::{Holder, Store};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TOKEN_BYTES: u64 = 64 << 10;

/// It trusts the system's CAs, and uses the proxy in `HTTPS_PROXY`. It sends no credential after a
/// redirect.
static CLIENT: LazyLock<Agent> = LazyLock::new(|| {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = Vec::from_iter(system.iter().map(|it| Certificate::from_der(it).to_owned()));
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(drupe_wire::tls::provider());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .user_agent("drupe")
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(READ_TIMEOUT));
    config.build().new_agent()
});

/// One repository of a registry, with one login or none.
pub struct Repository {
    host: String,
    path: String,
    is_insecure: bool,
    /// The login, as the value of an `Authorization` header.
    login: Option<String>,
    /// The header that the registry last asked for.
    authorization: Mutex<Option<String>>,
}

impl Repository {
    /// `insecure` are the registries that speak plain HTTP.
    pub fn new(image: &str, login: Option<&Login>, insecure: &[String]) -> Self {
        let (host, path) = match split(image) {
            ("docker.io", path) if path.contains('/') => ("registry-1.docker.io", path.into()),
            ("docker.io", path) => ("registry-1.docker.io", format!("library/{path}")),
            (host, path) => (host, path.into()),
        };
        let is_insecure = insecure.iter().any(|it| it == host);
        let login = login.and_then(basic_authorization);
        Self { host: host.into(), path, is_insecure, login, authorization: Mutex::default() }
    }

    pub fn holder(&self) -> Holder {
        self.login
            .as_ref()
            .map_or(Holder::anyone(), |it| Holder::named(&[&self.host, &self.path, it]))
    }

    /// Returns the digest that the tag has now.
    pub fn resolve(&self, tag: &str, store: &Store) -> anyhow::Result<Digest> {
        // Docker Hub counts no pull for a HEAD.
        let head = self.call(|url| CLIENT.head(url), &format!("manifests/{tag}"))?;
        let named = head
            .headers()
            .get("docker-content-digest")
            .and_then(|it| it.to_str().ok()?.parse().ok());
        match named {
            Some(digest) => self.require_manifest(&digest, store).map(|()| digest),
            None => store.insert_bytes(&self.manifest(tag)?, &self.holder()),
        }
    }

    pub fn require_manifest(&self, digest: &Digest, store: &Store) -> anyhow::Result<()> {
        if store.is_held_by(digest, &self.holder()) {
            return Ok(());
        }
        let json = self.manifest(&digest.to_string())?;
        ensure!(Digest::of(&json) == *digest, "{} sent another manifest than {digest}", self.host);
        store.insert_bytes(&json, &self.holder()).map(drop)
    }

    fn manifest(&self, reference: &str) -> anyhow::Result<Vec<u8>> {
        let mut response = self.call(|url| CLIENT.get(url), &format!("manifests/{reference}"))?;
        let json = response.body_mut().with_config().limit(MAX_MANIFEST_BYTES).read_to_vec();
        let json = json.with_context(|| format!("cannot read the manifest from {}", self.host))?;
        Manifest::parse(&json).map(|_| json)
    }

    pub fn require_blob(&self, blob: &Descriptor, store: &Store) -> anyhow::Result<()> {
        if store.is_held_by(&blob.digest, &self.holder()) {
            return Ok(());
        }
        store.make_room(blob.size)?;
        let response = self.call(|url| CLIENT.get(url), &format!("blobs/{}", blob.digest))?;
        let mut file = store.temporary()?;
        io::copy(&mut response.into_body().into_reader().take(blob.size), &mut file)
            .with_context(|| format!("cannot pull {} from {}", blob.digest, self.host))?;
        let inserted = store.insert(file, Some(&blob.digest), Some(&self.holder()));
        inserted.map(drop).with_context(|| format!("{} sent a wrong blob", self.host))
    }

    fn call(
        &self,
        method: fn(&str) -> RequestBuilder<ureq::typestate::WithoutBody>,
        path: &str,
    ) -> anyhow::Result<Response<Body>> {
        let Self { host, path: name, .. } = self;
        let url = format!(
            "{}://{host}/v2/{name}/{path}",
            if self.is_insecure { "http" } else { "https" }
        );
        let send = |header: Option<&str>| {
            self.send(method(&url).header(ACCEPT, MANIFEST_TYPES.join(", ")), header)
        };
        let known = self.authorization.lock().expect("the lock is not poisoned").clone();
        let mut response = send(known.as_deref())?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let header = self.answer_challenge(&response)?;
            response = send(header.as_deref())?;
            *self.authorization.lock().expect("the lock is not poisoned") = header;
        }
        match response.status().as_u16() {
            200 => Ok(response),
            401 | 403 => bail!(
                "{host} denies access to {name}; check the name, and the pod's imagePullSecrets"
            ),
            404 => bail!("{host} has no such image in {name}"),
            _ => bail!("{host} answered {}", response.status()),
        }
    }

    fn send(
        &self,
        mut request: RequestBuilder<ureq::typestate::WithoutBody>,
        authorization: Option<&str>,
    ) -> anyhow::Result<Response<Body>> {
        if let Some(value) = authorization {
            request = request.header(AUTHORIZATION, value);
        }
        let request = request.config().https_only(!self.is_insecure).build();
        request.call().with_context(|| format!("the master cannot reach {}", self.host))
    }

    /// Returns the `Authorization` header that the registry asks for.
    fn answer_challenge(&self, refusal: &Response<Body>) -> anyhow::Result<Option<String>> {
        #[derive(Deserialize)]
        struct Answer {
            token: Option<String>,
            access_token: Option<String>,
        }
        let header = refusal.headers().get(WWW_AUTHENTICATE).and_then(|it| it.to_str().ok());
        let challenges =
            http_auth::parse_challenges(header.unwrap_or_default()).unwrap_or_default();
        let Some(bearer) = challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(self.login.clone());
        };
        let parameter = |name: &str| {
            bearer.params.iter().find(|(key, _)| *key == name).map(|(_, it)| it.to_unescaped())
        };
        let request = CLIENT
            .get(parameter("realm").unwrap_or_default())
            .query("service", parameter("service").unwrap_or_default())
            .query("scope", format!("repository:{}:pull", self.path));
        let mut response = self.send(request, self.login.as_deref())?;
        let json = response.body_mut().with_config().limit(MAX_TOKEN_BYTES).read_to_vec()?;
        let token =
            serde_json::from_slice(&json).ok().and_then(|it: Answer| it.token.or(it.access_token));
        Ok(token.map(|token| format!("Bearer {token}")))
    }
}

fn basic_authorization(login: &Login) -> Option<String> {
    #[derive(Deserialize)]
    struct Fields {
        username: String,
        password: String,
    }
    let Fields { username, password } =
        serde_json::from_slice(&BASE64_URL_SAFE.decode(&login.auth).ok()?).ok()?;
    Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))))
}
