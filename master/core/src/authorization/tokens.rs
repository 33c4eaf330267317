//! Bearer tokens: those of credentials, and those that are bound to a pod.

use drupe_model::api::failure::Failure;
use drupe_model::{Credential, Pod};
use drupe_wire::network::Key;
use drupe_wire::{random, sha256};

/// In both prefixes, the 1 is the format's version.
const CREDENTIAL_PREFIX: &str = "user1-";
const POD_PREFIX: &str = "pod1-";

/// Identifies a bearer token, without holding the token itself.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenDigest {
    pub sha256: String,
    pub(super) claim: Claim,
}

/// Whose a token says that it is.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Claim {
    Nobody,
    Credential(String),
    Pod { namespace: String, account: String, pod: String },
}

impl TokenDigest {
    pub fn of(token: &str) -> Self {
        let credential = token.strip_prefix(CREDENTIAL_PREFIX).and_then(|it| it.split('-').next());
        let parts =
            Vec::from_iter(token.strip_prefix(POD_PREFIX).into_iter().flat_map(|it| it.split('/')));
        let claim = match (credential, &parts[..]) {
            (Some(name), _) => Claim::Credential(name.into()),
            (_, &[namespace, account, pod, _]) => {
                Claim::Pod { namespace: namespace.into(), account: account.into(), pod: pod.into() }
            }
            _ => Claim::Nobody,
        };
        Self { sha256: hex::encode(sha256(token.as_bytes())), claim }
    }

    /// Whether the token has the form of a credential's or of a pod's.
    pub fn has_claim(&self) -> bool {
        self.claim != Claim::Nobody
    }
}

/// Gives the object its name and the hash of a new token, and returns that token.
pub fn issue_token(credential: &mut Credential) -> String {
    credential.metadata.name = hex::encode(random::<6>()).into();
    let token =
        format!("{CREDENTIAL_PREFIX}{}-{}", credential.metadata.name, hex::encode(random::<32>()));
    credential.status.secret_sha256 = TokenDigest::of(&token).sha256;
    token
}

/// Returns the pod's token for a service account. It lasts as long as the pod, so it needs no
/// renewal, and the master stores nothing for it.
pub fn pod_token(secret: &Key, pod: &Pod, account: &str) -> String {
    let (namespace, name) = (&pod.metadata.namespace, &pod.metadata.name);
    let proof =
        Key::derive(&secret.0, &[b"pod token", pod.metadata.uid.as_bytes(), account.as_bytes()]);
    format!("{POD_PREFIX}{namespace}/{account}/{name}/{}", hex::encode(&proof.0[..16]))
}

pub fn unknown_token() -> Failure {
    Failure::new(
        401,
        "the token is wrong, expired or revoked; get a kubeconfig from `drupe user kubeconfig`, or use the admin.kubeconfig from the master's --data-dir",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Running pods hold such tokens, so a change would cut them all off.
    #[test]
    fn a_pods_token_of_version_1_stays_as_it_is() {
        let mut pod = Pod::default();
        (pod.metadata.namespace, pod.metadata.name, pod.metadata.uid) =
            ("a".into(), "b".into(), "c".into());
        assert_eq!(
            pod_token(&Key([1; 32]), &pod, "d"),
            "pod1-a/d/b/f20dddb7ac4ddd08caa3e2a6d6490b36"
        );
    }
}
