//! Container health probes.

use drupe_macros::schema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::defaulted::Defaulted;
use crate::schema::{Format, Schema, Type, string_enums};

/// A health check for a container. Exactly one of `exec`, `httpGet`, `tcpSocket` and `grpc` is set.
#[schema(
    hash_order = "exec httpGet tcpSocket initialDelaySeconds timeoutSeconds periodSeconds successThreshold \
    failureThreshold"
)]
pub struct Probe {
    /// Run a command in the container.
    #[field(proto = [1, 1])]
    pub exec: Option<Exec>,
    /// Send an HTTP request.
    #[field(proto = [1, 2])]
    pub http_get: Option<HttpGet>,
    /// Open a TCP connection.
    #[field(proto = [1, 3])]
    pub tcp_socket: Option<TcpSocket>,
    /// The delay before the first check.
    #[field(proto = 2)]
    pub initial_delay_seconds: u32,
    /// How long one check may take. The default is 1.
    #[field(proto = 3)]
    pub timeout_seconds: u32,
    /// The time between checks. The default is 10.
    #[field(proto = 4)]
    pub period_seconds: u32,
    /// How many successes in a row count as healthy. The default is 1.
    #[field(proto = 5)]
    pub success_threshold: u32,
    /// How many failures in a row count as unhealthy. The default is 3.
    #[field(proto = 6)]
    pub failure_threshold: u32,
    /// Call gRPC's health service.
    #[field(proto = [1, 4])]
    pub grpc: Option<Grpc>,
    /// The grace period of a container that has failed this probe. The default is the pod's.
    #[field(proto = 7)]
    pub termination_grace_period_seconds: Option<u32>,
}

/// A probe that succeeds if a gRPC server, without TLS, says that it is serving.
#[schema(hash_order = "port service")]
pub struct Grpc {
    /// The port's number.
    #[field(proto = 1)]
    pub port: u16,
    /// The service to ask about. The default is the whole server.
    #[field(proto = 2)]
    pub service: Defaulted<String>,
}

/// A probe that succeeds if a command exits with 0.
#[schema(hash_order = "command")]
pub struct Exec {
    /// The program and its arguments.
    #[field(proto = 1)]
    pub command: Vec<String>,
}

/// A probe that succeeds if a request gets a status from 200 to 399.
#[schema(hash_order = "path port scheme httpHeaders")]
pub struct HttpGet {
    /// The URL path. The default is `/`.
    #[field(proto = 1)]
    pub path: String,
    /// A port's number or name.
    #[field(proto = 2)]
    pub port: Option<Port>,
    /// `HTTP` or `HTTPS`. The default is `HTTP`.
    #[field(proto = 4)]
    pub scheme: Option<Scheme>,
    /// Headers to send.
    #[field(proto = 5)]
    pub http_headers: Vec<Header>,

    #[field(proto = 3, unsupported = Refuse)]
    host: String,
}

/// An HTTP header.
#[schema(hash_order = "name value")]
pub struct Header {
    /// The header's name.
    #[field(proto = 1)]
    pub name: String,
    /// The header's value.
    #[field(proto = 2)]
    pub value: String,
}

/// A probe that succeeds if a port accepts a connection.
#[schema(hash_order = "port")]
pub struct TcpSocket {
    /// A port's number or name.
    #[field(proto = 1)]
    pub port: Option<Port>,

    #[field(proto = 2, unsupported = Refuse)]
    host: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    Http,
    Https,
}

string_enums!(Scheme);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Port {
    Number(u16),
    /// The name of one of the container's ports.
    Name(String),
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

impl<'de> Deserialize<'de> for Port {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(name) => Some(Self::Name(name)),
            other => (other.as_u64().and_then(|number| number.try_into().ok()))
                .filter(|&number| number > 0)
                .map(Self::Number),
        }
        .ok_or_else(|| D::Error::custom("must be a number from 1 to 65535, or a port's name"))
    }
}

crate::schema::diff::diff_as_cbor!(Port);

impl Schema for Port {
    const TYPE: Type = Type::parsed::<Self>(Format::IntOrString);
}

impl Probe {
    pub(super) fn set_defaults(&mut self) {
        let numbers = [
            (&mut self.timeout_seconds, 1),
            (&mut self.period_seconds, 10),
            (&mut self.success_threshold, 1),
            (&mut self.failure_threshold, 3),
        ];
        for (number, default) in numbers.into_iter().filter(|(number, _)| **number == 0) {
            *number = default;
        }
        self.http_get.iter_mut().for_each(HttpGet::set_defaults);
    }
}

impl HttpGet {
    pub(super) fn set_defaults(&mut self) {
        self.scheme.get_or_insert(Scheme::Http);
        if self.path.is_empty() {
            self.path = "/".into();
        }
    }
}
