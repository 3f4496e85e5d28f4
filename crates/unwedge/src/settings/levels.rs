//! The setting that every operator with settings has.

use tracing::level_filters::LevelFilter;

use super::{
    fault::{Fault, quoted},
    shape::unquoted,
};

pub(super) const KEY: &str = "log-level";
pub(super) const DOC: &str = "The least level to log. Empty leaves it to --log-level.";
pub(super) const WANTED: &str =
    "error, warn, info, debug or trace; for one module, add it as in info,my_crate::db=debug";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LogLevels {
    /// None leaves it to the command line.
    pub default: Option<LevelFilter>,
    pub modules: Vec<(String, LevelFilter)>,
}

impl LogLevels {
    /// Not `Targets::from_str`, which takes a misspelled level for the name of a module.
    pub(super) fn read(text: &str) -> Result<Self, Fault> {
        let bad = |why: String| Fault::bad_value(KEY, text, &why, WANTED);
        let level = |word: &str| {
            let named = match word.trim().to_lowercase().as_str() {
                "warning" => Some(LevelFilter::WARN),
                // The parser also takes digits and nothing, and `off` would hide every problem.
                name @ ("error" | "warn" | "info" | "debug" | "trace") => name.parse().ok(),
                _ => None,
            };
            named.ok_or_else(|| bad(format!("{} is not a level", quoted(word.trim()))))
        };
        let mut levels = Self::default();
        let parts = unquoted(text.trim_start_matches('\u{feff}').trim()).split([',', '\n']);
        for part in parts.filter(|part| !part.trim().is_empty()) {
            match part.split_once('=') {
                Some((module, _)) if module.trim().is_empty() => return Err(bad("no module is before an =".into())),
                // A crate's name has dashes where its module's has underscores.
                Some((module, word)) => levels.modules.push((module.trim().replace('-', "_"), level(word)?)),
                None if levels.default.replace(level(part)?).is_some() => {
                    return Err(bad("it has two levels for everything".into()));
                }
                None => {}
            }
        }
        Ok(levels)
    }
}
