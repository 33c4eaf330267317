//! How a container's health is tested.

use drupe_wire::records;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

records! {
    /// Exactly one of the first three is set.
    pub struct Probe {
        pub exec: Option<Exec>,
        pub http_get: Option<HttpGet>,
        pub tcp_socket: Option<TcpSocket>,
        pub initial_delay_seconds: u32,
        pub timeout_seconds: u32,
        pub period_seconds: u32,
        pub success_threshold: u32,
        pub failure_threshold: u32,
    }

    pub struct Exec {
        pub command: Vec<String>,
    }

    pub struct HttpGet {
        pub path: String,
        pub port: Option<Port>,
        pub scheme: Option<Scheme>,
        pub http_headers: Vec<Header>,
    }

    pub struct Header {
        pub name: String,
        pub value: String,
    }

    pub struct TcpSocket {
        pub port: Option<Port>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    Http,
    Https,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Port {
    Number(u16),
    /// That of one of the container's ports.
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
