//! `min_over_time` and `max_over_time`, which give NaN only for a window that holds nothing else.

use multiversion::multiversion;

use super::Kernel;
use super::sliding::Sliding;
use super::timeline::{Layout, Timeline};
use crate::executor::vector::ABSENT;
use crate::model::Result;

#[derive(Default)]
pub struct Extreme<const GREATEST: bool>(Sliding<f64>);

impl<const GREATEST: bool> Extreme<GREATEST> {
    const NOTHING: f64 = if GREATEST { f64::NEG_INFINITY } else { f64::INFINITY };

    #[inline(always)]
    fn pick(best: f64, value: f64) -> f64 {
        if if GREATEST { value > best } else { value < best } { value } else { best }
    }

    #[inline(always)]
    fn of(values: &[f64]) -> f64 {
        let Some(&last) = values.last_chunk::<4>() else {
            return values.iter().fold(Self::NOTHING, |best, &value| Self::pick(best, value));
        };
        // Counting a value twice does no harm, so the last four stand for whatever does not fill a chunk.
        let mut best = last.map(|value| Self::pick(Self::NOTHING, value));
        for chunk in values.as_chunks::<4>().0 {
            for lane in 0..4 {
                best[lane] = Self::pick(best[lane], chunk[lane]);
            }
        }
        Self::pick(Self::pick(best[0], best[2]), Self::pick(best[1], best[3]))
    }

    #[inline(always)]
    fn finish(best: f64, values: &[f64]) -> f64 {
        if best == Self::NOTHING && !values.contains(&best) { f64::NAN } else { best }
    }
}

impl<const GREATEST: bool> Kernel for Extreme<GREATEST> {
    fn prepare(&mut self, layout: &Layout) {
        self.0.prepare(layout);
    }

    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
        evaluate(self, timeline, out);
        Ok(())
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn evaluate<const GREATEST: bool>(kernel: &mut Extreme<GREATEST>, timeline: &Timeline, out: &mut [f64]) {
    let Timeline { layout, values, .. } = timeline;
    out.fill(ABSENT);
    kernel.0.slide(
        Extreme::<GREATEST>::NOTHING,
        |segment| Extreme::<GREATEST>::of(&values[segment]),
        Extreme::<GREATEST>::pick,
        |window, best| out[window] = Extreme::<GREATEST>::finish(best, &values[layout.windows[window].clone()]),
    );
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn state_of(timeline: &Timeline) -> [f64; 3] {
    let values = &timeline.values;
    let (least, greatest) = (Extreme::<false>::of(values), Extreme::<true>::of(values));
    [Extreme::<false>::finish(least, values), Extreme::<true>::finish(greatest, values), 0.0]
}
