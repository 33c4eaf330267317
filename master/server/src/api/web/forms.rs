//! Checks what a user types into the web page, with the readers that the command line and the
//! boards use. Nothing is stored.

use axum::Json;
use axum::body::Body;
use axum::response::IntoResponse;
use drupe_config::card::{self, Card};
use drupe_config::settings::Source;
use drupe_import::compose::{ComposeContext, LocalFile, PART_OF_LABEL};
use drupe_import::file::Note;
use drupe_model::api::failure::Failure;
use drupe_model::api::plan;
use drupe_model::selector::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Answer, MAX_BODY_BYTES, read_body};

/// The most errors, and separately warnings, in an answer.
const MAX_NOTES: usize = 20;
/// The page sends several requests for each object.
const MAX_OBJECTS: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    text: String,
    /// The `.env` that goes with a Compose file.
    env: String,
    /// The boards for a Compose stack, in place of those that the file names.
    selector: Option<Selector>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Selector {
    Typed(String),
    Stored(LabelSelector),
}

#[derive(Deserialize)]
struct CardFile {
    text: String,
}

async fn read_form<T: serde::de::DeserializeOwned>(body: Body) -> Result<T, Failure> {
    serde_json::from_slice(&read_body(body, MAX_BODY_BYTES).await?)
        .map_err(|error| Failure::new(400, format!("the body is not a file to check: {error}")))
}

/// Converts a pasted manifest, Compose file or Marathon app to objects.
pub async fn convert(body: Body) -> Answer {
    let file: File = read_form(body).await?;
    let work = tokio::task::spawn_blocking(|| objects(file));
    Ok(Json(work.await.map_err(|error| Failure::new(500, error.to_string()))??).into_response())
}

fn objects(File { text, env, selector }: File) -> Result<Value, Failure> {
    let selector = selector.map(|selector| match selector {
        Selector::Typed(text) => text.parse().map_err(|cause: String| Failure::new(422, cause)),
        Selector::Stored(selector) => Ok(selector),
    });
    // A pasted file has no folder and no environment, and must never see the master's.
    let context = ComposeContext {
        folder: String::new(),
        environment: Default::default(),
        selector: selector.transpose()?,
        namespace: "default".into(),
        overrides: Vec::new(),
        read: &|path| match path {
            ".env" | "./.env" => {
                let data = env.clone().into_bytes();
                Ok(Some(vec![LocalFile { path: String::new(), is_executable: false, data }]))
            }
            // The converter looks for these, and does without them.
            _ if path == ".env/" || path.contains("compose.override.") => Ok(None),
            _ => Err("a pasted file has no files beside it; use `drupe apply -f FILE`".into()),
        },
    };
    let (mut objects, mut errors, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    let documents = drupe_import::read(None, text.as_bytes(), &context).unwrap_or_else(|notes| {
        errors = notes;
        Vec::new()
    });
    if documents.len() > MAX_OBJECTS {
        let message = format!("the file has over {MAX_OBJECTS} objects; use `drupe apply -f FILE`");
        return Err(Failure::new(422, message));
    }
    for mut document in documents {
        warnings.append(&mut document.warnings);
        if !document.builds.is_empty()
            || document.value["metadata"]["labels"].get(PART_OF_LABEL).is_some()
        {
            let message = "this page cannot build an image, or place a service apart; use `drupe apply -f FILE`";
            return Err(Failure::new(422, message));
        }
        match drupe_model::read(&document.value) {
            Ok((object, problems)) => {
                warnings.extend(problems.iter().map(|problem| document.note(problem)));
                let kind = object.kind();
                objects.push(json!({
                    "manifest": document.value,
                    "data": object.to_json()["data"],
                    "plural": kind.plural(),
                    "isNamespaced": kind.is_namespaced(),
                    "affectsPlan": plan::concerns(kind),
                }));
            }
            Err(problems) => errors.extend(problems.iter().map(|problem| document.note(problem))),
        }
    }
    let shown = |notes: Vec<Note>| {
        let each = notes.into_iter().take(MAX_NOTES);
        Vec::from_iter(each.map(|note| json!({ "line": note.line, "message": note.message })))
    };
    Ok(json!({ "objects": objects, "errors": shown(errors), "warnings": shown(warnings) }))
}

/// Checks a card's settings as its board will.
pub async fn check_card(body: Body) -> Answer {
    let CardFile { text } = read_form(body).await?;
    let card = Source::new(card::FILE, text.as_bytes()).and_then(|source| Card::parse(&source));
    // The line number is of text that the user has not seen.
    card.map_err(|error| Failure::new(422, error.split_once(": ").map_or(&*error, |it| it.1)))?;
    Ok(Json(json!({})).into_response())
}
