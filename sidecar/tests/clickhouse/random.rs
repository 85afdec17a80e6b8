//! Generated queries, compared with the store. `SEED` and `QUERIES` in the environment choose others or more.

use anyhow::{Result, ensure};
use fastrand::Rng;
use transom_harness::{Route, Sql};

use crate::setup::{Pair, SECONDS, START, config};

const KEYS: [&str; 9] = [
    "proto",
    "region",
    "port",
    "host",
    "port % 3",
    "toStartOfHour(time)",
    "bytes > 700",
    "substring(host, 1, 2)",
    "toStartOfInterval(time, INTERVAL 47 minute)",
];
const FILTERS: [&str; 8] = [
    "port <> 7",
    "bytes IS NOT NULL",
    "region = 'eu' OR delta < 0",
    "host LIKE 'h1%'",
    "NOT proto IN ('tcp', 'udp')",
    "latency BETWEEN 100 AND 900.5",
    "port > 99",
    "toMinute(time) < 20",
];
/// Latencies are multiples of 1/64, so their sums are exact in any order and can be ranked.
const NUMBERS: [&str; 6] = ["bytes", "delta", "latency", "port", "price", "delta * bytes"];

struct Generator(Rng);

impl Generator {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.0.usize(..choices.len())].into()
    }

    fn conditions(&mut self) -> String {
        let grain = [1, 1, 30, 300, 3600][self.0.usize(..5)];
        let from = START + self.0.i64(-100..SECONDS) / grain * grain;
        let until = from + self.0.i64(0..SECONDS / 2) / grain * grain;
        let filter = if self.0.bool() { format!(" AND ({})", self.pick(&FILTERS)) } else { String::new() };
        format!(
            "time {} toDateTime({from}) AND time {} {until}{filter}",
            self.pick(&[">", ">="]),
            self.pick(&["<", "<="])
        )
    }

    fn aggregate(&mut self) -> String {
        let (function, argument) =
            (self.pick(&["count", "sum", "sum", "min", "max", "avg", "uniqExact"]), self.pick(&NUMBERS));
        match self.0.u8(..5) {
            0 => "count()".into(),
            1 => format!("{function}If({argument}, {})", self.pick(&FILTERS)),
            _ => format!("{function}({argument})"),
        }
    }

    fn measure(&mut self, depth: u8) -> String {
        if depth == 0 || self.0.bool() {
            return self.aggregate();
        }
        let (one, other) = (self.measure(depth - 1), self.measure(depth - 1));
        match self.0.u8(..7) {
            0 => format!("{}({one})", self.pick(&["abs", "-", "toFloat64", "isNull"])),
            1 => format!("ifNull({one}, {})", self.0.u8(..)),
            2 => format!("if({one} > {}, {other}, NULL)", self.0.i16(..)),
            3 => format!("({one} {} {})", self.pick(&["+", "-", "*", "/"]), self.0.i32(1..70_000)),
            _ => format!("({one} {} {other})", self.pick(&["+", "-", "*", "/", "<", "="])),
        }
    }

    /// With the columns `k0`, perhaps `k1`, `m0` and `m1`.
    fn grouped(&mut self, keys: &[String]) -> String {
        let items = String::from_iter((0..).zip(keys).map(|(place, key)| format!("{key} AS k{place}, ")));
        let names = Vec::from_iter((0..keys.len()).map(|place| format!("k{place}"))).join(", ");
        let group = if keys.is_empty() { names } else { format!(" GROUP BY {names}") };
        let having = if self.0.u8(..4) == 0 {
            format!(" HAVING {} > {}", self.aggregate(), self.0.u8(..))
        } else {
            String::new()
        };
        let (first, second) = (self.measure(1), self.measure(2));
        format!("SELECT {items}{first} AS m0, {second} AS m1 FROM flows WHERE {}{group}{having}", self.conditions())
    }

    fn query(&mut self) -> String {
        let keys: Vec<_> = (0..self.0.usize(..3)).map(|_| self.pick(&KEYS)).collect();
        let (inner, direction) = (self.grouped(&keys), self.pick(&["DESC", "DESC", "ASC", "DESC NULLS FIRST"]));
        let ties = String::from_iter((0..keys.len()).map(|place| format!(", k{place}")));
        match (keys.len(), self.0.u8(..5)) {
            (1, 0 | 1) => format!(
                "SELECT a.k0, b.k0, a.m0, b.m1 FROM ({inner}) AS a {} JOIN ({}) AS b ON a.k0 = b.k0 ORDER BY 1, 2, 3, 4",
                self.pick(&["INNER", "LEFT", "RIGHT", "FULL"]),
                self.grouped(&keys)
            ),
            (2, 0) => format!("SELECT k0, count(m0), max(k1) FROM ({inner}) GROUP BY k0 ORDER BY k0 {direction}"),
            (2, 1) => format!("{inner} ORDER BY m0 {direction}{ties} LIMIT 2 BY k0"),
            _ => format!("{inner} ORDER BY m0 {direction}{ties} LIMIT {} OFFSET {}", self.0.u8(1..30), self.0.u8(..2)),
        }
    }
}

#[test]
fn random_queries_agree_with_the_store() -> Result<()> {
    let setting = |name, usual| std::env::var(name).map_or(Ok(usual), |text| text.parse::<u64>());
    let (pair, count) = (Pair::start(config())?, setting("QUERIES", 120)?);
    let (mut generator, mut local, mut failures) = (Generator(Rng::with_seed(setting("SEED", 1)?)), 0, Vec::new());
    for _ in 0..count {
        match pair.same(&Sql::new(generator.query()).wait()) {
            Ok(reply) => local += u64::from(reply.route() == Some(Route::Panes)),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    ensure!(4 * local >= 3 * count, "only {local} of {count} were answered from panes");
    Ok(())
}
