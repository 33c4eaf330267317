//! Lists, in pages by `limit` and `continue`. Each is written only as fast as its client reads it.

use std::sync::Arc;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{BoxError, Json};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use drupe_model::api::failure::Failure;
use drupe_model::api::table;
use drupe_model::{Kind, Object, Time};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::filter::Filter;
use super::snapshot::{Position, Range, Unsent};
use super::target::Target;
use super::{Answer, Api, snapshot};
use crate::watch_cache;

/// A piece of the answer ends with the object that reaches this.
const PIECE_BYTES: usize = 32 * 1024;

/// What `continue` holds. The master keeps nothing for it.
#[derive(Serialize, Deserialize)]
struct Token {
    /// Of the first page. Absent to go on at the latest version.
    version: Option<u64>,
    after: Position,
}

impl Token {
    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(json!(self).to_string())
    }

    fn decode(text: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()
    }
}

fn range(target: &Target) -> Result<Range, Failure> {
    let limit = target.value::<i64>("limit")?.filter(|&limit| limit > 0);
    let first_page = Range {
        limit: limit.and_then(|limit| limit.try_into().ok()),
        by_age: target.wants_table && target.kind == Kind::Event,
        ..Range::default()
    };
    if target.text("continue").is_empty() {
        return Ok(first_page);
    }
    if !matches!(target.text("resourceVersion"), "" | "0") {
        return Err(Failure::new(400, "continue has its own version; leave out resourceVersion"));
    }
    let Token { version, after } = Token::decode(target.text("continue")).ok_or_else(|| {
        Failure::new(400, "continue must be the metadata.continue of the page before")
    })?;
    Ok(Range { version, after: Some(after), ..first_page })
}

/// As in Kubernetes, it has a token for the rest of the list as it is now.
fn expired(failure: &Failure, after: Option<Position>) -> Response {
    let mut status = failure.to_json();
    status["metadata"]["continue"] =
        after.map(|after| Token { version: None, after }.encode()).into();
    (StatusCode::GONE, Json(status)).into_response()
}

pub async fn read(api: &Arc<Api>, target: Target) -> Answer {
    let (filter, range) = (Filter::new(&target)?, range(&target)?);
    let taken = match range.version {
        // What was there before the user's latest grant is not theirs to see.
        Some(version) if version < target.permissions.since => Err(watch_cache::too_old(version)),
        _ => snapshot::take(api, filter.clone(), range.clone()).await,
    };
    let page = match taken {
        Err(failure) if failure.code == 410 => return Ok(expired(&failure, range.after)),
        taken => taken?,
    };
    let mut metadata = json!({ "resourceVersion": page.version.to_string() });
    let last = page.objects.last().filter(|_| page.remaining > 0).map(|it| range.position(it));
    if let Some(after) = last.clone() {
        metadata["continue"] = Token { version: Some(page.version), after }.encode().into();
        if !filter.has_selector() {
            metadata["remainingItemCount"] = page.remaining.into();
        }
    }
    let writer = Writer {
        api: api.clone(),
        opening: opening(&target, metadata).into(),
        unsent: Some(Unsent::new(api.watch_cache.clone(), filter.clone(), page)),
        rest: Range { version: None, limit: None, ..range },
        last,
        is_first: true,
        filter,
        target: target.clone(),
    };
    let pieces = stream::try_unfold(writer, async |mut writer| {
        Ok::<_, BoxError>(writer.piece().await?.map(|piece| (piece, writer)))
    });
    let body = Body::from_stream(target.revocation.abort_body(pieces));
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

/// The answer up to its first item or row.
fn opening(target: &Target, metadata: Value) -> String {
    if target.wants_table {
        let columns = json!(
            table::of(target.kind, target.text("includeObject") == "Object", &[], "", Time::now())
                .column_definitions
        );
        return format!(
            r#"{{"apiVersion":"meta.k8s.io/v1","kind":"Table","metadata":{metadata},"columnDefinitions":{columns},"rows":["#
        );
    }
    let (version, kind) = (target.kind.api_version(), target.kind.name());
    format!(r#"{{"apiVersion":"{version}","kind":"{kind}List","metadata":{metadata},"items":["#)
}

struct Writer {
    api: Arc<Api>,
    target: Target,
    filter: Filter,
    opening: Vec<u8>,
    /// Absent after the last piece.
    unsent: Option<Unsent>,
    /// What follows the objects that have been sent.
    rest: Range,
    /// Where the page ends, if another follows.
    last: Option<Position>,
    is_first: bool,
}

impl Writer {
    async fn piece(&mut self) -> Result<Option<Vec<u8>>, BoxError> {
        let mut piece = std::mem::take(&mut self.opening);
        while piece.len() < PIECE_BYTES
            && let Some(unsent) = &self.unsent
        {
            match unsent.pop() {
                Ok(Some(object)) => self.write(&object, &mut piece)?,
                Ok(None) => {
                    piece.extend(b"]}");
                    self.unsent = None;
                }
                Err(_) => self.catch_up().await?,
            }
        }
        piece.shrink_to_fit();
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }

    fn write(&mut self, object: &Object, piece: &mut Vec<u8>) -> serde_json::Result<()> {
        if !std::mem::take(&mut self.is_first) {
            piece.push(b',');
        }
        self.rest.after = Some(self.rest.position(object));
        if self.target.wants_table {
            let table = table::of(
                self.target.kind,
                self.target.text("includeObject") == "Object",
                std::slice::from_ref(object),
                "",
                Time::now(),
            );
            serde_json::to_writer(piece, &table.rows[0])
        } else {
            serde_json::to_writer(piece, object)
        }
    }

    /// A reader that is slower than the feed's history gets the rest as it is now. A watch from the
    /// list's version then gets 410, and so does the next page, so no client builds on the mixture.
    async fn catch_up(&mut self) -> Result<(), Failure> {
        let mut rest = snapshot::take(&self.api, self.filter.clone(), self.rest.clone()).await?;
        // The token for the next page has been sent, so this page must end where that one begins.
        if let Some(last) = &self.last {
            rest.objects.retain(|object| self.rest.position(object) <= *last);
        }
        self.unsent = Some(Unsent::new(self.api.watch_cache.clone(), self.filter.clone(), rest));
        Ok(())
    }
}
