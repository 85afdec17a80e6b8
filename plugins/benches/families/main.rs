//! `cargo bench -p transom-plugins`: each family as a loaded library, beside asap_sketchlib and an exact answer.
//!
//! A further argument keeps only the families whose name contains it.

mod direct;
mod exact;
mod panel;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use transom_plugin_api::conformance::{Data, Shape, Subject};
use transom_plugin_api::host::{Batch, Family, Part, Parts, Plugin, Sketches, Window};
use transom_plugin_api::{Ask, Grant, Quantiles, RankMethod, Sizing, Statistic, Weights};

const ITEMS: usize = 2_000_000;
const PARTS: usize = 8;
const ROUNDS: usize = 7;

/// Each with its epsilon. At 1%, Count Sketch and UnivMon would stay exact for this many items.
const FAMILIES: [(&str, f64); 8] = [
    ("count-min-heap", 0.01),
    ("count-sketch-heap", 0.05),
    ("space-saving", 0.01),
    ("ddsketch", 0.01),
    ("kll", 0.01),
    ("hll", 0.01),
    ("univmon", 0.2),
    ("key-set", 0.01),
];
const OPERATORS: [&str; 2] = ["distinct-over-time", "entropy-over-time"];
const P99: Ask = Ask::Quantiles(Quantiles { ranks: &[0.99], method: RankMethod::Interpolated });

fn main() -> Result<()> {
    let only = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let families: Vec<_> = FAMILIES.into_iter().filter(|(name, _)| name.contains(&only)).collect();
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--release", "--quiet"]);
    build.args(FAMILIES.map(|(name, _)| name).iter().chain(&OPERATORS).map(|name| format!("--package=transom-{name}")));
    ensure!(build.status()?.success(), "the libraries did not build");
    let cases = families.into_iter().map(|(name, epsilon)| Case::new(name, epsilon)).collect::<Result<Vec<_>>>()?;

    println!("{ITEMS} skewed items, delta 0.01, best of {ROUNDS}. Times are ns for each item.\n");
    println!("| family | epsilon | loaded | library | loaded / library | exact | bytes | exact bytes | worst error |");
    println!("|{}", " --- |".repeat(9));
    cases.iter().try_for_each(Case::compare)?;
    println!("\nCosts in ns, measured (declared).\n\n| family | update | merge | estimate |\n|{}", " --- |".repeat(4));
    cases.iter().try_for_each(Case::costs)?;
    OPERATORS.into_iter().filter(|name| name.contains(&only)).try_for_each(operator)?;
    cases
        .iter()
        .filter(|case| case.family.name() == "ddsketch")
        .try_for_each(|case| panel::run(&case.family, &case.sizing))
}

fn load(name: &str) -> Result<Plugin> {
    let executable = std::env::current_exe()?;
    let release = executable.ancestors().nth(2).context("the benchmark is not in a target directory")?;
    Ok(Plugin::open(&release.join(format!("{DLL_PREFIX}transom_{}{DLL_SUFFIX}", name.replace('-', "_"))), None)?)
}

fn once<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_nanos() as f64
}

/// In nanoseconds. The least time is the one that other processes disturbed least.
fn best<T>(mut work: impl FnMut() -> T) -> f64 {
    (0..ROUNDS).map(|_| once(&mut work)).fold(f64::INFINITY, f64::min)
}

struct Case {
    family: Family,
    grant: Grant,
    sizing: Sizing,
    statistic: Statistic,
}

impl Case {
    fn new(name: &str, epsilon: f64) -> Result<Self> {
        let (family, grant) = (load(name)?.as_family().context("not a family")?.clone(), Grant::new(epsilon, 0.01));
        Ok(Self { sizing: family.size(&grant)?, statistic: family.declaration().statistics[0], family, grant })
    }

    fn data(&self, seed: u64) -> Data {
        match self.statistic {
            Statistic::Quantile => Data::values(Shape::Skewed, ITEMS, seed),
            _ => Data::weighted(Shape::Skewed, ITEMS, Weights::Whole, seed),
        }
    }

