//! Recognises the outermost operation of a query, where it bears on order or on ties.

use std::sync::LazyLock;

use regex::Regex;

use crate::Labels;

#[derive(Debug, PartialEq)]
pub(crate) enum Outermost<'a> {
    Sort,
    /// `topk` or `bottomk`.
    Rank {
        grouping: Grouping<'a>,
        operand: &'a str,
    },
    Other,
}

/// A `by` or `without` clause. The default puts every series in one group.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Grouping<'a> {
    without: bool,
    names: Vec<&'a str>,
}

impl Grouping<'_> {
    pub(crate) fn key(&self, labels: &Labels) -> Labels {
        let mut key = labels.clone();
        key.retain(|name, _| match self.without {
            true => name != "__name__" && !self.names.contains(&name.as_str()),
            false => self.names.contains(&name.as_str()),
        });
        key
    }
}

impl Outermost<'_> {
    /// A grouping clause is recognised only before the arguments. A query that is not recognised gets no allowance
    /// for ties.
    pub(crate) fn of(query: &str) -> Outermost<'_> {
        static CALL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?s)^(sort|sort_desc|topk|bottomk)\s*(?:(by|without)\s*\(([^)]*)\)\s*)?\((.*)\)$")
                .expect("a valid pattern")
        });
        let Some(call) = CALL.captures(query.trim()) else { return Outermost::Other };
        let part = |index| call.get(index).map_or("", |part| part.as_str());
        match (part(1), last_argument(part(4))) {
            (_, None) => Outermost::Other,
            ("sort" | "sort_desc", _) => Outermost::Sort,
            (_, Some(operand)) => {
                let names = part(3).split(',').map(str::trim).collect();
                Outermost::Rank { grouping: Grouping { without: part(2) == "without", names }, operand }
            }
        }
    }
}

/// `None` if the call ends before the text does, as in `topk(1, a) + abs(b)`.
fn last_argument(arguments: &str) -> Option<&str> {
    let (mut depth, mut start, mut quoted) = (0_u32, 0, false);
    let mut characters = arguments.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            '"' => quoted = !quoted,
            _ if quoted => {}
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.checked_sub(1)?,
            ',' if depth == 0 => start = index + 1,
            _ => {}
        }
    }
    Some(arguments[start..].trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_operand_past_commas_and_quotes() {
        let grouping = Grouping { without: false, names: vec!["a", "b"] };
        let operand = r#"clamp(m{x="),\"",y="z"}, 1, 2)"#;
        assert_eq!(Outermost::of(&format!("topk by (a, b) (2, {operand})")), Outermost::Rank { grouping, operand });
    }

    #[test]
    fn a_call_that_is_an_operand_is_not_outermost() {
        assert_eq!(Outermost::of("topk(1, a) + abs(b)"), Outermost::Other);
        assert_eq!(Outermost::of("sort_desc(a + (b))"), Outermost::Sort);
    }
}
