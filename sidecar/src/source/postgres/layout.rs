//! The types of a rollup's columns, and whether its panes merge exactly.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::batch::Field;
use super::values::Type;
use super::{View, rollups};
use crate::model::{Column, Kind, Reason, Result, Value};
use crate::plan::{Merge, Rollup};
use crate::source::sql::Terms;

pub(super) struct Layout {
    pub types: Vec<Type>,
    pub kinds: Vec<Kind>,
    /// For each `numeric` key, the scale that all its values have had.
    pub scales: Mutex<HashMap<usize, u8>>,
}

impl Layout {
    /// The store takes 1.0 and 1.00, or 0 and -0, for one group, and shows whichever it met first.
    pub fn check_keys(&self, keys: &[Arc<Column>]) -> Result<()> {
        let mut scales = self.scales.lock();
        for (place, key) in keys.iter().enumerate() {
            let is_ambiguous = |value: &Value| match *value {
                Value::Decimal(_, scale) => *scales.entry(place).or_insert(scale) != scale,
                Value::Float(number) => number == 0.0 && number.is_sign_negative(),
                _ => false,
            };
            if key.of.kind.is_number() && key.values.iter().any(is_ambiguous) {
                return Err(Reason::Imprecise);
            }
        }
        Ok(())
    }
}

impl View {
    pub(super) fn layout(&self, rollup: &Rollup, terms: &Terms) -> Result<Arc<Layout>> {
        let sight = self.sight(rollup)?;
        sight.check(rollup)?;
        let run = |sql: String| self.read(terms, &sight.guard, |batch| _ = batch.command(&sql)).map(|(rows, _)| rows);
        let fields = Field::all(&run(rollups::empty(rollup))?.description).ok_or(Reason::StoreError)?;
        let types = fields.iter().map(|field| sight.type_of(field.oid)).collect::<Result<Vec<_>>>()?;
        let mut kinds: Vec<_> = types.iter().map(|of| of.kind(false)).collect();
        let texts: Vec<_> = (0..types.len()).filter(|&place| types[place].is_text()).collect();
        if !texts.is_empty() {
            let collations = run(rollups::collations(rollup, &texts))?.texts().concat();
            texts
                .iter()
                .zip(collations)
                .try_for_each(|(&place, it)| rollups::text_kind(&it).map(|it| kinds[place] = it))?;
        }
        for (measure, kind) in rollup.measures.iter().zip(&kinds[rollup.keys.len()..]) {
            match (measure.merge, kind) {
                (Merge::Sum, Kind::Float { bits: 32 }) => return Err(Reason::Imprecise),
                (Merge::Sum, _) if !kind.is_number() => return Err(Reason::Unsupported),
                _ => kind.is_ordered().then_some(()).ok_or(Reason::Unsupported)?,
            }
        }
        Ok(Layout { types, kinds, scales: Mutex::default() }.into())
    }
}
