//! Finds where JSON values end, without looking inside. No I/O.
//!
//! Most of each object is only copied or dropped at ingest, and serde_json checks every byte that it skips. This does
//! not check: what is wrong inside a value is found when that is decoded.

use std::borrow::Cow;

use wide::u8x16;

const BLOCK: usize = 64;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Stop {
    #[error("the JSON ends too early")]
    NeedMore,
    #[error("{0}")]
    Bad(&'static str),
}

pub(crate) type Result<T> = std::result::Result<T, Stop>;

/// What is left to read.
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    /// The next byte that is not white space.
    pub fn peek(&mut self) -> Result<u8> {
        self.0 = self.0.trim_ascii_start();
        self.0.first().copied().ok_or(Stop::NeedMore)
    }

    /// Steps over `byte`, if that is next.
    pub fn eat(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()? == byte;
        self.0 = &self.0[usize::from(is_next)..];
        Ok(is_next)
    }

    /// The text of the next value.
    pub fn value(&mut self) -> Result<&'a [u8]> {
        let length = match self.peek()? {
            b'"' => string_length(self.0),
            b'{' => container_length(self.0, b'{', b'}'),
            b'[' => container_length(self.0, b'[', b']'),
            b',' | b':' | b']' | b'}' => return Err(Stop::Bad("expected a JSON value")),
            _ => self.0.iter().position(|byte| matches!(byte, b',' | b']' | b'}') || byte.is_ascii_whitespace()),
        };
        let (value, rest) = self.0.split_at(length.ok_or(Stop::NeedMore)?);
        self.0 = rest;
        Ok(value)
    }

    /// A member's name, in its quotes, and steps over the colon.
    pub fn name(&mut self) -> Result<&'a [u8]> {
        let name = self.value()?;
        if name[0] == b'"' && self.eat(b':')? { Ok(name) } else { Err(Stop::Bad("expected a member of a JSON object")) }
    }

    /// Calls `each` with each name of an object, and the cursor at its value. Null has no members.
    pub fn members(&mut self, mut each: impl FnMut(&'a [u8], &mut Self) -> Result<()>) -> Result<()> {
        if !self.eat(b'{')? {
            return if self.value()? == b"null" { Ok(()) } else { Err(Stop::Bad("expected a JSON object")) };
        }
        while !self.eat(b'}')? {
            each(self.name()?, self)?;
            self.eat(b',')?;
        }
        Ok(())
    }
}

/// What a JSON string says. Anything else says nothing.
pub(crate) fn text(value: &[u8]) -> Cow<'_, str> {
    match value {
        [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => std::str::from_utf8(plain).unwrap_or_default().into(),
        b"null" => Cow::default(),
        _ => serde_json::from_slice::<String>(value).unwrap_or_default().into(),
    }
}

fn string_length(json: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', json.get(at..)?)? + 1;
        if json[at - 1] == b'"' {
            return Some(at);
        }
        at += 1;
    }
}

/// Counts one kind of bracket outside strings, 64 bytes at a time, with one bit for each byte.
fn container_length(json: &[u8], open: u8, close: u8) -> Option<usize> {
    let (blocks, tail) = json.as_chunks::<BLOCK>();
    let (mut depth, mut starts_in_string, mut starts_escaped, mut padded) = (0usize, 0u64, false, [0; BLOCK]);
    for number in 0..=blocks.len() {
        let block = match blocks.get(number) {
            Some(block) => block,
            None => {
                padded[..tail.len()].copy_from_slice(tail);
                &padded
            }
        };
        let mut escaped = u64::from(std::mem::take(&mut starts_escaped));
        let mut backslashes = places(block, b'\\') & !escaped;
        while backslashes != 0 {
            let first = backslashes & backslashes.wrapping_neg();
            escaped |= first << 1;
            starts_escaped = first << 1 == 0;
            backslashes &= !(first | first << 1);
        }
        // Each bit becomes the parity of the quotes up to it.
        let quotes = places(block, b'"') & !escaped;
        let in_string =
            [1, 2, 4, 8, 16, 32].into_iter().fold(quotes, |bits, by| bits ^ (bits << by)) ^ starts_in_string;
        starts_in_string = 0u64.wrapping_sub(in_string >> 63);

        let opens = places(block, open);
        let mut brackets = (opens | places(block, close)) & !in_string;
        while brackets != 0 {
            let at = brackets.trailing_zeros();
            depth = depth + 2 * (opens >> at & 1) as usize - 1;
            if depth == 0 {
                return Some(number * BLOCK + at as usize + 1);
            }
            brackets &= brackets - 1;
        }
    }
    None
}

#[inline(always)]
fn places(block: &[u8; BLOCK], byte: u8) -> u64 {
    let lanes = block.as_chunks::<16>().0.iter().rev();
    lanes
        .fold(0, |bits, lane| bits << 16 | u64::from(u8x16::from_array(*lane).simd_eq(u8x16::splat(byte)).to_bitmask()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn any_json() -> impl Strategy<Value = Value> {
        let text = || r#"[a\]\[}{",:\\é\n]{0,70}"#;
        let leaf = prop_oneof![text().prop_map(Value::from), any::<f64>().prop_map(Value::from), Just(Value::Null)];
        leaf.prop_recursive(4, 40, 5, move |inner| {
            let members = prop::collection::vec((text(), inner.clone()), 0..5);
            prop_oneof![prop::collection::vec(inner, 0..5).prop_map(Value::from), members.prop_map(Value::from_iter)]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded() })]

        #[test]
        fn a_value_ends_where_serde_json_ended_it(value in any_json(), pretty: bool, cut: prop::sample::Index) {
            let json = if pretty { format!("{value:#}") } else { value.to_string() };
            let followed = format!(" {json},\"]}}");
            prop_assert_eq!(Cursor(followed.as_bytes()).value(), Ok(json.as_bytes()));
            prop_assert_eq!(Cursor(&json.as_bytes()[..cut.index(json.len())]).value(), Err(Stop::NeedMore));
            prop_assert_eq!(text(json.as_bytes()), value.as_str().unwrap_or_default());
        }

        #[test]
        fn no_bytes_make_it_panic_or_spin(junk in r#"[a\]\[}{",:\\ ]{0,200}"#) {
            let mut cursor = Cursor(junk.as_bytes());
            let read = cursor.members(|_, cursor| cursor.value().map(|value| drop(text(value))));
            prop_assert!(read.is_err() || cursor.0.len() < junk.len());
        }
    }
}
