//! A look at a statement's text that is quick enough for every statement. What it passes over is forwarded unparsed.

use memchr::{memchr_iter, memchr2};

const AGGREGATES: [&str; 7] = ["count", "sum", "avg", "min", "max", "percentile_cont", "percentile_disc"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// It may be a query with an aggregate.
    Aggregate,
    /// It may read how the last query was answered.
    Label,
    /// It may set `transom.mode` or `transom.accuracy`.
    Wish,
    /// It may need a database to have no sessions, Transom's own included.
    Database,
}

fn starts_with(text: &[u8], word: &str) -> bool {
    text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
}

fn ends_with(text: &[u8], word: &str) -> bool {
    text.len().checked_sub(word.len()).is_some_and(|start| starts_with(&text[start..], word))
}

/// The kind of the first of Transom's settings that the text names.
pub fn own_setting(text: &[u8]) -> Option<Interest> {
    let mut names =
        memchr_iter(b'.', text).filter(|&dot| ends_with(&text[..dot], "transom")).map(|dot| &text[dot + 1..]);
    names.find_map(|name| {
        let is_among = |names: &[&str]| names.iter().any(|known| starts_with(name, known));
        let label = is_among(&["route", "reason", "guarantee"]).then_some(Interest::Label);
        label.or(is_among(&["mode", "accuracy"]).then_some(Interest::Wish))
    })
}

/// Skips white space and comments.
fn first_word_on(mut text: &[u8]) -> &[u8] {
    let mut depth = 0usize;
    loop {
        text = match text {
            [b'/', b'*', rest @ ..] => {
                depth += 1;
                rest
            }
            [b'*', b'/', rest @ ..] if depth > 0 => {
                depth -= 1;
                rest
            }
            [b'-', b'-', rest @ ..] if depth == 0 => &rest[memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())..],
            [byte, rest @ ..] if depth > 0 || byte.is_ascii_whitespace() => rest,
            _ => return text,
        };
    }
}

pub fn glance(text: &[u8]) -> Option<Interest> {
    let (text, own) = (first_word_on(text), own_setting(text));
    if own == Some(Interest::Label) {
        return own;
    }
    let after = |verb: &str| starts_with(text, verb).then(|| first_word_on(&text[verb.len()..]));
    if ["drop", "alter", "create"].into_iter().filter_map(after).any(|rest| starts_with(rest, "database")) {
        return Some(Interest::Database);
    }
    let is_write = || ["insert", "update", "delete", "copy", "create"].iter().any(|verb| starts_with(text, verb));
    let calls_aggregate = |open| AGGREGATES.iter().any(|name| ends_with(text[..open].trim_ascii_end(), name));
    let aggregates = || memchr_iter(b'(', text).any(calls_aggregate);
    let groups =
        || memchr_iter(b' ', text).any(|gap| starts_with(&text[gap..], " by") && ends_with(&text[..gap], "group"));
    (!is_write() && (aggregates() || groups())).then_some(Interest::Aggregate).or(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_statements_that_may_matter_are_of_interest() {
        for (text, interest) in [
            ("SELECT balance FROM accounts WHERE id = 7", None),
            ("INSERT INTO t SELECT count(*) FROM u", None),
            ("select COUNT (*) from t", Some(Interest::Aggregate)),
            ("SELECT k FROM t GROUP BY k", Some(Interest::Aggregate)),
            ("SET transom.mode = wait; SELECT sum(n) FROM t", Some(Interest::Aggregate)),
            ("SET transom.mode = wait", Some(Interest::Wish)),
            ("show Transom.Route", Some(Interest::Label)),
            (" DROP  DATABASE old", Some(Interest::Database)),
            ("-- by a tool\n/* a /* nested */ remark */ DROP /**/ DATABASE old", Some(Interest::Database)),
        ] {
            assert_eq!(glance(text.as_bytes()), interest, "{text}");
        }
    }
}
