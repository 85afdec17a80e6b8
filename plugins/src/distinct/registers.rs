//! The library's HyperLogLog, whose precision is a type, behind a trait, so that a grant can choose it.

use std::any::Any;
use std::ops::RangeInclusive;

use asap_sketchlib::hll::{Ertl, HyperLogLogImpl};
use asap_sketchlib::{DataInput, HllRegisterDelta, HllRegisterStorage, impl_hll_registers};
use transom_plugin_api::{Items, Refusal};

use crate::sizing::malformed;

/// The logarithms of the register counts on offer.
pub const PRECISIONS: RangeInclusive<usize> = 8..=20;

/// Registers of one precision.
pub trait Registers: Any + Send + Sync {
    fn add(&mut self, items: Items);
    fn absorb(&mut self, other: &dyn Registers) -> Result<(), Refusal>;
    fn count(&self) -> f64;
    fn bytes(&self) -> &[u8];
    /// Takes in what [`bytes`](Self::bytes) gave.
    fn restore(&mut self, bytes: &[u8]) -> Result<(), Refusal>;
}

impl<R: HllRegisterStorage + Send + Sync + 'static> Registers for HyperLogLogImpl<Ertl, R> {
    fn add(&mut self, items: Items) {
        match items.keys {
            [] => items.weighted().for_each(|(key, _)| self.update(&DataInput::U64(key))),
            keys => keys.iter().for_each(|&key| self.update(&DataInput::U64(key))),
        }
    }

    fn absorb(&mut self, other: &dyn Registers) -> Result<(), Refusal> {
        (other as &dyn Any).downcast_ref().map(|other| self.merge(other)).ok_or_else(malformed)
    }

    fn count(&self) -> f64 {
        self.estimate() as f64
    }

    fn bytes(&self) -> &[u8] {
        self.registers_as_slice()
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        if bytes.len() != R::NUM_REGISTERS || bytes.iter().any(|&rank| usize::from(rank) > R::RANK_HASH_BITS + 1) {
            return Err(malformed());
        }
        (0..)
            .zip(bytes)
            .for_each(|(index, &register_value)| self.apply_delta(HllRegisterDelta { index, register_value }));
        Ok(())
    }
}

macro_rules! precisions {
    ($($name:ident $precision:literal)*) => {
        $(impl_hll_registers!($name, $precision, 1 << $precision);)*

        /// Empty registers. `precision` is one of [`PRECISIONS`].
        pub fn empty(precision: usize) -> Box<dyn Registers> {
            let makers: &[fn() -> Box<dyn Registers>] = &[$(|| Box::new(HyperLogLogImpl::<Ertl, $name>::default())),*];
            makers[precision - PRECISIONS.start()]()
        }
    };
}

precisions!(P8 8 P9 9 P10 10 P11 11 P12 12 P13 13 P14 14 P15 15 P16 16 P17 17 P18 18 P19 19 P20 20);
