//! Generated queries, compared with the store. `RANDOM_SEED` and `RANDOM_CASES` choose others.

use anyhow::{Result, ensure};
use transom_harness::{Route, Sql, SqlGrammar, seed_and_cases};

use crate::setup::{Pair, config};

/// Latencies are multiples of 1/64, so their sums are exact in any order and can be ranked.
const WORDS: &str = "
    table: flows
    skewed: host
    key: proto;region;port;host;port % 3;toStartOfHour(time);bytes > 700;substring(host, 1, 2);delta * 3 + port
    key: toStartOfInterval(time, INTERVAL 47 minute)
    by first: c1
    by second: c2
    filter: port <> 7;bytes IS NOT NULL;region = 'eu' OR delta < 0;host LIKE 'h1%';NOT proto IN ('tcp', 'udp')
    filter: latency BETWEEN 100 AND 900.5;port > 99;toMinute(time) < 20
    window: time {above} toDateTime('2024-03-10 {00..06}:{past}') AND time {below} {until}
    until: '2024-03-10 {03..11}:{past}';{1710040000..1710066000}
    past: 00:00;{0..6}5:00;{00..60}:30;{00..60}:{00..60};{00..60}:{00..60}
    above: >;>=
    below: <;<=
    value: bytes;delta;latency;port;price;delta * bytes
    function: count;sum;sum;min;max;avg;uniqExact
    aggregate: count();{function}If({value}, {filter});{function}({value});{function}({value});{function}({value})
    weight: count();count(bytes);sum({value})
    shown: {number}
    formula: abs({operand});-({operand});toFloat64({operand});isNull({operand});ifNull({operand}, {0..256})
    formula: if({operand} > {0..30000}, {aggregate}, NULL);({operand} {sign} {1..70000})
    formula: ({operand} {sign} {aggregate});({aggregate} {sign} {operand});({operand} < {aggregate});({operand} = {aggregate})
    sign: +;-;*;/
    query: SELECT c1, count(c3), max(c2) FROM ({keyed twice}) GROUP BY c1 ORDER BY c1{way}
    query: {keyed twice} ORDER BY c3{way}, c1, c2 LIMIT 2 BY c1";

#[test]
fn random_queries_agree_with_the_store() -> Result<()> {
    let (pair, (seed, count)) = (Pair::start(config())?, seed_and_cases(120)?);
    let (mut grammar, mut local, mut failures) = (SqlGrammar::new(WORDS, seed), 0, Vec::new());
    for _ in 0..count {
        match pair.same(&Sql::new(grammar.generate("query")).wait()) {
            Ok(reply) => local += u64::from(reply.route() == Some(Route::Panes)),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    ensure!(4 * local >= 3 * count, "only {local} of {count} were answered from panes");
    Ok(())
}
