//! Asks the master what a change would make boards download, and puts that in words.

use drupe_model::Object;
use drupe_model::api::plan::{self, Download, PLAN_PATH, Plan, Request};
use drupe_model::quantity::megabytes;
use hyper::Method;
use serde_json::json;

use crate::client::Client;

pub async fn plan(
    objects: impl Iterator<Item = Object>,
    request: Request,
    client: &mut Client,
) -> anyhow::Result<Plan> {
    let objects = objects.filter(|it| plan::concerns(it.kind())).map(|it| it.to_json()).collect();
    let request = json!(Request { objects, downloads: true, ..request });
    Ok(serde_json::from_value(client.send(Method::POST, PLAN_PATH, Some(&request)).await?)?)
}

pub fn describe(
    Download { image, platform, boards, bytes, whole_bytes, note }: &Download,
) -> String {
    let image = image.split('@').next().unwrap_or_default();
    let boards = each_of(*boards as usize);
    let amount = match bytes.zip(*whole_bytes) {
        Some((bytes, whole)) if bytes < whole => {
            format!("up to {} of its {}", megabytes(bytes), megabytes(whole))
        }
        Some((bytes, _)) => format!("up to {}", megabytes(bytes)),
        None => "an unknown amount".into(),
    };
    let note = if note.is_empty() { String::new() } else { format!(" ({note})") };
    format!("Download of {image} to {boards} with {platform}: {amount}{note}")
}

pub fn each_of(boards: usize) -> String {
    if boards == 1 { "1 board".into() } else { format!("each of {boards} boards") }
}
