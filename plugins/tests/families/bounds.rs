//! Every family conforms, and over 1,002 seeded trials misses its bound no more often than its delta.

use transom_plugin_api::conformance::{self, Shape, Subject};
use transom_plugin_api::{Capability, ErrorKind, Grant};

const TRIALS_PER_SHAPE: u64 = 334;

/// The grants are loose, so that `items` are enough to leave the exact form.
fn holds(name: &str, epsilon: f64, delta: f64, items: usize) {
    conformance::check(&crate::plugin(name)).assert_passed();
    let family = crate::family(name);
    let declaration = family.declaration();
    for &statistic in &declaration.statistics {
        let subject = Subject::new(&family, statistic, &Grant::new(epsilon, delta)).unwrap();
        let bound = subject.sizing().bound;
        for shape in Shape::ALL {
            let score = subject.trials(shape, TRIALS_PER_SHAPE, items).unwrap();
            let case = format!("{name}, {statistic:?}, {shape:?}: {score:?} for {bound:?}");
            println!("{case}");
            assert!(score.misses as f64 <= bound.delta * score.estimates as f64, "{case}");
            assert!(score.outside == 0 || !declaration.has(Capability::CertainBounds), "{case}");
            assert_eq!(score.worst == 0.0, declaration.error == ErrorKind::Exact, "no sketch was tested: {case}");
        }
    }
}

#[test]
fn count_min_heap() {
    holds("count-min-heap", 0.03, 0.05, 3000);
}

#[test]
fn count_sketch_heap() {
    holds("count-sketch-heap", 0.15, 0.05, 3000);
}

#[test]
fn space_saving() {
    holds("space-saving", 0.02, 0.01, 2000);
}

#[test]
fn ddsketch() {
    holds("ddsketch", 0.01, 0.01, 2000);
}

#[test]
fn kll() {
    holds("kll", 0.05, 0.01, 4000);
}

#[test]
fn hll() {
    holds("hll", 0.05, 0.01, 8000);
}

#[test]
fn univmon() {
    holds("univmon", 0.7, 0.1, 20_000);
}

#[test]
fn key_set() {
    holds("key-set", 0.01, 0.01, 500);
}
