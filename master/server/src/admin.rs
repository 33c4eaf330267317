//! The administrator's token, and the kubeconfig that holds it.
//!
//! If that file is missing at startup, the master makes a new token. So deleting the file revokes a
//! leaked token.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use anyhow::Context;
use drupe_storage::Storage;
use drupe_wire::address::Endpoint;

use crate::kubeconfig::Access;

const SETTING: &str = "admin-token-sha256";

pub fn hash(token: &str) -> String {
    hex::encode(drupe_wire::sha256(token.as_bytes()))
}

pub fn new_token() -> String {
    format!("admin-{}", hex::encode(drupe_wire::random::<32>()))
}

pub fn saved_token(path: &Path) -> Option<String> {
    Access::read(&[path.into()])
        .ok()
        .map(|saved| saved.token)
        .filter(|token| token.starts_with("admin-"))
}

/// Returns a single master's admin token. That is the one in the kubeconfig if the store has its
/// hash, and otherwise a new one.
pub fn token(storage: &Storage, path: &Path) -> anyhow::Result<String> {
    if let Some(token) =
        saved_token(path).filter(|token| Some(hash(token)) == storage.setting(SETTING))
    {
        return Ok(token);
    }
    let token = new_token();
    storage.set(SETTING, &hash(&token))?;
    Ok(token)
}

pub fn write_kubeconfig(
    path: &Path,
    address: SocketAddr,
    authorities: &str,
    token: &str,
) -> anyhow::Result<()> {
    let host = match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    let new = Access::admin(
        Endpoint { host: host.to_string(), port: address.port() },
        authorities,
        token.into(),
    );
    // Rewrite the file only if it is wrong, so that a user's edits, such as a namespace, are kept.
    let is_right = Access::read(&[path.into()]).is_ok_and(|old| {
        (&old.server, &old.authorities, &old.token) == (&new.server, &new.authorities, &new.token)
    });
    if is_right {
        Ok(())
    } else {
        new.write(path).with_context(|| format!("cannot write {}", path.display()))
    }
}
