//! The plugin's side of the boundary: turns a batch request into calls of the safe traits, and stops panics.
#![allow(unsafe_code, reason = "columns cross the boundary as raw pointers")]

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use abi_stable::library::LibHeader;
use abi_stable::library::{CheckTypeLayout, RootModuleResult};
use abi_stable::prefix_type::{PrefixRefTrait, PrefixTypeTrait};
use abi_stable::std_types::ROk;
use serde::Serialize;

use crate::abi::{Column, Manifest, Module, ModuleRef, Reply, Request, Table, delimited, op, status};
use crate::codec::{Reader, Writer};
use crate::{Answer, Estimate, Family, Items, Margin, Operator, Refusal};

/// Makes this `cdylib` a plugin that holds the given [`Family`](crate::Family).
#[macro_export]
macro_rules! export_family {
    ($family:ty) => {
        $crate::export_entry!($crate::export::OfFamily<$family>);
    };
}

/// Makes this `cdylib` a plugin that holds the given [`Operator`](crate::Operator).
#[macro_export]
macro_rules! export_operator {
    ($operator:ty) => {
        $crate::export_entry!($crate::export::OfOperator<$operator>);
    };
}

// abi_stable's own export attribute would make every plugin depend on abi_stable by name.
#[doc(hidden)]
#[macro_export]
macro_rules! export_entry {
    ($entry:ty) => {
        // SAFETY (both): the names belong to Transom, and a library holds one plugin.
        #[unsafe(no_mangle)]
        static TRANSOM_ABI_VERSION: u32 = $crate::ABI_VERSION;
        #[unsafe(no_mangle)]
        static TRANSOM_PLUGIN: $crate::export::LibHeader = $crate::export::header::<$entry>();
    };
}

/// Something with a function table.
pub trait Entry {
    const TABLE: Table;
}

pub struct OfFamily<F>(F);
pub struct OfOperator<O>(O);

impl<F: Family> Entry for OfFamily<F> {
    const TABLE: Table = Table { call: call_family::<F>, release: release::<F::State> };
}

impl<O: Operator> Entry for OfOperator<O> {
    const TABLE: Table = Table { call: call_operator::<O>, release: release::<()> };
}

pub const fn header<E: Entry>() -> LibHeader {
    extern "C" fn module<E: Entry>() -> RootModuleResult {
        let module = Module { table: E::TABLE }.leak_into_prefix();
        // SAFETY: this only erases the type, which the loader restores after checking its layout.
        ROk(unsafe { module.to_prefix_ref().cast() })
    }
    // SAFETY: the constructor returns the root module that is named here.
    unsafe { LibHeader::from_constructor::<ModuleRef>(module::<E>, CheckTypeLayout::Yes) }
}

fn failure(status: u32, message: String) -> Reply {
    Reply { status, data: message.into_bytes().into(), ..Reply::default() }
}

fn unsupported(request: &Request) -> Result<Reply, Refusal> {
    Ok(failure(status::UNSUPPORTED, format!("operation {}", request.op)))
}

/// A panic that reached the boundary would abort the host.
fn guarded(work: impl FnOnce() -> Result<Reply, Refusal>) -> Reply {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(reply)) => reply,
        Ok(Err(refusal)) => failure(status::REFUSED, refusal.0),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            failure(status::PANICKED, text.unwrap_or("no message").into())
        }
    }
}

fn json(value: &impl Serialize) -> Result<Reply, Refusal> {
    Ok(Reply { data: serde_json::to_vec(value).map_err(Refusal::new)?.into(), ..Reply::default() })
}

fn column<F: Family>(states: impl IntoIterator<Item = Result<F::State, Refusal>>) -> Result<Reply, Refusal> {
    let states = states.into_iter().collect::<Result<Box<[_]>, _>>()?;
    let bytes = size_of_val(&*states) + states.iter().map(F::heap_bytes).sum::<usize>();
    let (rows, column_bytes) = (states.len() as u64, bytes as u64);
    Ok(Reply { column: Column(Box::into_raw(Box::new(states)).cast()), rows, column_bytes, ..Reply::default() })
}

fn answers(
    outputs: usize,
    mut answer: impl FnMut(usize, &mut Answer) -> Result<(), Refusal>,
) -> Result<Reply, Refusal> {
    let mut offsets = vec![0; outputs + 1];
    let mut estimates = Vec::with_capacity(outputs);
    let mut margins = vec![Margin::UNKNOWN; outputs];
    for (index, margin) in margins.iter_mut().enumerate() {
        answer(index, &mut Answer { estimates: &mut estimates, margin })?;
        offsets[index + 1] = u32::try_from(estimates.len()).map_err(|_| Refusal::new("the answer is too long"))?;
    }
    Ok(Reply { offsets: offsets.into(), estimates: estimates.into(), margins: margins.into(), ..Reply::default() })
}

