//! What Kubernetes takes as a name, a key and a value.

fn is_word(text: &str, limit: usize, is_end: fn(char) -> bool, inner: &str) -> bool {
    text.len() <= limit
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || inner.contains(c))
}

fn is_lower(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

pub fn is_namespace_name(text: &str) -> bool {
    is_word(text, 63, is_lower, "-")
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_word(text, 63, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// The key of a label or an annotation.
pub fn is_qualified_name(text: &str) -> bool {
    let is_prefix = |prefix: &str| prefix.len() <= 253 && prefix.split('.').all(|it| is_word(it, 253, is_lower, "-"));
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_prefix) && !name.is_empty() && is_label_value(name)
}
