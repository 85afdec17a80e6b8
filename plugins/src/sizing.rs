//! What the families share in turning a grant into dimensions, and params back into them.

use std::ops::RangeInclusive;

use transom_plugin_api::Refusal;

/// A dimension that a grant calls for, rounded up. Past `most`, one state would crowd out the panes.
pub fn at_most(most: usize, needed: f64, what: &str) -> Result<usize, Refusal> {
    if needed <= most as f64 {
        return Ok(needed.ceil() as usize);
    }
    Err(Refusal(format!("the grant needs {:.0} {what}, and the limit is {most}", needed.ceil())))
}

/// A dimension out of params. These may come from a file, and the library panics on a bad shape.
pub fn dimension(params: &[f64], index: usize, allowed: RangeInclusive<usize>) -> Result<usize, Refusal> {
    let whole = params.get(index).filter(|number| number.fract() == 0.0).map(|&number| number as usize);
    whole.filter(|number| allowed.contains(number)).ok_or_else(|| foreign(params))
}

/// An epsilon out of params.
pub fn share(params: &[f64], index: usize) -> Result<f64, Refusal> {
    params.get(index).copied().filter(|&share| share > 0.0 && share < 1.0).ok_or_else(|| foreign(params))
}

fn foreign(params: &[f64]) -> Refusal {
    Refusal(format!("{params:?} are not this family's params"))
}

/// The number of standard deviations that a sub-Gaussian error exceeds, either way, with probability at most `delta`.
pub fn deviations(delta: f64) -> f64 {
    (2.0 * (2.0 / delta).ln()).sqrt()
}

/// For a state that fails to decode although its checksum matched.
pub fn malformed() -> Refusal {
    Refusal::new("the state is malformed")
}

/// For a subtraction of items that were never added.
pub fn not_contained() -> Refusal {
    Refusal::new("the part is not contained in the whole")
}
