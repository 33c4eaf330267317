//! Serves lists, with pagination by `limit` and `continue`. A list is serialized only as fast as
//! its client reads it.

use std::sync::Arc;

use axum::body::Body;
use axum::http::StatusCode;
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
use super::{Answer, Api, JSON, snapshot};
use crate::watch_cache;

/// A chunk of the response ends with the first object that takes it past this size.
const PIECE_BYTES: usize = 32 * 1024;

/// The contents of a `continue` token. The master keeps no state for it.
#[derive(Serialize, Deserialize)]
struct Token {
    /// The resource version of the first page, or `None` to continue at the latest version.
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
        return Err(Failure::new(
            400,
            "a continue token already has a resource version; leave out resourceVersion",
        ));
    }
    let Token { version, after } = Token::decode(target.text("continue")).ok_or_else(|| {
        Failure::new(400, "continue must be the metadata.continue of the previous page")
    })?;
    Ok(Range { version, after: Some(after), ..first_page })
}

/// Builds the 410 response. As in Kubernetes, it has a token that continues the list at the latest
/// version.
fn expired(failure: &Failure, after: Option<Position>) -> Response {
    let mut status = failure.to_json();
    status["metadata"]["continue"] =
        after.map(|after| Token { version: None, after }.encode()).into();
    (StatusCode::GONE, Json(status)).into_response()
}

pub async fn read(api: &Arc<Api>, target: Target) -> Answer {
    let (filter, range) = (Filter::new(&target)?, range(&target)?);
    let taken = match range.version {
        // The user may not see the state from before their latest grant.
        Some(version) if version < target.permissions.since => Err(watch_cache::too_old(version)),
        _ => snapshot::take(api, filter.clone(), range.clone()).await,
    };
    let page = match taken {
        Err(failure) if failure.code == 410 => return Ok(expired(&failure, range.after)),
        taken => taken?,
    };
    let mut metadata = json!({ "resourceVersion": page.version.to_string() });
    let last =
        page.objects.last().filter(|_| page.remaining > 0).map(|it| range.position(&it.unpack()));
    if let Some(after) = last.clone() {
        metadata["continue"] = Token { version: Some(page.version), after }.encode().into();
        if page.is_counted {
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
    Ok((JSON, body).into_response())
}

/// Returns the start of the response, up to the first item or row.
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
    /// This is `None` once the last chunk has been written.
    unsent: Option<Unsent>,
    /// The range of objects that have not been sent yet.
    rest: Range,
    /// The position of the page's last object, if another page follows.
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
            piece.extend_from_slice(object.to_json_text().as_bytes());
            Ok(())
        }
    }

    /// Continues from the current state, for a reader that has fallen behind the watch cache.
    ///
    /// The list then mixes two versions. That is safe, because the next page and a watch from the
    /// list's version both get 410, which makes the client list again.
    async fn catch_up(&mut self) -> Result<(), Failure> {
        let mut rest = snapshot::take(&self.api, self.filter.clone(), self.rest.clone()).await?;
        // The token for the next page has already been sent, so this page must end where that one
        // begins.
        if let Some(last) = &self.last {
            rest.objects.retain(|object| self.rest.position(&object.unpack()) <= *last);
        }
        self.unsent = Some(Unsent::new(self.api.watch_cache.clone(), self.filter.clone(), rest));
        Ok(())
    }
}
