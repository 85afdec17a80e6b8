//! The hot path: a quantile for each of many series, from an hour of panes and raw edges at one sample a second.

use anyhow::Result;
use transom_plugin_api::conformance::{Data, Shape};
use transom_plugin_api::host::{Batch, Family, Part, Parts};
use transom_plugin_api::{Ask, Quantiles, RankMethod, Sizing};

use crate::best;

const SERIES: u32 = 10_000;
const PANES: u32 = 11;
const PANE_SAMPLES: u32 = 320;

pub fn run(family: &Family, sizing: &Sizing) -> Result<()> {
    let every = |step: u32| (0..=SERIES).map(|series| series * step).collect::<Vec<_>>();
    // Latencies: most within a few powers of two.
    let data = Data::values(Shape::Skewed, (SERIES * PANE_SAMPLES) as usize, 0);
    let values: Vec<_> = data.values.iter().map(|value| value.powf(0.3)).collect();
    let offsets = every(PANE_SAMPLES);
    let build = || family.build(&sizing.params, Batch { offsets: &offsets, keys: &[], values: &values });
    let panes = (0..PANES).map(|_| build()).collect::<Result<Vec<_>, _>>()?;
    let (each, bytes) = (best(build) / values.len() as f64, panes[0].bytes() / SERIES as usize);
    println!("\n{}: {SERIES} series, {PANES} panes of {PANE_SAMPLES} samples.", family.name());
    println!("Building takes {each:.1} ns a sample, and a state {bytes} bytes.\n");

    println!("| quantile | raw samples in each series | ms |\n|{}", " --- |".repeat(3));
    let all: Vec<_> = (0..SERIES * PANES).map(|i| Part { column: i % PANES, row: i / PANES }).collect();
    let parts = Parts { columns: &panes.iter().collect::<Vec<_>>(), offsets: &every(PANES), parts: &all };
    for (rank, raw) in [(0.99, 0), (0.99, 80), (0.99, PANE_SAMPLES), (0.5, 80)] {
        let edges = Batch { offsets: &every(raw), keys: &[], values: &values };
        let ask = Ask::Quantiles(Quantiles { ranks: &[rank], method: RankMethod::Interpolated });
        let estimate = || family.estimate(&sizing.params, parts, Some(edges), &ask);
        estimate()?;
        println!("| {rank} | {raw} | {:.1} |", best(estimate) / 1e6);
    }
    Ok(())
}
