//! Which series a query reads, and how the panes of a wider selector serve a narrower one.

use std::fmt;

use super::{Labels, METRIC_NAME, Pattern};

/// Numbered as in remote read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display)]
pub enum MatchOp {
    #[strum(to_string = "=")]
    Equal,
    #[strum(to_string = "!=")]
    NotEqual,
    #[strum(to_string = "=~")]
    Regex,
    #[strum(to_string = "!~")]
    NotRegex,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matcher {
    pub name: String,
    pub op: MatchOp,
    pub value: String,
    /// Missing for a regular expression that only the store can run.
    pattern: Option<Pattern>,
}

impl Matcher {
    pub fn new(name: &str, op: MatchOp, value: &str, dot_matches_newline: bool) -> Self {
        let is_regex = matches!(op, MatchOp::Regex | MatchOp::NotRegex);
        let pattern = is_regex.then(|| Pattern::translate(value, dot_matches_newline)).flatten();
        Self { name: name.into(), op, value: value.into(), pattern }
    }

    /// A matcher that is only ever sent, and so is not compiled.
    pub fn for_the_store(name: &str, op: MatchOp, value: &str) -> Self {
        Self { name: name.into(), op, value: value.into(), pattern: None }
    }

    pub fn equal(name: &str, value: &str) -> Self {
        Self::new(name, MatchOp::Equal, value, true)
    }

    fn runs_here(&self) -> bool {
        self.pattern.is_some() || matches!(self.op, MatchOp::Equal | MatchOp::NotEqual)
    }

    fn matches(&self, value: &[u8]) -> bool {
        let found = self.pattern.as_ref().map_or_else(|| value == self.value.as_bytes(), |regex| regex.matches(value));
        found == matches!(self.op, MatchOp::Equal | MatchOp::Regex)
    }
}

/// Matchers in a canonical order, all of which must hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Matcher>);

/// The matchers that are left to apply to the series of a wider selector. All of them run here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter(Vec<Matcher>);

impl Selector {
    pub fn new(mut matchers: Vec<Matcher>) -> Self {
        matchers.sort_by(|a, b| (&a.name, a.op, &a.value).cmp(&(&b.name, b.op, &b.value)));
        matchers.dedup();
        Self(matchers)
    }

    pub fn matchers(&self) -> &[Matcher] {
        &self.0
    }

    pub fn metric(&self) -> Option<&str> {
        self.0.iter().find(|matcher| matcher.name == METRIC_NAME && matcher.op == MatchOp::Equal).map(|m| &*m.value)
    }

    /// What turns the series of `wider` into those of this selector, if anything does.
    pub fn within(&self, wider: &Self) -> Option<Filter> {
        if !wider.0.iter().all(|matcher| self.0.contains(matcher)) {
            return None;
        }
        let rest: Vec<_> = self.0.iter().filter(|matcher| !wider.0.contains(matcher)).cloned().collect();
        rest.iter().all(Matcher::runs_here).then_some(Filter(rest))
    }

    /// A selector that serves this one: it has the metric name, what cannot run here, and what `keep` picks.
    pub fn widened(&self, keep: impl Fn(&Matcher) -> bool) -> Self {
        if self.metric().is_none() {
            return self.clone();
        }
        let stays = |matcher: &&Matcher| matcher.name == METRIC_NAME || !matcher.runs_here() || keep(matcher);
        Self(self.0.iter().filter(stays).cloned().collect())
    }
}

impl Filter {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|matcher| matcher.matches(labels.get(&matcher.name)))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let metric = self.metric().unwrap_or_default();
        let others = self.0.iter().filter(|matcher| **matcher != Matcher::equal(METRIC_NAME, metric));
        let others: Vec<_> = others.map(|Matcher { name, op, value, .. }| format!("{name}{op}{value:?}")).collect();
        if others.is_empty() { write!(out, "{metric}") } else { write!(out, "{metric}{{{}}}", others.join(", ")) }
    }
}
