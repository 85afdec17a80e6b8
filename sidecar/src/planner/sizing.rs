//! Fits a family to a place in a plan, over series and over tables alike.

use transom_plugin_api::host::Family;
use transom_plugin_api::{self as api, Sizing, Weights};

use crate::plan::{Number, Sketch};

const LEAST_CAPACITY: u32 = 32;

/// How many keys a heap lists to estimate the heaviest `k`.
pub fn capacity_for(k: u32) -> u32 {
    (4 * k).next_power_of_two().max(LEAST_CAPACITY)
}

pub fn check_weights(family: &Family, offered: Weights) -> Result<(), String> {
    let taken = family.declaration().weights;
    let refusal = || format!("it takes {taken:?} weights, and these are only known to be {offered:?}");
    taken.takes(offered).then_some(()).ok_or_else(refusal)
}

pub fn sketch_for(family: &Family, asked: &api::Grant) -> Result<(Sketch, Sizing), String> {
    let sizing = family.size(asked).map_err(|error| error.to_string())?;
    let (family, params) = (family.name().into(), sizing.params.clone());
    Ok((Sketch { family, params, epsilon: Number(sizing.bound.epsilon) }, sizing))
}
