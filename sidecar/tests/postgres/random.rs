//! Generated queries, with changes to the data between them. `RANDOM_SEED` and `RANDOM_CASES` choose others.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use fastrand::Rng;
use transom_harness::postgres::{Address, Script};

use crate::setup::{Site, config};

const KEYS: &str = "pod;zone;code;ok;id;day;bytes / 300;round(price, -1);lower(zone);bytes IS NULL;\
    date_trunc('hour', at);date_trunc('day', at);date_bin('7 hours', at, '2020-01-01');extract(hour from at);\
    floor(extract(epoch from at) / 7200) * 7200;CASE WHEN took > 30 THEN 'slow' ELSE zone END";
const FILTERS: &str = "ok;NOT ok;code = 200;code IN (300, 500);bytes > 500;bytes IS NOT NULL;zone <> 'east';\
    pod LIKE 'pod-1%';pod ~ '[27]$';price BETWEEN -1 AND 20.5;(took < 5 OR level = 'high');total < 0;code = 0";
/// Sums and averages of these are exact, and so safe to sort and to compare.
const EXACT: &str = "bytes;code;total;price;bytes - 400;price * 1.5;length(pod)";
const ZONES: &str = "UTC;America/New_York;Asia/Kathmandu";

struct Generator(Rng);

impl Generator {
    fn one_of(&mut self, list: &'static str) -> &'static str {
        self.0.choice(list.split(';').collect::<Vec<_>>()).unwrap()
    }

    fn time(&mut self, day: u32) -> String {
        let rng = &mut self.0;
        let second = [0, 30, rng.u32(..60)][rng.usize(..3)];
        let clock = format!("2024-03-{day:02} {:02}:{:02}:{second:02}", rng.u32(..24), rng.u32(..12) * rng.u32(1..6));
        format!("'{clock}{}'", self.one_of(";;.5;.000001;Z;+05:45"))
    }

    fn conditions(&mut self) -> String {
        let first = self.0.u32(8..12);
        let last = first + self.0.u32(..3);
        let (from, until) = (self.time(first), self.time(last));
        let mut conditions = vec![match self.0.u32(..3) {
            0 => format!("at BETWEEN {from} AND {until}"),
            _ => format!("at {} {from} AND {until} {} at", self.one_of(">;>="), self.one_of(">;>=")),
        }];
        conditions.extend((0..self.0.u32(..3)).map(|_| self.one_of(FILTERS).into()));
        conditions.join(" AND ")
    }

    fn aggregate(&mut self) -> String {
        let call = match self.0.u32(..8) {
            0 => "count(*)".into(),
            1 => format!("count({}{})", self.one_of(";DISTINCT "), self.one_of("pod;bytes;zone;price")),
            _ => format!("{}({})", self.one_of("sum;sum;avg;min;max"), self.one_of(EXACT)),
        };
        if self.0.u32(..4) == 0 { format!("{call} FILTER (WHERE {})", self.one_of(FILTERS)) } else { call }
    }

    fn number(&mut self, depth: u32) -> String {
        if depth == 0 {
            return self.aggregate();
        }
        let (left, right) = (self.number(depth - 1), self.aggregate());
        match self.0.u32(..8) {
            0 => format!("({left} {} {right})", self.one_of("+;-")),
            1 => format!("({left} {} nullif({right}, 0))", self.one_of("/;/;%")),
            2 => format!("({left} {} {})", self.one_of("*;/;+"), self.one_of("3;0.07;-2.50;1e3")),
            3 => format!("round({left}, {})", self.0.i32(-2..5)),
            4 => format!("{}({left}, {right})", self.one_of("coalesce;greatest;least")),
            5 => format!("{}({left}::numeric)", self.one_of("abs;floor;ceil;round")),
            6 => format!("CASE WHEN {left} > {right} THEN {right} ELSE -1 END"),
            _ => left,
        }
    }

    fn grouped(&mut self, keys: &[&str], columns: &[String]) -> String {
        let items = keys.iter().copied().chain(columns.iter().map(String::as_str)).zip(1..);
        let items: Vec<_> = items.map(|(item, place)| format!("{item} AS c{place}")).collect();
        let group = if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", keys.join(", ")) };
        let having = if self.0.u32(..5) == 0 { format!(" HAVING {} > 20", self.aggregate()) } else { String::new() };
        format!("SELECT {} FROM events WHERE {}{group}{having}", items.join(", "), self.conditions())
    }

    /// Orders by all of the first `count` columns, so that no two rows tie.
    fn order(&mut self, count: usize) -> String {
        let direction =
            |place| format!("{place}{}{}", self.one_of("; DESC"), self.one_of(";; NULLS FIRST; NULLS LAST"));
        (1..=count).map(direction).collect::<Vec<_>>().join(", ")
    }

    fn query(&mut self) -> String {
        let (key, other) = (self.one_of(KEYS), self.one_of(KEYS));
        let (depth, keys) = (self.0.u32(..3), &[key, other][..self.0.usize(..3)]);
        let (number, count) = (self.number(depth), self.0.u32(1..12));
        match self.0.u32(..6) {
            0 => {
                let weight = self.one_of("count(*);count(bytes);sum(bytes);sum(price);sum(total)");
                let (select, nulls) =
                    (self.grouped(&["pod", key], &[weight.into(), number]), self.one_of("; NULLS LAST"));
                format!("{select} ORDER BY 3 DESC{nulls}, 1, 2 LIMIT {count}")
            }
            1 => {
                let [left, right] = [number, self.aggregate()].map(|column| self.grouped(&[key], &[column]));
                let (kind, order) = (self.one_of("INNER;LEFT;RIGHT;FULL"), self.order(4));
                format!(
                    "SELECT a.c1, b.c1, a.c2, b.c2 FROM ({left}) a {kind} JOIN ({right}) b ON a.c1 = b.c1 ORDER BY {order}"
                )
            }
            2 => {
                let inner = self.grouped(&[key], &[number]);
                format!("WITH g AS ({inner}) SELECT count(c2), sum(c2), avg(c2) FROM g WHERE c2 <> {count}")
            }
            _ => {
                let float = format!("{}(took)", self.one_of("sum;avg;min;max"));
                let (select, order) = (self.grouped(keys, &[number, float]), self.order(keys.len() + 1));
                format!("{select} ORDER BY {order}{}", self.one_of(";; LIMIT 9; LIMIT 4 OFFSET 3"))
            }
        }
    }

    fn change(&mut self) -> String {
        let conditions = format!("{} AND bytes % 50 = 1", self.conditions());
        match self.0.u32(..3) {
            0 => format!("INSERT INTO events SELECT * FROM events WHERE {conditions}"),
            1 => format!("UPDATE events SET at = at + interval '95 minutes', price = -price WHERE {conditions}"),
            _ => format!("DELETE FROM events WHERE {conditions}"),
        }
    }
}

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn generated_queries_get_the_stores_answers() -> Result<()> {
    let (seed, cases) = (variable("RANDOM_SEED", 1), variable("RANDOM_CASES", 300));
    let (mut generator, mut routes) = (Generator(Rng::with_seed(seed)), BTreeMap::<String, u64>::new());
    let mut site = Site::events()?;
    site.admin.run("ALTER TABLE events REPLICA IDENTITY FULL")?;
    let mut pair = site.waiting("postgres")?;
    for case in 0..cases {
        // A scope keeps panes for a limited number of different aggregations.
        if case % 250 == 249 {
            site.transom = config().start(&site.store.url())?;
            site.proxy = Address::of(&site.transom)?;
            pair = site.waiting("postgres")?;
        }
        let (query, zone) = (generator.query(), generator.one_of(ZONES));
        pair.agree(&*format!("SET TIME ZONE '{zone}'"))?;
        let in_binary = Script::default().parse("", &query).run("", &[], true).sync();
        for script in [Script::from(&*query), in_binary] {
            pair.agree(script).with_context(|| format!("seed {seed}, case {case}, in {zone}"))?;
            *routes.entry(pair.proxied.route()?).or_default() += 1;
            if generator.0.u32(..4) == 0 {
                pair.proxied.run(&generator.change())?;
            }
        }
    }
    eprintln!("{routes:?}");
    // The rest overflow, in the store or in Transom's 38 digits.
    assert!(routes["panes"] >= 2 * cases * 95 / 100, "{routes:?}");
    Ok(())
}
