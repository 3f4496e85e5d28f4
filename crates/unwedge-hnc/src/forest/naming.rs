//! What the ancestors of a subnamespace ask of its name.

use regex_lite::Regex;

use super::{Lineage, Node};

const PARENT: &str = "{parent}";

/// A `subnamespaceNamePattern`, for the children of `parent`.
pub fn name_pattern(text: &str, parent: &str) -> Result<Regex, String> {
    let text = text.replace(PARENT, parent);
    // Alone first, or `a)|(b` would get out of its group.
    let pattern = Regex::new(&text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
    pattern.map_err(|error| format!("it is not a regular expression: {error}"))
}

impl Lineage {
    /// The ancestors that have a pattern. Each holds, so one lower down can only narrow the choice.
    pub fn namers(&self) -> impl Iterator<Item = &Node> {
        self.sound()[1..].iter().filter(|ancestor| !ancestor.spec.subnamespace_name_pattern.is_empty())
    }

    /// A line for each pattern that the name of a subnamespace breaks. A malformed pattern allows no name.
    pub fn name_faults(&self) -> Vec<String> {
        let (name, Some(parent)) = (self.node().name(), self.node().namespace.subnamespace_of()) else {
            return Vec::new();
        };
        let fault = |ancestor: &Node| {
            let (text, owner) = (&ancestor.spec.subnamespace_name_pattern, ancestor.name());
            match name_pattern(text, parent) {
                Ok(pattern) if pattern.is_match(name) => None,
                Ok(_) => Some(format!("{name:?} must match `{}`, as {owner:?} requires", text.replace(PARENT, parent))),
                Err(why) => Some(format!("{name:?} cannot match the subnamespaceNamePattern of {owner:?}: {why}")),
            }
        };
        self.namers().filter_map(fault).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_for_the_whole_name() {
        let matches = |text, name| name_pattern(text, "org").map(|pattern| pattern.is_match(name));
        assert_eq!(matches("{parent}-[a-z]{2}", "org-ab"), Ok(true));
        assert_eq!(matches("{parent}-[a-z]{2}", "org-abc"), Ok(false));
        assert_eq!(["a", "b", "ax", "xb"].map(|name| matches("a|b", name) == Ok(true)), [true, true, false, false]);
        assert!(matches("a)|(b", "a").is_err() && matches("(", "a").is_err());
    }
}
