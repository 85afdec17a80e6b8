//! Asks ClickHouse for rows as tab-separated text, which has every type.

use http::Method;

use super::client::{Http, Mode, Page, Rows};
use crate::model::Value;
use crate::sql::clickhouse::ClickHouse;
use crate::sql::tokenize;

/// By GET, for which the store itself refuses to write. Setting `readonly` would give the panes a scope of their own,
/// which no other client shares.
pub async fn ask(http: &Http, text: &str, mode: Mode) -> anyhow::Result<Page> {
    let text = without_format(text);
    // Without waiting, an error could follow a status of 200.
    let form = [("default_format", "TabSeparatedWithNamesAndTypes"), ("wait_end_of_query", "1"), ("query", &text)];
    http.send(Method::GET, "/", &form, mode).await
}

fn without_format(text: &str) -> String {
    let tokens = tokenize(text, &ClickHouse::default()).unwrap_or_default();
    let word = |place: usize| tokens.get(place).map_or(";".into(), |token| text[token.1.clone()].to_lowercase());
    let is_clause = |&place: &usize| {
        let is_name = word(place + 1).starts_with(char::is_alphabetic) && !["asc", "desc"].contains(&&*word(place + 1));
        word(place) == "format" && is_name && [";", "settings"].contains(&&*word(place + 2))
    };
    match (1..tokens.len()).rfind(is_clause) {
        Some(place) => [&text[..tokens[place].1.start], &text[tokens[place + 1].1.end..]].concat(),
        None => text.into(),
    }
}

pub fn rows(body: &[u8]) -> Option<Rows> {
    let lines = body.strip_suffix(b"\n")?.split(|&byte| byte == b'\n');
    let mut lines = lines.map(|line| line.split(|&byte| byte == b'\t'));
    let text = |field| String::from_utf8_lossy(&unescaped(field)).into_owned();
    let columns = Vec::from_iter(lines.next()?.map(text).zip(lines.next()?.map(text)));
    let rows = lines.map(|fields| fields.zip(&columns).map(|(field, (_, of))| value(field, of)).collect()).collect();
    Some(Rows { columns, rows })
}

fn value(field: &[u8], of: &str) -> Value {
    let float = |part: &[u8]| str::from_utf8(part).ok()?.parse().ok().map(Value::Float);
    match field {
        b"\\N" => Value::Null,
        // The floats inside an array, a tuple or a map may differ in their last digits too.
        [b'[' | b'(' | b'{', ..] if of.contains("Float") => {
            let parts = field.split(|byte| b"[](){},:".contains(byte));
            Value::List(parts.map(|part| float(part).unwrap_or_else(|| Value::text(part))).collect())
        }
        _ => of.contains("Float").then(|| float(field)).flatten().unwrap_or_else(|| Value::text(unescaped(field))),
    }
}

fn unescaped(field: &[u8]) -> Vec<u8> {
    let mut bytes = field.iter().copied();
    std::iter::from_fn(|| match bytes.next()? {
        b'\\' => bytes
            .next()
            .map(|code| b"btnfr0".iter().position(|&known| known == code).map_or(code, |at| b"\x08\t\n\x0c\r\0"[at])),
        plain => Some(plain),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_format_clause_is_taken_out() {
        for (text, left) in [
            ("SELECT 1 FORMAT JSON;", "SELECT 1 ;"),
            ("SELECT 1 format CSV SETTINGS a = 1", "SELECT 1  SETTINGS a = 1"),
            ("SELECT format FROM t ORDER BY format DESC", "SELECT format FROM t ORDER BY format DESC"),
            ("SELECT ' FORMAT JSON'", "SELECT ' FORMAT JSON'"),
        ] {
            assert_eq!(without_format(text), left);
        }
    }

    #[test]
    fn fields_are_read_by_their_types() {
        let read = rows(b"k\tx\tn\nString\tNullable(Float64)\tUInt8\na\\tb\\'\t1.5\t7\n1.5\t\\N\t0\n").unwrap();
        let expected = [
            [Value::text("a\tb'"), Value::Float(1.5), Value::text("7")],
            [Value::text("1.5"), Value::Null, Value::text("0")],
        ];
        assert_eq!(read.rows, expected);
    }
}
