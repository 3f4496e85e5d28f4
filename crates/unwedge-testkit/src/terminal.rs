//! Text that is safe to print.

/// Escapes the characters with which text from a cluster could move a terminal's cursor, or reorder a line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_controls_are_escaped() {
        assert_eq!(super::printable("é \"a\"\x1b[2J\n\u{9b}\u{202e}"), r#"é "a"\u{1b}[2J\n\u{9b}\u{202e}"#);
    }
}
