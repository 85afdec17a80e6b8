//! Floats as Go prints them: the shortest digits that read back the same.

/// Appends `value` with an exponent only below 1e-6 and from 1e21, as Prometheus writes a sample.
pub fn write_float(value: f64, out: &mut Vec<u8>) {
    write(value, !(1e-6..1e21).contains(&value.abs()), out);
}

/// `value` with no exponent at all.
pub fn plain_float(value: f64) -> String {
    let mut text = Vec::new();
    write(value, false, &mut text);
    text.into_iter().map(char::from).collect()
}

fn write(value: f64, with_exponent: bool, out: &mut Vec<u8>) {
    if !value.is_finite() {
        let word: &[u8] = if value.is_nan() {
            b"NaN"
        } else if value > 0.0 {
            b"+Inf"
        } else {
            b"-Inf"
        };
        return out.extend_from_slice(word);
    }
    if value.is_sign_negative() {
        out.push(b'-');
    }
    let (magnitude, mut buffer) = (value.abs(), ryu::Buffer::new());
    if magnitude < 1e15 && magnitude as u64 as f64 == magnitude {
        return out.extend_from_slice(itoa::Buffer::new().format(magnitude as u64).as_bytes());
    }
    let text = buffer.format_finite(magnitude);
    // From 1e-5 up to 1e16, ryu writes no exponent.
    let Some((mantissa, exponent)) = text.split_once('e').filter(|_| !(1e-5..1e15).contains(&magnitude)) else {
        return out.extend_from_slice(text.trim_end_matches(".0").as_bytes());
    };
    let exponent: isize = exponent.parse().unwrap_or_default();
    let digits = mantissa.replace('.', "");
    let text = match exponent {
        _ if with_exponent => format!("{mantissa}e{exponent:+03}"),
        ..0 => format!("0.{}{digits}", "0".repeat(exponent.unsigned_abs() - 1)),
        _ => format!("{digits:0<width$}", width = exponent as usize + 1),
    };
    out.extend_from_slice(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample(value: f64) -> String {
        let mut text = Vec::new();
        write_float(value, &mut text);
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn exponents_start_where_the_stores_do() {
        let values = [0.0, -0.0, 100.0, 0.25, 1e-6, 9.5e-7, 1.5e15, 1.25e20, 1e21, -1.5e300, f64::NEG_INFINITY];
        let texts = "0 -0 100 0.25 0.000001 9.5e-07 1500000000000000 125000000000000000000 1e+21 -1.5e+300 -Inf";
        assert_eq!(values.map(sample).join(" "), texts);
        assert_eq!(plain_float(2.5e-8), "0.000000025");
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn every_float_reads_back(value in prop_oneof![any::<f64>(), -1e17..1e17, -1e-4..1e-4]) {
            prop_assert_eq!(sample(value).parse::<f64>()?.to_bits(), value.to_bits());
            prop_assert_eq!(plain_float(value).parse::<f64>()?.to_bits(), value.to_bits());
        }
    }
}
