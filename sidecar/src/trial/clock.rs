//! Stops the clock of a SQL query, since each ask would otherwise have a window of its own.

use super::Query;
use crate::model::Time;
use crate::sql::tokenize;

impl Query {
    /// With `now` in place of each call of `now()`.
    pub fn with_stopped_clock(self, now: Time) -> Self {
        let (text, Some(dialect)) = (&*self.text, self.store.dialect()) else { return self };
        let (tokens, mut stopped, mut copied) = (tokenize(text, &*dialect).unwrap_or_default(), String::new(), 0);
        let spelling = |place: usize| tokens.get(place).map_or("", |(_, range)| &text[range.clone()]);
        for place in 1..tokens.len() {
            let is_call =
                spelling(place).eq_ignore_ascii_case("now") && [place + 1, place + 2].map(spelling) == ["(", ")"];
            if is_call && spelling(place - 1) != "." {
                stopped += &text[copied..tokens[place].1.start];
                stopped += &dialect.moment(now / 1000);
                copied = tokens[place + 2].1.end;
            }
        }
        Self { text: stopped + &text[copied..], ..self }
    }
}
