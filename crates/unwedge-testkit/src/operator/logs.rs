//! What an operator has logged.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::TestOperator;

impl TestOperator {
    /// The lines that the latest run has written, to stderr or stdout.
    pub fn log_lines(&self) -> Vec<String> {
        self.process.as_ref().map(|process| process.lines()).unwrap_or_default()
    }

    /// Those [lines](Self::log_lines) that are JSON objects.
    pub fn logs(&self) -> Vec<Value> {
        self.log_lines().iter().filter_map(|line| serde_json::from_str(line).ok()).filter(Value::is_object).collect()
    }

    /// The file that holds those lines.
    pub fn log_file(&self) -> Result<&Path> {
        Ok(self.process()?.log_path())
    }
}

/// The endpoint and the address of a `listening` line, in either format.
pub(super) fn listening(line: &str) -> Option<(String, std::net::SocketAddr)> {
    if !line.contains("listening") {
        return None;
    }
    let json = serde_json::from_str::<Value>(line).ok();
    let field = |name: &str| match &json {
        Some(json) => json[name].as_str(),
        None => line.split(' ').find_map(|word| Some(word.strip_prefix(name)?.strip_prefix('=')?.trim_matches('"'))),
    };
    Some((field("endpoint")?.into(), field("address")?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listeners_are_found_in_both_formats() {
        let expected = Some(("probes".to_owned(), ([127, 0, 0, 1], 81).into()));
        assert_eq!(listening(r#"{"message":"listening","endpoint":"probes","address":"127.0.0.1:81"}"#), expected);
        assert_eq!(listening(r#"12:00 INFO listening endpoint="probes" address=127.0.0.1:81"#), expected);
        assert_eq!(listening("12:00 INFO dialling endpoint=probes address=127.0.0.1:81"), None);
    }
}
