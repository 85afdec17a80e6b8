//! Prints trials as a Markdown table, a row at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use transom_harness::Transom;

use super::rig::Trial;
use crate::site::in_millis;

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
        let transom = median(trials.iter().map(|trial| trial.transom.elapsed));
        let stores = [
            median(trials.iter().map(|trial| trial.prometheus.elapsed)),
            median(trials.iter().map(|trial| trial.victoria)),
        ];
        let speedups = stores.map(|store| store.div_duration_f64(transom));
        let routes = distinct(trials.iter().map(|trial| trial.transom.header("x-transom-route").unwrap_or("none")));
        let verdicts = distinct(trials.iter().map(|trial| trial.verdict.as_deref().unwrap_or("**wrong**")));
        print!("| {} | {routes} | {verdicts} | {} |", title.replace('|', r"\|"), in_millis(transom));
        stores.into_iter().zip(speedups).for_each(|(store, speedup)| print!(" {} | {speedup:.2} |", in_millis(store)));
        println!();
        self.speedups.push(speedups);
        self.wrong += trials.iter().filter(|trial| trial.verdict.is_none()).count();
    }

    /// Closes the table, and returns how many answers were wrong.
    pub fn finish(self) -> usize {
        let rows = self.speedups.len();
        if rows > 1 {
            let mean =
                |store: usize| (self.speedups.iter().map(|row| row[store].ln()).sum::<f64>() / rows as f64).exp();
            println!("| Geometric mean | | | | | {:.2} | | {:.2} |", mean(0), mean(1));
        }
        self.wrong
    }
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

pub fn distinct<'a>(words: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(words.collect::<BTreeSet<_>>()).join(", ")
}
