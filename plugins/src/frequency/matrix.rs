//! What Count-Min and Count Sketch share: a matrix of counters that weighs keys, and a heap that names them.
//!
//! Matrices add, so an estimate does not depend on how items were split. The candidates of all parts are united and
//! scored once, against the sum. The library's own sketches with heaps cut the heap at every merge.

use std::marker::PhantomData;

use asap_sketchlib::Vector2D;
use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::{
    Answer, Ask, Bound, Capability, Cost, Declaration, ErrorKind, Estimate, Family, Grant, Items, Refusal, Sizing,
    Statistic, Weights,
};

use super::heap::{ENTRY_BYTES, Heap, MOST_KEYS, Uniter};
use super::interval::Interval;
use crate::sizing::{at_most, dimension, malformed, not_contained, share};

const MOST_COUNTERS: usize = 1 << 24;
const SHORTEST_RUN: usize = 1 << 13;
pub const MOST_ROWS: usize = 63;

/// The dimensions that meet a grant.
pub struct Shape {
    pub rows: f64,
    /// A power of two: the library's one-hash path is biased at other widths.
    pub columns: f64,
    /// The heap's size, unless the grant's capacity is larger.
    pub keys: f64,
    pub bound: Bound,
}

/// A linear sketch: the counters of a union are the sums of the parts' counters.
pub trait Matrix: Clone + Send + Sync + 'static {
    const NAME: &str;
    const SUMMARY: &str;
    const WEIGHTS: Weights;
    const ERROR: ErrorKind;

    fn shape(grant: &Grant) -> Shape;
    fn zeroed(rows: usize, columns: usize) -> Self;
    fn counters(&self) -> &Vector2D<f64>;
    fn counters_mut(&mut self) -> &mut [f64];
    fn add(&mut self, key: u64, weight: f64);
    fn weight(&self, key: u64) -> f64;

    /// What epsilon is a share of, or a little more.
    fn norm(&self, mass: f64, epsilon: f64) -> f64;

    /// Where the exact weight lies, given its estimate.
    fn range(estimate: f64, error: f64) -> Interval;

    /// A join's size, from the inner product of each row and epsilon times the product of the two norms.
    fn join(products: &mut [f64], error: f64) -> Estimate;
}

pub struct State<M> {
    heap: Heap,
    /// Absent while the heap is an exact tally.
    matrix: Option<Box<M>>,
}

pub struct WithHeap<M> {
    rows: usize,
    columns: usize,
    keys: usize,
    epsilon: f64,
    uniter: Uniter,
    matrix: PhantomData<M>,
}

impl<M: Matrix> WithHeap<M> {
    /// This many keys take the room of the matrix and its heap.
    fn exact_limit(&self) -> usize {
        self.rows * self.columns * size_of::<f64>() / ENTRY_BYTES as usize + self.keys
    }

    /// Leaves the heap uncut.
    fn combine(&mut self, parts: &[&State<M>], items: Items) -> Result<State<M>, Refusal> {
        let (sketched, exact): (Vec<&State<M>>, Vec<_>) = parts.iter().partition(|part| part.matrix.is_some());
        let tally = self.uniter.unite(exact.iter().map(|part| &part.heap), items)?;
        if sketched.is_empty() && tally.entries.len() <= self.exact_limit() {
            return Ok(State { heap: tally, matrix: None });
        }
        let mut matrix = self.sketch(&tally);
        for part in sketched.iter().filter_map(|part| part.matrix.as_deref()) {
            matrix.counters_mut().iter_mut().zip(part.counters().as_slice()).for_each(|(sum, part)| *sum += part);
        }
        let heap = match &sketched[..] {
            [] => tally,
            _ => self.uniter.unite(sketched.iter().map(|part| &part.heap).chain([&tally]), Items::default())?,
        };
        Ok(State { heap, matrix: Some(Box::new(matrix)) })
    }

