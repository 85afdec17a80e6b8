//! Records at which steps the store would remark on a query's input.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::vector::{Vector, is_present};

/// A remark that the call numbered `origin` draws about one metric. The front end words it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Note {
    pub origin: usize,
    pub metric: Vec<u8>,
}

/// The steps at which one note applies.
pub struct Marks(Vec<AtomicBool>);

impl Marks {
    #[inline]
    pub fn mark(&self, step: usize) {
        // Reading first keeps threads from fighting over the cache line.
        if !self.0[step].load(Relaxed) {
            self.0[step].store(true, Relaxed);
        }
    }
}

#[derive(Default)]
pub struct Notes(Mutex<Vec<(Note, Arc<Marks>)>>);

impl Notes {
    pub fn marks(&self, origin: usize, metric: &[u8], steps: usize) -> Arc<Marks> {
        let (note, mut all) = (Note { origin, metric: metric.into() }, self.0.lock());
        if let Some((_, marks)) = all.iter().find(|(known, marks)| *known == note && marks.0.len() == steps) {
            return marks.clone();
        }
        let marks = Arc::new(Marks((0..steps).map(|_| AtomicBool::new(false)).collect()));
        all.push((note, marks.clone()));
        marks
    }

    /// Marks the steps at which `vector` has a value, or all of them.
    pub fn on_steps(&self, origin: usize, always: bool, vector: &Vector) -> Vector {
        let marks = self.marks(origin, b"", vector.steps);
        (0..vector.steps).filter(|_| always).for_each(|step| marks.mark(step));
        vector.clone().map(move |_, values| {
            (0..values.len()).filter(|&step| is_present(values[step])).for_each(|step| marks.mark(step));
            Ok(())
        })
    }

    /// The notes that apply, each with a flag for every step of the grid on which its call ran.
    pub fn finish(&self) -> Vec<(Note, Vec<bool>)> {
        let flags = |marks: &Marks| marks.0.iter().map(|flag| flag.load(Relaxed)).collect::<Vec<_>>();
        let all = self.0.lock();
        all.iter().map(|(note, marks)| (note.clone(), flags(marks))).filter(|note| note.1.contains(&true)).collect()
    }
}
