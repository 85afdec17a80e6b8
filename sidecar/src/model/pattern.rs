//! Go's regular expressions, run here only where the translation means the same.

use std::fmt;
use std::hash::{Hash, Hasher};

use regex::bytes::{Regex, RegexBuilder};

/// The bytes that a compiled expression may take. A larger one is left to the store.
const LARGEST: usize = 128 << 10;

/// A fully anchored expression.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Gives nothing for an expression that is invalid, or that uses syntax on which Go and Rust differ.
    pub fn translate(go: &str, dot_matches_newline: bool) -> Option<Self> {
        let mut rust = String::from(if dot_matches_newline { "^(?s:" } else { "^(?:" });
        let (mut rest, mut in_class, mut depth, mut after_repeat) = (go, false, 0usize, false);
        while let Some(next) = rest.chars().next() {
            rest = &rest[next.len_utf8()..];
            let repeats = !in_class && matches!(next, '*' | '+' | '{');
            // Go rejects `a**`, which Rust reads as `(a*)*`.
            if repeats && after_repeat {
                return None;
            }
            after_repeat = repeats || !in_class && next == '?';
            match next {
                '\\' => {
                    let escaped = rest.chars().next().filter(char::is_ascii)?;
                    rest = &rest[1..];
                    rust += &translate_escape(escaped)?;
                    continue;
                }
                '[' if in_class || rest.starts_with(']') || rest.starts_with("^]") => return None,
                '[' => in_class = true,
                ']' => in_class = false,
                '&' | '~' | '-' if in_class && rest.starts_with(next) => return None,
                _ if in_class => {}
                '(' if rest.starts_with('?') && !GROUP_OPENERS.iter().any(|opener| rest.starts_with(opener)) => {
                    return None;
                }
                '(' => depth += 1,
                ')' => depth = depth.checked_sub(1)?,
                '{' if !is_small_repeat(rest) => return None,
                _ => {}
            }
            rust.push(next);
        }
        RegexBuilder::new(&(rust + ")$")).size_limit(LARGEST).dfa_size_limit(LARGEST).build().ok().map(Self)
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        self.0.is_match(text)
    }

    /// `template` with its `$name` references filled in, if `text` matches.
    pub fn expand(&self, text: &[u8], template: &str) -> Option<Vec<u8>> {
        let mut expanded = Vec::new();
        self.0.captures(text)?.expand(template.as_bytes(), &mut expanded);
        Some(expanded)
    }

    /// Whether Go would read the references in `template` as `expand` does.
    pub fn expands_like_go(template: &str) -> bool {
        template.split('$').skip(1).all(|after| {
            let inside = after.strip_prefix('{');
            let text = inside.unwrap_or(after);
            let (name, rest) =
                text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
            let braces_close = inside.is_none() || !name.is_empty() && rest.starts_with('}');
            name.is_ascii() && braces_close && (name == "0" || !name.starts_with('0'))
        })
    }
}

const GROUP_OPENERS: [&str; 5] = ["?:", "?i)", "?i:", "?s:", "?P<"];

fn translate_escape(escaped: char) -> Option<String> {
    let members = match escaped.to_ascii_lowercase() {
        'd' => "0-9",
        'w' => "0-9A-Za-z_",
        's' => r"\t\n\f\r ",
        _ if matches!(escaped, 'n' | 'r' | 't') => return Some(format!("\\{escaped}")),
        _ => return escaped.is_ascii_punctuation().then(|| format!("\\x{:02x}", escaped as u8)),
    };
    // Rust's classes nest, so this also serves inside one.
    Some(if escaped.is_ascii_uppercase() { format!("[^{members}]") } else { format!("[{members}]") })
}

/// Go takes other braces as text, and refuses large counts.
fn is_small_repeat(after_brace: &str) -> bool {
    let is_count = |text: &str| text.parse::<u8>().is_ok_and(|count| count <= 30 && count.to_string() == text);
    after_brace.split_once('}').is_some_and(|(counts, _)| match counts.split_once(',') {
        Some((least, most)) => is_count(least) && (most.is_empty() || is_count(most)),
        None => is_count(counts),
    })
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_ascii_and_the_dot_follows_the_version() {
        let matches = |go, newline, text: &str| Pattern::translate(go, newline).unwrap().matches(text.as_bytes());
        assert!(matches(r"\d+\.[\w-]{2,3}", true, "12.a-b"));
        assert!(!matches(r"\d", true, "٣") && !matches(r"[\w]", true, "é") && matches(r"\W", true, "é"));
        assert!(matches("a.b", true, "a\nb") && !matches("a.b", false, "a\nb"));
        assert!(!matches("a|b", true, "ab") && matches(r"\<", true, "<"));
    }

    #[test]
    fn syntax_that_differs_is_left_to_the_store() {
        for go in ["[a&&b]", r"\Qa.b\E", "a{b}", "[[:alpha:]]", "(?x) a", r"\pL", "a**", "a)(b", r"\b", "a{,2}"] {
            assert!(Pattern::translate(go, true).is_none(), "{go}");
        }
    }
}
