//! What can be wrong with a settings ConfigMap.

const SHOWN_BYTES: usize = 60;

/// One thing that is wrong. Its message names the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    /// `_example` or `data` if no one setting is to blame.
    pub key: String,
    pub message: String,
    pub fix: String,
}

/// Worst first. Only a bad value keeps an edit from taking effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FaultKind {
    BadValue,
    UnknownKey,
    ExampleEdit,
}

impl FaultKind {
    pub fn reason(self) -> &'static str {
        match self {
            Self::BadValue => "BadSetting",
            Self::UnknownKey => "UnknownSetting",
            Self::ExampleEdit => "ExampleEdited",
        }
    }
}

impl Fault {
    pub(super) fn bad_value(key: &str, text: &str, why: &str, wanted: &str) -> Self {
        Self {
            kind: FaultKind::BadValue,
            key: key.into(),
            message: format!("`{key}` is {}: {why}", quoted(text)),
            fix: format!("set `{key}` to {wanted}, or remove it to get the default"),
        }
    }

    pub(super) fn unknown_key<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let nearest = nearest(key, known).unwrap_or_default();
        Self {
            kind: FaultKind::UnknownKey,
            key: key.into(),
            message: format!("`{key}` is not a setting, and has no effect; the nearest is `{nearest}`"),
            fix: format!("rename `{key}` to `{nearest}` if you meant that, or else remove it"),
        }
    }
}

/// Someone's text, on one short line.
pub(super) fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(SHOWN_BYTES)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// A name without what people remember least: its letter case and its separators.
pub(super) fn folded(name: &str) -> String {
    name.to_lowercase().replace(['-', '_', ' '], "")
}

fn nearest<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let key = folded(key);
    // Jaro-Winkler is good at slips of the hand, and shared pairs of letters at words that were left out or swapped.
    let likeness = |other: &str| strsim::jaro_winkler(&key, other) + strsim::sorensen_dice(&key, other);
    known.map(|name| (likeness(&folded(name)), name)).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
