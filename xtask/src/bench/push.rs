//! Remote write: how fast pushed samples become panes, and how many reads they spare.

use std::thread::sleep;
use std::time::Instant;

use anyhow::{Result, ensure};
use transom_harness::{
    Ask, Config, Fleet, Kind, Live, Route, STALENESS, Store, Time, Transom, eventually, judge, mins, secs,
};

use super::Options;
use super::rig::verdict;
use super::table::median;
use crate::interrupt;
use crate::site::in_millis;

const TOKEN: &str = "a-token-for-the-benchmark";
/// Asks before the counting starts, until pushes cover the unsettled samples twice over, and asks that count.
const ASKS: (usize, usize) = (20, 30);

fn receiving(config: &Config, keys: &str) -> Config {
    config.clone().file("token", TOKEN).table(&format!("[prometheus.remote_write]\ntoken_file = 'token'\n{keys}"))
}

fn counts(transom: &Transom) -> Result<[f64; 3]> {
    let compared = |outcome| transom.admin.metric("transom_reconciliations_total", outcome);
    Ok([transom.admin.metric("transom_store_reads_total", "")?, compared("agreed")?, compared("differed")?])
}

fn busiest(time: Time) -> Ask {
    Ask::instant("topk(5, sum_over_time(queue_depth[1h]))", time)
}

/// Returns how many answers were wrong.
pub fn run(options: &Options, config: &Config) -> Result<usize> {
    Ok(throughput(options, config)? + reads(options, config)?)
}

fn throughput(options: &Options, config: &Config) -> Result<usize> {
    // Under so long a timeout no sample is settled, so every one goes from the push into a pane.
    let store =
        Store::options(Kind::Prometheus3).config("global: {scrape_interval: 15m, scrape_timeout: 15m}").start()?;
    let end = Time::now() - secs(1);
    let series = Fleet::new(options.seed, options.series, secs(1), end - mins(4)).gauges_only().advance(end);
    let (samples, mut wrong) = (series.iter().map(|series| series.samples.len()).sum::<usize>(), 0);
    store.write(&series)?;
    println!("\n### Remote write: {samples} samples into panes, 2,000 to a request\n");
    println!("| Protocol | Transom's CPU time | Million samples a second a core | Time to push, from one sender |");
    println!("| --- | ---: | ---: | ---: |");
    for (version, name) in ["1.0", "2.0"].into_iter().enumerate() {
        let (mut bodies, mut times) = (Vec::new(), Vec::new());
        for _ in 0..options.rounds {
            interrupt::check()?;
            let transom = receiving(config, "buffer = '512MiB'").start(store.url())?;
            let (pusher, ask) = (&transom.pushers(TOKEN)[version], busiest(end).wait());
            bodies = if bodies.is_empty() { pusher.bodies(&series)? } else { bodies };
            transom.client.ask(&ask)?.by(Route::Panes)?;
            sleep(2 * STALENESS);
            let (cpu, began) = (transom.process.cpu_time()?, Instant::now());
            bodies.iter().try_for_each(|body| pusher.send(body.clone())?.ok().map(drop))?;
            let pushing = began.elapsed();
            let reply = eventually(secs(60), || {
                let reply = transom.client.ask(&ask)?.by(Route::Panes)?;
                ensure!(counts(&transom)?[1] > 0.0, "the pushed samples were not used");
                Ok(reply)
            })?;
            times.push([transom.process.cpu_time()? - cpu, pushing]);
            wrong += usize::from(verdict(&ask, judge(&store.client, &ask, &reply).map(|_| String::new())).is_none());
        }
        let [cpu, pushing] = [0, 1].map(|column| median(times.iter().map(|row| row[column])));
        let rate = samples as f64 / cpu.as_secs_f64() / 1e6;
        println!("| {name} | {} | {rate:.1} | {} |", in_millis(cpu), in_millis(pushing));
    }
    Ok(wrong)
}

fn reads(options: &Options, config: &Config) -> Result<usize> {
    let mut store = Store::start(Kind::Prometheus3)?;
    let settings = [
        ("off", config.clone()),
        ("on", receiving(config, "")),
        ("on, `lag = \"30s\"`", receiving(config, "lag = '30s'")),
    ];
    let transoms = settings.iter().map(|(_, config)| config.start(store.url())).collect::<Result<Vec<_>>>()?;
    let queue = |transom: &Transom| {
        let url = transom.push_url();
        format!(
            "{{url: '{url}', authorization: {{credentials: {TOKEN}}}, queue_config: {{batch_send_deadline: 50ms}}}}"
        )
    };
    let queues = Vec::from_iter(transoms[1..].iter().map(queue)).join(", ");
    let sender = format!("global: {{scrape_interval: 15s, scrape_timeout: 5s}}\nremote_write: [{queues}]");
    store.restart(Store::options(Kind::Prometheus3).config(&sender), false)?;
    let live = Live::start(
        Fleet::new(options.seed, options.series, secs(15), Time::now() - mins(20)).gauges_only(),
        &[&store],
    )?;
    let (mut before, mut times, mut wrong) = (Vec::new(), vec![Vec::new(); transoms.len()], 0);
    for round in 0..ASKS.0 + ASKS.1 {
        if round == ASKS.0 {
            before = transoms.iter().map(counts).collect::<Result<_>>()?;
        }
        sleep(STALENESS);
        interrupt::check()?;
        let ask = busiest(live.settled()?).wait();
        for (transom, times) in transoms.iter().zip(&mut times) {
            let reply = transom.client.ask(&ask)?.by(Route::Panes)?;
            times.extend((round >= ASKS.0).then_some(reply.elapsed));
            if round % 10 == 9 {
                wrong +=
                    usize::from(verdict(&ask, judge(&store.client, &ask, &reply).map(|_| String::new())).is_none());
            }
        }
    }
    println!("\n### Remote write from Prometheus: {} asks, a second apart\n", ASKS.1);
    println!("| Remote write | Reads | Totals that agreed | Totals that differed | Ask |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    for (((name, _), transom), (before, times)) in settings.iter().zip(&transoms).zip(before.iter().zip(times)) {
        let after = counts(transom)?;
        let [reads, agreed, differed] = [0, 1, 2].map(|place| after[place] - before[place]);
        println!("| {name} | {reads} | {agreed} | {differed} | {} |", in_millis(median(times)));
    }
    Ok(wrong)
}
