//! Wording that the page and the CLI share.

/// A number of things, such as `2 watches`.
pub fn counted(count: usize, noun: &str) -> String {
    match (count, noun) {
        // An operator has one set of them.
        (_, "settings") => "the settings".into(),
        (1, _) => format!("1 {noun}"),
        _ => format!("{count} {noun}{}", if noun.ends_with("ch") { "es" } else { "s" }),
    }
}
