//! A text of queries, in PromQL or SQL. They may hold Grafana's variables and macros.

use super::scan::{depths, masked, pattern};
use super::{Entry, Setting, grafana};
use crate::trial::Store;

const SQL_VERBS: &str = "alter analyze attach begin call comment commit copy create delete describe detach do drop \
    explain grant insert kill merge optimize refresh rename revoke rollback select set show system truncate update use \
    vacuum with";
const PROMQL_JOINS: &str = "and or unless by without on ignoring group_left group_right offset bool atan2";

pub fn read(text: &str, is_sql: bool, setting: &Setting) -> anyhow::Result<Vec<Entry>> {
    let texts = [Store::Prometheus, setting.sql_store.unwrap_or(Store::Postgres)].map(|store| masked(text, store));
    let (mut entries, mut at, mut line) = (Vec::new(), 0, 1);
    loop {
        let gap = gap(&text[at..]);
        line += text[at..at + gap].matches('\n').count();
        at += gap;
        if at == text.len() {
            return Ok(entries);
        }
        let is_sql = is_sql || self::is_sql(&text[at..]);
        // In a file of both languages, a comment of one may open a string of the other.
        let rest = texts[usize::from(is_sql)].get(at..).filter(|rest| rest.as_bytes()[0] == text.as_bytes()[at]);
        let store = if is_sql { setting.sql_store.unwrap_or(Store::Postgres) } else { Store::Prometheus };
        let rest = rest.map_or_else(|| masked(&text[at..], store).into(), std::borrow::Cow::from);
        let query = &text[at..at + if is_sql { sql_length(&rest) } else { promql_length(&rest) }];
        entries.extend(grafana::read_query(format!("line {line}"), query.trim_end(), is_sql, setting)?);
        (at, line) = (at + query.len(), line + query.matches('\n').count());
    }
}

/// The length of the comments of either language, empty statements and fences of Markdown that a text starts with.
fn gap(text: &str) -> usize {
    pattern!(r"\A(?:[\s;]|(?:#|--|//|```).*|(?s:/\*.*?\*/))*").find(text).map_or(0, |gap| gap.end())
}

fn first_word(text: &str) -> String {
    pattern!(r"\A[\s(]*(\w*)").captures(text).map_or(String::new(), |found| found[1].to_lowercase())
}

fn is_in(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// A metric may be named like a verb, but no word follows it.
pub fn is_sql(text: &str) -> bool {
    let text = &text[gap(text)..];
    is_in(SQL_VERBS, &first_word(text)) && pattern!(r#"(?i)\A[\s(]*(select\b|\w+(\s*;|\s+[\w"'`$(]))"#).is_match(text)
}

/// A query ends with its line, unless a bracket is open or an operator is on either side of the break.
fn promql_length(masked: &str) -> usize {
    let joins = |before: &str, after: &str| {
        let (before, after) = (before.trim_end(), after.trim_start_matches([' ', '\t']));
        let dangles = pattern!(
            r"(?i)([-+*/%^<>=@]|\b(and|or|unless|bool|offset|group_left|group_right)|\b(on|ignoring|group_left|group_right)\s*\([^()]*\)|\b(sum|avg|min|max|count|group|topk|bottomk|quantile|stddev|stdvar|count_values)\s*(by|without)\s*\([^()]*\))\z"
        );
        let next = after.trim_start();
        let leads =
            next.starts_with(['+', '*', '/', '%', '^', '<', '>', '=', '!', '[', '@']) && !next.starts_with("/*");
        dangles.is_match(before)
            || leads && !next.starts_with("//")
            || after.starts_with("- ")
            || is_in(PROMQL_JOINS, &first_word(next))
    };
    let ends = |&(place, byte, depth): &(usize, u8, i32)| match byte {
        b';' => true,
        b'\n' => depth <= 0 && !joins(&masked[..place], &masked[place + 1..]),
        _ => false,
    };
    depths(masked).find(ends).map_or(masked.len(), |(place, ..)| place)
}

/// A statement ends at a semicolon, or before a line that can only start another.
fn sql_length(masked: &str) -> usize {
    let mut has_select = false;
    for (place, byte, depth) in depths(masked) {
        let is_word_start = || !masked[..place].ends_with(|letter: char| letter.is_alphanumeric() || letter == '_');
        match byte {
            b';' => return place,
            b's' | b'S' if depth == 0 && is_word_start() => has_select |= first_word(&masked[place..]) == "select",
            b'\n' if depth == 0 && has_select => {
                let starts = pattern!(
                    r"(?i)\A(select\b|with\s+(recursive\s+)?\S+\s+as\b|(insert\s+into|delete\s+from|(drop|create|alter|truncate)\s+table)\b)"
                );
                let combines = pattern!(r"(?i)\b(union|all|distinct|except|intersect)\z");
                if starts.is_match(&masked[place + 1..]) && !combines.is_match(masked[..place].trim_end()) {
                    return place;
                }
            }
            _ => {}
        }
    }
    masked.len()
}
