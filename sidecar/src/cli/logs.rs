//! Where the log goes, in which format, and how much of it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing_subscriber::EnvFilter;

use crate::config::LogFormat;

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Only a server says what it is doing. Other commands log faults alone.
pub fn start(format: LogFormat, is_server: bool) {
    let usual = if is_server { "transom=info" } else { "transom=warn" };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(usual));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    IS_JSON.store(format == LogFormat::Json, Relaxed);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

/// The error that ends the process. No filter hides it.
pub fn fatal(error: &anyhow::Error) {
    if IS_JSON.load(Relaxed) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        eprintln!("transom: {error:#}");
    }
}
