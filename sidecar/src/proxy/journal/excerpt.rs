//! A query's text as it is kept and shown: of bounded length, and without what may be a secret.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use sqlparser::tokenizer::Token;

use crate::model::Digest;
use crate::sql::{Dialect, tokenize};

/// A date, a time, an interval or its unit.
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let unit = r"(\d{1,6} ?)?(s|m|h|d|(second|minute|hour|day|week|month|quarter|year)s?)";
    Regex::new(&format!(r"(?i)^'(\d{{4}}-\d\d-\d\d[-+:. TZ\d]*|{unit})'$")).expect("the pattern is tested")
});

static START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)^([\s(]|--(?u:.)*\n|/\*(?u:[^*]|\*+[^*/])*\*+/)*(select|with)\b").expect("the pattern is tested")
});

#[derive(Clone, Default, Serialize)]
pub struct Excerpt {
    pub text: Box<str>,
    pub is_whole: bool,
}

/// Names a text with its digits left out, and so its times.
pub fn outline(text: &str) -> Digest {
    Digest::of(Vec::from_iter(text.bytes().filter(|byte| !byte.is_ascii_digit())))
}

/// Even of a text that cannot be read as a whole. Rows may follow an `INSERT`, in any format.
pub fn is_select(text: &str) -> bool {
    START.is_match(text)
}

impl Excerpt {
    pub fn of(text: &str, most_bytes: usize) -> Self {
        let text = text.trim();
        Self { text: text[..text.floor_char_boundary(most_bytes)].into(), is_whole: text.len() <= most_bytes }
    }

    /// Leaves out comments, the arguments of table functions, and all strings but times.
    pub fn without_literals(&self, dialect: &dyn Dialect) -> Self {
        let Ok(tokens) = tokenize(&self.text, dialect) else { return before_literals(&self.text) };
        let spelling = |place: usize| tokens.get(place).map_or("", |(_, range)| &self.text[range.clone()]);
        let (mut text, mut is_whole, mut end, mut depth) = (String::new(), self.is_whole, 0, 0);
        for (place, (token, range)) in tokens.iter().enumerate() {
            let (gap, written) = (&self.text[std::mem::replace(&mut end, range.end)..range.start], spelling(place));
            // The store may read the start of a string or a comment here, where the tokenizer does not.
            let is_doubtful = written.contains(['$', '#']) && written.trim_end_matches(char::is_numeric) != "$";
            if written.starts_with("//")
                || is_doubtful && !written.starts_with('\'')
                || !written.is_ascii() && is_quote(written)
            {
                return Self { text: text.into(), is_whole: false };
            }
            if depth > 0 {
                depth += i32::from(written == "(") - i32::from(written == ")");
                text += if depth == 0 { "…)" } else { "" };
                is_whole = false;
                continue;
            }
            text += if gap.trim().is_empty() { gap } else { " " };
            let is_shown = matches!(token, Token::Word(_)) || !written.contains(['\'', '"']) || TIME.is_match(written);
            text += if is_shown { written } else { "'…'" };
            is_whole &= is_shown;
            let follows_source = || ["from", "join"].iter().any(|word| spelling(place - 2).eq_ignore_ascii_case(word));
            depth = i32::from(
                written == "(" && place >= 2 && follows_source() && !["(", ")"].contains(&spelling(place - 1)),
            );
        }
        Self { text: text.into(), is_whole }
    }
}

/// ClickHouse takes typographic quotes too.
fn is_quote(written: &str) -> bool {
    written.starts_with(['‘', '“'])
}

/// For a text that cannot be read: all that comes before the first thing that may hold a secret.
pub fn before_literals(text: &str) -> Excerpt {
    let starts = ["'", "‘", "$", "#", "--", "//", "/*"].into_iter().filter_map(|start| text.find(start));
    let end = starts.min().unwrap_or(text.len());
    Excerpt { text: text[..end].into(), is_whole: end == text.len() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::Store;

    fn shown(store: Store, text: &str) -> Excerpt {
        Excerpt::of(text, 200).without_literals(&*store.dialect().unwrap())
    }

    #[test]
    fn secrets_are_left_out_wherever_sql_may_have_them() {
        let cut = format!("SELECT f('hunter{}')", "2".repeat(300));
        for store in [Store::ClickHouse, Store::Postgres] {
            for text in [
                "SELECT count(*) FROM s3('https://bucket/a', 'key', 'hunter2')",
                "SELECT count(*) FROM remote(host, db, t, ann, hunter2) JOIN mysql(a, (b), \"hunter2\") USING k",
                "SELECT decrypt('aes-256-ofb', data, 'it''s hunter2') FROM t",
                "SELECT 1 /* hunter2 */ FROM t -- hunter2",
                "SELECT 1 #! it's\n, 'hunter2' # it's",
                "SELECT f($$hunter2$$, $a$ hunter2 $a$)",
                "SELECT f(E'\\' hunter2')",
                "SELECT f(‘hunter2’)",
                "ALTER ROLE ann PASSWORD 'count(hunter2'",
                &cut,
            ] {
                let shown = shown(store, text);
                assert!(!shown.text.contains("hunter"), "{store}: {}", shown.text);
            }
        }
    }

    #[test]
    fn a_select_is_known_by_its_start() {
        assert!(is_select("/* a * b */ -- c\n (SELECT 'open") && is_select("with x"));
        assert!(!is_select("/* a */ INSERT INTO t FORMAT CSV /* b */ select") && !is_select("-- select\nINSERT"));
    }

    #[test]
    fn times_names_and_layout_stay() {
        let text = "SELECT date_trunc('hour', \"At\"), $1\n  FROM (SELECT 1) t WHERE at > '2024-03-10T00:10:07Z' - interval '6 hours'";
        let whole = shown(Store::Postgres, text);
        assert_eq!((&*whole.text, whole.is_whole), (text, true));
        let part = shown(Store::ClickHouse, "SELECT 'a' FROM url('b') WHERE n > 7");
        assert_eq!((&*part.text, part.is_whole), ("SELECT '…' FROM url(…) WHERE n > 7", false));
    }
}
