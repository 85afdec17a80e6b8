//! Estimates the size of a join from a sketch of each side: the sum, over keys, of the product of their two weights.
//!
//! A side travels through the plan as one row: a NULL in the type of each key and of the weight, the encoded state, and
//! the sum of the weights' magnitudes.

use transom_plugin_api::host::{Family, Part, Parts, Sketches};
use xxhash_rust::xxh3::Xxh3Default;

use super::formula::match_by_hash;
use super::tiles::{Plain, Reader, Summary};
use super::{Fetch, Step};
use crate::executor::Context;
use crate::executor::summary::{Items, Sketcher, reason_of};
use crate::model::{Column, Digest, Kind, Reason, Result, Slice, Table, Value};
use crate::panes::{Codec, Weigh};
use crate::plan::{Fold, Function, Merge, Rules, Sketch};

struct SidePane {
    state: Sketches,
    mass: f64,
}

impl Weigh for SidePane {
    fn bytes(&self) -> usize {
        self.state.bytes()
    }
}

impl Codec<SidePane> for Family {
    fn encode(&self, pane: &SidePane) -> Option<Vec<u8>> {
        Some([&pane.mass.to_le_bytes()[..], &self.encode(&pane.state).ok()?].concat())
    }

    fn decode(&self, bytes: &[u8]) -> Option<SidePane> {
        let (mass, state) = bytes.split_first_chunk()?;
        Some(SidePane { state: self.decode(state).ok()?, mass: f64::from_le_bytes(*mass) })
    }
}

struct Side<'a> {
    sketcher: Sketcher<'a>,
    on: &'a [usize],
    /// The column of what is fetched.
    weight: usize,
}

/// Sketches of these hashes are stored, so the bytes must stay as they are.
fn add_to_key(value: &Value, hasher: &mut Xxh3Default) {
    match value {
        Value::Null => hasher.update(&[0]),
        Value::Int(number) | Value::Decimal(number, _) => hasher.update(&number.to_le_bytes()),
        Value::Float(number) => hasher.update(&number.to_le_bytes()),
        Value::Text(text) => {
            [&(text.len() as u64).to_le_bytes(), &text[..]].iter().for_each(|part| hasher.update(part))
        }
        Value::List(items) => {
            hasher.update(&(items.len() as u64).to_le_bytes());
            items.iter().for_each(|item| add_to_key(item, hasher));
        }
    }
}

impl Side<'_> {
    /// Keys are hashes of their values, since each side has ids of its own. NULL joins nothing and weighs nothing.
    fn sketch(&self, keys: &Table, rows: impl Iterator<Item = (usize, Value)>) -> Result<SidePane> {
        let mut items = Items::new();
        for (row, weight) in rows {
            let (key, mut hasher) = (|| self.on.iter().map(|&key| &keys.columns[key].values[row]), Xxh3Default::new());
            if let Some(weight) = weight.to_float().filter(|_| !key().any(Value::is_null)) {
                key().for_each(|value| add_to_key(value, &mut hasher));
                items.push(hasher.digest() as usize, weight);
            }
        }
        items.close();
        let state = self.sketcher.family.build(self.sketcher.params, items.batch()).map_err(reason_of)?;
        Ok(SidePane { state, mass: items.values.iter().map(|weight| weight.abs()).sum() })
    }

    fn merge<'p>(&self, panes: impl Iterator<Item = &'p SidePane> + Clone) -> Result<SidePane> {
        let columns: Vec<_> = panes.clone().map(|pane| &pane.state).collect();
        let parts: Vec<_> = (0..columns.len() as u32).map(|column| Part { column, row: 0 }).collect();
        let parts = Parts { columns: &columns, offsets: &[0, parts.len() as u32], parts: &parts };
        let state = self.sketcher.family.merge(self.sketcher.params, parts).map_err(reason_of)?;
        Ok(SidePane { state, mass: panes.map(|pane| pane.mass).sum() })
    }
}

