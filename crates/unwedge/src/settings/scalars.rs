//! Single values, as people type them. An error says what is wrong with the text.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde_json::{Number, Value};

use super::fault::folded;

/// Up to here, a float holds each whole number exactly.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

pub(super) fn boolean(word: &str) -> Result<bool, String> {
    match word.to_lowercase().as_str() {
        "true" | "yes" | "on" | "t" | "y" | "1" => Ok(true),
        "false" | "no" | "off" | "f" | "n" | "0" => Ok(false),
        _ => Err("it is neither true nor false".into()),
    }
}

pub(super) fn integer(word: &str) -> Result<i128, String> {
    word.replace('_', "").parse().or_else(|_| {
        // Templates write 1000000 as 1e+06, and 5 as 5.0. But much of the world means a thousand by 1.000.
        if word.ends_with(".000") {
            return Err("its point could be a decimal one or separate thousands".into());
        }
        match float(word)? {
            number if number.fract() != 0.0 => Err("it is not a whole number".into()),
            number if number.abs() > EXACT_FLOATS => Err("it has too many digits".into()),
            number => Ok(number as i128),
        }
    })
}

pub(super) fn float(word: &str) -> Result<f64, String> {
    let number = word.replace('_', "").parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| match word.replace(',', "").parse::<f64>() {
        Ok(_) if word.contains(',') => "its comma could be a decimal one or separate thousands".into(),
        _ => "it is not a number".into(),
    })
}

/// Reads `90s`, `1h30m` or `2d`.
pub fn duration(word: &str) -> Result<Duration, String> {
    match float(word) {
        Ok(0.0) => return Ok(Duration::ZERO),
        Ok(_) => return Err("it has no unit".into()),
        Err(_) => {}
    }
    // jiff takes a comma for a decimal one, so that 1,500ms would be a thousandth of what an American means.
    let is_in_number = |(at, _)| word[at + 1..].starts_with(|c: char| c.is_ascii_digit());
    if word.match_indices(',').any(is_in_number) {
        return Err("its comma could be a decimal one or separate thousands".into());
    }
    let span: Span = word.to_lowercase().parse().map_err(|_| "it is not a duration")?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours());
    signed.map_err(|_| "months and years vary in length")?.try_into().map_err(|_| "it is negative".into())
}

pub(super) fn choice(word: &str, choices: &[String]) -> Result<Value, String> {
    let alike: Vec<_> = choices.iter().filter(|choice| folded(choice) == folded(word)).collect();
    match alike[..] {
        _ if choices.iter().any(|choice| choice == word) => Ok(word.into()),
        [choice] => Ok(choice.as_str().into()),
        [] => Err("it is none of the choices".into()),
        _ => Err("it could be more than one of the choices".into()),
    }
}

/// The limits of a number, or of a length.
#[derive(Clone, Debug, Default)]
pub(super) struct Range {
    pub min: Option<Number>,
    pub max: Option<Number>,
}

impl Range {
    pub fn of(schema: &Value, min: &str, max: &str) -> Self {
        Self { min: schema[min].as_number().cloned(), max: schema[max].as_number().cloned() }
    }

    /// `what` is the subject of the complaint, such as "it" or "its length".
    pub fn check(&self, what: &str, number: f64) -> Result<(), String> {
        match (&self.min, &self.max) {
            (Some(min), _) if min.as_f64() > Some(number) => Err(format!("{what} is below {min}")),
            (_, Some(max)) if max.as_f64() < Some(number) => Err(format!("{what} is above {max}")),
            _ => Ok(()),
        }
    }

    /// To follow a noun.
    pub fn describe(&self, unit: &str) -> String {
        match (&self.min, &self.max) {
            (Some(min), Some(max)) => format!(" ({min} to {max}{unit})"),
            (Some(min), None) => format!(" ({min} or more{unit})"),
            (None, Some(max)) => format!(" (up to {max}{unit})"),
            (None, None) => String::new(),
        }
    }
}
