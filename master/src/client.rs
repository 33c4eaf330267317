//! A client for the master's API.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use drupe_model::api::exec::PROTOCOL;
use drupe_model::api::failure::Failure;
use drupe_model::api::openapi::{APPLY_PATCH, STRATEGIC_PATCH};
use drupe_model::api::prefix;
use drupe_model::api::table::Table;
use drupe_model::{Key, Kind, Object};
use drupe_server::kubeconfig::Access;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{
    ACCEPT, AUTHORIZATION, CONTENT_RANGE, CONTENT_TYPE, HOST, LOCATION, SEC_WEBSOCKET_PROTOCOL,
    USER_AGENT, WARNING,
};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{WebSocketStream, client_async, tungstenite};

/// The name under which this program owns the fields that it writes.
const PROGRAM: &str = "drupe";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// A master on a small board may take this long to check a large image.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(900);

pub(crate) type Socket = WebSocketStream<TlsStream<TcpStream>>;

pub struct Client {
    pub(crate) access: Access,
    /// The value of `--namespace`, if it was given.
    pub(crate) chosen_namespace: Option<String>,
    connection: Option<SendRequest<Full<Bytes>>>,
    /// The warnings in the last response.
    pub(crate) warnings: Vec<String>,
}

/// Returns the URL path of an object. An empty namespace or name in the key means all namespaces or
/// all names.
pub(crate) fn path(key: &Key, query: &[(&str, &str)]) -> String {
    let mut path = prefix(key.kind.api_version());
    let namespace =
        ["namespaces", &key.namespace].into_iter().filter(|_| !key.namespace.is_empty());
    for segment in
        namespace.chain([key.kind.plural(), &key.name]).filter(|segment| !segment.is_empty())
    {
        path.push('/');
        path.extend(form_urlencoded::byte_serialize(segment.as_bytes()));
    }
    with_query(path, query)
}

/// Appends the query to the path, and leaves out the parameters that are empty.
pub(crate) fn with_query(path: String, query: &[(&str, &str)]) -> String {
    let pairs = query.iter().filter(|(_, value)| !value.is_empty());
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish() {
        query if query.is_empty() => path,
        query => format!("{path}?{query}"),
    }
}

pub(crate) fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == 404)
}

fn api_error(status: StatusCode, body: &[u8]) -> Failure {
    serde_json::from_slice(body)
        .unwrap_or_else(|_| Failure::new(status.as_u16(), format!("the server answered {status}")))
}

