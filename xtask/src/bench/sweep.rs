//! Looks for the worst gaps: every query of every shape on a Transom of its own, cold and then warm.

use std::time::{Duration, Instant};

use anyhow::Result;
use transom_harness::{Config, Route, STALENESS, Transom, millis, secs};

use super::Options;
use super::cases::Case;
use super::rig::{Rig, Trial};
use super::shapes::{MEDIUM, SWEPT, TENTH};
use super::table::{Summary, geometric_mean, pane_mebibytes};
use crate::interrupt;
use crate::site::in_millis;

/// Times below this are noisy, and get more rounds.
const BRIEF: Duration = millis(5);
/// Cold asks and forwarded asks are repeated for this long, and brief refreshes for that long.
const REPEATING: Duration = secs(1);
const REFRESHING: Duration = secs(6);
const MOST_ROUNDS: usize = 301;
const LEARNING: Duration = secs(20);
/// Lets the stores collect their garbage before Transom is timed.
const BREATHER: Duration = millis(200);

struct Row {
    shape: &'static str,
    title: String,
    series: usize,
    cold: Summary,
    warm: Summary,
    mebibytes: f64,
}

/// Returns how many answers were wrong.
pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let mut rows = Vec::new();
    for shape in
        SWEPT.iter().filter(|it| options.shapes.is_empty() || options.shapes.iter().any(|name| name == it.name))
    {
        let (began, cases) = (Instant::now(), shape.cases(options));
        if cases.is_empty() {
            continue;
        }
        let rig = shape.rig(options)?;
        eprintln!("Loaded `{}` in {:.0?}\n{HEADING}", shape.name, began.elapsed());
        for case in &cases {
            let row = measure(&rig, config, shape.name, case, options.rounds)?;
            eprintln!("{}", row.line());
            rows.push(row);
        }
        eprintln!("Finished `{}` in {:.0?}", shape.name, began.elapsed());
    }
    print_table(&rows);
    print_growth(&rows);
    Ok(rows.iter().map(|row| row.cold.wrong + row.warm.wrong).sum())
}

fn measure(rig: &Rig, config: &Config, shape: &'static str, case: &Case, rounds: usize) -> Result<Row> {
    let (began, mut cold) = (Instant::now(), Vec::new());
    let transom = loop {
        // The store goes first, since afterwards Transom keeps it busy building panes.
        let ask = case.at(rig.now()?);
        let truth = rig.prometheus.client.ask(&ask)?.ok()?;
        let transom = config.start(rig.prometheus.url())?;
        // The store's client has its connection open already.
        transom.client.get("/-/ready")?.ok()?;
        cold.push(rig.trial(&ask, transom.client.ask(&ask)?, truth)?);
        if began.elapsed() > REPEATING {
            break transom;
        }
    };
    rig.learn(&transom, std::slice::from_ref(case), LEARNING)?;
    let warm = refresh(rig, &transom, case, rounds)?;
    Ok(Row {
        shape,
        title: case.title(),
        series: cold[0].prometheus.clone().inflated()?.answer()?.rows.len(),
        cold: Summary::of(&cold),
        warm: Summary::of(&warm),
        mebibytes: pane_mebibytes(&transom)?,
    })
}

fn refresh(rig: &Rig, transom: &Transom, case: &Case, rounds: usize) -> Result<Vec<Trial>> {
    let (began, mut trials) = (Instant::now(), Vec::new());
    let (mut due, mut allowed) = (began + STALENESS, Duration::ZERO);
    interrupt::sleep_until(due)?;
    while trials.len() < rounds || (began.elapsed() < STALENESS + allowed && trials.len() < MOST_ROUNDS) {
        interrupt::sleep_until(due)?;
        let ask = case.at(rig.now()?);
        // Whichever of two forwarded asks comes second finds the store's caches warm, so they take turns.
        let is_store_first = trials.len() % 2 == 1 && allowed == REPEATING;
        let truth = is_store_first.then(|| rig.prometheus.client.ask(&ask)?.ok()).transpose()?;
        let (reply, answered) = (transom.client.ask(&ask)?, Instant::now());
        let (is_forwarded, is_brief) = (reply.route() == Some(Route::Upstream), reply.elapsed < BRIEF);
        trials.push(match truth {
            Some(truth) => rig.trial(&ask, reply, truth)?,
            None => rig.against_stores(&ask, reply)?,
        });
        // A real refresh comes after `max_staleness`, when Transom must look at the store again.
        (due, allowed) = match is_forwarded {
            true => (answered, REPEATING),
            false => ((answered + STALENESS).max(Instant::now() + BREATHER), REFRESHING * is_brief.into()),
        };
    }
    Ok(trials)
}

