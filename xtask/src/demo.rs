//! Shows Transom beside a real Prometheus, ClickHouse and PostgreSQL, and leaves them running to be tried.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use transom_harness::postgres::Address;
use transom_harness::{Ask, Fleet, Kind, Pair, Reply, Row, Time, hours, millis, mins, same_answer, secs};

use crate::clickhouse::{QUERIES, Site};
use crate::site::{self, Binary, in_millis};
use crate::{interrupt, postgres};

const SHOWN_ROWS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Pods in the generated fleet; each has about three series
    #[arg(long, default_value_t = 3000)]
    pods: usize,
    /// Rows in ClickHouse
    #[arg(long, default_value_t = 10_000_000)]
    clickhouse_rows: u64,
    /// Rows in PostgreSQL
    #[arg(long, default_value_t = 2_000_000)]
    postgres_rows: u64,
    /// Hours of history
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u64).range(1..))]
    hours: u64,
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options) -> Result<()> {
    let config = options.binary.config()?;
    let store = site::start_store(Kind::Prometheus3)?;
    let history = hours(options.hours);
    let live = site::populate(Fleet::new(1, options.pods, secs(15), Time::now() - history), &[&store])?;
    let pair = Pair::start(store, &config)?;

    let window = options.hours;
    let busiest = format!("topk(5, sum_over_time(queue_depth[{window}h]))");
    let by_service = format!("topk(5, sum by (service) (increase(jobs_total[{window}h])))");
    let asks: [&dyn Fn(Time) -> Ask; 3] =
        [&|now| Ask::instant(&busiest, now), &|now| Ask::instant(&by_service, now), &|now| {
            Ask::range(
                "sum by (zone) (rate(jobs_total[5m]))",
                now.floor(mins(1)) - history,
                now.floor(mins(1)),
                mins(1),
            )
        }];
    for ask_at in asks {
        let first = pair.transom.client.ask(&ask_at(live.settled()?).wait())?.ok()?;
        sleep(secs(1));
        interrupt::check()?;
        show(&pair, &ask_at(live.settled()?), &first)?;
    }

    let mut clickhouse = Site::start(&config, options.clickhouse_rows, options.hours)?;
    QUERIES[..2].iter().try_for_each(|&case| show_sql(&mut clickhouse, case))?;
    let mut postgres = postgres::Site::start(&config, options.postgres_rows, options.hours, 1)?;
    postgres::QUERIES[..2].iter().try_for_each(|query| show_postgres(&mut postgres, query))?;
    let (store, proxy) = (postgres.store.url(), Address::of(&postgres.transom)?.url("postgres"));
    let query = postgres::QUERIES[0].replace("$W", &format!("at > now() - interval '{window} hours'"));
    println!("\nPostgreSQL  {store}\nTransom     {proxy}\n\n  psql {proxy} -c \"{query}\" -c 'SHOW transom.route'");

    let (store, sql_url) = (clickhouse.store.client.url(), clickhouse.transom.client.url());
    let query = QUERIES[0].0.replace("$W", &format!("at > now() - INTERVAL {window} HOUR"));
    println!("\nClickHouse  {store}\nTransom     {sql_url}\n\n  curl -i {sql_url} -d '{query}'");

    let url = pair.transom.client.url();
    println!("\nPrometheus  {}\nTransom     {url}\nIts admin   {}", pair.store.url(), pair.transom.admin.url());
    println!("\nNew samples keep arriving. Point Grafana at Transom, or try:\n");
    println!("  curl -i {url}/api/v1/query --data-urlencode 'query={busiest}'");
    println!("\nCtrl-C stops everything and removes its data.");
    loop {
        interrupt::check()?;
        live.settled()?;
        clickhouse.catch_up()?;
        postgres.catch_up()?;
        sleep(millis(500));
    }
}

/// Asks both, and prints their times and the newest values of their first rows.
fn show(pair: &Pair, ask: &Ask, first: &Reply) -> Result<()> {
    let (accelerated, direct) = (pair.transom.client.ask(ask)?.ok()?, pair.store.client.ask(ask)?.ok()?);
    let line = |name: &str, direct: &str, accelerated: &str| println!("  {name:<28}{direct:>24}{accelerated:>24}");
    let timed = |reply: &Reply| format!("{} ms", in_millis(reply.elapsed));
    println!("\n{}{}", ask.query, if ask.is_range() { ", as a graph" } else { "" });
    line("", "Prometheus", "Transom");
    line("first ask, building panes", "", &timed(first));
    line("refresh", &timed(&direct), &timed(&accelerated));
    let rows = accelerated.answer()?.rows;
    for expected in direct.answer()?.rows.iter().take(SHOWN_ROWS) {
        let name = ["pod", "service", "zone"].iter().find_map(|label| expected.labels.get(*label));
        let actual = rows.iter().find(|row| row.labels == expected.labels);
        line(name.map_or("", String::as_str), newest(expected), actual.map_or("absent", newest));
    }
    same_answer(&pair.store.client, ask, &direct, &accelerated)?;
    let (route, speedup) =
        (accelerated.header("x-transom-route"), direct.elapsed.div_duration_f64(accelerated.elapsed));
    println!("  The same answer at {speedup:.1} times the speed, by route `{}`.", route.unwrap_or("none"));
    Ok(())
}

fn show_sql(site: &mut Site, case: (&str, f64)) -> Result<()> {
    site.build(case.0)?;
    let trial = site.refresh(case)?;
    let sides = [&trial.direct, &trial.accelerated].map(|reply| (reply.elapsed, reply.text().replace('\t', "  ")));
    show_rows(&site.at_present(case.0).text, "ClickHouse", sides);
    trial.verdict?;
    println!("  The same answer, by route `{}`.", trial.accelerated.header("x-transom-route").unwrap_or("none"));
    Ok(())
}

fn show_postgres(site: &mut postgres::Site, query: &str) -> Result<()> {
    site.build(query)?;
    let trial = site.refresh(query)?;
    let sides = [&trial.direct, &trial.accelerated].map(|it| (it.elapsed, it.rows().join("\n").replace('|', "  ")));
    show_rows(&site.at_present(query), "PostgreSQL", sides);
    trial.verdict?;
    println!("  The same answer, by route `{}`.", trial.route);
    Ok(())
}

/// Prints the store's time and rows beside Transom's.
fn show_rows(query: &str, store: &str, [direct, accelerated]: [(Duration, String); 2]) {
    let line = |direct: &str, accelerated: &str| println!("  {direct:<38}{accelerated:<38}");
    println!("\n{query}");
    line(&format!("{store}, {} ms", in_millis(direct.0)), &format!("Transom, {} ms", in_millis(accelerated.0)));
    direct.1.lines().zip(accelerated.1.lines()).for_each(|(direct, accelerated)| line(direct, accelerated));
}

fn newest(row: &Row) -> &str {
    row.points.last().map_or("", |point| &point.text)
}
