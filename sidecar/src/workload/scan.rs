//! Finds one's way in a query that still holds macros and variables, which no parser takes.

use std::ops::Range;

/// A regular expression that is compiled once.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).expect("the patterns are tested"));
        &*PATTERN
    }};
}
pub(super) use pattern;

use crate::trial::Store;

/// The text with spaces for its comments, and quotes for all of its strings and quoted names. Offsets stay the same.
pub fn masked(text: &str, store: Store) -> String {
    let literal = match store {
        Store::Prometheus => pattern!(r#"#.*|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|`[^`]*`"#),
        Store::ClickHouse => {
            pattern!(r#"(?:--|#[ !]).*|(?s)/\*.*?\*/|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\$\$"#)
        }
        Store::Postgres => pattern!(r#"--.*|(?s)/\*.*?\*/|\b[Ee]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|\$[A-Za-z_]*\$"#),
    };
    let mut out = String::with_capacity(text.len());
    while let Some(found) = literal.find_at(text, out.len()) {
        let (start, mut end, opening) = (found.start(), found.end(), found.as_str());
        out += &text[out.len()..start];
        if opening.starts_with('$') {
            // Two variables side by side look like the start of a string in dollars.
            let Some(length) = text[end..].find(opening) else {
                out += opening;
                continue;
            };
            end += length + opening.len();
        }
        out.extend(std::iter::repeat_n(if opening.starts_with(['-', '/', '#']) { ' ' } else { '\'' }, end - start));
    }
    let rest = &text[out.len()..];
    out + rest
}

/// Each byte of a masked text, with its offset and how many brackets are open after it.
pub fn depths(masked: &str) -> impl Iterator<Item = (usize, u8, i32)> {
    masked.bytes().enumerate().scan(0, |depth, (place, byte)| {
        *depth += i32::from(b"([{".contains(&byte)) - i32::from(b")]}".contains(&byte));
        Some((place, byte, *depth))
    })
}

/// Where `pattern` first matches a masked text outside all brackets.
pub fn outermost(masked: &str, pattern: &regex::Regex) -> Option<Range<usize>> {
    let is_outer = |start: usize| depths(&masked[..start]).last().is_none_or(|(.., depth)| depth == 0);
    pattern.find_iter(masked).map(|found| found.range()).find(|found| is_outer(found.start))
}
