//! Prints trials as a Markdown table, a row at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use transom_harness::Transom;

use super::rig::Trial;
use crate::site::in_millis;

/// The median times of one query's trials.
pub struct Summary {
    pub transom: Duration,
    /// Prometheus's and VictoriaMetrics's.
    pub stores: [Duration; 2],
    pub routes: String,
    pub verdicts: String,
    pub wrong: usize,
}

impl Summary {
    pub fn of(trials: &[Trial]) -> Summary {
        let route = |trial: &Trial| {
            let route = trial.transom.header("x-transom-route").unwrap_or("none");
            trial.transom.reason().map_or(route.to_owned(), |reason| format!("{route} ({reason})"))
        };
        Summary {
            transom: median(trials.iter().map(|trial| trial.transom.elapsed)),
            stores: [
                median(trials.iter().map(|trial| trial.prometheus.elapsed)),
                median(trials.iter().map(|trial| trial.victoria)),
            ],
            routes: distinct(Vec::from_iter(trials.iter().map(route)).iter().map(String::as_str)),
            verdicts: distinct(trials.iter().map(|trial| trial.verdict.as_deref().unwrap_or("**wrong**"))),
            wrong: trials.iter().filter(|trial| trial.verdict.is_none()).count(),
        }
    }

    pub fn speedups(&self) -> [f64; 2] {
        self.stores.map(|store| store.div_duration_f64(self.transom))
    }

    /// Each store's time, and the speed-up over it.
    pub fn store_cells(&self) -> String {
        [0, 1].map(|store| format!("{} | {:.2}", in_millis(self.stores[store]), self.speedups()[store])).join(" | ")
    }
}

pub struct Table {
    /// Each row's speed-up over Prometheus and over VictoriaMetrics.
    speedups: Vec<[f64; 2]>,
    wrong: usize,
}

impl Table {
    pub fn start(title: &str) -> Table {
        println!("\n### {title}\n");
        println!("| Query | Route | Answer | Transom | Prometheus | Speed-up | VictoriaMetrics | Speed-up |");
        println!("| --- | --- | --- | ---: | ---: | ---: | ---: | ---: |");
        Table { speedups: Vec::new(), wrong: 0 }
    }

    pub fn row(&mut self, title: &str, trials: &[Trial]) {
        let summary = Summary::of(trials);
        let Summary { routes, verdicts, .. } = &summary;
        print!("| {title} | {routes} | {verdicts} | {} | {} |", in_millis(summary.transom), summary.store_cells());
        println!();
        self.speedups.push(summary.speedups());
        self.wrong += summary.wrong;
    }

    /// Closes the table, and returns how many answers were wrong.
    pub fn finish(self) -> usize {
        if self.speedups.len() > 1 {
            let mean = |store: usize| geometric_mean(self.speedups.iter().map(|row| row[store]));
            println!("| Geometric mean | | | | | {:.2} | | {:.2} |", mean(0), mean(1));
        }
        self.wrong
    }
}

pub fn pane_mebibytes(transom: &Transom) -> Result<f64> {
    Ok(transom.admin.metric("transom_pane_bytes", "")? / f64::from(1 << 20))
}

pub fn print_peak_memory(transom: &Transom) {
    match transom.process.peak_memory() {
        Ok(bytes) => println!("\nTransom's peak memory: {} MiB.", bytes >> 20),
        Err(error) => println!("\nTransom's peak memory is unknown: {error}."),
    }
}

pub fn median(times: impl IntoIterator<Item = Duration>) -> Duration {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let logarithms = Vec::from_iter(values.into_iter().map(f64::ln));
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

pub fn distinct<'a>(words: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(words.collect::<BTreeSet<_>>()).join(", ")
}
