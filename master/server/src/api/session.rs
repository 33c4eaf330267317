//! Signs a browser in. It exchanges a one-time code for a session, which acts as the credential
//! that created the code.
//!
//! Codes and sessions are kept only in memory. The credential is checked on every request, so
//! revoking it ends the session. When a session ends, so do its watches and streams.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use drupe_core::authorization::{Permissions, TokenDigest};
use drupe_core::fair_share::FairShare;
use drupe_model::api::failure::Failure;
use drupe_model::api::sign_in::{CODE_TTL, SignIn};
use serde_json::json;
use tokio::sync::watch;

use super::bearer::bearer;
use super::revocation::Revocation;
use super::{Answer, Api, read_body};

pub const PATH: &str = "/ui/session";
const SESSION_TTL: Duration = Duration::from_secs(12 * 3600);
/// The most codes, and separately sessions, of one credential. Beyond it, that credential's oldest
/// is dropped.
const MAX_PER_CREDENTIAL: usize = 16;
/// Beyond this total, the user who has the most loses their oldest.
const MAX_TOTAL: usize = 4096;

#[derive(Default)]
pub struct Sessions {
    codes: Secrets,
    tokens: Secrets,
}

/// Codes or session tokens, oldest first.
#[derive(Default)]
struct Secrets(Mutex<VecDeque<Secret>>);

struct Secret {
    sha256: [u8; 32],
    /// For a session, the hash of the code that was exchanged for it.
    code_sha256: Option<[u8; 32]>,
    holder: Holder,
    expires: Instant,
    /// Dropping this ends the session's watches and streams.
    alive: watch::Sender<()>,
}

#[derive(Clone)]
struct Holder {
    user: String,
    digest: TokenDigest,
}

impl Secrets {
    fn live(&self, now: Instant) -> MutexGuard<'_, VecDeque<Secret>> {
        let mut all = self.0.lock().expect("the lock is not poisoned");
        while all.pop_front_if(|secret| secret.expires <= now).is_some() {}
        all
    }

    fn issue(&self, holder: Holder, code: Option<&str>, ttl: Duration, now: Instant) -> String {
        let (text, mut all) = (hex::encode(drupe_wire::random::<24>()), self.live(now));
        let theirs = Vec::from_iter(
            (0..all.len()).filter(|&index| all[index].holder.digest == holder.digest),
        );
        let surplus = if theirs.len() >= MAX_PER_CREDENTIAL {
            theirs.first().copied()
        } else if all.len() >= MAX_TOTAL {
            FairShare::of(all.iter().map(|secret| &*secret.holder.user)).take_from_largest()
        } else {
            None
        };
        if let Some(index) = surplus {
            all.remove(index);
        }
        all.push_back(Secret {
            sha256: drupe_wire::sha256(text.as_bytes()),
            code_sha256: code.map(|code| drupe_wire::sha256(code.as_bytes())),
            holder,
            expires: now + ttl,
            alive: watch::Sender::new(()),
        });
        text
    }

    fn take(&self, text: &str, now: Instant) -> Option<Holder> {
        let (sha256, mut all) = (drupe_wire::sha256(text.as_bytes()), self.live(now));
        let index = all.iter().position(|secret| secret.sha256 == sha256)?;
        all.remove(index).map(|secret| secret.holder)
    }
}

impl Sessions {
    /// Returns the credential that the session acts as, and a revocation that fires when the
    /// session ends.
    pub fn find(&self, token: &str) -> Option<(TokenDigest, Revocation)> {
        let (sha256, all) =
            (drupe_wire::sha256(token.as_bytes()), self.tokens.live(Instant::now()));
        let session = all.iter().find(|secret| secret.sha256 == sha256)?;
        let revocation =
            Revocation::default().or_when_dropped(&session.alive).or_at(session.expires);
        Some((session.holder.digest.clone(), revocation))
    }
}

pub async fn create_code(
    State(api): State<Arc<Api>>,
    Extension(digest): Extension<TokenDigest>,
    Extension(permissions): Extension<Permissions>,
    headers: HeaderMap,
) -> Answer {
    if api.sessions.find(&bearer(&headers)).is_some() {
        return Err(Failure::new(
            403,
            "a session cannot make a sign-in link; run `drupe dashboard`",
        )
        .into());
    }
    let holder = Holder { user: permissions.name, digest };
    let code = api.sessions.codes.issue(holder, None, CODE_TTL, Instant::now());
    Ok(Json(SignIn { code }).into_response())
}

async fn read_code(body: Body) -> Result<String, Failure> {
    let sign_in = serde_json::from_slice::<SignIn>(&read_body(body, 1024).await?);
    Ok(sign_in
        .map_err(|error| Failure::new(400, format!("the body is not a sign-in request: {error}")))?
        .code)
}

/// Revokes a code, and the session that it was exchanged for, if any.
pub async fn revoke_code(State(api): State<Arc<Api>>, body: Body) -> Answer {
    let (code, now) = (read_code(body).await?, Instant::now());
    api.sessions.codes.take(&code, now);
    let sha256 = Some(drupe_wire::sha256(code.as_bytes()));
    api.sessions.tokens.live(now).retain(|secret| secret.code_sha256 != sha256);
    Ok(Json(json!({})).into_response())
}

pub async fn sign_in(State(api): State<Arc<Api>>, body: Body) -> Answer {
    let Sessions { codes, tokens } = &api.sessions;
    let (code, now) = (read_code(body).await?, Instant::now());
    let spent = || Failure::new(403, "This link has been used, or has expired.");
    let holder = codes.take(&code, now).ok_or_else(spent)?;
    let token = tokens.issue(holder, Some(&code), SESSION_TTL, now);
    Ok(Json(json!({ "token": token })).into_response())
}

pub async fn sign_out(State(api): State<Arc<Api>>, headers: HeaderMap) {
    api.sessions.tokens.take(&bearer(&headers), Instant::now());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_for_ten_minutes_and_one_user_cannot_evict_another_users_codes() {
        let (codes, now) = (Secrets::default(), Instant::now());
        let issue_for = |user: &str, token: &str| {
            codes.issue(
                Holder { user: user.into(), digest: TokenDigest::of(token) },
                None,
                CODE_TTL,
                now,
            )
        };
        let issue = |user| issue_for(user, user);
        let (first, second, oldest) = (issue("ada"), issue("ada"), issue("bob"));
        (0..MAX_PER_CREDENTIAL).for_each(|_| drop(issue("bob")));
        // A namespace's admin can create any number of service accounts, which must all count as
        // one user.
        for name in (0..MAX_TOTAL).map(|number| format!("shop/{number}")) {
            issue_for(&name, &name);
        }
        assert_eq!(codes.live(now).len(), MAX_TOTAL);
        assert_eq!(
            [&first, &first, &oldest].map(|it| codes.take(it, now).is_some()),
            [true, false, false]
        );
        assert!(codes.take(&second, now + CODE_TTL).is_none());
    }
}
