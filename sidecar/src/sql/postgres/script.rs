//! A client's string: perhaps some `SET` statements, then one query, perhaps with parameters.

use sqlparser::tokenizer::Token;

use super::Postgres;
use crate::model::{Reason, Result};
use crate::sql::tokenize;

/// What may follow `SET` besides a setting of the session.
const OTHER_SETS: [&str; 4] = ["local", "transaction", "constraints", "characteristics"];
/// Their effect outlasts a rollback, or depends on the transaction that they are in.
const OTHER_SETTINGS: [&str; 2] = ["seed", "transaction_"];

#[derive(Default)]
pub struct Script {
    /// The `SET` statements.
    pub prelude: Vec<String>,
    /// Where the query starts.
    pub start: usize,
}

impl Script {
    pub fn split(text: &str) -> Result<Self> {
        let (mut prelude, mut start) = (Vec::new(), 0);
        if !text.trim_end().trim_end_matches(';').contains(';') {
            return Ok(Self { prelude, start });
        }
        let tokens = tokenize(text, &Postgres)?;
        for statement in tokens.split_inclusive(|(token, _)| *token == Token::SemiColon) {
            let word = |place| match statement.get(place) {
                Some((Token::Word(word), _)) => word.value.to_ascii_lowercase(),
                _ => String::new(),
            };
            let [(_, first), .., (Token::SemiColon, last)] = statement else { break };
            let is_other =
                |word: String| OTHER_SETS.contains(&&*word) || OTHER_SETTINGS.iter().any(|name| word.starts_with(name));
            if word(0) != "set" || is_other(word(1)) || word(1) == "session" && is_other(word(2)) {
                break;
            }
            prelude.push(text[first.start..last.start].into());
            start = last.end;
        }
        Ok(Self { prelude, start })
    }

    /// The query with these literals in the place of `$1` and its like.
    pub fn bind(query: &str, literals: &[String]) -> Result<String> {
        let (mut bound, mut from) = (String::new(), 0);
        for (token, range) in tokenize(query, &Postgres)? {
            if let Token::Placeholder(name) = token {
                let place = name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
                bound += &query[from..range.start];
                bound += place.and_then(|place| literals.get(place)).ok_or(Reason::Unsupported)?;
                from = range.end;
                (bound.len() <= crate::sql::LONGEST_QUERY).then_some(()).ok_or(Reason::TooLarge)?;
            }
        }
        Ok(bound + &query[from..])
    }
}

/// Whether a query may call a function or an operator with one of these names.
pub fn may_call(query: &str, names: &[String]) -> Result<bool> {
    let unwritten = "= <> < <= > >= ~~ !~~ ~~* !~~* timezone".split(' ').map(String::from);
    let written = tokenize(query, &Postgres)?.into_iter().map(|(token, range)| match token {
        Token::Word(word) => word.value.to_ascii_lowercase(),
        _ => query[range].into(),
    });
    Ok(written.chain(unwritten).any(|name| names.contains(&name)))
}
