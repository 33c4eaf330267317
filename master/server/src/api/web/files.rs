//! The web page's files, which are built into the program.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use drupe_model::api::failure::Failure;

use crate::api::Answer;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../../../web/", $name)))),*] };
}

/// Nothing reads this before a browser asks, so an idle master does not have it in memory.
static FILES: &[(&str, &str)] = &files![
    "api.js",
    "dialog.js",
    "dom.js",
    "health.js",
    "icon.svg",
    "index.html",
    "main.js",
    "pages/add.js",
    "pages/board.js",
    "pages/deploy.js",
    "pages/fleet.js",
    "pages/settings.js",
    "pages/upgrades.js",
    "pages/workload.js",
    "pages/workloads.js",
    "parts/apply.js",
    "parts/board_actions.js",
    "parts/board_table.js",
    "parts/chart.js",
    "parts/containers.js",
    "parts/filter.js",
    "parts/logs.js",
    "parts/network.js",
    "parts/placement.js",
    "parts/plan.js",
    "parts/pods.js",
    "parts/revisions.js",
    "parts/rollout.js",
    "parts/stack.js",
    "parts/terminal.js",
    "parts/tiles.js",
    "parts/trouble.js",
    "parts/variables.js",
    "parts/volumes.js",
    "refresh.js",
    "style.css",
    "text.js",
    "vendor/uplot.LICENSE",
    "vendor/uplot.css",
    "vendor/uplot.js",
    "vendor/xterm-fit.LICENSE",
    "vendor/xterm-fit.js",
    "vendor/xterm.LICENSE",
    "vendor/xterm.css",
    "vendor/xterm.js",
];

pub fn serve(name: &str) -> Answer {
    let (_, text) = (FILES.iter().find(|(known, _)| *known == name))
        .ok_or_else(|| Failure::new(404, "the web page has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        Some("js") => "text/javascript",
        _ => "text/plain; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, kind)], *text).into_response())
}