    fn stored(&self, State { heap, matrix }: State<M>) -> State<M> {
        State { heap: heap.cut_to(if matrix.is_some() { self.keys } else { usize::MAX }), matrix }
    }

    fn sketch(&self, tally: &Heap) -> M {
        let mut matrix = M::zeroed(self.rows, self.columns);
        tally.entries.iter().for_each(|entry| matrix.add(entry.key, entry.weight.middle()));
        matrix
    }

    fn matrix_of(&self, state: &State<M>) -> M {
        state.matrix.as_deref().cloned().unwrap_or_else(|| self.sketch(&state.heap))
    }

    fn error(&self, matrix: &M, heap: &Heap) -> f64 {
        self.epsilon * matrix.norm(heap.mass, self.epsilon)
    }

    /// Subtraction only ever widens the heap's ranges. The matrix forgets what left, so it can narrow them again.
    fn narrow(&self, heap: &mut Heap, matrix: &M) {
        let error = self.error(matrix, heap);
        for entry in &mut heap.entries {
            entry.weight = entry.weight.narrowed(M::range(matrix.weight(entry.key), error));
        }
        let largest = matrix.counters().as_slice().iter().fold(0.0, |most: f64, counter| most.max(counter.abs()));
        let any_key = M::range(largest, error).hull(M::range(-largest, error));
        heap.unlisted = heap.unlisted.narrowed(any_key).hull(Interval::default());
    }
}

impl<M: Matrix> Family for WithHeap<M> {
    type State = State<M>;

    fn declare() -> Declaration {
        Declaration::new(M::NAME, M::SUMMARY, &[Statistic::HeavyItems, Statistic::Weight], M::WEIGHTS, M::ERROR)
            .with_capabilities(&[
                Capability::Subtract,
                Capability::Delete,
                Capability::Join,
                Capability::OrderFreeMerge,
            ])
    }

    fn size(grant: &Grant) -> Result<Sizing, Refusal> {
        let Shape { rows, columns, keys, bound } = M::shape(grant);
        at_most(MOST_ROWS, rows, "rows")?;
        let counters = at_most(MOST_COUNTERS, rows * columns, "counters")? as f64;
        let keys = at_most(MOST_KEYS, keys.max(grant.capacity.into()), "keys")? as f64;
        let cost = Cost {
            update_ns: 15.0 + 3.0 * rows,
            merge_ns: 0.35 * counters + 7.0 * keys,
            estimate_ns: 500.0 + 0.5 * counters + 3.0 * rows * keys,
            bytes: 8.0 * counters + ENTRY_BYTES * keys,
            bytes_per_item: ENTRY_BYTES,
        };
        Ok(Sizing::new(&[rows, columns, keys, bound.epsilon], bound, cost))
    }

    fn new(params: &[f64]) -> Result<Self, Refusal> {
        let rows = dimension(params, 0, 1..=MOST_ROWS)?;
        let (columns, keys) = (dimension(params, 1, 1..=MOST_COUNTERS / rows)?, dimension(params, 2, 1..=MOST_KEYS)?);
        Ok(Self { rows, columns, keys, epsilon: share(params, 3)?, uniter: Uniter::default(), matrix: PhantomData })
    }

    fn build(&mut self, items: Items) -> Result<State<M>, Refusal> {
        // In runs, so that the tally of a long input stays in the processor's cache.
        let mut state = None;
        for run in items.chunks((2 * self.exact_limit()).max(SHORTEST_RUN)) {
            let all = self.combine(state.as_ref().as_slice(), run)?;
            state = Some(self.stored(all));
        }
        Ok(state.unwrap_or(State { heap: Heap::default(), matrix: None }))
    }

    fn merge(&mut self, parts: &[&State<M>]) -> Result<State<M>, Refusal> {
        self.combine(parts, Items::default()).map(|state| self.stored(state))
    }

