//! Reads the order and the limits of a SQL query from its text, for a caller that has no plan of it.

use super::{Cut, Order};
use crate::sql::{Dialect, tokenize};

const AFTER_A_LIST: [&str; 9] = ["from", "limit", "offset", "fetch", "settings", "format", "interpolate", "union", ";"];
const AFTER_A_KEY: [&str; 6] = ["asc", "desc", "nulls", "collate", "with", "using"];

/// A token in lower case without a name's quotes, and whether it is outside all brackets.
type Word = (String, bool);

impl Order {
    /// `names` are those of the result's columns.
    pub fn of_text(text: &str, dialect: &dyn Dialect, names: &[&str]) -> Self {
        let mut depth = 0;
        let words = tokenize(text, dialect).unwrap_or_default().into_iter().map(|(_, range)| {
            let word = text[range].trim_matches(['"', '`']).to_lowercase();
            depth += i32::from(word == "(" || word == "[") - i32::from(word == ")" || word == "]");
            (word, depth == 0)
        });
        let words: Vec<Word> = words.collect();
        let is_outer = |place: usize, word: &str| words.get(place).is_some_and(|it| it.1 && it.0 == word);
        let find = |word: &str| (0..words.len()).find(|&place| is_outer(place, word));
        let is_combined = ["union", "except", "intersect"].into_iter().any(|word| find(word).is_some());
        let items = find("select").filter(|_| !is_combined).map_or(Vec::new(), |place| list(&words[place + 1..]));
        let columns =
            |start: usize| Vec::from_iter(list(&words[start..]).into_iter().map(|key| column(key, &items, names)));
        let sort = (0..words.len()).rfind(|&place| is_outer(place, "order") && is_outer(place + 1, "by"));
        let sort = sort.filter(|_| !is_combined || !dialect.habits().orders_last_select);
        let keys = sort.map_or(Vec::new(), |place| columns(place + 2));
        let sorted_by = Vec::from_iter(keys.iter().map_while(|&key| key));
        let limits = Vec::from_iter((0..words.len()).filter(|&place| ["limit", "fetch"].contains(&&*words[place].0)));
        let cut = match limits[..] {
            [] if find("offset").is_none() => Cut::None,
            [place] if words[place].1 && !keys.is_empty() && sorted_by.len() == keys.len() => {
                let groups = (place..words.len()).find(|&later| is_outer(later, "by"));
                let by = groups.map_or(Some(Vec::new()), |place| columns(place + 1).into_iter().collect());
                let skips = find("offset").is_some() || is_outer(place + 2, ",");
                by.map_or(Cut::Unseen, |by| Cut::Last { by, keys: sorted_by.clone(), skips })
            }
            _ => Cut::Unseen,
        };
        Self { sorted_by, cut }
    }
}

/// The items up to the next clause.
fn list(words: &[Word]) -> Vec<&[Word]> {
    let end = words.iter().position(|(word, is_outer)| *is_outer && AFTER_A_LIST.contains(&&**word));
    words[..end.unwrap_or(words.len())].split(|(word, is_outer)| *is_outer && word == ",").collect()
}

/// The column of the result that a key names: by its number, its name or its expression.
fn column(key: &[Word], items: &[&[Word]], names: &[&str]) -> Option<usize> {
    let end = key.iter().position(|(word, is_outer)| *is_outer && AFTER_A_KEY.contains(&&**word));
    let key = &key[..end.unwrap_or(key.len())];
    let by_word = |word: &str| match word.parse::<usize>() {
        Ok(number) => number.checked_sub(1).filter(|&place| place < names.len()),
        Err(_) => names.iter().position(|name| name.to_lowercase() == word),
    };
    let is_key = |item: &&[Word]| match item.strip_prefix(key) {
        Some([]) => true,
        Some([(word, _), _]) => word == "as",
        _ => false,
    };
    let named = if let [(word, _)] = key { by_word(word) } else { None };
    named.or_else(|| items.iter().position(is_key).filter(|_| items.len() == names.len()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::clickhouse::ClickHouse;

    #[test]
    fn keys_are_found_by_number_name_and_expression() {
        let last = |by: &[usize], skips| Cut::Last { by: by.into(), keys: vec![1], skips };
        for (rest, sorted_by, cut) in [
            ("", vec![], Cut::None),
            ("ORDER BY \"n\" DESC NULLS LAST, 1", vec![1, 0], Cut::None),
            ("ORDER BY sum(a, b) DESC LIMIT 3", vec![1], last(&[], false)),
            ("ORDER BY 2 LIMIT 2, 3 BY k", vec![1], last(&[0], true)),
            ("ORDER BY k, max(a) LIMIT 3", vec![0], Cut::Unseen),
            ("LIMIT 3", vec![], Cut::Unseen),
            ("WHERE k IN (SELECT k FROM u ORDER BY n LIMIT 1)", vec![], Cut::Unseen),
            ("UNION ALL SELECT k, n FROM u ORDER BY n", vec![], Cut::None),
        ] {
            let text = format!("SELECT k, sum(a, b) AS n FROM t {rest}");
            assert_eq!(Order::of_text(&text, &ClickHouse::default(), &["k", "n"]), Order { sorted_by, cut }, "{rest}");
        }
    }
}
