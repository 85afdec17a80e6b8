//! A statistic of each series' window, from one sketch per series and pane, and the raw samples at the edges.

use std::sync::Arc;

use transom_plugin_api::host::Sketches;
use transom_plugin_api::{Ask, Quantiles, RankMethod, Statistic};

use super::cover::WindowPanes;
use super::{Gathered, Items, Sketcher, reason_of};
use crate::executor::numeric::check_ranks;
use crate::executor::rename::Clash;
use crate::executor::run::Run;
use crate::executor::vector::{ABSENT, Block, Frame, Vector, in_parallel};
use crate::executor::window::cover::Summary;
use crate::executor::{Context, Scan};
use crate::model::{Digest, Reason, Result, Slice};
use crate::panes::{Held, SamplePane, SeriesId, Weigh};
use crate::plan::Slide;

/// Series are sketched in columns of this many consecutive ids, which threads take one at a time.
const COLUMN: usize = 128;

pub struct Question<'a> {
    pub statistic: Statistic,
    /// For a quantile, its rank at each step.
    pub ranks: &'a [f64],
    pub slide: Slide,
    pub non_negative: bool,
}

pub struct SketchPane {
    /// Missing where none of the series has a sample.
    columns: Vec<Option<Sketches>>,
    foreign: Vec<SeriesId>,
    longest_run: usize,
}

impl SketchPane {
    fn column(&self, number: usize) -> Option<&Sketches> {
        self.columns.get(number)?.as_ref()
    }
}

impl Weigh for SketchPane {
    fn bytes(&self) -> usize {
        let states: usize = self.columns.iter().flatten().map(Sketches::bytes).sum();
        states + size_of_val(&*self.columns) + size_of_val(&*self.foreign)
    }
}

fn ids_of(column: usize) -> impl Iterator<Item = SeriesId> {
    (column * COLUMN) as SeriesId..((column + 1) * COLUMN) as SeriesId
}

fn gather<'a>(
    items: &mut Items,
    ids: impl Iterator<Item = SeriesId>,
    panes: impl Iterator<Item = &'a SamplePane> + Clone,
    slice: Slice,
) {
    items.clear();
    for id in ids {
        panes.clone().for_each(|pane| pane.append_within(id, slice, &mut items.values));
        items.close();
    }
}

/// Makes each of a source's columns, side by side.
fn each_column(
    context: &Context,
    scan: &dyn Scan,
    make: impl Fn(usize, &mut Items) -> Result<Option<Sketches>> + Sync,
) -> Result<Vec<Option<Sketches>>> {
    let count = scan.summarized_series().last().map_or(0, |&last| last as usize / COLUMN + 1);
    let start = || Ok((Vec::new(), Items::new(), 0, context.store.reserve(0)?));
    let threads = in_parallel(context, count, start, |(made, items, bytes, reservation), number| {
        let column = make(number, items)?;
        *bytes += column.as_ref().map_or(0, Sketches::bytes);
        made.push((number, column));
        reservation.grow_to(*bytes)
    })?;
    let mut columns = vec![None; count];
    threads.into_iter().flat_map(|thread| thread.0).for_each(|(number, column)| columns[number] = column);
    Ok(columns)
}

impl Sketcher<'_> {
    fn merged(&self, columns: Vec<&Sketches>) -> Result<Option<Sketches>> {
        match columns[..] {
            [] => Ok(None),
            [only] => Ok(Some(only.clone())),
            _ => Gathered::new(columns, 0..COLUMN).merge(self).map(Some),
        }
    }
}

impl Summary for Sketcher<'_> {
    type Pane = SketchPane;

    fn definition(&self) -> Digest {
        Digest::of(("sketches", Sketcher::definition(self)))
    }

    fn keeps_samples(&self) -> bool {
        true
    }

    fn build(&self, context: &Context, scan: &dyn Scan, samples: Arc<Held<SamplePane>>) -> Result<SketchPane> {
        let columns = each_column(context, scan, |number, items| {
            gather(items, ids_of(number), std::iter::once(&**samples), samples.slice);
            let build = || self.family.build(self.params, items.batch()).map_err(reason_of);
            (!items.values.is_empty()).then(build).transpose()
        })?;
        Ok(SketchPane { columns, foreign: samples.foreign.clone(), longest_run: samples.longest_run })
    }

    fn merge(
        &self,
        context: &Context,
        scan: &dyn Scan,
        _: Slice,
        parts: Vec<Arc<Held<SketchPane>>>,
    ) -> Result<SketchPane> {
        let merge = |number, _: &mut Items| self.merged(parts.iter().filter_map(|part| part.column(number)).collect());
        let mut foreign: Vec<_> = parts.iter().flat_map(|part| &part.foreign).copied().collect();
        foreign.sort_unstable();
        foreign.dedup();
        let longest_run = parts.iter().map(|part| part.longest_run).sum();
        Ok(SketchPane { columns: each_column(context, scan, merge)?, foreign, longest_run })
    }
}