unsafe extern "C" fn release<S>(column: Column) -> bool {
    // SAFETY: by the table's contract, `column::<F>` made this pointer for states of type `S`, and it is unused now.
    let states = unsafe { Box::from_raw(column.0.cast::<Box<[S]>>().cast_mut()) };
    catch_unwind(AssertUnwindSafe(|| drop(states))).is_ok()
}

unsafe extern "C" fn call_family<F: Family>(request: &Request<'_>) -> Reply {
    // SAFETY: by the table's contract, `column::<F>` made each pointer, and it outlives the call.
    let states = |column: &Column| unsafe { &**column.0.cast::<Box<[F::State]>>() };
    guarded(|| serve::<F>(request, &request.columns.iter().map(states).collect::<Vec<_>>()))
}

/// Makes the state in one row of a column.
type MakeState<'a, F> = &'a mut dyn FnMut(&mut F, usize) -> Result<<F as Family>::State, Refusal>;

fn serve<F: Family>(request: &Request, columns: &[&[F::State]]) -> Result<Reply, Refusal> {
    let outputs = request.item_offsets.len().max(request.part_offsets.len()).saturating_sub(1);
    let items = |index| Items {
        keys: delimited(&request.keys, &request.item_offsets, index),
        values: delimited(&request.values, &request.item_offsets, index),
    };
    let parts = |index| {
        let parts = delimited(&request.parts, &request.part_offsets, index);
        parts.iter().map(|part| &columns[part.column as usize][part.row as usize])
    };
    let family = || F::new(&request.params);
    if let Some(ask) = request.ask() {
        let (mut family, mut gathered) = (family()?, Vec::new());
        return answers(outputs, |index, out| {
            gathered.clear();
            gathered.extend(parts(index));
            family.estimate(&gathered, items(index), &ask, out)
        });
    }
    let states = |count: usize, make: MakeState<F>| {
        let mut family = family()?;
        column::<F>((0..count).map(|index| make(&mut family, index)))
    };
    match (request.op, columns) {
        (op::DECLARE, _) => json(&Manifest::Family(F::declare())),
        (op::SIZE, _) => json(&F::size(&serde_json::from_slice(&request.data).map_err(Refusal::new)?)?),
        (op::BUILD, _) => states(outputs, &mut |family, i| family.build(items(i))),
        (op::MERGE, _) => states(outputs, &mut |family, i| family.merge(&parts(i).collect::<Vec<_>>())),
        (op::SUBTRACT, [whole, part]) => states(whole.len(), &mut |family, i| family.subtract(&whole[i], &part[i])),
        (op::DELETE, [whole]) => states(whole.len(), &mut |family, i| family.delete(&whole[i], items(i))),
        (op::JOIN_SIZE, [left, right]) => {
            let mut family = family()?;
            answers(left.len(), |i, out| family.join_size(&left[i], &right[i]).map(|size| out.push(size)))
        }
        (op::ENCODE, [states]) => {
            let (mut family, mut out) = (family()?, Writer::default());
            out.u64(states.len() as u64);
            for state in *states {
                let mut one = Writer::default();
                family.encode(state, &mut one)?;
                out.bytes(&one.0);
            }
            Ok(Reply { data: out.0.into(), ..Reply::default() })
        }
        (op::DECODE, _) => {
            let encoded = Reader(&request.data).list(Reader::bytes)?;
            states(encoded.len(), &mut |family, i| family.decode(&mut Reader(encoded[i])))
        }
        _ => unsupported(request),
    }
}

extern "C" fn call_operator<O: Operator>(request: &Request<'_>) -> Reply {
    guarded(|| match request.op {
        op::DECLARE => json(&Manifest::Operator(O::declare())),
        op::EVALUATE => {
            let mut operator = O::default();
            answers(request.windows.len(), |index, out| {
                let window = request.windows[index];
                let values = &request.values[window.start as usize..window.end as usize];
                if !values.is_empty()
                    && let Some(value) = operator.evaluate(values)?
                {
                    out.push(Estimate::exact(value));
                }
                Ok(())
            })
        }
        _ => unsupported(request),
    })
}
