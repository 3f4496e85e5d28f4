//! Kubernetes' quantities, exactly, and spelt as the API server spells them.

use std::{
    cmp::Ordering,
    fmt,
    iter::Sum,
    ops::{Add, Sub},
    str::FromStr,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

const ONE: i128 = 1_000_000_000;
const MILLI: i128 = ONE / 1000;
/// Just under 1000E, past which there is no suffix. Anything larger is taken as this.
const LARGEST: i128 = ONE * (10i128.pow(21) - 1);
/// The server caps these lower.
const LARGEST_BINARY: i128 = ONE * i64::MAX as i128;
/// From 10^-9 up, in steps of 1000.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// Two are equal if their values are, however they are spelt.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

impl Quantity {
    /// Without its fraction. None if it is negative or too large.
    pub fn whole(self) -> Option<u64> {
        u64::try_from(self.nanos / ONE).ok()
    }

    /// As the server rounds the limits of a ResourceQuota.
    pub fn rounded_up_to_thousandths(self) -> Self {
        Self { nanos: self.nanos.signum() * ((self.nanos.abs() + MILLI - 1) / MILLI * MILLI), ..self }
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not a quantity; write it as 2, 500m, 1.5Gi or 1e3");
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(malformed());
        }
        let place = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (notation, tens, kibis) = match (place(&DECIMAL), place(&BINARY)) {
            (Some(at), _) => (Notation::Decimal, 3 * at as i64 - 9, 0),
            (_, Some(at)) => (Notation::Binary, 0, at),
            _ => {
                let exponent = suffix.strip_prefix(['e', 'E']).and_then(|it| it.parse::<i32>().ok());
                (Notation::Exponent, exponent.ok_or_else(malformed)?.into(), 0)
            }
        };
        let digits = whole.bytes().chain(fraction.bytes()).rev().map(|digit| u32::from(digit - b'0')).collect();
        let size = scaled((0..kibis).fold(digits, |it, _| times_1024(it)), tens + 9 - fraction.len() as i64);
        let (size, notation) = match notation {
            Notation::Binary if size < ONE => (size, Notation::Decimal),
            Notation::Binary => (size.min(LARGEST_BINARY), notation),
            _ => (size, notation),
        };
        Ok(Self { nanos: if text.starts_with('-') { -size } else { size }, notation })
    }
}

/// The digits have the least significant first.
fn times_1024(mut digits: Vec<u32>) -> Vec<u32> {
    digits.extend([0; 4]);
    let mut carry = 0;
    for digit in &mut digits {
        carry += *digit * 1024;
        (*digit, carry) = (carry % 10, carry / 10);
    }
    digits
}

/// The digits times a power of ten, rounded up.
fn scaled(digits: Vec<u32>, tens: i64) -> i128 {
    let (cut, kept) = digits.split_at(usize::try_from(-tens).unwrap_or(0).min(digits.len()));
    let zeros = std::iter::repeat_n(&0, tens.clamp(0, 40) as usize);
    let whole = kept.iter().rev().chain(zeros).fold(0, |sum, digit| LARGEST.min(sum * 10 + i128::from(*digit)));
    LARGEST.min(whole + i128::from(cut.iter().any(|digit| *digit != 0)))
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduced = |mut number: i128, base: i128, suffixes: usize| {
            let mut steps = 0;
            while number % base == 0 && steps + 1 < suffixes {
                (number, steps) = (number / base, steps + 1);
            }
            (number, steps)
        };
        if self.nanos == 0 {
            return f.write_str("0");
        }
        if self.notation == Notation::Binary && self.nanos.abs() >= 1024 * ONE && self.nanos % ONE == 0 {
            let (number, steps) = reduced(self.nanos / ONE, 1024, BINARY.len());
            return write!(f, "{number}{}", BINARY[steps]);
        }
        let (number, steps) = reduced(self.nanos, 1000, DECIMAL.len());
        match 3 * steps as i32 - 9 {
            tens if self.notation == Notation::Exponent && tens != 0 => write!(f, "{number}e{tens}"),
            _ => write!(f, "{number}{}", DECIMAL[steps]),
        }
    }
}

impl Add for Quantity {
    type Output = Self;

    /// The sum is spelt like the first of them that is not zero.
    fn add(self, other: Self) -> Self {
        let notation = if self.nanos == 0 { other.notation } else { self.notation };
        let largest = if notation == Notation::Binary { LARGEST_BINARY } else { LARGEST };
        let nanos = (self.nanos + other.nanos).clamp(-LARGEST, LARGEST);
        Self { nanos, notation: if nanos.abs() > largest { Notation::Decimal } else { notation } }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self { nanos: -other.nanos, ..other })
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl TryFrom<&Value> for Quantity {
    type Error = String;

    fn try_from(value: &Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), |text| text.trim().parse())
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::try_from(&Value::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn sums_are_exact_and_extremes_are_capped() {
        let sums =
            [("0.1", "0.2", "300m"), ("0", "1.5Gi", "1536Mi"), ("1Gi", "500M", "1573741824"), ("1n", "-1n", "0")];
        for (left, right, sum) in sums {
            assert_eq!((of(left) + of(right)).to_string(), sum);
        }
        let extremes = [("1e2000000000", "999999999999999999999"), ("1e-2000000000", "1e-9"), ("0e99", "0")];
        for (text, spelt) in extremes {
            assert_eq!(of(text).to_string(), spelt);
        }
        for text in ["", ".", "1.2.3", "1e1.5", "1K", "1 Gi", "Gi", "--1", "1e"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    const TEXT: &str = "[+-]?[0-9]{1,22}(\\.[0-9]{0,12})?([KMGTPE]i|[numkMGTPE]|e-?[0-9]{1,2})?";

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn what_is_printed_reads_back_as_the_same_value(left in TEXT, right in TEXT) {
            let sum = of(&left) + of(&right);
            prop_assert_eq!(of(&sum.to_string()), sum);
        }
    }
}
