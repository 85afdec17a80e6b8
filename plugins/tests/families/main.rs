//! The shipped plugins, called through the ABI as a host calls them.

mod bounds;
mod frequency;
mod kit;
mod memory;
mod operators;
mod quantiles;

use transom_plugin_api::conformance::Data;
use transom_plugin_api::host::{Batch, Error, Family, Part, Parts, Plugin, Sketches};
use transom_plugin_api::{Ask, Estimate, Grant, Margin, Sizing};

fn plugin(name: &str) -> Plugin {
    let mut all = transom_plugins::shipped().into_iter().map(|linked| Plugin::link(linked, None).unwrap());
    all.find(|plugin| plugin.name() == name).unwrap()
}

fn family(name: &str) -> Family {
    plugin(name).as_family().unwrap().clone()
}

fn weighted(items: impl IntoIterator<Item = (u64, f64)>) -> Data {
    let (keys, values) = items.into_iter().unzip();
    Data { keys, values }
}

/// A family at one sizing, with one state to a column.
struct Sized {
    family: Family,
    sizing: Sizing,
}

impl Sized {
    fn new(name: &str, epsilon: f64, delta: f64) -> Self {
        let family = family(name);
        Self { sizing: family.size(&Grant::new(epsilon, delta)).unwrap(), family }
    }

    fn try_build(&self, data: &Data) -> Result<Sketches, Error> {
        let offsets = [0, data.items().len() as u32];
        self.family.build(&self.sizing.params, Batch { offsets: &offsets, keys: &data.keys, values: &data.values })
    }

    fn build(&self, data: &Data) -> Sketches {
        self.try_build(data).unwrap()
    }

    fn merge(&self, columns: &[&Sketches]) -> Sketches {
        let parts: Vec<_> = (0..columns.len() as u32).map(|column| Part { column, row: 0 }).collect();
        let parts = Parts { columns, offsets: &[0, parts.len() as u32], parts: &parts };
        self.family.merge(&self.sizing.params, parts).unwrap()
    }

    fn answer(&self, state: &Sketches, ask: Ask) -> (Vec<Estimate>, Margin) {
        let estimates = self.family.answer(state, &ask).unwrap();
        (estimates.row(0).to_vec(), estimates.margin(0))
    }
}
