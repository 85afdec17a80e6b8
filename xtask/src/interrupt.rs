//! Turns Ctrl-C into an ordinary return, so that servers are stopped and their folders removed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use transom_harness::{block_on, millis};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Runs `task`, and hides the error with which an interrupt ends it.
pub fn quietly(task: impl FnOnce() -> Result<()>) -> Result<()> {
    let (mut interrupt, mut terminate) =
        block_on(async { anyhow::Ok((signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)) })?;
    thread::spawn(move || {
        block_on(async { tokio::select!(_ = interrupt.recv() => (), _ = terminate.recv() => ()) });
        INTERRUPTED.store(true, Ordering::Relaxed);
    });
    task().or_else(|error| {
        // Ctrl-C reaches the servers too, so a request may fail a moment before the flag is set.
        thread::sleep(millis(100));
        if check().is_ok() { Err(error) } else { Ok(()) }
    })
}

/// Fails once the user has asked to stop.
pub fn check() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Sleeps, but fails as soon as the user asks to stop.
pub fn sleep_until(time: Instant) -> Result<()> {
    while Instant::now() < time {
        check()?;
        thread::sleep(millis(200).min(time.saturating_duration_since(Instant::now())));
    }
    check()
}
