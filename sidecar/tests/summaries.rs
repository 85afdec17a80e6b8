//! Summary operators and the planner's choice among families, over samples held in memory.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use transom::executor::{self, Context, Output, Scan, Scans};
use transom::model::{Digest, Grid, Grouping, Labels, Millis, Reason, Selector, Slice, Time};
use transom::panes::{Held, Identity, Key, PaneStore, SamplePane, SamplePaneBuilder, Selection, SeriesId, SourceId};
use transom::plan::{Number, Op, Plan, Semantics, Sketch, Slide, Summarize};
use transom::planner::{self, Choice, Demands, Facts, Setting, SourceFacts};
use transom::plugins::Registry;
use transom::promql::{Dialect, Query};
use transom_plugin_api::{Grant, Statistic};

const MEDIAN: &str = "quantile_over_time(0.5, m[2000s])";
const WIDTH: Millis = 100_000;
const SERIES: SeriesId = 3;
const SEMANTICS: Semantics = Semantics {
    lookback: 300_000,
    subquery_step: 60_000,
    closed_windows: false,
    compensated_sums: true,
    stepwise_parameters: true,
    query: (0, 0),
};

/// A sample every second, of a level that keeps rising, so that nothing which has left a window may linger.
struct Rising {
    id: SourceId,
    store: Arc<PaneStore>,
}

impl Scan for Rising {
    fn width(&self) -> Millis {
        WIDTH
    }

    fn sealed_until(&self) -> Time {
        1000 * WIDTH
    }

    fn open(&self) -> &[Arc<Held<SamplePane>>] {
        &[]
    }

    fn sealed(&self, tiles: &[Slice], _: bool) -> Result<Vec<Arc<Held<SamplePane>>>, Reason> {
        let pane = |&tile: &Slice| {
            let (mut builder, times) =
                (SamplePaneBuilder::new(tile), Vec::from_iter(Grid::aligned(tile, 1000).times()));
            for id in 0..SERIES {
                let value = |&time: &Time| {
                    (time / 9000 + fastrand::Rng::with_seed(time as u64).i64(0..=50 * i64::from(id))) as f64
                };
                builder.push(id, &times, &Vec::from_iter(times.iter().map(value)));
            }
            self.store.hold(builder.finish())
        };
        tiles.iter().map(pane).collect()
    }

    fn afford(&self, _: &[Slice]) -> Result<(), Reason> {
        Ok(())
    }

    fn is_resident(&self, _: Slice) -> bool {
        true
    }

    fn panes_per_load(&self) -> usize {
        16
    }

    fn key(&self, summary: Digest, slice: Slice) -> Key {
        Key { source: self.id, summary, slice, generation: 0 }
    }

    fn filter(&self) -> Digest {
        Digest::NONE
    }

    fn selection(&self) -> Result<Arc<Held<Selection>>, Reason> {
        let labels = Vec::from_iter((0..SERIES).map(|id| Labels::empty().with("id", id.to_string().as_bytes())));
        self.store.hold(Selection::of_ids(&labels, self.summarized_series(), Identity::of(self.id, ())))
    }

    fn summarized_series(&self) -> Vec<SeriesId> {
        (0..SERIES).collect()
    }

    fn narrowed(self: Arc<Self>, _: Vec<SeriesId>) -> Result<Arc<dyn Scan>, Reason> {
        Err(Reason::Unsupported)
    }
}

fn lowered(text: &str) -> Result<Plan> {
    let query = Query::parse(text, Dialect { dot_matches_newline: true }, &Registry::linked());
    query.and_then(|query| query.plan).ok().context("it does not lower")
}

/// [`MEDIAN`] from this family's panes.
fn sliding_median(plugins: &Registry, family: &str, slide: Slide) -> Result<Plan> {
    let sizing = plugins.family(family).context("no such family")?.size(&Grant::new(0.02, 0.01))?;
    let sketch = Sketch { family: family.into(), params: sizing.params, epsilon: Number(sizing.bound.epsilon) };
    let exact = lowered(MEDIAN)?;
    Ok(exact.rewritten(&|id, rewrite| {
        let summarize = Summarize::Windows {
            statistic: Statistic::Quantile,
            span: exact[id].op.span()?,
            slide,
            non_negative: false,
        };
        let inputs = Vec::from_iter(exact[id].inputs.iter().map(|&input| rewrite.copy(input)));
        Some(rewrite.builder.add(Op::Summary(sketch.clone(), summarize), inputs))
    }))
}

