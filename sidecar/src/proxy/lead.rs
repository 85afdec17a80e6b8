//! Whether trying panes has paid for a query. A try that fails only delays the store's answer.

use std::time::Duration;

use crate::model::Reason;

/// While tries do not pay, they may add this share to the store's time.
const TOLERATED: f64 = 0.05;
/// Gains are remembered up to so many times the store's time.
const LONGEST: f64 = 2.0;

/// The seconds by which tries have shortened the query's answers.
#[derive(Default)]
pub struct Lead {
    seconds: f64,
    was_slow: bool,
}

impl Lead {
    pub fn held_back(&self) -> Option<Reason> {
        (self.seconds < 0.0).then_some(if self.was_slow { Reason::Cheap } else { Reason::Cold })
    }

    pub fn tried(&mut self, took: Duration, has_answered: bool, store_time: Duration) {
        let spared = if has_answered { store_time.as_secs_f64() } else { 0.0 };
        self.was_slow = has_answered;
        self.gain(spared - took.as_secs_f64(), store_time);
    }

    pub fn forwarded(&mut self, store_time: Duration) {
        self.gain(TOLERATED * store_time.as_secs_f64(), store_time);
    }

    /// New panes get their chance, unless panes were there and too slow.
    pub fn built(&mut self, store_time: Duration) {
        if !self.was_slow {
            self.seconds = self.seconds.max(store_time.as_secs_f64() / 2.0);
        }
    }

    fn gain(&mut self, seconds: f64, store_time: Duration) {
        self.seconds = (self.seconds + seconds).min(LONGEST * store_time.as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORE_TIME: Duration = Duration::from_millis(100);

    /// The mean time of an answer, as a share of the store's.
    fn mean(try_millis: u64, answers: bool) -> f64 {
        let (mut lead, mut total, took) = (Lead::default(), Duration::ZERO, Duration::from_millis(try_millis));
        lead.built(STORE_TIME);
        for _ in 0..1000 {
            let tries = lead.held_back().is_none();
            if tries {
                lead.tried(took, answers, STORE_TIME);
                total += took;
            }
            if !(tries && answers) {
                lead.forwarded(STORE_TIME);
                total += STORE_TIME;
            }
        }
        total.div_duration_f64(1000 * STORE_TIME)
    }

    #[test]
    fn tries_that_fail_or_are_slow_add_little_and_quick_ones_are_never_held_back() {
        assert!([(80, false), (150, true), (900, true)].iter().all(|&(millis, answers)| mean(millis, answers) < 1.06));
        assert_eq!(mean(50, true), 0.5);
    }
}
