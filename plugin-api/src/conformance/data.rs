//! Seeded input for the checks.

use fastrand::Rng;

use crate::{Items, Weights};

/// How generated keys or values are distributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Uniform,
    /// Keys follow Zipf's law with exponent 1.1. Values have a long tail, and some are zero.
    Skewed,
    /// The heavy keys change over time, above one that is steady. Values climb through zero.
    Drifting,
}

impl Shape {
    pub const ALL: [Self; 3] = [Self::Uniform, Self::Skewed, Self::Drifting];
}

/// Owned [`Items`].
#[derive(Clone, Debug, Default)]
pub struct Data {
    pub keys: Vec<u64>,
    pub values: Vec<f64>,
}

impl Data {
    /// Values without keys.
    pub fn values(shape: Shape, count: usize, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let value = |index| match shape {
            Shape::Uniform => random.f64() * 200.0 - 50.0,
            Shape::Skewed if random.u8(..20) == 0 => 0.0,
            Shape::Skewed => (random.f64() * random.f64() * 14.0 - 4.0).exp(),
            Shape::Drifting => index as f64 / count as f64 * 1000.0 - 100.0 + random.f64() * 30.0,
        };
        Self { keys: Vec::new(), values: (0..count).map(value).collect() }
    }

    /// Keys, of which about half are distinct, with weights of the given kind.
    pub fn weighted(shape: Shape, count: usize, weights: Weights, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        // A sketch's hash seeds are fixed, so fresh keys are what makes trials independent.
        let salt = random.u64(..);
        let key = |index: usize| match (shape, random.u8(..100)) {
            (Shape::Uniform, _) => random.usize(..count) as u64,
            (Shape::Skewed, _) => (1.0 - random.f64()).powi(-10).floor().to_bits(),
            (Shape::Drifting, 0..3) => 0,
            (Shape::Drifting, 3..40) => (1 + index * 20 / count + random.usize(..3)) as u64,
            (Shape::Drifting, _) => (100 + index + random.usize(..50)) as u64,
        };
        let keys = (0..count).map(key).map(|key| key ^ salt).collect();
        let weight = |_| match weights {
            Weights::NonNegative => random.f64() * 10.0,
            Weights::Finite => random.f64() * 10.0 - 3.0,
            _ => random.u8(1..=5).into(),
        };
        Self { keys, values: (0..count).map(weight).collect() }
    }

    pub fn items(&self) -> Items<'_> {
        Items { keys: &self.keys, values: &self.values }
    }

    /// The items before `index`, and the rest.
    pub fn split_at(&self, index: usize) -> (Self, Self) {
        let (mut front, at) = (self.clone(), |length: usize| index.min(length));
        let back = Self {
            keys: front.keys.split_off(at(self.keys.len())),
            values: front.values.split_off(at(self.values.len())),
        };
        (front, back)
    }
}