#[test]
fn a_window_that_slides_by_subtracting_or_deleting_does_not_drift() -> Result<()> {
    let (store, plugins) = (Arc::new(PaneStore::new(1 << 30)), Arc::new(Registry::linked()));
    let context =
        Context { store: store.clone(), plugins, cancelled: Default::default(), deadline: None, accumulates: true };
    let grid = Grid::through(2_000_123, 60_000_000, 73_000);
    let mut results = Vec::new();
    let sketched =
        [Slide::Merge, Slide::Subtract, Slide::Delete].map(|slide| sliding_median(&context.plugins, "ddsketch", slide));
    for plan in [lowered(MEDIAN)].into_iter().chain(sketched) {
        let plan = plan?;
        executor::bind(&plan, &context.plugins)?;
        let scan: Arc<dyn Scan> = Arc::new(Rising { id: SourceId::fresh(), store: store.clone() });
        let scans = Scans::from_iter([(plan.reads(grid, &SEMANTICS)[0].selector.clone(), scan)]);
        let outcome = executor::run(&context, &plan, &scans, grid, &SEMANTICS).ok().context("it does not run")?;
        let Output::Vector(frame) = outcome.output else { anyhow::bail!("no vector") };
        results.push(Vec::from_iter(frame.rows().flat_map(|(_, values)| values.to_vec())));
    }
    assert_eq!(results[0].len(), SERIES as usize * grid.len);
    for estimates in &results[1..] {
        let is_off = |(estimate, exact): &(&f64, &f64)| (*estimate - *exact).abs() > 0.02 * **exact;
        assert!(estimates.len() == results[0].len() && *estimates != results[0]);
        assert_eq!(estimates.iter().zip(&results[0]).find(is_off), None);
    }
    Ok(())
}

#[test]
fn an_operation_that_a_family_does_not_declare_is_rejected_before_it_runs() -> Result<()> {
    let plugins = Registry::linked();
    for (family, slide, missing) in
        [("kll", Slide::Subtract, "Subtract"), ("kll", Slide::Delete, "Delete"), ("hll", Slide::Merge, "Quantile")]
    {
        let error = executor::bind(&sliding_median(&plugins, family, slide)?, &plugins).err().context("it binds")?;
        assert_eq!(error.to_string(), format!("{family} does not declare {missing}"));
    }
    Ok(())
}

/// Ten thousand series, and so many bytes for all panes.
struct Room(f64, Demands);

impl Facts for Room {
    fn source(&self, selector: &Selector) -> SourceFacts {
        let (id, series) = (Digest::of(selector), 10_000.0);
        SourceFacts {
            id,
            selected_series: series,
            all_series: series,
            interval: 15_000,
            width: 3_600_000,
            read_ns_per_sample: 35.0,
        }
    }

    fn groups(&self, _: &Selector, _: &Grouping, _: &Grouping) -> (f64, f64) {
        (10_000.0, 1.0)
    }

    fn memory(&self) -> (f64, &Demands) {
        (self.0, &self.1)
    }
}

fn choose(text: &str, room: &Room, pinned: Option<&str>) -> Result<Choice> {
    let (plugins, grid, semantics) = (&Registry::linked(), Grid::instant(1 << 40), &SEMANTICS);
    let grant_for = &|_: &Selector| pinned.and("epsilon=0.01, delta=0.01".parse().ok());
    Ok(planner::choose(&lowered(text)?, &Setting { plugins, grant_for, pinned, facts: room, grid, semantics }))
}

#[test]
fn the_choice_keeps_the_whole_workload_within_memory_and_counts_shared_panes_once() -> Result<()> {
    let best = |room: Room| anyhow::Ok(choose("topk(3, sum_over_time(m[1d]))", &room, None)?.candidates.remove(0).name);
    let wanted_by =
        |text| anyhow::Ok(choose(text, &Room(1e12, Demands::default()), None)?.candidates.remove(0).cost.demands);
    let (same_metric, other_metric) = (wanted_by("max_over_time(m[1d])")?, wanted_by("max_over_time(other[1d])")?);
    let enough_for_one = 1.3 * same_metric.values().sum::<f64>();
    assert_eq!(best(Room(enough_for_one, Demands::default()))?, "exact");
    assert_eq!(best(Room(enough_for_one, same_metric))?, "exact");
    assert_eq!(best(Room(enough_for_one, other_metric))?, "space-saving certified");
    Ok(())
}

#[test]
fn a_join_is_planned_only_with_a_family_that_declares_it() -> Result<()> {
    let choice =
        choose("sum(count by (k) (a) * count by (k) (b))", &Room(1e12, Demands::default()), Some("space-saving"))?;
    assert!(choice.candidates.iter().any(|candidate| candidate.name == "count-min-heap"));
    assert!(
        choice.rejected.contains(&("space-saving".into(), "space-saving does not declare Join".into())),
        "{:?}",
        choice.rejected
    );
    Ok(())
}
