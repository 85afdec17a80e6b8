//! What only the store knows of text: how its collation orders it, and how it prints a time in a session's zone and
//! style. It is asked once for each value.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::View;
use super::batch::{Format, OWN, Rows};
use super::values::{TEXT, Type};
use crate::model::{Reason, Result, Value};
use crate::source::sql::Terms;

/// Of the values that one scope remembers, for each purpose.
const MOST_BYTES: usize = 512 << 10;
/// Sending more would take about as long as the query.
const MOST_ASKED: usize = 200_000;

type Printed = Arc<HashMap<Value, Vec<u8>>>;

#[derive(Default)]
pub struct Texts {
    ranks: Mutex<Arc<HashMap<Value, usize>>>,
    /// By type.
    printed: Mutex<HashMap<u32, Printed>>,
}

fn are_few<'a>(values: impl IntoIterator<Item = &'a Value>) -> bool {
    values.into_iter().map(Value::bytes).sum::<usize>() <= MOST_BYTES
}

impl View {
    /// Runs `sql` on an array of the values.
    fn ask_about(&self, sql: &str, of: Type, values: &[&Value], terms: &Terms) -> Result<Rows> {
        let array = of.encode_array(values).filter(|_| values.len() <= MOST_ASKED).ok_or(Reason::Unsupported)?;
        let rows = self.ask(terms, |batch| {
            batch.parse(OWN, sql, &[of.array]).execute_with(OWN, (Format::Binary, &[array]), Format::Text).close();
        })?;
        (rows.len == values.len()).then_some(rows).ok_or(Reason::StoreError)
    }

    /// For each text, a number that sorts as it does under the database's collation.
    pub(super) fn ranks(&self, texts: &[&Value], terms: &Terms) -> Result<Vec<usize>> {
        let mut known = self.texts.ranks.lock().clone();
        if !texts.iter().all(|text| known.contains_key(text)) {
            let mut all: HashSet<_> = texts.iter().copied().collect();
            if are_few(all.iter().copied().chain(known.keys())) {
                all.extend(known.keys());
            }
            let sql = "SELECT text FROM pg_catalog.unnest($1) text ORDER BY text";
            let sorted =
                self.ask_about(sql, Type::with_oid(TEXT).ok_or(Reason::Internal)?, &Vec::from_iter(all), terms)?;
            known = Arc::new(sorted.values().flatten().map(Value::text).zip(0..).collect());
            if are_few(known.keys()) {
                *self.texts.ranks.lock() = known.clone();
            }
        }
        texts.iter().map(|text| known.get(text).copied().ok_or(Reason::StoreError)).collect()
    }

    pub fn has_shortest_floats(&self) -> bool {
        self.identity.has_shortest_floats()
    }

    /// The text of these values, and perhaps of others.
    pub fn printed(&self, of: Type, values: &[&Value], terms: &Terms) -> Result<Printed> {
        let mut known = self.texts.printed.lock().get(&of.oid).cloned().unwrap_or_default();
        let missing: HashSet<_> = values.iter().copied().filter(|value| !known.contains_key(value)).collect();
        if !missing.is_empty() {
            let missing = Vec::from_iter(missing);
            let rows = self.ask_about("SELECT pg_catalog.unnest($1)", of, &missing, terms)?;
            let printed = rows.values().flatten().map(Vec::from);
            Arc::make_mut(&mut known).extend(missing.into_iter().cloned().zip(printed));
            let kept = if are_few(known.keys()) { known.clone() } else { Arc::default() };
            self.texts.printed.lock().insert(of.oid, kept);
        }
        Ok(known)
    }
}
