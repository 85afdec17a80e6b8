//! Arithmetic of `numeric`, for values of up to 38 digits. Each function gives nothing where that is too few.

use crate::model::Value;

/// A quotient has at least this many significant digits.
const SIGNIFICANT: i32 = 16;
/// The store keeps digits in groups of this many, and its choice of a quotient's scale shows it.
const GROUP: i32 = 4;

fn power(exponent: i32) -> Option<i128> {
    10i128.checked_pow(exponent.try_into().ok()?)
}

pub fn parse(text: &str) -> Option<Value> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    fraction.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = i32::try_from(fraction.len()).ok()? - i32::from(exponent.parse::<i16>().ok()?);
    Some(Value::Decimal(digits.checked_mul(power((-scale).max(0))?)?, scale.max(0).try_into().ok()?))
}

/// The store keeps 15 significant digits of a float.
pub fn from_float(number: f64) -> Option<Value> {
    let text = format!("{number:.14e}");
    let (mantissa, exponent) = text.split_once('e')?;
    parse(&format!("{}e{exponent}", mantissa.trim_end_matches('0')))
}

/// To `places` after the point, which may be negative. Halves go away from zero.
pub fn round((digits, scale): (i128, u8), places: i32) -> Option<Value> {
    let (dropped, kept) = (i32::from(scale) - places, places.max(0).try_into().ok()?);
    if dropped <= 0 {
        return Some(Value::Decimal(digits.checked_mul(power(-dropped)?)?, kept));
    }
    let unit = power(dropped)?;
    let rounded = digits.checked_add(digits.signum() * (unit / 2))? / unit;
    Some(Value::Decimal(rounded.checked_mul(power((-places).max(0))?)?, kept))
}

pub fn floor((digits, scale): (i128, u8)) -> Option<i128> {
    Some(digits.div_euclid(power(scale.into())?))
}

/// The place and the value of the first group of digits that is not zero.
fn leading_group((digits, scale): (i128, u8)) -> Option<(i32, i128)> {
    let Some(length) = digits.checked_abs()?.checked_ilog10() else { return Some((0, 0)) };
    let place = (length as i32 - i32::from(scale)).div_euclid(GROUP);
    let shift = GROUP * place + i32::from(scale);
    Some((place, digits.abs().checked_mul(power((-shift).max(0))?)? / power(shift.max(0))?))
}

pub fn divide(left: (i128, u8), right: (i128, u8)) -> Option<Value> {
    let (ours, theirs) = (leading_group(left)?, leading_group(right)?);
    let place = ours.0 - theirs.0 - i32::from(ours.1 <= theirs.1);
    let scale = (SIGNIFICANT - GROUP * place).max(left.1.max(right.1).into());
    let (dividend, divisor) = (left.0.abs(), right.0.abs());
    let (mut quotient, mut rest) = (dividend.checked_div(divisor)?, dividend % divisor);
    for _ in 0..scale - i32::from(left.1) + i32::from(right.1) {
        rest = rest.checked_mul(10)?;
        (quotient, rest) = (quotient.checked_mul(10)?.checked_add(rest / divisor)?, rest % divisor);
    }
    let quotient = quotient.checked_add((rest >= divisor - rest).into())?;
    Some(Value::Decimal(quotient * left.0.signum() * right.0.signum(), scale.try_into().ok()?))
}
