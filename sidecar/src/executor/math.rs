//! Functions of one value at a time.

use std::f64::consts::{LN_2, LOG10_E, PI};

use jiff::Timestamp;
use jiff::tz::Offset;

use super::rename::Clash;
use super::run::Run;
use super::vector::{ABSENT, Scalar, Vector, is_present};
use crate::model::{Grid, Reason, Result};
use crate::plan::{DateField, MathFunction};

/// Maps each present value, given its step.
fn map(input: &Vector, result: impl Fn(usize, f64) -> f64 + Send + Sync + 'static) -> Vector {
    input.clone().map(move |_, values| {
        for (step, value) in values.iter_mut().enumerate() {
            *value = if is_present(*value) { result(step, *value) } else { ABSENT };
        }
        Ok(())
    })
}

pub fn negate(run: &Run, input: &Vector) -> Result<Vector> {
    run.drop_name(&map(input, |_, value| -value), Clash::AtAnySteps)
}

pub fn apply(run: &Run, function: MathFunction, input: &Vector, parameters: &[Scalar], grid: Grid) -> Result<Vector> {
    let parameters = parameters.to_vec();
    let mapped = match function {
        MathFunction::Timestamp => map(input, move |step, _| grid.time(step) as f64 / 1000.0),
        MathFunction::Round => map(input, move |step, value| {
            let per_unit = 1.0 / parameters[0][step];
            (value * per_unit + 0.5).floor() / per_unit
        }),
        MathFunction::Clamp => map(input, move |step, value| clamp(value, parameters[0][step], parameters[1][step])),
        _ => {
            let function = plain(function);
            map(input, move |_, value| function(value))
        }
    };
    run.drop_name(&mapped, Clash::AtOneStep)
}

fn plain(function: MathFunction) -> fn(f64) -> f64 {
    use MathFunction::*;
    match function {
        Abs => f64::abs,
        Ceil => f64::ceil,
        Floor => f64::floor,
        Exp => f64::exp,
        Sqrt => f64::sqrt,
        Ln => f64::ln,
        // Rounded as the store rounds, since `floor(log10(x))` shows the last bit.
        Log2 => |value| match libm::frexp(value) {
            (0.5, exponent) => f64::from(exponent - 1),
            (fraction, exponent) => f64::from(exponent) + libm::log(fraction) * (1.0 / LN_2),
        },
        Log10 => |value| libm::log(value) * LOG10_E,
        Sgn => |value| if value == 0.0 { value } else { value.signum() },
        Sin => f64::sin,
        Cos => f64::cos,
        Tan => f64::tan,
        Asin => f64::asin,
        Acos => f64::acos,
        Atan => f64::atan,
        Sinh => f64::sinh,
        Cosh => f64::cosh,
        Tanh => f64::tanh,
        Asinh => libm::asinh,
        Acosh => libm::acosh,
        Atanh => libm::atanh,
        Deg => |value| value * 180.0 / PI,
        Rad => |value| value * PI / 180.0,
        Round | Clamp | Timestamp => |value| value,
    }
}

/// In the store's minimum and maximum, the infinity on their own side beats NaN, and NaN beats all else.
fn clamp(value: f64, least: f64, greatest: f64) -> f64 {
    let minimum =
        |a: f64, b: f64| if a.min(b) > f64::NEG_INFINITY && (a.is_nan() || b.is_nan()) { f64::NAN } else { a.min(b) };
    if greatest < least { ABSENT } else { -minimum(-least, -minimum(greatest, value)) }
}

pub fn date(run: &Run, field: DateField, input: &Vector) -> Result<Vector> {
    let mapped = input.clone().map(move |_, values| {
        for value in values.iter_mut().filter(|value| is_present(**value)) {
            let time = Timestamp::from_second(*value as i64).ok().filter(|_| value.is_finite());
            let time = Offset::UTC.to_datetime(time.ok_or(Reason::Unsupported)?);
            *value = match field {
                DateField::Minute => time.minute().into(),
                DateField::Hour => time.hour().into(),
                DateField::DayOfWeek => time.weekday().to_sunday_zero_offset().into(),
                DateField::DayOfMonth => time.day().into(),
                DateField::DayOfYear => time.day_of_year().into(),
                DateField::DaysInMonth => time.days_in_month().into(),
                DateField::Month => time.month().into(),
                DateField::Year => time.year().into(),
            };
        }
        Ok(())
    });
    run.drop_name(&mapped, Clash::AtOneStep)
}
