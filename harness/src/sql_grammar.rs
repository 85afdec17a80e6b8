//! Random SQL from a grammar. The shapes of queries are here, and each store's tests add their own words.
//!
//! A line is a rule's name, a colon, and choices with `;` between them. Lines of one name add up. In a choice, `{name}`
//! is another rule, `{=name}` is what that gave last, and `{00..24}` is a number with at least the digits of the first.

use std::collections::HashMap;

use fastrand::Rng;

/// Every order covers all columns that can differ, so that no two rows tie.
const SHAPES: &str = "
    query: SELECT {skewed} AS c1, {key} AS c2, {weight} AS c3, {number} AS c4 {rows} GROUP BY 1, 2 ORDER BY c3 DESC{nulls}, c1, c2 LIMIT {1..30}
    query: SELECT a.c1, b.c1, a.c2, b.c2 FROM ({keyed}) a {join} JOIN (SELECT {=first} AS c1, {aggregate} AS c2 {rows} GROUP BY 1) b ON a.c1 = b.c1 ORDER BY 1{way}, 2{way}, 3{way}, 4{way}
    query: WITH g AS ({keyed}) SELECT count(c2), sum(c2), avg(c2) FROM g WHERE c2 <> {1..12}
    query: SELECT {number} AS c1, {shown} AS c2 {rows}{having}
    query: {keyed} ORDER BY c2{way}, c1{way}{limit};{keyed twice} ORDER BY c1{way}, c2{way}{limit};{keyed twice} ORDER BY c3{way}, c1, c2{limit}
    keyed: SELECT {first} AS c1, {number} AS c2 {rows} GROUP BY {by first}{having}
    keyed twice: SELECT {first} AS c1, {second} AS c2, {number} AS c3, {shown} AS c4 {rows} GROUP BY {by first}, {by second}{having}
    first: {key}
    second: {key}
    rows: FROM {table} WHERE {conditions}
    conditions: {window};{window} AND ({filter});{window} AND ({filter}) AND ({filter})
    having: ;;; HAVING {aggregate} > {0..200}
    number: {aggregate};{formula};{formula}
    operand: {aggregate};{aggregate};{formula}
    join: INNER;LEFT;RIGHT;FULL
    way: {nulls}; DESC{nulls}
    nulls: ;; NULLS FIRST; NULLS LAST
    limit: ;; LIMIT {1..30}; LIMIT {1..9} OFFSET {0..4}";

pub struct SqlGrammar {
    pub rng: Rng,
    rules: HashMap<&'static str, Vec<&'static str>>,
    last: HashMap<String, String>,
}

/// The seed and the number of cases, from `RANDOM_SEED` and `RANDOM_CASES`.
pub fn seed_and_cases(usual_cases: u64) -> anyhow::Result<(u64, u64)> {
    let variable = |name, usual| std::env::var(name).map_or(Ok(usual), |text| text.parse());
    Ok((variable("RANDOM_SEED", 1)?, variable("RANDOM_CASES", usual_cases)?))
}

impl SqlGrammar {
    pub fn new(words: &'static str, seed: u64) -> Self {
        let mut rules = HashMap::<_, Vec<_>>::new();
        for (name, choices) in SHAPES.lines().chain(words.lines()).filter_map(|line| line.split_once(": ")) {
            rules.entry(name.trim()).or_default().extend(choices.split(';'));
        }
        Self { rng: Rng::with_seed(seed), rules, last: HashMap::new() }
    }

    /// Panics if the grammar is broken.
    pub fn generate(&mut self, name: &str) -> String {
        if let Some(name) = name.strip_prefix('=') {
            return self.last[name].clone();
        }
        if let Some((from, until)) = name.split_once("..") {
            let [least, end] = [from, until].map(|bound| bound.parse::<u64>().expect(name));
            return format!("{:01$}", self.rng.u64(least..end), from.len());
        }
        let (mut rest, mut text) = (*self.rng.choice(self.rules.get(name).expect(name)).expect(name), String::new());
        while let Some((before, after)) = rest.split_once('{') {
            let (inner, after) = after.split_once('}').expect(name);
            (text, rest) = (text + before + &self.generate(inner), after);
        }
        text += rest;
        self.last.insert(name.into(), text.clone());
        text
    }
}
