//! JSON numbers, which keep the digits that they were written with.
//!
//! serde_json holds each number as its text, so `900` and `900.0` differ until they are compared here.

use serde::{Deserialize, Deserializer};
use serde_json::{Number, Value};

/// One spelling for each value: its digits, with no zero at either end, and a power of ten.
pub fn canonical(number: &Number) -> Number {
    let text = number.as_str();
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let sign = if mantissa.starts_with('-') { "-" } else { "" };
    let unsigned = mantissa.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let padded = format!("{whole}{fraction}");
    let without_leading = padded.trim_start_matches('0');
    let digits = without_leading.trim_end_matches('0');
    if digits.is_empty() {
        return 0.into();
    }
    let Ok(exponent) = exponent.parse::<i64>() else { return number.clone() };
    let trailing_zeros = without_leading.len() - digits.len();
    let exponent = i128::from(exponent) + trailing_zeros as i128 - fraction.len() as i128;
    format!("{sign}{digits}e{exponent}").parse().unwrap_or_else(|_| number.clone())
}

/// The nearest 64-bit integer or float. `None` when it is past the range of a float.
fn rounded(number: &Number) -> Option<Number> {
    if number.is_u64() || number.is_i64() {
        return Some(number.clone());
    }
    Number::from_f64(number.as_f64()?)
}

/// The usual spelling, such as `1.5` for `1.50`, wherever that loses nothing.
pub fn usual(number: &Number) -> Number {
    let exact = canonical(number);
    rounded(number).filter(|rounded| canonical(rounded) == exact).unwrap_or(exact)
}

/// Replaces each number in `value`.
pub fn respell(value: &mut Value, spelling: &mut impl FnMut(&Number) -> Number) {
    match value {
        Value::Number(number) => *number = spelling(number),
        Value::Array(list) => {
            for item in list {
                respell(item, spelling);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                respell(field, spelling);
            }
        }
        Value::Null | Value::Bool(_) | Value::String(_) => {}
    }
}

/// Reads an `f64` field. Inside a tagged or flattened type, serde has a fraction only as its text.
pub fn float<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let number = Number::deserialize(deserializer)?;
    number.as_f64().ok_or_else(|| serde::de::Error::custom("the number is too large"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number {
        text.parse().unwrap()
    }

    #[test]
    fn equal_numbers_have_one_spelling_and_unequal_ones_never_share_it() {
        let values = [
            &["900", "900.0", "900.00", "9e2", "9E+2", "0.9e3", "90000e-2"][..],
            &["-900", "-9.0e2"],
            &["0", "-0", "0.000", "0e99999999999999999999"],
            &["0.1", "1e-1", "0.10"],
            &["0.10000000000000000001"],
            &["25000000000000000001", "2.5000000000000000001e19"],
            &["25000000000000000002"],
            &["1e999", "10e998"],
        ];
        for (position, spellings) in values.iter().enumerate() {
            let first = canonical(&number(spellings[0]));
            assert!(spellings.iter().all(|other| canonical(&number(other)) == first), "{first}");
            assert!(values[..position].iter().all(|other| canonical(&number(other[0])) != first));
        }
    }

    /// Stored digests of ids and payloads were made of these spellings.
    #[test]
    fn the_usual_spelling_is_that_of_a_float_unless_that_rounds() {
        for (written, spelt) in [
            ("900", "900"),
            ("900.00", "900.0"),
            ("1.50", "1.5"),
            ("1e3", "1000.0"),
            ("25000000000000000000", "2.5e+19"),
            ("25000000000000000001", "25000000000000000001e+0"),
        ] {
            assert_eq!(usual(&number(written)).as_str(), spelt);
        }
    }
}
