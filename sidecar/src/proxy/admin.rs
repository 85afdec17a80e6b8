//! The admin listener's pages.

use http::StatusCode;

use super::{Response, Shared, response};

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn page(shared: &Shared, path: &str) -> Response {
    match path {
        "/-/ready" | "/-/healthy" => response(StatusCode::OK, TEXT, "ok\n"),
        "/metrics" => {
            shared.metrics.pane_bytes.set(shared.store.held_bytes() as i64);
            shared.metrics.plans.set(shared.plans.installed() as i64);
            match shared.metrics.page() {
                Ok(page) => response(StatusCode::OK, OPEN_METRICS, page),
                Err(error) => response(StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string()),
            }
        }
        _ => response(StatusCode::NOT_FOUND, TEXT, "The pages here are /-/ready, /-/healthy and /metrics.\n"),
    }
}
