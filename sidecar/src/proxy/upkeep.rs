//! Background work for any store: builds the panes of declared queries, and retires what nobody asks for.

use std::sync::Arc;
use std::time::Duration;

use super::pace::Pace;
use super::{Shared, off_thread};
use crate::model::{Reason, Result};

const TIDY_EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// Runs until it is dropped. Each declared query is asked often enough that it never retires. `tidy` may block.
pub async fn keep_up<'a, F: Future<Output = Result<()>>>(
    (shared, pace): (&Arc<Shared>, &Pace),
    idle: Duration,
    declared: Vec<&'a str>,
    ask: impl Fn(&'a str) -> F,
    tidy: impl Fn() + Clone + Send + 'static,
) {
    let warming = futures_util::future::join_all(
        declared.into_iter().map(|text| keep_warm(pace, text, idle / 2, &ask)).collect::<Vec<_>>(),
    );
    let tidying = async {
        loop {
            tokio::time::sleep(TIDY_EVERY.min(idle / 2)).await;
            let (shared, tidy) = (shared.clone(), tidy.clone());
            let _ = off_thread(move || {
                shared.plans.retire_idle();
                tidy();
                shared.store.tidy();
                Ok(())
            })
            .await;
        }
    };
    tokio::join!(warming, tidying);
}

async fn keep_warm<'a, F: Future<Output = Result<()>>>(
    pace: &Pace,
    text: &'a str,
    usual: Duration,
    ask: &impl Fn(&'a str) -> F,
) {
    let mut retry = FIRST_RETRY;
    loop {
        match pace.in_background(ask(text)).await {
            Err(Reason::SwitchedOff | Reason::Cancelled) => retry = FIRST_RETRY,
            Ok(()) | Err(Reason::Excluded) => retry = usual,
            Err(reason) => tracing::warn!(query = text, reason = reason.name(), "a declared query has no panes yet"),
        }
        tokio::time::sleep(retry).await;
        retry = usual.min(2 * retry);
    }
}