impl Client {
    pub fn new(
        kubeconfig: Option<PathBuf>,
        chosen_namespace: Option<String>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            access: Access::find(kubeconfig)?,
            chosen_namespace,
            connection: None,
            warnings: Vec::new(),
        })
    }

    /// Returns a client with a connection of its own, for requests that run at the same time.
    pub(crate) fn another(&self) -> Self {
        let (access, chosen_namespace) = (self.access.clone(), self.chosen_namespace.clone());
        Self { access, chosen_namespace, connection: None, warnings: Vec::new() }
    }

    pub(crate) fn namespace(&self) -> &str {
        self.chosen_namespace.as_deref().or(self.access.namespace.as_deref()).unwrap_or("default")
    }

    pub(crate) fn key(&self, kind: Kind, name: &str) -> Key {
        Key::new(kind, self.namespace(), name)
    }

    pub(crate) async fn get(&mut self, key: &Key) -> anyhow::Result<Object> {
        Ok(Object::deserialize(key.kind, self.send(Method::GET, &path(key, &[]), None).await?)?)
    }

    pub(crate) async fn find(&mut self, key: &Key) -> anyhow::Result<Option<Object>> {
        match self.get(key).await {
            Err(error) if is_not_found(&error) => Ok(None),
            result => result.map(Some),
        }
    }

    pub(crate) async fn create(&mut self, object: impl Into<Object>) -> anyhow::Result<Object> {
        let object = object.into();
        let scope = Key { name: "".into(), ..object.key() };
        let created = self.send(Method::POST, &path(&scope, &[]), Some(&object.to_json())).await?;
        Ok(Object::deserialize(scope.kind, created)?)
    }

    pub(crate) async fn delete(&mut self, key: &Key) -> anyhow::Result<()> {
        self.send(Method::DELETE, &path(key, &[]), None).await.map(drop)
    }

    /// Lists objects. `scope` is a key with an empty name.
    pub(crate) async fn list(
        &mut self,
        scope: &Key,
        query: &[(&str, &str)],
    ) -> anyhow::Result<Vec<Object>> {
        let list = self.send(Method::GET, &path(scope, query), None).await?;
        let items = list["items"].as_array().into_iter().flatten();
        Ok(items.map(|item| Object::deserialize(scope.kind, item)).collect::<Result<_, _>>()?)
    }

    pub(crate) async fn table(&mut self, path: &str) -> anyhow::Result<Table> {
        let body = self
            .open(Method::GET, path, "application/json;as=Table;v=v1;g=meta.k8s.io", None)
            .await?;
        Ok(serde_json::from_slice(&body.collect().await?.to_bytes())?)
    }

    /// Sends a request and parses the JSON response. A PATCH is sent as a strategic merge patch.
    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<Value> {
        let body = self.open(method, path, "application/json", body).await?;
        Ok(serde_json::from_slice(&body.collect().await?.to_bytes())?)
    }

    /// Sends a request and returns the response's body. If the master refuses it, the error
    /// downcasts to a [`Failure`].
    pub(crate) async fn open(
        &mut self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<Incoming> {
        let content_type =
            if method == Method::PATCH { STRATEGIC_PATCH } else { "application/json" };
        let head = Request::builder().method(method).uri(path);
        let head = head.header(ACCEPT, accept).header(CONTENT_TYPE, content_type);
        self.exchange(head, body.map(Value::to_string).unwrap_or_default().into()).await
    }

    /// Applies the object on the server. Its fields become this command's, even if another client
    /// has set them.
    pub(crate) async fn apply(
        &mut self,
        key: &Key,
        object: &Value,
        dry_run: &str,
    ) -> anyhow::Result<Object> {
        let path = path(key, &[("fieldManager", PROGRAM), ("force", "true"), ("dryRun", dry_run)]);
        let head = Request::patch(path).header(CONTENT_TYPE, APPLY_PATCH);
        let body =
            self.exchange(head, object.to_string().into()).await?.collect().await?.to_bytes();
        Ok(Object::from_json_text(key.kind, str::from_utf8(&body)?)?)
    }

    /// Uploads one chunk of a file that has `total` bytes.
    pub(crate) async fn put_piece(
        &mut self,
        path: &str,
        offset: u64,
        total: u64,
        piece: Vec<u8>,
    ) -> anyhow::Result<Value> {
        let range = format!("bytes {offset}-{}/{total}", offset + piece.len() as u64 - 1);
        let head = Request::put(path).header(CONTENT_RANGE, range);
        let body = self.exchange_within(UPLOAD_TIMEOUT, head, piece.into()).await?;
        Ok(serde_json::from_slice(&body.collect().await?.to_bytes())?)
    }

    /// Sends a part of an image, and returns the `Location` of the response.
    pub(crate) async fn upload(&mut self, head: Builder, body: Bytes) -> anyhow::Result<String> {
        let (head, body) = self.exchange_within(UPLOAD_TIMEOUT, head, body).await?.into_parts();
        body.collect().await?;
        Ok(head.headers.get(LOCATION).and_then(|it| it.to_str().ok()).unwrap_or_default().into())
    }

    async fn exchange(&mut self, head: Builder, body: Bytes) -> anyhow::Result<Incoming> {
        Ok(self.exchange_within(ANSWER_TIMEOUT, head, body).await?.into_body())
    }

    async fn exchange_within(
        &mut self,
        limit: Duration,
        head: Builder,
        body: Bytes,
    ) -> anyhow::Result<Response<Incoming>> {
        let request = (head.header(HOST, self.access.server.to_string()))
            .header(USER_AGENT, PROGRAM)
            .header(AUTHORIZATION, format!("Bearer {}", self.access.token))
            .body(body.into())?;
        let mut connection =
            match self.connection.take().filter(|connection| !connection.is_closed()) {
                Some(connection) => connection,
                None => self.connect().await?,
            };
        let exchange = async {
            connection.ready().await?;
            connection.send_request(request).await
        };
        let response = timeout(limit, exchange).await.context("the master did not answer")?;
        let (head, body) = response.context("lost the connection to the master")?.into_parts();
        self.connection = Some(connection);

        let warnings = head.headers.get_all(WARNING).iter();
        self.warnings = warnings
            .filter_map(|w| serde_json::from_slice(w.as_bytes().strip_prefix(b"299 - ")?).ok())
            .collect();
        if head.status.is_success() {
            return Ok(Response::from_parts(head, body));
        }
        bail!(api_error(head.status, &body.collect().await?.to_bytes()))
    }

    pub(crate) async fn patch(&mut self, key: &Key, patch: Value) -> anyhow::Result<Object> {
        Ok(Object::deserialize(
            key.kind,
            self.send(Method::PATCH, &path(key, &[]), Some(&patch)).await?,
        )?)
    }

    /// Opens a WebSocket in Kubernetes' channel protocol, on a new connection.
    pub(crate) async fn socket(&self, path: &str) -> anyhow::Result<Socket> {
        let mut request = format!("wss://{}{path}", self.access.server).into_client_request()?;
        request
            .headers_mut()
            .insert(AUTHORIZATION, format!("Bearer {}", self.access.token).parse()?);
        request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, PROTOCOL.parse()?);
        let opened = timeout(ANSWER_TIMEOUT, client_async(request, self.dial().await?));
        match opened.await.context("the master did not answer")? {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::Error::Http(response)) => {
                bail!(api_error(response.status(), response.body().as_deref().unwrap_or_default()))
            }
            Err(error) => Err(error).context("lost the connection to the master"),
        }
    }

    async fn connect(&self) -> anyhow::Result<SendRequest<Full<Bytes>>> {
        let (sender, connection) = handshake(TokioIo::new(self.dial().await?)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    pub(crate) async fn dial(&self) -> anyhow::Result<TlsStream<TcpStream>> {
        let Access { server, server_name, authorities, .. } = &self.access;
        let roots = drupe_wire::tls::roots(authorities)
            .context("the kubeconfig's certificate authority is unreadable")?;
        let tls =
            Arc::new(drupe_wire::tls::client().with_root_certificates(roots).with_no_client_auth());
        let name = ServerName::try_from(server_name.clone())?;
        let dial = async {
            let tcp = TcpStream::connect((&*server.host, server.port)).await?;
            tcp.set_nodelay(true)?;
            TlsConnector::from(tls).connect(name, tcp).await
        };
        timeout(CONNECT_TIMEOUT, dial).await.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            let hint = match error.kind() {
                std::io::ErrorKind::InvalidData => "this kubeconfig is not that master's; use the one in its --data-dir",
                _ => "check that `drupe serve` runs there, that the kubeconfig's server is its address, and, with several masters, that etcd has its quorum",
            };
            anyhow!("cannot reach the master at {server}: {error}\n  {hint}")
        })
    }
}