pub fn estimate(
    run: &Run,
    sketcher: &Sketcher,
    scan: &dyn Scan,
    windows: &[Slice],
    question: Question,
) -> Result<Vector> {
    check_ranks(question.ranks)?;
    let panes = WindowPanes::load(run.context, scan, sketcher, windows, question.slide == Slide::Delete)?;
    let selection = scan.selection()?;
    let foreign =
        panes.summaries.values().map(|pane| &pane.foreign).chain(panes.samples.iter().map(|pane| &pane.foreign));
    if foreign.flatten().any(|id| selection.ids.binary_search(id).is_ok()) {
        return Err(Reason::NativeHistogram);
    }
    run.add_load(panes.longest_window(|pane| pane.longest_run));
    let runs: Vec<_> = selection.ids.chunk_by(|one, next| *one as usize / COLUMN == *next as usize / COLUMN).collect();
    let blocks = in_parallel(
        run.context,
        runs.len(),
        || Block::new(run.context),
        |block, part| {
            let ids = runs[part];
            let _room = run.context.store.reserve(ids.len() * windows.len() * size_of::<f64>())?;
            let mut values = vec![ABSENT; ids.len() * windows.len()];
            let number = ids[0] as usize / COLUMN;
            let mut interior =
                Interior { sketcher, panes: &panes, number, tiles: &[], merged: None, items: Items::new() };
            for (step, &window) in windows.iter().enumerate() {
                run.context.check()?;
                interior.move_to(&panes.whole[step], question.slide)?;
                gather(&mut interior.items, ids.iter().copied(), panes.edges(step), window);
                let parts = Gathered::new(interior.merged.iter().collect(), ids.iter().map(|&id| id as usize % COLUMN));
                let estimates = sketcher.estimate(parts.parts(), &interior.items, &question.ask(step))?;
                for (row, estimate) in
                    estimates.rows().enumerate().filter_map(|(row, found)| Some((row, found.first()?)))
                {
                    values[row * windows.len() + step] = match question.statistic {
                        Statistic::Quantile => sketcher.checked_quantile(estimate, question.non_negative)?,
                        Statistic::DistinctCount if estimate.value == 0.0 => ABSENT,
                        _ => estimate.value,
                    };
                }
            }
            let first_row = selection.ids.partition_point(|&id| id < ids[0]);
            (first_row..).zip(values.chunks(windows.len())).try_for_each(|(row, values)| block.push(row, values))
        },
    )?;
    run.drop_name(&Frame::new(selection.series.clone(), windows.len(), blocks).into(), Clash::AtAnySteps)
}

impl Question<'_> {
    fn ask(&self, step: usize) -> Ask<'_> {
        match self.statistic {
            Statistic::Quantile => {
                Ask::Quantiles(Quantiles { ranks: &self.ranks[step..=step], method: RankMethod::Interpolated })
            }
            Statistic::Entropy => Ask::Entropy,
            _ => Ask::DistinctCount,
        }
    }
}

/// One column of the panes that lie wholly inside the current window, merged.
struct Interior<'a> {
    sketcher: &'a Sketcher<'a>,
    panes: &'a WindowPanes<SketchPane>,
    number: usize,
    tiles: &'a [Slice],
    merged: Option<Sketches>,
    items: Items,
}

impl<'a> Interior<'a> {
    fn move_to(&mut self, tiles: &'a [Slice], slide: Slide) -> Result<()> {
        let before = std::mem::replace(&mut self.tiles, tiles);
        if before == tiles {
            return Ok(());
        }
        let (sketcher, panes, number) = (self.sketcher, self.panes, self.number);
        let column = |tile: &Slice| panes.summaries[tile].column(number);
        let leaving: Vec<_> = before.iter().filter(|tile| !tiles.contains(tile)).collect();
        let entering: Vec<_> = tiles.iter().filter(|tile| !before.contains(tile)).collect();
        let pays = slide != Slide::Merge && leaving.len() + entering.len() < tiles.len();
        let Some(mut kept) = self.merged.take().filter(|_| pays) else {
            self.merged = sketcher.merged(tiles.iter().filter_map(column).collect())?;
            return Ok(());
        };
        for (&tile, part) in leaving.into_iter().filter_map(|tile| Some((tile, column(tile)?))) {
            let rest = if slide == Slide::Subtract {
                sketcher.family.subtract(&kept, part)
            } else {
                gather(&mut self.items, ids_of(number), panes.samples_in(tile), tile);
                sketcher.family.delete(&kept, self.items.batch())
            };
            kept = rest.map_err(reason_of)?;
        }
        self.merged = sketcher.merged(entering.into_iter().filter_map(column).chain([&kept]).collect())?;
        Ok(())
    }
}