impl Summary for Side<'_> {
    type Pane = SidePane;

    fn codec(&self) -> Box<dyn Codec<Self::Pane>> {
        Box::new(self.sketcher.family.clone())
    }

    fn definition(&self) -> Digest {
        Digest::of(("join side", self.sketcher.definition(), self.on, self.weight))
    }

    fn fetch(&self, tile: Slice) -> Fetch<'_> {
        Fetch::of(tile, Step::Whole)
    }

    fn build(&self, table: &Table, rows: Vec<usize>) -> Result<SidePane> {
        self.sketch(table, rows.into_iter().map(|row| (row, table.columns[self.weight].values[row].clone())))
    }
}

pub fn side(reader: Reader, sketch: &Sketch, on: &[usize], measure: usize) -> Result<Table> {
    let (keys, types) = (reader.keys(), reader.scan.types());
    let side = Side { sketcher: Sketcher::new(reader.context, sketch)?, on, weight: keys + measure };
    let interior = reader.interior(&side, |panes| side.merge(panes.iter().copied()))?;
    let (dictionary, mut edges) = (&*reader.dictionary(keys)?, Vec::new());
    for (edge, rows) in reader.edges(Plain { dictionary, keys, step: Step::Instant, hashes_last_key: false })? {
        let weights = rows.clone().map(|row| edge.measures[measure].get(row));
        edges.push(side.sketch(&dictionary.table(&edge.ids[rows]), weights.enumerate())?);
    }
    let SidePane { state, mass } = side.merge(interior.iter().map(|pane| &***pane).chain(&edges))?;
    let state = Value::text(side.sketcher.family.encode(&state).map_err(reason_of)?);
    let typed = on.iter().chain([&side.weight]).map(|&column| (types[column], Value::Null));
    let own = [(Kind::Text { bytewise: true }, state), (Kind::FLOAT64, Value::Float(mass))];
    let cells = typed.chain(own.map(|(kind, value)| (kind.or_null(false), value)));
    Ok(Table::new(cells.map(|(of, value)| Column::new(of, vec![value])).collect()))
}

pub fn estimate(context: &Context, rules: &dyn Rules, sketch: &Sketch, sides: [&Table; 2]) -> Result<Table> {
    let family = Sketcher::new(context, sketch)?.family;
    let [left, right] = sides.map(|side| {
        let [keys @ .., weight, state, mass] = &side.columns[..] else { return Err(Reason::Internal) };
        let (Value::Text(state), Value::Float(mass)) = (&state.values[0], &mass.values[0]) else {
            return Err(Reason::Internal);
        };
        Ok((keys, weight.of, family.decode(state).map_err(reason_of)?, *mass))
    });
    let ((left_keys, left_of, left, left_mass), (right_keys, right_of, right, right_mass)) = (left?, right?);
    let product = rules.call_type(Function::Multiply, &[left_of, right_of])?;
    let of = rules.fold_type(&Fold::Merge(Merge::Sum), Some(product))?;
    let (size, total) = (family.join_size(&left, &right).map_err(reason_of)?[0], left_mass * right_mass);
    let is_sound = left_keys.iter().zip(right_keys).all(|(one, other)| match_by_hash(one.of.kind, other.of.kind))
        && (size.value - size.lower).max(size.upper - size.value) <= sketch.epsilon.0 * total * (1.0 + 1e-9)
        // A join without a pair gives NULL, which a sketch cannot tell from a small size.
        && (!of.nullable || size.lower > 0.0 || size.upper < 0.0);
    // No bound holds for a size that may have wrapped around.
    let whole = (size.lower.abs().max(size.upper.abs()) < i64::MAX as f64).then(|| size.value.round() as i128);
    let value = match (of.kind, product.kind) {
        (Kind::Float { .. }, _) => Some(Value::Float(size.value)).filter(|_| size.value.is_finite()),
        (Kind::Int { signed, .. }, _) => whole.map(|whole| Value::Int(if signed { whole } else { whole.max(0) })),
        (Kind::Decimal { .. }, Kind::Int { .. }) => whole.map(|whole| Value::Decimal(whole, 0)),
        _ => None,
    };
    Ok(Table::new(vec![Column::new(of, vec![value.filter(|_| is_sound).ok_or(Reason::NoGuarantee)?])]))
}
