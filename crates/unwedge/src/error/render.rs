//! Turns a chain of causes into one line, leaving out what may hold a secret.

use std::{error::Error as StdError, io, iter};

type Source<'a> = &'a (dyn StdError + 'static);

/// Deeper chains are cut, so that one that loops still ends.
const MAX_DEPTH: usize = 32;
const MAX_TEXT_BYTES: usize = 2048;

pub(crate) fn sources(error: Source<'_>) -> impl Iterator<Item = Source<'_>> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as Source<'_>),
        None => error.source(),
    })
    .take(MAX_DEPTH)
}

pub(crate) fn chain(error: Source<'_>) -> String {
    let mut line = String::new();
    for source in sources(error) {
        let (text, is_last) = describe(source);
        // Many errors print their source as well as return it.
        if !line.contains(&text) {
            if !line.is_empty() {
                line.push_str(": ");
            }
            line.push_str(&text);
        }
        if is_last {
            break;
        }
    }
    line
}

/// One link's text, and whether the links below it must be left out.
fn describe(error: Source<'_>) -> (String, bool) {
    use kube::{client::AuthError, config::KubeconfigError};

    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => return (status.message.clone(), true),
        Some(kube::Error::Service(_) | kube::Error::Auth(_) | kube::Error::InferKubeconfig(_)) => {
            return (String::new(), false);
        }
        _ => {}
    }
    // These quote the kubeconfig or a credential plugin's output, tokens and all.
    if let Some(KubeconfigError::Parse(yaml)) = error.downcast_ref() {
        let place = yaml.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        return (format!("it is not a kubeconfig in valid YAML{}", place.unwrap_or_default()), true);
    }
    match error.downcast_ref() {
        Some(AuthError::AuthExecRun { out, .. }) => {
            let stderr = String::from_utf8_lossy(&out.stderr);
            (format!("the credential plugin failed ({}): {}", out.status, stderr.trim()), true)
        }
        Some(AuthError::AuthExecParse(_)) => ("the credential plugin printed no ExecCredential".into(), true),
        _ => (without_values(&error.to_string()), false),
    }
}

/// Removes the value that a serde error quotes, since it may come from a Secret, and keeps what was expected.
pub(crate) fn without_values(message: &str) -> String {
    let found = ["invalid type: ", "invalid value: ", "unknown variant `"]
        .iter()
        .filter_map(|marker| Some((message.find(marker)?, marker.trim_end_matches([':', ' ', '`']))))
        .min();
    match (found, message.rfind(", expected ")) {
        (Some((start, what)), Some(end)) if start < end => format!("{}{what}{}", &message[..start], &message[end..]),
        _ => message.to_owned(),
    }
}

/// Cuts a message to a length that logs, conditions and events can all carry.
pub(crate) fn clipped(mut text: String) -> String {
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text.push_str(" [cut]");
        text.shrink_to_fit();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Deserialize)]
    enum Mode {
        Fast,
    }

    #[test]
    fn decode_errors_never_quote_the_value() {
        let cases = [
            (serde_json::from_str::<u8>(r#""hunter2, expected x""#).unwrap_err(), "invalid type, expected u8"),
            (serde_json::from_str::<u8>("31337").unwrap_err(), "invalid value, expected u8"),
            (serde_json::from_str::<Mode>(r#""hunter2""#).unwrap_err(), "unknown variant, expected `Fast`"),
        ];
        for (error, expected) in cases {
            let line = chain(&kube::Error::SerdeError(error));
            assert!(line.starts_with(&format!("Error deserializing response: {expected} at line 1")), "{line}");
            assert!(!line.contains("hunter2") && !line.contains("31337"), "{line}");
        }
    }

    #[test]
    fn each_cause_is_printed_once() {
        #[derive(Debug, thiserror::Error)]
        #[error("cannot dial")]
        struct Quiet(#[source] io::Error);
        #[derive(Debug, thiserror::Error)]
        #[error("cannot sync: {0}")]
        struct Repeating(#[source] Quiet);

        assert_eq!(chain(&Repeating(Quiet(io::Error::other("refused")))), "cannot sync: cannot dial: refused");
    }
}
