//! Functions of a window's ends and of what happens between neighbouring samples: rates, resets and changes.

use multiversion::multiversion;

use super::Kernel;
use super::accumulator::Accumulator;
use super::timeline::{Layout, Timeline};
use crate::executor::vector::ABSENT;
use crate::model::{Millis, Result, Slice};

/// Something that happened on the way to the value at a place, and its size.
type Event = (usize, f64);

#[multiversion(targets("x86_64+avx2+fma"))]
fn find_events(kind: Accumulator, timeline: &Timeline, events: &mut Vec<Event>) {
    events.clear();
    let mut from = 0;
    for (&(place, _), &inside) in timeline.layout.accumulators.iter().zip(&timeline.extras) {
        events_between(kind, &timeline.values[..=place], from, events);
        // An accumulator's two values are not neighbours; it knows what lay between them.
        if inside != 0.0 {
            events.push((place + 1, inside));
        }
        from = place + 1;
    }
    events_between(kind, &timeline.values, from, events);
}

#[inline(always)]
fn events_between(kind: Accumulator, values: &[f64], from: usize, events: &mut Vec<Event>) {
    const STRETCH: usize = 256;
    for start in (from..values.len().saturating_sub(1)).step_by(STRETCH) {
        let afters = &values[start + 1..values.len().min(start + 1 + STRETCH)];
        let pairs = || values[start..].iter().zip(afters);
        if kind == Accumulator::Changes {
            let changed =
                |(_, (before, after)): &(_, (&f64, &f64))| before != after && !(before.is_nan() && after.is_nan());
            events.extend((start + 1..).zip(pairs()).filter(changed).map(|(place, _)| (place, 1.0)));
            continue;
        }
        let mut falls = 0u64;
        for (before, after) in pairs() {
            falls |= u64::from(after < before);
        }
        if falls != 0 {
            let fallen = (start + 1..).zip(pairs()).filter(|(_, (before, after))| after < before);
            events.extend(
                fallen.map(|(place, (&before, _))| (place, if kind == Accumulator::Counter { before } else { 1.0 })),
            );
        }
    }
}

pub fn state_of(kind: Accumulator, timeline: &Timeline) -> [f64; 3] {
    let mut events = Vec::new();
    find_events(kind, timeline, &mut events);
    [timeline.values[0], timeline.values[timeline.values.len() - 1], events.iter().map(|event| event.1).sum()]
}

/// `changes` and `resets`.
pub struct EventCount {
    kind: Accumulator,
    events: Vec<Event>,
}

impl EventCount {
    pub fn new(kind: Accumulator) -> Self {
        Self { kind, events: Vec::new() }
    }
}

impl Kernel for EventCount {
    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
        find_events(self.kind, timeline, &mut self.events);
        let (mut entering, mut leaving) = (self.events.iter().peekable(), self.events.iter().peekable());
        let mut count = 0.0;
        for (window, out) in timeline.layout.windows.iter().zip(out) {
            while let Some(event) = entering.next_if(|event| event.0 < window.end) {
                count += event.1;
            }
            while let Some(event) = leaving.next_if(|event| event.0 <= window.start) {
                count -= event.1;
            }
            *out = if window.is_empty() { ABSENT } else { count };
        }
        Ok(())
    }
}

/// How far a window's samples are stretched towards its bounds, in seconds.
#[derive(Clone, Copy)]
struct Stretch {
    sampled: f64,
    to_start: f64,
    to_end: f64,
    factor: f64,
}

/// `rate`, `increase` and `delta`.
pub struct Extrapolated<'a> {
    windows: &'a [Slice],
    length: Millis,
    is_counter: bool,
    /// The window's length in seconds for a rate, and otherwise 1.
    per: f64,
    /// Runs of windows that are stretched alike, each with its first window. Nothing for those with under two samples.
    stretches: Vec<(usize, Option<Stretch>)>,
    resets: Vec<Event>,
}

impl<'a> Extrapolated<'a> {
    pub fn new(windows: &'a [Slice], length: Millis, is_counter: bool, is_rate: bool) -> Self {
        let per = if is_rate { length as f64 / 1000.0 } else { 1.0 };
        Self { windows, length, is_counter, per, stretches: Vec::new(), resets: Vec::new() }
    }

    fn stretch(&self, (before, after, count): (Millis, Millis, f64)) -> Stretch {
        let sampled = (self.length - before - after) as f64 / 1000.0;
        let interval = sampled / (count - 1.0);
        // A gap of more than an interval means that the series starts or ends there: assume half an interval.
        let bridged =
            |gap: Millis| Some(gap as f64 / 1000.0).filter(|&gap| gap < interval * 1.1).unwrap_or(interval / 2.0);
        let (to_start, to_end) = (bridged(before), bridged(after));
        Stretch { sampled, to_start, to_end, factor: self.factor(sampled, to_start, to_end) }
    }

    fn factor(&self, sampled: f64, to_start: f64, to_end: f64) -> f64 {
        (sampled + to_start + to_end) / sampled / self.per
    }

    /// A counter is not stretched back past the time at which it would have been zero.
    #[cold]
    fn factor_near_zero(&self, stretch: &Stretch, first: f64, change: f64) -> f64 {
        let to_zero = stretch.sampled * (first / change);
        if change > 0.0 && first >= 0.0 && to_zero < stretch.to_start {
            self.factor(stretch.sampled, to_zero, stretch.to_end)
        } else {
            stretch.factor
        }
    }

    #[inline(always)]
    fn extrapolate(&self, stretch: &Stretch, first: f64, change: f64) -> f64 {
        let is_far_from_zero = stretch.sampled * first >= 1.001 * stretch.to_start * change;
        if is_far_from_zero || !self.is_counter {
            change * stretch.factor
        } else {
            change * self.factor_near_zero(stretch, first, change)
        }
    }
}

impl Kernel for Extrapolated<'_> {
    fn prepare(&mut self, layout: &Layout) {
        self.stretches.clear();
        let mut known_gaps = Some((-1, 0, 0.0));
        for (number, ((places, &count), window)) in
            layout.windows.iter().zip(&layout.counts).zip(self.windows).enumerate()
        {
            let end = window.end - 1;
            let gaps = (count >= 2.0)
                .then(|| (layout.times[places.start] - (end - self.length), end - layout.times[places.end - 1], count));
            if gaps != known_gaps {
                known_gaps = gaps;
                self.stretches.push((number, gaps.map(|gaps| self.stretch(gaps))));
            }
        }
    }

    fn evaluate(&mut self, timeline: &Timeline, out: &mut [f64]) -> Result<()> {
        if self.is_counter {
            find_events(Accumulator::Counter, timeline, &mut self.resets);
        }
        let (values, mut resets) = (&timeline.values[..], &self.resets[..]);
        let ends = self.stretches.iter().skip(1).map(|next| next.0).chain([out.len()]);
        for (&(start, stretch), end) in self.stretches.iter().zip(ends) {
            let Some(stretch) = stretch else {
                out[start..end].fill(ABSENT);
                continue;
            };
            for (places, out) in timeline.layout.windows[start..end].iter().zip(&mut out[start..end]) {
                let (first, last) = (places.start, places.end - 1);
                let mut change = values[last] - values[first];
                if resets.first().is_some_and(|reset| reset.0 <= last) {
                    resets = &resets[resets.iter().take_while(|reset| reset.0 <= first).count()..];
                    resets.iter().take_while(|reset| reset.0 <= last).for_each(|reset| change += reset.1);
                }
                *out = self.extrapolate(&stretch, values[first], change);
            }
        }
        Ok(())
    }
}
