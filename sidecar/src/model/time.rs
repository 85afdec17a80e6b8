//! Points in time, stretches of time, and the steps at which a query is evaluated.

/// Milliseconds since the Unix epoch, on the store's clock.
pub type Time = i64;
/// A length of time in milliseconds.
pub type Millis = i64;

/// The times from `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slice {
    pub start: Time,
    pub end: Time,
}

impl Slice {
    pub fn new(start: Time, end: Time) -> Self {
        Self { start, end }
    }

    /// The slice of this `width`, aligned to the epoch, that holds `time`.
    pub fn around(time: Time, width: Millis) -> Self {
        let start = time.div_euclid(width) * width;
        Self::new(start, start + width)
    }

    pub fn width(self) -> Millis {
        (self.end - self.start).max(0)
    }

    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.intersection(other).is_empty()
    }

    pub fn intersection(self, other: Self) -> Self {
        Self::new(self.start.max(other.start), self.end.min(other.end))
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }

    /// The aligned slices of this `width` that overlap this one.
    pub fn tiles(self, width: Millis) -> impl Iterator<Item = Self> + Clone {
        let first = if self.is_empty() { self.end } else { Self::around(self.start, width).start };
        (first..self.end).step_by(width as usize).map(move |start| Self::new(start, start + width))
    }
}

/// Evenly spaced times. An instant query is a grid of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    pub start: Time,
    pub step: Millis,
    pub len: usize,
}

impl Grid {
    pub fn instant(time: Time) -> Self {
        Self { start: time, step: 1, len: 1 }
    }

    /// The steps from `start` up to and including `last`.
    pub fn through(start: Time, last: Time, step: Millis) -> Self {
        Self { start, step, len: ((last - start).div_euclid(step) + 1).max(0) as usize }
    }

    /// The multiples of `step` inside `slice`.
    pub fn aligned(slice: Slice, step: Millis) -> Self {
        Self::through(Slice::around(slice.start - 1, step).end, slice.end - 1, step)
    }

    pub fn time(self, index: usize) -> Time {
        self.start + index as i64 * self.step
    }

    pub fn last(self) -> Time {
        self.start + (self.len as i64 - 1) * self.step
    }

    pub fn times(self) -> impl Iterator<Item = Time> + Clone {
        (0..self.len).map(move |index| self.time(index))
    }

    pub fn span(self) -> Slice {
        Slice::new(self.start, self.last() + 1)
    }

    /// The steps that fall inside `slice`.
    pub fn within(self, slice: Slice) -> Self {
        let slice = slice.intersection(self.span());
        let start = self.start + Slice::around(slice.start - self.start - 1, self.step).end;
        Self::through(start, slice.end - 1, self.step)
    }

    pub fn split_at(self, index: usize) -> (Self, Self) {
        (Self { len: index, ..self }, Self { start: self.time(index), len: self.len - index, ..self })
    }

    /// The first steps, for which `holds`. It must hold for no step after one for which it fails.
    pub fn take_while(self, holds: impl Fn(Time) -> bool) -> Self {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = (low + high) / 2;
            if holds(self.time(middle)) { low = middle + 1 } else { high = middle }
        }
        Self { len: low, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grids_keep_exactly_the_steps_inside_a_slice() {
        let grid = Grid::through(-7, 30, 5);
        for start in -12..35 {
            for end in -12..35 {
                let slice = Slice::new(start, end);
                let inside = |time: &Time| (start..end).contains(time);
                assert!(grid.within(slice).times().eq(grid.times().filter(inside)), "{slice:?}");
                assert!(Grid::aligned(slice, 5).times().eq((-20..40).step_by(5).filter(inside)), "{slice:?}");
            }
        }
    }
}
