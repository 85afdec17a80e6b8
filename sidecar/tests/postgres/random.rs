//! Generated queries, with changes to the data between them. `RANDOM_SEED` and `RANDOM_CASES` choose others.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use transom_harness::postgres::{Address, Script};
use transom_harness::{SqlGrammar, seed_and_cases};

use crate::setup::{Site, config};

/// Sums and averages of a `value` are exact, and so safe to sort and to compare.
const WORDS: &str = "
    table: events
    skewed: pod
    key: pod;zone;code;ok;id;day;bytes / 300;round(price, -1);lower(zone);bytes IS NULL;price
    key: date_trunc('hour', at);date_trunc('day', at);date_bin('7 hours', at, '2020-01-01');extract(hour from at)
    key: floor(extract(epoch from at) / 7200) * 7200;CASE WHEN took > 30 THEN 'slow' ELSE zone END
    by first: {=first}
    by second: {=second}
    filter: ok;NOT ok;code = 200;code IN (300, 500);bytes > 500;bytes IS NOT NULL;zone <> 'east';pod LIKE 'pod-1%'
    filter: pod ~ '[27]$';price BETWEEN -1 AND 20.5;took < 5 OR level = 'high';total < 0;code = 0
    window: at BETWEEN {from} AND {until};at {above} {from} AND {until} {above} at;at {above} {from} AND {until} {above} at
    from: '2024-03-{08..11} {clock}'
    until: '2024-03-{10..14} {clock}'
    clock: {00..24}:{minute}:{second of it}{ending}
    minute: 00;{0..6}5;{00..60}
    second of it: 00;30;{00..60}
    ending: ;;.5;.000001;Z;+05:45
    above: >;>=
    value: bytes;code;total;price;bytes - 400;price * 1.5;length(pod)
    counted: pod;bytes;zone;price
    call: count(*);count({counted});count(DISTINCT {counted});sum({value});sum({value});avg({value});min({value});max({value})
    aggregate: {call};{call};{call};{call} FILTER (WHERE {filter})
    weight: count(*);count(bytes);sum(bytes);sum(price);sum(total)
    shown: sum(took);avg(took);min(took);max(took)
    formula: ({operand} + {aggregate});({operand} - {aggregate});({operand} / nullif({aggregate}, 0))
    formula: ({operand} % nullif({aggregate}, 0));({operand} {sign} {constant});round({operand}, {digits})
    formula: {chooser}({operand}, {aggregate});{rounding}({operand}::numeric)
    formula: CASE WHEN {operand} > {aggregate} THEN {=aggregate} ELSE -1 END
    sign: *;/;+
    constant: 3;0.07;-2.50;1e3
    digits: -{1..3};{0..5};{0..5}
    chooser: coalesce;greatest;least
    rounding: abs;floor;ceil;round
    time zone: UTC;America/New_York;Asia/Kathmandu
    some: {conditions} AND bytes % 50 = 1
    change: INSERT INTO events SELECT * FROM events WHERE {some};DELETE FROM events WHERE {some}
    change: UPDATE events SET at = at + interval '95 minutes', price = -price WHERE {some}";

#[test]
fn generated_queries_get_the_stores_answers() -> Result<()> {
    let (seed, cases) = seed_and_cases(300)?;
    let (mut grammar, mut routes) = (SqlGrammar::new(WORDS, seed), BTreeMap::<String, u64>::new());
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
        let (query, zone) = (grammar.generate("query"), grammar.generate("time zone"));
        pair.agree(&*format!("SET TIME ZONE '{zone}'"))?;
        let in_binary = Script::default().parse("", &query).run("", &[], true).sync();
        for script in [Script::from(&*query), in_binary] {
            pair.agree(script).with_context(|| format!("seed {seed}, case {case}, in {zone}"))?;
            *routes.entry(pair.proxied.route()?).or_default() += 1;
            if grammar.rng.u32(..4) == 0 {
                pair.proxied.run(&grammar.generate("change"))?;
            }
        }
    }
    eprintln!("{routes:?}");
    // The rest overflow, in the store or in Transom's 38 digits.
    assert!(routes["panes"] >= 2 * cases * 95 / 100, "{routes:?}");
    Ok(())
}
