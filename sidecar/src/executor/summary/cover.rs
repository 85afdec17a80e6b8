//! The panes for windows that are answered one at a time, each from its own whole tiles and its own edges.

use std::sync::Arc;

use foldhash::HashMap;

use crate::executor::window::cover::{Summary, Tiles, summary_panes};
use crate::executor::{Context, Scan};
use crate::model::{Digest, Result, Slice};
use crate::panes::{Held, SamplePane, Weigh};

pub struct WindowPanes<P> {
    /// For each window, the tiles that it holds whole.
    pub whole: Vec<Vec<Slice>>,
    pub summaries: HashMap<Slice, Arc<Held<P>>>,
    /// In time order.
    pub samples: Vec<Arc<Held<SamplePane>>>,
    /// For each window, which of `samples` it needs.
    edges: Vec<Vec<usize>>,
}

impl<P: Weigh> WindowPanes<P> {
    /// With `all_samples`, those of whole tiles are loaded too.
    pub fn load<S: Summary<Pane = P>>(
        context: &Context,
        scan: &dyn Scan,
        summary: &S,
        windows: &[Slice],
        all_samples: bool,
    ) -> Result<Self> {
        let tiles: Vec<_> = windows.iter().map(|window| Tiles::of(scan, &[*window], true)).collect();
        let cut = Tiles::of(scan, windows, !all_samples).cut;
        let mut whole: Vec<_> = tiles.iter().map(|tiles| tiles.whole.clone()).collect();
        let mut distinct = whole.concat();
        distinct.sort_by_key(|tile| (tile.start, tile.end));
        distinct.dedup();
        let summaries = if let ([only], [first, .., last]) = (&mut whole[..], &distinct[..]) {
            // Refreshes of an instant query hold the same tiles for a while, so their merger is kept.
            let all = first.hull(*last);
            let key = scan.key(Digest::of(("merged", summary.definition())), all);
            let parts = || summary_panes(context, scan, summary, &distinct, &cut);
            *only = vec![all];
            vec![(all, context.store.get_or_build(key, || summary.merge(context, scan, all, parts()?))?)]
        } else {
            distinct.iter().copied().zip(summary_panes(context, scan, summary, &distinct, &cut)?).collect()
        };
        let samples = [scan.sealed(&cut, true)?, scan.open().to_vec()].concat();
        let edges = tiles.iter().zip(windows).map(|(tiles, window)| {
            let sealed = tiles.cut.iter().map(|tile| cut.partition_point(|other| other.start < tile.start));
            sealed.chain((cut.len()..samples.len()).filter(|&open| samples[open].slice.overlaps(*window))).collect()
        });
        Ok(Self { edges: edges.collect(), whole, summaries: summaries.into_iter().collect(), samples })
    }

    pub fn edges(&self, step: usize) -> impl Iterator<Item = &SamplePane> + Clone {
        self.edges[step].iter().map(|&place| &**self.samples[place])
    }

    pub fn samples_in(&self, slice: Slice) -> impl Iterator<Item = &SamplePane> + Clone {
        self.samples.iter().map(|pane| &***pane).filter(move |pane| pane.slice.overlaps(slice))
    }

    /// No series has more samples in any window than this.
    pub fn longest_window(&self, longest_run: impl Fn(&P) -> usize) -> usize {
        let of_step = |step: usize| {
            let summarized = self.whole[step].iter().map(|tile| longest_run(&self.summaries[tile]));
            summarized.chain(self.edges(step).map(|pane| pane.longest_run)).sum()
        };
        (0..self.whole.len()).map(of_step).max().unwrap_or_default()
    }
}
