//! A query's tokens: they bound what the parser is given, and tell where each call stands in the text.

use std::ops::Range;
use std::sync::LazyLock;

use lrpar::{Lexeme, Lexer};
use promql_parser::parser::token::{self, TokenId, TokenType};
use promql_parser::util::{parse_str_radix, unquote_string};
use regex::Regex;

use crate::model::{Reason, Result};

pub const LONGEST_QUERY: usize = 64 * 1024;
const DEEPEST_NESTING: usize = 128;
/// Chains of operators nest without parentheses, and take the parser quadratic time.
const MOST_OPERATORS: usize = 512;
const MOST_PATTERNS: usize = 256;

/// Escapes that Go reads as raw bytes, and parts of a duration that the parser drops as too large.
static READ_OTHERWISE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\\x[89a-fA-F]|\\[23][0-7]{2}|[0-9]{10}[smhdwy]").ok());

pub struct Tokens<'a> {
    text: &'a str,
    tokens: Vec<(TokenId, Range<usize>)>,
    patterns: Vec<Range<usize>>,
}

impl<'a> Tokens<'a> {
    pub fn of(text: &'a str) -> Result<Self> {
        if text.len() > LONGEST_QUERY {
            return Err(Reason::TooLarge);
        }
        let lexer = promql_parser::parser::lexer(text).map_err(|_| Reason::Unparsed)?;
        let tokens: Vec<_> =
            lexer.iter().flatten().map(|one| (one.tok_id(), one.span().start()..one.span().end())).collect();
        let (mut depth, mut operators, mut in_braces) = (0usize, 0, false);
        for &(id, _) in &tokens {
            match id {
                token::T_LEFT_PAREN => depth += 1,
                token::T_RIGHT_PAREN => depth = depth.saturating_sub(1),
                token::T_LEFT_BRACE | token::T_RIGHT_BRACE => in_braces = id == token::T_LEFT_BRACE,
                _ => operators += usize::from(!in_braces && TokenType::new(id).is_operator() || id == token::T_COLON),
            }
            if depth > DEEPEST_NESTING || operators > MOST_OPERATORS {
                return Err(Reason::TooLarge);
            }
        }
        // The parser panics on a duration that is NaN or a vast number, as in `m[1e30]`.
        let is_vast = |range: &Range<usize>| {
            !parse_str_radix(&text[range.clone()]).is_ok_and(|seconds| (0.0..1e18).contains(&seconds))
        };
        let takes_duration = |before: &[(TokenId, _)]| {
            matches!(
                before,
                [.., (token::T_LEFT_BRACKET | token::T_COLON | token::T_OFFSET, _)] | [.., (token::T_OFFSET, _), _]
            )
        };
        if (0..tokens.len()).any(|place| {
            tokens[place].0 == token::T_NUMBER && takes_duration(&tokens[..place]) && is_vast(&tokens[place].1)
        }) {
            return Err(Reason::Unparsed);
        }
        let is_pattern = |pair: &&[(TokenId, _)]| {
            matches!((pair[0].0, pair[1].0), (token::T_EQL_REGEX | token::T_NEQ_REGEX, token::T_STRING))
        };
        let patterns: Vec<_> = tokens.windows(2).filter(is_pattern).map(|pair| pair[1].1.clone()).collect();
        if patterns.len() + text.matches("label_replace").count() > MOST_PATTERNS {
            return Err(Reason::TooLarge);
        }
        Ok(Self { text, tokens, patterns })
    }

    /// The text with its number in the place of each matcher's regular expression. The parser would compile them, in
    /// another dialect and with no useful limit on their size.
    pub fn for_the_parser(&self) -> String {
        let mut text = self.text.to_owned();
        self.patterns
            .iter()
            .enumerate()
            .rev()
            .for_each(|(number, place)| text.replace_range(place.clone(), &format!("\"{number}\"")));
        text
    }

    /// The regular expression that the parser knows by this number.
    pub fn pattern(&self, number: &str) -> Result<String> {
        let place = number.parse().ok().and_then(|number: usize| self.patterns.get(number)).ok_or(Reason::Unparsed)?;
        unquote_string(&self.text[place.clone()]).map_err(|_| Reason::Unparsed)
    }

    /// Whether the parser's tree may mean something else than the store's.
    pub fn are_misread(&self) -> bool {
        // The parser drops a unary plus, but `timestamp(+m)` is not `timestamp(m)`.
        let has_unary_plus =
            self.tokens.windows(2).any(|pair| (pair[0].0, pair[1].0) == (token::T_LEFT_PAREN, token::T_ADD));
        has_unary_plus || READ_OTHERWISE.as_ref().is_some_and(|pattern| pattern.is_match(self.text))
    }

    /// The place and name of each function call, in the order of the text.
    fn calls(&self) -> impl Iterator<Item = (usize, &'a str)> {
        let opens_call = |pair: &[(TokenId, _)]| (pair[0].0, pair[1].0) == (token::T_IDENTIFIER, token::T_LEFT_PAREN);
        let calls = self.tokens.windows(2).enumerate().filter(move |(_, pair)| opens_call(pair));
        calls.map(|(place, pair)| (place, &self.text[pair[0].1.clone()]))
    }

    /// The line and column at which an argument of the `nth` call starts, inside so many `parentheses`.
    pub fn position(&self, nth: usize, argument: usize, parentheses: usize) -> Option<(usize, usize)> {
        let (mut place, mut depth, mut commas) = (self.calls().nth(nth)?.0 + 2, 0, 0);
        while commas < argument {
            match self.tokens.get(place)?.0 {
                token::T_LEFT_PAREN | token::T_LEFT_BRACE => depth += 1,
                token::T_RIGHT_PAREN | token::T_RIGHT_BRACE => depth -= 1,
                token::T_COMMA if depth == 0 => commas += 1,
                _ => {}
            }
            place += 1;
        }
        self.position_of(place + parentheses)
    }

    /// The line and column at which the parameter of the `nth` `quantile` aggregation starts.
    pub fn position_of_rank(&self, nth: usize) -> Option<(usize, usize)> {
        let id = |place: usize| self.tokens.get(place).map(|token| token.0);
        let opens = |place: &usize| {
            id(*place) == Some(token::T_QUANTILE)
                && matches!(id(place + 1), Some(token::T_LEFT_PAREN | token::T_BY | token::T_WITHOUT))
        };
        let next = (0..self.tokens.len()).filter(opens).nth(nth)? + 1;
        let after_grouping =
            || Some((next..self.tokens.len()).find(|&place| id(place) == Some(token::T_RIGHT_PAREN))? + 1);
        self.position_of(if id(next)? == token::T_LEFT_PAREN { next } else { after_grouping()? } + 1)
    }

    fn position_of(&self, place: usize) -> Option<(usize, usize)> {
        let before = &self.text[..self.tokens.get(place)?.1.start];
        Some((1 + before.matches('\n').count(), 1 + before.len() - before.rfind('\n').map_or(0, |end| end + 1)))
    }

    /// The text with `stand_in` for each function that `is_replaced`, if there is one.
    pub fn replacing_calls(&self, is_replaced: impl Fn(&str) -> bool, stand_in: &str) -> Option<String> {
        let places: Vec<_> = self.calls().filter(|(_, name)| is_replaced(name)).collect();
        let mut text = places.first().map(|_| self.text.to_owned())?;
        places.iter().rev().for_each(|&(place, _)| text.replace_range(self.tokens[place].1.clone(), stand_in));
        Some(text)
    }
}
