//! Slides a window over states that merge but cannot be subtracted, in constant time per step.

use std::ops::Range;

use super::timeline::Layout;

/// The values are cut at every window bound, so each window is a run of whole segments.
pub struct Sliding<T> {
    segments: Vec<Range<usize>>,
    /// For each window, its segments.
    windows: Vec<Range<usize>>,
    states: Vec<T>,
}

impl<T> Default for Sliding<T> {
    fn default() -> Self {
        Self { segments: Vec::new(), windows: Vec::new(), states: Vec::new() }
    }
}

impl<T: Copy> Sliding<T> {
    pub fn prepare(&mut self, layout: &Layout) {
        self.segments.clear();
        self.windows.clear();
        self.windows.resize(layout.windows.len(), 0..0);
        let (mut started, mut ended, mut last_cut) = (0, 0, 0);
        while let Some(oldest) = layout.windows.get(ended) {
            let starting = layout.windows.get(started).filter(|window| window.start <= oldest.end);
            let cut = starting.map_or(oldest.end, |window| window.start);
            if cut > last_cut && started > ended {
                self.segments.push(last_cut..cut);
            }
            last_cut = cut;
            if starting.is_some() {
                self.windows[started].start = self.segments.len();
                started += 1;
            } else {
                self.windows[ended].end = self.segments.len();
                ended += 1;
            }
        }
    }

    /// Gives `take` the number and state of each window that is not empty. `merge` takes the older state first.
    #[inline(always)]
    pub fn slide(
        &mut self,
        nothing: T,
        state_of: impl Fn(Range<usize>) -> T,
        merge: impl Fn(T, T) -> T,
        mut take: impl FnMut(usize, T),
    ) {
        self.states.resize(self.segments.len(), nothing);
        for (state, segment) in self.states.iter_mut().zip(&self.segments) {
            *state = state_of(segment.clone());
        }
        // States before `pivot` are merged with all that follow them up to it; `newer` merges those from it to `end`.
        let (mut pivot, mut end, mut newer) = (0, 0, nothing);
        for (number, window) in self.windows.iter().enumerate().filter(|(_, window)| !window.is_empty()) {
            if window.start >= pivot {
                let mut later = nothing;
                for state in self.states[window.clone()].iter_mut().rev() {
                    later = merge(*state, later);
                    *state = later;
                }
                (pivot, end, newer) = (window.end, window.end, nothing);
            }
            while end < window.end {
                newer = merge(newer, self.states[end]);
                end += 1;
            }
            take(number, merge(self.states[window.start], newer));
        }
    }
}
