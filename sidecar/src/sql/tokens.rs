//! sqlparser's tokens, each with its place in the text, and a cursor over them.
//!
//! sqlparser's own tree has no reliable spans, prints strings and types differently than they were written, and takes
//! `FINAL` for an alias. So the tree is built here, and holds only what can be planned.

use std::ops::Range;

use sqlparser::tokenizer::{Token, Tokenizer};

use super::Dialect;
use super::syntax::Query;
use crate::model::{Reason, Result};

pub const LONGEST_QUERY: usize = 64 << 10;
/// Of the tree, in which a chain of operators counts link by link.
pub(super) const DEEPEST: usize = 100;

/// Words that are never a name without quotes.
const RESERVED: &str = "all and anti any array as asc asof between by case collate cross desc distinct else end except \
    fetch final for format from full global group having ilike in inner intersect into is join lateral left like limit \
    natural not nulls offset on only or order outer over paste prewhere qualify right sample select semi settings \
    isnull notnull tablesample then union using when where window with";

/// All tokens but spaces and comments.
pub fn tokenize(text: &str, dialect: &dyn Dialect) -> Result<Vec<(Token, Range<usize>)>> {
    if text.len() > LONGEST_QUERY {
        return Err(Reason::TooLarge);
    }
    let tokens = Tokenizer::new(dialect.grammar(), text).tokenize_with_location().map_err(|_| Reason::Unparsed)?;
    let (mut characters, mut at, mut offset, mut found) = (text.chars(), (1, 1), 0, Vec::new());
    for token in tokens {
        let start = offset;
        while at < (token.span.end.line, token.span.end.column) {
            let character = characters.next().ok_or(Reason::Unparsed)?;
            at = if character == '\n' { (at.0 + 1, 1) } else { (at.0, at.1 + 1) };
            offset += character.len_utf8();
        }
        if !matches!(token.token, Token::Whitespace(_)) {
            found.push((token.token, start..offset));
        }
    }
    Ok(found)
}

pub(super) struct Cursor<'a> {
    pub text: &'a str,
    pub dialect: &'a dyn Dialect,
    pub tokens: Vec<(Token, Range<usize>)>,
    pub at: usize,
    pub depth: usize,
    pub subqueries: Vec<Query>,
}

impl<'a> Cursor<'a> {
    pub fn token(&self, ahead: usize) -> &Token {
        self.tokens.get(self.at + ahead).map_or(&Token::EOF, |token| &token.0)
    }

    /// A token as it is written.
    pub fn spelling(&self, ahead: usize) -> &'a str {
        self.tokens.get(self.at + ahead).map_or("", |token| &self.text[token.1.clone()])
    }

    /// Where the next token starts.
    pub fn start(&self) -> usize {
        self.tokens.get(self.at).map_or(self.text.len(), |token| token.1.start)
    }

    /// Where the last token that was taken ends.
    pub fn end(&self) -> usize {
        self.tokens[..self.at].last().map_or(0, |token| token.1.end)
    }

    /// Whether these words or signs, with spaces between them, come next.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.spelling(ahead).eq_ignore_ascii_case(word))
    }

    pub fn takes(&mut self, words: &str) -> bool {
        let sees = self.sees(words);
        self.at += if sees { words.split(' ').count() } else { 0 };
        sees
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.takes(words) { Ok(()) } else { Err(Reason::Unsupported) }
    }

    pub fn sees_name(&self) -> bool {
        let is_reserved = |word: &str| RESERVED.split(' ').any(|reserved| reserved.eq_ignore_ascii_case(word));
        matches!(self.token(0), Token::Word(word) if word.quote_style.is_some() || !is_reserved(&word.value))
    }

    /// Any word, as a name.
    pub fn name(&mut self) -> Result<String> {
        // Stores differ from sqlparser on escapes in a name.
        let Token::Word(word) = self.token(0) else { return Err(Reason::Unsupported) };
        if self.spelling(0).contains('\\') {
            return Err(Reason::Unsupported);
        }
        let folds = word.quote_style.is_none() && self.dialect.habits().folds_names;
        let name = if folds { word.value.to_ascii_lowercase() } else { word.value.clone() };
        self.at += 1;
        Ok(name)
    }

    pub fn qualified_name(&mut self) -> Result<Vec<String>> {
        self.separated(".", Self::name)
    }

    pub fn separated<T>(&mut self, by: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.takes(by) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > DEEPEST { Err(Reason::TooLarge) } else { Ok(()) }
    }
}
