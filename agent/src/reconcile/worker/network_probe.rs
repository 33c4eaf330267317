//! TCP, HTTP and gRPC probes.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use drupe_wire::assignment::Probe;
use fluent_uri::{Uri, UriRef};
use hyper::body::Incoming;
use hyper::header::LOCATION;
use hyper::{Request, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::net::TcpStream;

use super::grpc_probe;
use crate::net::http;
use crate::net::tls::Trust;

/// The most requests that one probe makes while it follows redirects. The kubelet has the same
/// limit.
const MAX_REQUESTS: usize = 10;

#[derive(Debug, PartialEq)]
struct Target {
    https: bool,
    address: SocketAddr,
    path: String,
}

/// Runs the probe once. Like the kubelet, it follows redirects on the same host, and counts a
/// redirect to another host as a success.
pub async fn test(probe: &Probe, ip: IpAddr) -> anyhow::Result<()> {
    let address = SocketAddr::from((ip, probe.port));
    if let Some(service) = &probe.grpc_service {
        return grpc_probe::check(TcpStream::connect(address).await?, service).await;
    } else if probe.path.is_empty() {
        return Ok(TcpStream::connect(address).await.map(drop)?);
    }
    let mut target = Target { https: probe.https, address, path: probe.path.clone() };
    for _ in 0..MAX_REQUESTS {
        let response = target.get(&probe.headers).await?;
        let status = response.status();
        ensure!(status.is_success() || status.is_redirection(), "it answered {status}");
        let location = response.headers().get(LOCATION).filter(|_| status.is_redirection());
        match location.map(|it| target.follow(it.to_str()?)).transpose()?.flatten() {
            Some(next) => target = next,
            None => return Ok(()),
        }
    }
    bail!("it redirected {MAX_REQUESTS} times")
}

impl Target {
    async fn get(&self, headers: &[(String, String)]) -> anyhow::Result<Response<Incoming>> {
        let (tcp, mut request) =
            (TcpStream::connect(self.address).await?, Request::get(&self.path));
        let usual = [
            ("host".into(), self.address.to_string()),
            ("user-agent".into(), "kube-probe/1.34".into()),
        ];
        let is_unset = |(name, _): &&(String, String)| {
            headers.iter().all(|(set, _)| !set.eq_ignore_ascii_case(name))
        };
        for (name, value) in usual.iter().filter(is_unset).chain(headers) {
            request = request.header(name, value);
        }
        let request = request.body(Bytes::new())?;
        Ok(if self.https {
            let tls = tokio_rustls::TlsConnector::from(Trust::Anyone.anonymous());
            http::send(tls.connect(self.address.ip().into(), tcp).await?, request).await?
        } else {
            http::send(tcp, request).await?
        })
    }

    /// Resolves a redirect. Returns `None` if the location is on another host.
    fn follow(&self, location: &str) -> anyhow::Result<Option<Self>> {
        let scheme = if self.https { "https" } else { "http" };
        let base = Uri::parse(format!("{scheme}://{}{}", self.address, escape(&self.path)));
        let url = base
            .ok()
            .and_then(|base| UriRef::parse(escape(location)).ok()?.resolve_against(&base).ok());
        let url = url.with_context(|| format!("it redirected to {location}"))?;
        let ip = self.address.ip();
        let is_same_host = |host: &str| host.trim_matches(['[', ']']).parse() == Ok(ip);
        let Some(authority) = url.authority().filter(|it| is_same_host(it.host())) else {
            return Ok(None);
        };
        let https = url.scheme().as_str().eq_ignore_ascii_case("https");
        let port = authority.port_to_u16().ok().flatten().unwrap_or(if https { 443 } else { 80 });
        let path = if url.path().is_empty() { "/" } else { url.path().as_str() };
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Some(Self { https, address: (ip, port).into(), path: format!("{path}{query}") }))
    }
}

/// Drops the fragment, and escapes the characters that servers send although RFC 3986 forbids them.
fn escape(url: &str) -> String {
    const FORBIDDEN: &AsciiSet = &CONTROLS
        .add(b' ')
        .add(b'"')
        .add(b'<')
        .add(b'>')
        .add(b'\\')
        .add(b'^')
        .add(b'`')
        .add(b'{')
        .add(b'|')
        .add(b'}');
    const BRACKETS_TOO: &AsciiSet = &FORBIDDEN.add(b'[').add(b']');
    // Brackets belong only around an IPv6 host.
    let escaped = if url.contains("//[") { FORBIDDEN } else { BRACKETS_TOO };
    utf8_percent_encode(url.split('#').next().unwrap_or_default(), escaped).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_followed_only_on_the_same_host() {
        let target =
            Target { https: false, address: ([10, 0, 0, 2], 81).into(), path: "/a/b?c".into() };
        let cases = [
            ("/up?to=http://x#y", Some((false, 81, "/up?to=http://x"))),
            ("up/", Some((false, 81, "/a/up/"))),
            ("../up", Some((false, 81, "/up"))),
            ("?d", Some((false, 81, "/a/b?d"))),
            ("https://10.0.0.2", Some((true, 443, "/"))),
            ("//10.0.0.2:82/up", Some((false, 82, "/up"))),
            ("http://127.0.0.1:81/", None),
            ("http://login.example/", None),
            ("http://[fd00::2]:81/", None),
            ("/a b?c[]={d}", Some((false, 81, "/a%20b?c%5B%5D=%7Bd%7D"))),
        ];
        for (location, expected) in cases {
            let next = target.follow(location).unwrap();
            assert_eq!(
                next.as_ref().map(|it| (it.https, it.address.port(), &*it.path)),
                expected,
                "{location}"
            );
        }
    }
}
