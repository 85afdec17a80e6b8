//! Shows Transom beside a real Prometheus, ClickHouse and PostgreSQL, and leaves them running to be tried.

use std::thread::sleep;

use anyhow::Result;
use transom_harness::{Ask, Fleet, Kind, Pair, Reply, Row, Time, hours, millis, mins, same_answer, secs};

use crate::interrupt;
use crate::site::{self, Binary, in_millis};
use crate::sql::{DASHBOARD, Product, Requests, Site, Trial};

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

    let show_store = |product, rows| {
        let mut site = Site::start(&config, Requests::usual(product, rows), options.hours, 1)?;
        DASHBOARD[..2].iter().try_for_each(|query| show_sql(&mut site, query)).map(|()| site)
    };
    let mut clickhouse = show_store(Product::Clickhouse, options.clickhouse_rows)?;
    let mut postgres = show_store(Product::Postgres, options.postgres_rows)?;
    let (store, proxy) = (postgres.database.url(None)?, postgres.database.url(Some(&postgres.transom))?);
    let query = DASHBOARD[0].replace("$W", &format!("at > now() - interval '{window} hours'"));
    println!("\nPostgreSQL  {store}\nTransom     {proxy}\n\n  psql {proxy} -c \"{query}\" -c 'SHOW transom.route'");

    let (store, sql_url) = (clickhouse.database.url(None)?, clickhouse.transom.client.url());
    let query = DASHBOARD[0].replace("$W", &format!("at > now() - INTERVAL {window} HOUR"));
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

/// Prints the store's time and rows beside Transom's.
fn show_sql(site: &mut Site, query: &str) -> Result<()> {
    site.build(query)?;
    let Trial { direct, accelerated, verdict } = site.refresh(query)?;
    let line = |direct: &str, accelerated: &str| println!("  {direct:<38}{accelerated:<38}");
    println!("\n{}", site.at_present(query).text);
    let (store, [theirs, ours]) =
        (site.database.product().name(), [&direct, &accelerated].map(|it| in_millis(it.elapsed)));
    line(&format!("{store}, {theirs} ms"), &format!("Transom, {ours} ms"));
    let [theirs, ours] = [&direct, &accelerated].map(|answer| answer.text().replace('\t', "  "));
    theirs.lines().zip(ours.lines()).for_each(|(direct, accelerated)| line(direct, accelerated));
    verdict.map(|()| println!("  The same answer, by route `{}`.", accelerated.route))
}

fn newest(row: &Row) -> &str {
    row.points.last().map_or("", |point| &point.text)
}
