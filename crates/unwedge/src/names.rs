//! What Kubernetes takes as a name.

/// The rule for a namespace.
pub(crate) fn is_dns_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-')
}

/// The rule for most objects, and for an API group.
pub(crate) fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

pub(crate) fn is_service_name(text: &str) -> bool {
    is_dns_label(text) && text.starts_with(char::is_alphabetic)
}
