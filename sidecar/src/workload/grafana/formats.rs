//! How the value of a variable is written into a query: in a format that the query names, or as its data source does.

use anyhow::Context;
use jiff::tz::TimeZone;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Source;
use super::time::timestamp;
use super::variables::Value;
use crate::workload::scan::pattern;

const URL_PART: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const URL: &AsciiSet = &URL_PART
    .remove(b';')
    .remove(b',')
    .remove(b'/')
    .remove(b'?')
    .remove(b':')
    .remove(b'@')
    .remove(b'&')
    .remove(b'=')
    .remove(b'+')
    .remove(b'$')
    .remove(b'#');
/// The tokens of Moment.js, and what `strftime` calls them.
const DATE_TOKENS: &str = "YYYY=%Y YY=%y MMMM=%B MMM=%b MM=%m M=%-m DDDD=%j DD=%d D=%-d dddd=%A ddd=%a HH=%H H=%-H hh=%I \
    h=%-I mm=%M m=%-M ss=%S s=%-S SSS=%3f A=%p a=%P ZZ=%z Z=%:z X=%s %=%%";

/// With `prefix` before each of `signs`.
fn escaped(text: &str, signs: &str, prefix: &str) -> String {
    text.chars().map(|sign| if signs.contains(sign) { format!("{prefix}{sign}") } else { sign.into() }).collect()
}

fn quoted(text: &str, quote: &str, signs: &str, prefix: &str) -> String {
    format!("{quote}{}{quote}", escaped(text, signs, prefix))
}

impl Value {
    fn joined(&self, separator: &str, each: impl Fn(&str) -> String) -> String {
        Vec::from_iter(self.values.iter().map(|value| each(value))).join(separator)
    }

    fn alternatives(&self, each: impl Fn(&str) -> String) -> String {
        if self.values.len() == 1 { self.joined("", each) } else { format!("({})", self.joined("|", each)) }
    }

