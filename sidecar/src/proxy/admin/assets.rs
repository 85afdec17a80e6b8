//! The files of the status page, which are part of the binary.

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../../page/assets/", $name)))),*] };
}

/// The content type and the content.
pub fn at(path: &str) -> Option<(&'static str, &'static str)> {
    let files = files![
        "index.html",
        "icon.svg",
        "page.css",
        "api.js",
        "box.js",
        "charts.js",
        "dom.js",
        "format.js",
        "graph.js",
        "health.js",
        "main.js",
        "overview.js",
        "plans.js",
        "queries.js",
        "results.js",
        "vendor/uPlot.iife.min.js",
        "vendor/uPlot.min.css",
        "vendor/uPlot.LICENSE",
    ];
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix("/assets/")? };
    let (name, content) = files.into_iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("css") => STYLE,
        Some("js") => SCRIPT,
        _ => super::TEXT,
    };
    Some((kind, content))
}
