//! Runs a plan over panes. It knows no protocol and no store, and never words an error: what it cannot answer
//! exactly as the store would, it gives back as a reason to forward.

mod aggregate;
mod binary;
mod bind;
mod histogram;
mod join;
mod math;
mod notes;
mod numeric;
mod rank;
mod rename;
mod reshape;
mod rounding;
mod run;
mod scan;
mod sets;
mod summary;
mod table;
mod vector;
mod window;

use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

pub use bind::{BindError, bind};
pub use notes::Note;
pub use run::{Load, Outcome, Output, run, run_tables};
pub use scan::{SUMMARY_WIDTHS, Scan, Scans};
pub use table::{Cover, Fetch, MAY_WRAP, Rows, Step, TableScan, Tables, prepare_tables};
pub use vector::{Frame, is_present};

use crate::model::{Reason, Result};
use crate::panes::{Held, Identity, PaneStore, Weigh};
use crate::plugins::Registry;

/// What one run may use, and when it must stop.
#[derive(Clone)]
pub struct Context {
    pub store: Arc<PaneStore>,
    pub plugins: Arc<Registry>,
    pub cancelled: CancellationToken,
    pub deadline: Option<Instant>,
    /// Whether accumulators may stand in for samples. A result that shows their rounding is computed again without.
    pub accumulates: bool,
}

impl Context {
    pub fn check(&self) -> Result<()> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() > deadline);
        if is_late || self.cancelled.is_cancelled() { Err(Reason::Cancelled) } else { Ok(()) }
    }

    /// Work on labels, kept for later runs if what it derives from has an identity.
    fn derived<T: Weigh>(&self, identity: Option<Identity>, build: impl FnOnce() -> Result<T>) -> Result<Arc<Held<T>>> {
        match identity {
            Some(identity) => self.store.derived(identity, build),
            None => self.store.hold(build()?),
        }
    }
}
