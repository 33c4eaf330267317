//! Takes images' names apart, and matches registry logins to them by the kubelet's rules.

use std::net::Ipv4Addr;

use crate::assignment::Login;
use crate::names::repository;

/// The registry in the names of pushed images. It is no address, so a name holds when masters move.
pub const REGISTRY: &str = "drupe.internal";

/// Splits an image's name into its registry and the repository's path.
pub fn split(name: &str) -> (&str, &str) {
    let name = repository(name);
    let is_host = |(host, _): &(&str, &str)| host.contains(['.', ':']) || *host == "localhost";
    match name.split_once('/').filter(is_host).unwrap_or(("docker.io", name)) {
        ("docker.io" | "index.docker.io" | "registry-1.docker.io", path) => {
            ("docker.io", path.strip_prefix("library/").unwrap_or(path))
        }
        other => other,
    }
}

/// Whether the name is of an image that was pushed to the master.
pub fn is_pushed(name: &str) -> bool {
    split(name).0 == REGISTRY
}

/// Whether the name's registry is on the board itself. The master has another one at that address.
pub fn is_on_board(name: &str) -> bool {
    let host = split(name).0.split(':').next().unwrap_or_default();
    host == "localhost"
        || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback() || ip.is_link_local())
}

/// Returns the name's tag, which is `latest` if it has none.
pub fn tag(name: &str) -> &str {
    let rest = name.split('@').next().and_then(|it| it[repository(name).len()..].strip_prefix(':'));
    rest.unwrap_or("latest")
}

/// Returns the logins to try for the image, the most specific first.
pub fn logins_for<'a>(logins: &'a [Login], image: &str) -> Vec<&'a Login> {
    let (host, path) = split(image);
    let is_for_it =
        |login: &&Login| host_matches(&login.registry, host) && path.starts_with(&login.path);
    let mut found: Vec<_> = logins.iter().filter(is_for_it).collect();
    found.sort_by_key(|login| (login.registry.contains('*'), usize::MAX - login.path.len()));
    found
}

fn host_matches(pattern: &str, host: &str) -> bool {
    let [(pattern, wanted_port), (host, port)] =
        [pattern, host].map(|text| text.rsplit_once(':').unwrap_or((text, "")));
    let label_matches = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    wanted_port == port
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(label_matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_match_by_host_and_path_with_the_most_specific_first() {
        let logins = [
            ("docker.io", "", "hub"),
            ("*.example", "", "any"),
            ("r.example", "", "whole"),
            ("r.example", "team-a", "a"),
            ("r.example:5000", "", "port"),
        ]
        .map(|(registry, path, auth)| Login {
            registry: registry.into(),
            path: path.into(),
            auth: auth.into(),
        });
        let cases = [
            ("nginx", "hub"),
            ("index.docker.io/ada/app:1", "hub"),
            ("r.example/team-a/app@sha256:0a", "a whole any"),
            ("r.example/team-b/app", "whole any"),
            ("r.example:5000/app:1", "port"),
            ("r.evil.example/app", ""),
        ];
        for (image, expected) in cases {
            let found = Vec::from_iter(logins_for(&logins, image).iter().map(|it| &*it.auth));
            assert_eq!(found.join(" "), expected, "{image}");
        }
    }
}
