//! The PromQL front end: reads a query's text, and lowers it to a plan where the executor can run it.

mod calls;
mod lower;
mod remarks;
mod splitting;
mod tokens;
mod wrong_rank;

use promql_parser::parser::value::ValueType;
use promql_parser::parser::{self, Function};

pub use remarks::{Remarks, WARNING};
pub use splitting::Splitting;
pub use tokens::LONGEST_QUERY;

use crate::model::{Digest, Millis, Reason, Result};
use crate::plan::{Op, Plan, WindowFunction};
use crate::plugins::Registry;

/// What the store's version changes about the text of a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dialect {
    pub dot_matches_newline: bool,
}

#[derive(Debug)]
pub struct Query {
    pub text: String,
    pub plan: Result<Plan>,
    /// Alike for queries that differ only in times, k and quantile ranks.
    pub shape: Digest,
    /// What each selector reads, if it names one metric.
    pub metrics: Vec<Option<String>>,
    pub remarks: Remarks,
    pub splitting: Splitting,
    /// The text with a function that the store knows in place of each operator plugin, if it calls any.
    pub without_plugins: Option<String>,
}

impl Query {
    pub fn parse(text: &str, dialect: Dialect, plugins: &Registry) -> Result<Self> {
        // The parser is known to panic only on what `Tokens` refuses, but a query must never take the proxy down.
        let parse = || {
            let tokens = tokens::Tokens::of(text)?;
            let expression = parser::parse(&tokens.for_the_parser()).map_err(|_| Reason::Unparsed)?;
            Ok((tokens, expression))
        };
        let (tokens, expression) = std::panic::catch_unwind(parse).unwrap_or(Err(Reason::Unparsed))?;
        let (plan, remarks) = lower::lower(&expression, &tokens, dialect, plugins);
        Ok(Self {
            text: text.into(),
            shape: plan.as_ref().map_or_else(|_| Digest::of(text), Plan::shape),
            plan,
            metrics: splitting::metrics(&expression),
            remarks,
            splitting: Splitting::of(&expression),
            without_plugins: tokens.replacing_calls(|name| plugins.operator(name).is_some(), "count_over_time"),
        })
    }

    /// What the parser has against a text.
    pub fn complaint(text: &str) -> Option<String> {
        let complaint = || match tokens::Tokens::of(text) {
            Ok(tokens) => parser::parse(&tokens.for_the_parser()).err(),
            Err(Reason::TooLarge) => None,
            Err(_) => parser::lexer(text).err(),
        };
        std::panic::catch_unwind(complaint).ok()?
    }

    /// The operator plugins that the plan calls.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        self.plan.iter().flat_map(Plan::nodes).filter_map(|(_, node)| match &node.op {
            Op::Window { function: WindowFunction::Extension(name), .. } => Some(&**name),
            _ => None,
        })
    }
}

/// Reads a duration with units, such as `1h30m`.
pub fn duration_millis(text: &str) -> Option<Millis> {
    // The parser refuses zero, takes bare numbers too, and drops a part that is too large.
    let has_units =
        text.ends_with(['s', 'm', 'h', 'd', 'w', 'y']) && text.split(char::is_alphabetic).all(|part| part.len() < 10);
    match text {
        "0s" => Some(0),
        _ if has_units => promql_parser::util::parse_duration(text).ok()?.as_millis().try_into().ok(),
        _ => None,
    }
}

/// Teaches the parser, once for the whole process, the functions that operator plugins add.
pub fn declare_operators(plugins: &Registry) -> anyhow::Result<()> {
    let function =
        |name: &str| Function::new(String::leak(name.into()), vec![ValueType::Matrix], 0, ValueType::Vector, true);
    let functions = plugins.operators().map(|operator| function(operator.name())).collect();
    parser::register_extra_functions(functions)
        .map_err(|cause| anyhow::anyhow!("an operator plugin is refused: {cause}"))
}