const HEADING: &str = "\
| Shape | Query | Series | Cold | Speed-up | Route | Warm | Prometheus | Speed-up | VictoriaMetrics | Speed-up | Panes, MiB | Marks |
| --- | --- | ---: | ---: | ---: | --- | ---: | ---: | ---: | ---: | ---: | ---: | --- |";

impl Row {
    fn line(&self) -> String {
        let Row { shape, title, series, cold, warm, mebibytes } = self;
        let marks =
            [(cold.wrong + warm.wrong > 0, "**wrong**"), (is_slow(warm), "**slow**"), (is_slow(cold), "slow cold")];
        let marks = Vec::from_iter(marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark))).join(", ");
        let cold = format!("{} | {:.2}", in_millis(cold.transom), cold.speedups()[0]);
        let warm = format!("{} | {} | {}", warm.routes, in_millis(warm.transom), warm.store_cells());
        format!("| {shape} | {title} | {series} | {cold} | {warm} | {mebibytes:.1} | {marks} |")
    }
}

/// Whether Transom is slower than Prometheus by more than 10% or 0.3 ms, whichever is larger.
fn is_slow(Summary { transom, stores: [store, _], .. }: &Summary) -> bool {
    *transom > *store + (*store / 10).max(Duration::from_micros(300))
}

fn print_table(rows: &[Row]) {
    let mut sorted = Vec::from_iter(rows);
    sorted.sort_by(|a, b| a.warm.speedups()[0].total_cmp(&b.warm.speedups()[0]));
    println!("\n### Sweep: the lowest warm speed-up over Prometheus first\n\n{HEADING}");
    sorted.iter().for_each(|row| println!("{}", row.line()));
    println!("\n| Geometric mean of the speed-ups | Rows | Slow | Cold | Over Prometheus | Over VictoriaMetrics |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: |");
    let print_means = |name: &str, belongs: &dyn Fn(&Row) -> bool| {
        let rows = Vec::from_iter(rows.iter().filter(|row| belongs(row)));
        let slow = rows.iter().filter(|row| is_slow(&row.warm)).count();
        let cold = geometric_mean(rows.iter().map(|row| row.cold.speedups()[0]));
        let [store, peer] = [0, 1].map(|store| geometric_mean(rows.iter().map(|row| row.warm.speedups()[store])));
        if !rows.is_empty() {
            println!("| {name} | {} | {slow} | {cold:.2} | {store:.2} | {peer:.2} |", rows.len());
        }
    };
    SWEPT.iter().for_each(|shape| print_means(shape.name, &|row| row.shape == shape.name));
    print_means("all from panes", &|row| row.warm.routes == "panes");
    print_means("all", &|_| true);
}

fn print_growth(rows: &[Row]) {
    let of = |shape: &'static str| rows.iter().filter(move |row| row.shape == shape);
    let pairs = Vec::from_iter(of(TENTH.name).zip(of(MEDIUM.name)));
    if pairs.is_empty() {
        return;
    }
    println!("\n### Growth from `{}` to `{}`, which has ten times the series\n", TENTH.name, MEDIUM.name);
    println!("| Query | Routes | Warm time | Pane memory | Prometheus's time |\n| --- | --- | ---: | ---: | ---: |");
    for (Row { title, warm: small, mebibytes: few, .. }, Row { warm: large, mebibytes: many, .. }) in pairs {
        let (own, store) =
            (large.transom.div_duration_f64(small.transom), large.stores[0].div_duration_f64(small.stores[0]));
        let are_both_resident = small.routes == "panes" && large.routes == "panes";
        let memory = if are_both_resident { format!("{:.1}", many / few) } else { String::new() };
        println!("| {title} | {}; {} | {own:.1} | {memory} | {store:.1} |", small.routes, large.routes);
    }
}
