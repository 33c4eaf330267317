//! Signing a browser in. A one-time code buys a session, which stands for the credential that asked for it.
//!
//! Both live in memory. A session is looked up anew with each request, so it ends with that credential.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::auth::{Proof, bearer};
use super::{Answer, Api, read_body};
use crate::failure::Failure;

pub const SIGN_IN_PATH: &str = "/apis/drupe.io/v1/signin";
pub const PATH: &str = "/ui/session";
pub const CODE_LIFE: Duration = Duration::from_secs(600);
const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
/// Of codes, and again of sessions. The oldest give way.
const PER_CREDENTIAL: usize = 16;
const IN_ALL: usize = 4096;

#[derive(Serialize, Deserialize)]
pub struct SignIn {
    pub code: String,
}

#[derive(Default)]
pub struct Sessions {
    codes: Secrets,
    tokens: Secrets,
}

/// The oldest first.
#[derive(Default)]
struct Secrets(Mutex<VecDeque<Secret>>);

struct Secret {
    sha256: [u8; 32],
    proof: Proof,
    end: Instant,
}

impl Secrets {
    fn live(&self, now: Instant) -> MutexGuard<'_, VecDeque<Secret>> {
        let mut all = self.0.lock().expect("nothing panics while holding it");
        while all.pop_front_if(|secret| secret.end <= now).is_some() {}
        all
    }

    fn issue(&self, proof: Proof, life: Duration, now: Instant) -> String {
        let (text, mut all) = (hex::encode(drupe_wire::random::<24>()), self.live(now));
        let theirs = Vec::from_iter((0..all.len()).filter(|&index| all[index].proof == proof));
        if theirs.len() >= PER_CREDENTIAL || all.len() >= IN_ALL {
            all.remove(theirs.first().copied().unwrap_or(0));
        }
        all.push_back(Secret {
            sha256: drupe_wire::sha256(text.as_bytes()),
            proof,
            end: now + life,
        });
        text
    }

    fn take(&self, text: &str, now: Instant) -> Option<Proof> {
        let (sha256, mut all) = (drupe_wire::sha256(text.as_bytes()), self.live(now));
        let index = all.iter().position(|secret| secret.sha256 == sha256)?;
        all.remove(index).map(|secret| secret.proof)
    }
}

impl Sessions {
    pub fn proof(&self, token: &str) -> Option<Proof> {
        let (sha256, all) =
            (drupe_wire::sha256(token.as_bytes()), self.tokens.live(Instant::now()));
        all.iter().find(|secret| secret.sha256 == sha256).map(|secret| secret.proof.clone())
    }
}

pub async fn make_code(
    State(api): State<Arc<Api>>,
    Extension(proof): Extension<Proof>,
    headers: HeaderMap,
) -> Answer {
    if api.sessions.proof(bearer(&headers)).is_some() {
        return Err(Failure::new(403, "a session cannot prolong itself; run `drupe dashboard`"));
    }
    let code = api.sessions.codes.issue(proof, CODE_LIFE, Instant::now());
    Ok(Json(SignIn { code }).into_response())
}

pub async fn begin(State(api): State<Arc<Api>>, body: Body) -> Answer {
    let (Sessions { codes, tokens }, body) = (&api.sessions, read_body(body, 1024).await?);
    let (sign_in, now) = (serde_json::from_slice::<SignIn>(&body).ok(), Instant::now());
    let proof = sign_in.and_then(|it| codes.take(&it.code, now));
    let proof =
        proof.ok_or_else(|| Failure::new(403, "This link has been used, or has expired."))?;
    Ok(Json(json!({ "token": tokens.issue(proof, SESSION_LIFE, now) })).into_response())
}

pub async fn end(State(api): State<Arc<Api>>, headers: HeaderMap) {
    api.sessions.tokens.take(bearer(&headers), Instant::now());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_for_ten_minutes_and_one_user_cannot_push_out_anothers() {
        let (codes, now) = (Secrets::default(), Instant::now());
        let issue = |token| codes.issue(Proof::of(token), CODE_LIFE, now);
        let (first, second, oldest) = (issue("ada"), issue("ada"), issue("bob"));
        (0..IN_ALL).for_each(|_| drop(issue("bob")));
        assert_eq!(
            [&first, &first, &oldest].map(|it| codes.take(it, now).is_some()),
            [true, false, false]
        );
        assert!(codes.take(&second, now + CODE_LIFE).is_none());
    }
}
