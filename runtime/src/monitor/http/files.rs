//! The console's own files, which are built into the program.

use super::response::Response;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "aside.js",
    "charts.js",
    "console.css",
    "format.js",
    "frame.js",
    "icon.svg",
    "index.html",
    "instances.js",
    "jobs.html",
    "jobs.js",
    "lists.js",
    "live.js",
    "main.js",
    "overview.js",
    "parts.js",
    "pipeline.js",
    "record.js",
    "records.js",
    "state.js",
    "tables.js",
    "view.js",
    "vendor/LICENSE-htm",
    "vendor/LICENSE-preact",
    "vendor/hooks.js",
    "vendor/htm.js",
    "vendor/preact.js",
];

pub(super) fn get(name: &str) -> Option<Response> {
    let (_, text) = FILES.iter().find(|file| file.0 == name)?;
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Some(Response::new(200, content_type, *text))
}
