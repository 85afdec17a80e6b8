//! When the audits of one store are due.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Occasion;
use crate::proxy::plans::Standing;

/// Audits under way, most of them waiting for the data to settle.
const MOST_PENDING: usize = 64;

pub struct Schedule {
    /// Each answer takes its share off this.
    left: f64,
    /// When the last audit ended, and how much of the store's time it took.
    last: (Instant, Duration),
    pending: usize,
}

/// About 1. A fixed gap would always meet the same panel of a dashboard.
fn gap() -> f64 {
    0.5 + f64::from(getrandom::u32().unwrap_or_default()) / f64::from(u32::MAX)
}

impl Default for Schedule {
    fn default() -> Self {
        Self { left: gap(), last: (Instant::now(), Duration::ZERO), pending: 0 }
    }
}

impl Schedule {
    pub(super) fn admits(&mut self, occasion: Occasion, share: f64, standing: &Mutex<Standing>) -> bool {
        self.left -= share;
        let (ended, took) = self.last;
        let has_rested = || (ended.elapsed() + took).mul_f64(share) >= took;
        let is_due = match occasion {
            Occasion::Answered => share > 0.0 && self.left <= 0.0 && self.pending == 0 && has_rested(),
            Occasion::Shadowed => self.pending < MOST_PENDING,
        };
        let starts = is_due && standing.lock().start_audit();
        if starts {
            (self.left, self.pending) = (gap(), self.pending + 1);
        }
        starts
    }

    pub(super) fn finish(&mut self, took: Duration) {
        (self.pending, self.last) = (self.pending - 1, (Instant::now(), took));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn audits_keep_to_their_share_of_answers_and_of_time() {
        let (mut schedule, standing) = (Schedule::default(), Mutex::new(Standing::default()));
        let mut audits = |share: f64, took: Duration| {
            let audit = |_: &usize| {
                let starts = schedule.admits(Occasion::Answered, share, &standing);
                if starts {
                    standing.lock().stop_audit();
                    schedule.finish(took);
                }
                starts
            };
            (0..10_000).filter(audit).count()
        };
        assert!((66..=200).contains(&audits(0.01, Duration::ZERO)));
        assert_eq!(audits(0.01, Duration::from_secs(10)), 1);
        assert!(audits(1.0, Duration::from_secs(10)) >= 5000);
    }
}