    fn build(&self, data: &Data, offsets: &[u32]) -> Sketches {
        let batch = Batch { offsets, keys: &data.keys, values: &data.values };
        self.family.build(&self.sizing.params, batch).expect("the data suits the family")
    }

    fn compare(&self) -> Result<()> {
        let (name, data, all) = (self.family.name(), self.data(0), [0, ITEMS as u32]);
        let (mut loaded, mut library) = (f64::INFINITY, f64::INFINITY);
        // In turns, so that a slow spell hits both.
        for _ in 0..ROUNDS {
            loaded = loaded.min(once(|| self.build(&data, &all)) / ITEMS as f64);
            library = library.min(once(|| direct::build(name, &self.sizing, &data)) / ITEMS as f64);
        }
        let (exact, exact_bytes) = (best(|| exact::build(&data)) / ITEMS as f64, exact::build(&data));
        let worst = Subject::new(&self.family, self.statistic, &self.grant)?.trials(Shape::Skewed, 3, ITEMS)?.worst;
        let (epsilon, bytes, ratio) = (self.sizing.bound.epsilon, self.build(&data, &all).bytes(), loaded / library);
        print!("| {name} | {epsilon:.4} | {loaded:.1} | {library:.1} | {ratio:.2} ");
        println!("| {exact:.1} | {bytes} | {exact_bytes} | {worst:.5} |");
        Ok(())
    }

    fn costs(&self) -> Result<()> {
        let (data, cost) = (self.data(1), self.sizing.cost);
        let cuts: Vec<_> = (0..=PARTS).map(|part| (part * ITEMS / PARTS) as u32).collect();
        let update = best(|| self.build(&data, &cuts)) / ITEMS as f64;
        let panes = self.build(&data, &cuts);
        let ask = match self.statistic {
            Statistic::Quantile => P99,
            Statistic::HeavyItems => Ask::HeavyItems(10),
            Statistic::Entropy => Ask::Entropy,
            _ => Ask::DistinctCount,
        };
        // Small states are asked about many times in a call, so that the call's own cost is spread as in a query.
        let outputs = (1_000_000 / panes.bytes()).clamp(1, 1000);
        let estimate_from = |count: usize| -> Result<f64> {
            let parts: Vec<_> = (0..outputs * count).map(|i| Part { column: 0, row: (i % count) as u32 }).collect();
            let offsets: Vec<_> = (0..=outputs).map(|output| (output * count) as u32).collect();
            let parts = Parts { columns: &[&panes], offsets: &offsets, parts: &parts };
            let estimate = || self.family.estimate(&self.sizing.params, parts, None, &ask);
            estimate()?;
            Ok(best(estimate) / outputs as f64)
        };
        let estimate = estimate_from(1)?;
        let merge = (estimate_from(PARTS)? - estimate) / PARTS as f64;
        let fill = cost.fill((panes.bytes() / PARTS) as f64 / cost.bytes_per_item);
        print!("| {} | {update:.1} ({}) ", self.family.name(), cost.update_ns);
        println!("| {merge:.0} ({:.0}) | {estimate:.0} ({:.0}) |", fill * cost.merge_ns, fill * cost.estimate_ns);
        Ok(())
    }
}

fn operator(name: &str) -> Result<()> {
    let operator = load(name)?.as_operator().context("not an operator")?.clone();
    let values: Vec<_> = Data::values(Shape::Skewed, ITEMS, 0).values.into_iter().map(f64::round).collect();
    let windows: Vec<_> = (0..ITEMS as u32).step_by(250).map(|start| Window { start, end: start + 250 }).collect();
    operator.evaluate(&values, &windows)?;
    let each = best(|| operator.evaluate(&values, &windows)) / ITEMS as f64;
    println!("| {} | {each:.1} ({}) | | |", operator.name(), operator.declaration().value_ns);
    Ok(())
}