    /// A format that Grafana does not know is `glob` there too.
    pub fn formatted(&self, name: &str, format: &str, zone: &TimeZone) -> anyhow::Result<String> {
        let (format, argument) = format.split_once(':').map_or((format, None), |(format, rest)| (format, Some(rest)));
        let encoded = |text: &str, set| utf8_percent_encode(text, set).to_string();
        let (plain, braced) = (self.values.join(","), format!("{{{}}}", self.values.join(",")));
        let lucene = |value: &str| match value.parse::<f64>() {
            Ok(_) => value.into(),
            Err(_) => escaped(value, "!*+-=<> &|()[]{}^~?:\\/\"", "\\"),
        };
        Ok(match format {
            "raw" | "csv" => plain,
            "pipe" => self.values.join("|"),
            "join" => self.values.join(argument.unwrap_or(",")),
            "distributed" => self.values.join(&format!(",{name}=")),
            "text" => self.texts.join(" + "),
            "regex" => self.alternatives(|value| escaped(value, "\\^$*+?.()|[]{}/", "\\")),
            "singlequote" => self.joined(",", |value| quoted(value, "'", "'", "\\")),
            "doublequote" => self.joined(",", |value| quoted(value, "\"", "\"", "\\")),
            "sqlstring" => self.joined(",", |value| quoted(value, "'", "'", "'")),
            "json" if self.is_list => serde_json::to_string(&self.values)?,
            "lucene" if self.is_list => format!("({})", self.joined(" OR ", |value| format!("\"{}\"", lucene(value)))),
            "lucene" => lucene(&plain),
            "percentencode" => encoded(if self.is_list { &braced } else { &plain }, URL_PART),
            "uriencode" => encoded(if self.is_list { &braced } else { &plain }, URL),
            "queryparam" => self.joined("&", |value| format!("var-{name}={}", encoded(value, URL_PART))),
            "customqueryparam" => {
                let (key, prefix) = argument.map_or((name, ""), |it| it.split_once(':').unwrap_or((it, "")));
                self.joined("&", |value| format!("{key}={}", encoded(&[prefix, value].concat(), URL_PART)))
            }
            "html" => [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&#39;"), ('"', "&quot;")]
                .iter()
                .fold(self.values.join(", "), |text, (sign, entity)| text.replace(*sign, entity)),
            "date" => date(plain.parse().ok().with_context(|| format!("${name} is no time"))?, argument, zone)?,
            _ if self.values.len() > 1 => braced,
            _ => plain,
        })
    }

    /// Without a format. `before` is the query up to the variable.
    pub fn as_in(&self, source: Source, before: &str) -> String {
        let (plain, may_be_several) = (self.values.join(","), self.is_multi || self.is_list);
        match source {
            Source::Prometheus if may_be_several => {
                let literal = |value: &str| escaped(&escaped(value, "\\$^*{}[]+?.()|", "\\"), "\\\"", "\\");
                self.alternatives(literal)
            }
            Source::Prometheus if pattern!(r#"\A\w+(=|!=|=~|!~)".*"\z"#).is_match(&plain) => plain,
            Source::Prometheus => escaped(&plain, "\\\"", "\\"),
            Source::Postgres if may_be_several => self.joined(",", |value| quoted(value, "'", "'", "'")),
            Source::Postgres => escaped(&plain, "'", "'"),
            Source::ClickHouse if self.is_list => format!("'{}'", self.values.join("','")),
            Source::ClickHouse => plain,
            Source::Altinity => {
                let are_numbers = self.values.iter().all(|value| pattern!(r"\A[-+]?\d+(\.\d+)?\z").is_match(value));
                let items = self.joined(",", |it| if are_numbers { it.into() } else { quoted(it, "'", "\\'", "\\") });
                let is_listed = pattern!(r"(?i)\b(in\s*[(\[]?|tuple\s*\()\s*\z").is_match(before);
                match (is_listed, self.is_list) {
                    (true, _) => items,
                    (false, true) => format!("[{items}]"),
                    (false, false) if self.is_multi && !before.ends_with(['\'', '.']) => items,
                    (false, false) => plain,
                }
            }
        }
    }
}

fn date(millis: i64, layout: Option<&str>, zone: &TimeZone) -> anyhow::Result<String> {
    Ok(match layout {
        Some("ms") => millis.to_string(),
        Some("seconds") => millis.saturating_add(500).div_euclid(1000).to_string(),
        None | Some("iso") => format!("{:.3}", timestamp(millis)),
        Some(layout) => {
            let token = pattern!(r"\[([^\]%]*)\]|Y+|M+|D+|d+|H+|h+|m+|s+|S+|Z+|[AaX%]");
            let layout = token.replace_all(layout, |found: &regex::Captures| {
                let known = DATE_TOKENS.split(' ').find_map(|pair| pair.strip_prefix(&found[0])?.strip_prefix('='));
                known.or(found.get(1).map(|literal| literal.as_str())).unwrap_or(&found[0]).to_owned()
            });
            jiff::fmt::strtime::format(&*layout, &timestamp(millis).to_zoned_datetime(zone.clone()))?
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_writes_several_values() {
        let value = Value::of(vec!["a.1".into(), "b'2".into()]);
        for (format, expected) in [
            ("csv", "a.1,b'2"),
            ("raw", "a.1,b'2"),
            ("pipe", "a.1|b'2"),
            ("join:&", "a.1&b'2"),
            ("distributed", "a.1,v=b'2"),
            ("text", "a.1 + b'2"),
            ("regex", r"(a\.1|b'2)"),
            ("singlequote", r"'a.1','b\'2'"),
            ("doublequote", r#""a.1","b'2""#),
            ("sqlstring", "'a.1','b''2'"),
            ("json", r#"["a.1","b'2"]"#),
            ("lucene", r#"("a.1" OR "b'2")"#),
            ("percentencode", "%7Ba.1%2Cb%272%7D"),
            ("uriencode", "%7Ba.1,b%272%7D"),
            ("queryparam", "var-v=a.1&var-v=b%272"),
            ("customqueryparam:k:x-", "k=x-a.1&k=x-b%272"),
            ("html", "a.1, b&#39;2"),
            ("glob", "{a.1,b'2}"),
            ("misspelt", "{a.1,b'2}"),
        ] {
            assert_eq!(value.formatted("v", format, &TimeZone::UTC).unwrap(), expected, "{format}");
        }
        for (source, before, expected) in [
            (Source::Prometheus, "", r"(a\\.1|b'2)"),
            (Source::Postgres, "", "'a.1','b''2'"),
            (Source::Altinity, "k IN (", r"'a.1','b\'2'"),
            (Source::Altinity, "has(", r"['a.1','b\'2']"),
        ] {
            assert_eq!(value.as_in(source, before), expected);
        }
    }

    #[test]
    fn a_time_is_written_in_each_layout() {
        for (layout, expected) in [
            (None, "2023-11-14T22:13:20.600Z"),
            (Some("seconds"), "1700000001"),
            (Some("YYYY-MM-DD[T]HH:mm:ss.SSS Z"), "2023-11-14T22:13:20.600 +00:00"),
        ] {
            assert_eq!(date(1_700_000_000_600, layout, &TimeZone::UTC).unwrap(), expected);
        }
    }
}
