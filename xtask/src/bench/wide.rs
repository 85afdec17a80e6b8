//! Top-k over very many skewed series: the exact plan's panes beside those of certified top-k.

use anyhow::Result;
use transom_harness::{Ask, Config, Fleet, Kind, Route, Time, hours, mins, same_answer, secs};

use super::Options;
use super::rig::verdict;
use super::table::{median, pane_mebibytes};
use crate::site::{self, in_millis};

/// How many times `--series` and `--hours` this scene has.
const WIDER: usize = 20;
const LONGER: u64 = 2;
/// Enough that the exact plan keeps all its panes.
const AMPLE: &str = "memory = '12GiB'";

/// Returns how many answers were wrong.
pub fn run(options: &Options, config: &Config) -> Result<usize> {
    let (store, series, end) = (site::start_store(Kind::Prometheus3)?, WIDER * options.series, Time::now() - mins(5));
    let mut fleet =
        Fleet::new(options.seed, series, secs(60), end - hours(LONGER * options.hours) - mins(5)).gauges_only();
    site::load(&mut fleet, &[&store], end)?;
    store.await_compaction()?;
    let query = format!("topk(10, sum_over_time(queue_depth[{}h]))", LONGER * options.hours);
    let asks: Vec<_> = (0..options.rounds as u64).map(|round| Ask::instant(&query, end - secs(round + 1))).collect();
    let expected = asks.iter().map(|ask| store.client.ask(ask)?.ok()).collect::<Result<Vec<_>>>()?;

    println!("\n### Wide: `{query}` over {series} series, a sample every minute\n");
    println!("| Plan | Answer | Pane memory, MiB | Transom | Prometheus |\n| --- | --- | ---: | ---: | ---: |");
    let pin = format!("[[query]]\npromql = '{query}'\nfamily = 'exact'");
    let mut wrong = 0;
    for (plan, config) in
        [("exact, pinned", config.clone().top(AMPLE).table(&pin)), ("the planner's choice", config.clone())]
    {
        let (transom, mut times, before) = (config.start(store.url())?, Vec::new(), wrong);
        asks.iter().try_for_each(|ask| transom.client.ask(&ask.wait())?.by(Route::Panes).map(drop))?;
        for (ask, expected) in asks.iter().zip(&expected) {
            let reply = transom.client.ask(ask)?.by(Route::Panes)?;
            wrong += usize::from(
                verdict(ask, same_answer(&store.client, ask, expected, &reply).map(|()| String::new())).is_none(),
            );
            times.push(reply.elapsed);
        }
        let mebibytes = pane_mebibytes(&transom)?;
        let (ours, theirs) = (in_millis(median(times)), in_millis(median(expected.iter().map(|reply| reply.elapsed))));
        println!(
            "| {plan} | {} | {mebibytes:.0} | {ours} | {theirs} |",
            if wrong == before { "same" } else { "WRONG" }
        );
    }
    Ok(wrong)
}