    fn answer(&mut self, State { heap, matrix }: &State<M>, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        let Some(matrix) = matrix else { return heap.answer(ask, out) };
        let error = self.error(matrix, heap);
        let estimate = |key, listed: Interval| {
            let value = matrix.weight(key);
            let Interval { lower, upper } = listed.narrowed(M::range(value, error));
            Estimate::within(value, lower, upper)
        };
        heap.answer_with(estimate, error, ask, out)
    }

    fn estimate(&mut self, parts: &[&State<M>], edge: Items, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        if let ([only], true) = (parts, edge.is_empty()) {
            return self.answer(only, ask, out);
        }
        let all = self.combine(parts, edge)?;
        self.answer(&all, ask, out)
    }

    fn heap_bytes(state: &State<M>) -> usize {
        let matrix = |matrix: &M| size_of::<M>() + size_of_val(matrix.counters().as_slice());
        state.heap.bytes() + state.matrix.as_deref().map_or(0, matrix)
    }

    fn encode(&mut self, state: &State<M>, out: &mut Writer) -> Result<(), Refusal> {
        state.heap.encode(out);
        out.f64s(state.matrix.as_deref().map_or(&[], |matrix| matrix.counters().as_slice()));
        Ok(())
    }

    fn decode(&mut self, input: &mut Reader) -> Result<State<M>, Refusal> {
        let (heap, counters) = (Heap::decode(input)?, input.f64s()?);
        if counters.is_empty() {
            return Ok(State { heap, matrix: None });
        }
        if counters.len() != self.rows * self.columns {
            return Err(malformed());
        }
        let mut matrix = M::zeroed(self.rows, self.columns);
        matrix.counters_mut().copy_from_slice(&counters);
        Ok(State { heap, matrix: Some(Box::new(matrix)) })
    }

    fn subtract(&mut self, whole: &State<M>, part: &State<M>) -> Result<State<M>, Refusal> {
        let rounding = 1e-9 * whole.heap.mass;
        let overdrawn = |left: f64| M::WEIGHTS == Weights::NonNegative && left < -rounding;
        let mut heap = self.uniter.unite([&whole.heap, &part.heap.negated()], Items::default())?;
        if heap.mass < -rounding || heap.entries.iter().any(|entry| overdrawn(entry.weight.upper)) {
            return Err(not_contained());
        }
        heap.mass = heap.mass.max(0.0);
        if whole.matrix.is_none() && part.matrix.is_none() {
            let left = part.heap.by_key();
            heap.entries.retain(|entry| entry.weight != Interval::default() || !left.contains_key(&entry.key));
            return Ok(self.stored(State { heap, matrix: None }));
        }
        let (mut matrix, part) = (self.matrix_of(whole), self.matrix_of(part));
        matrix.counters_mut().iter_mut().zip(part.counters().as_slice()).for_each(|(sum, part)| *sum -= part);
        if matrix.counters().as_slice().iter().any(|&counter| overdrawn(counter)) {
            return Err(not_contained());
        }
        self.narrow(&mut heap, &matrix);
        Ok(self.stored(State { heap, matrix: Some(Box::new(matrix)) }))
    }

    fn join_size(&mut self, left: &State<M>, right: &State<M>) -> Result<Estimate, Refusal> {
        if left.matrix.is_none() && right.matrix.is_none() {
            let right = right.heap.by_key();
            let shared = left.heap.entries.iter().filter_map(|entry| Some((entry.weight, right.get(&entry.key)?)));
            return Ok(Estimate::exact(shared.fold(0.0, |sum, (a, b)| sum + a.middle() * b.middle())));
        }
        let (a, b) = (self.matrix_of(left), self.matrix_of(right));
        let product =
            |row| a.counters().row_slice(row).iter().zip(b.counters().row_slice(row)).map(|(a, b)| a * b).sum();
        let error = self.error(&a, &left.heap) * b.norm(right.heap.mass, self.epsilon);
        Ok(M::join(&mut (0..self.rows).map(product).collect::<Vec<_>>(), error))
    }
}
