//! Where this program came from.

use std::{collections::BTreeMap, env, fs, path::Path};

use anyhow::{Result, ensure};
use serde::{Deserialize, de::IgnoredAny};

use super::source::Source;

/// What `cargo install` keeps beside its `bin` folder.
#[derive(Deserialize)]
struct Record {
    installs: BTreeMap<String, IgnoredAny>,
}

pub fn of_this_program() -> Result<Source> {
    let record = env::current_exe().and_then(|own| fs::read(own.canonicalize()?.with_file_name("../.crates2.json")));
    find(Path::new(env!("CARGO_MANIFEST_DIR")), &record.unwrap_or_default())
}

fn find(built_in: &Path, record: &[u8]) -> Result<Source> {
    let installs = serde_json::from_slice(record).map(|record: Record| record.installs).unwrap_or_default();
    let from_git = installs.keys().filter(|id| id.starts_with("unwedge-cli "));
    let mut from_git = from_git.filter_map(|id| id.split_once(" (git+")?.1.strip_suffix(')')?.rsplit_once('#'));
    // The record may be of a program that this one was copied over. Cargo names its checkout for the commit.
    let is_checked_out = |commit: &str| {
        built_in.iter().filter_map(|part| part.to_str()).any(|part| part.len() >= 7 && commit.starts_with(part))
    };
    if let Some((url, commit)) = from_git.find(|(_, commit)| is_checked_out(commit)) {
        return Source::git(url.split_once('?').map_or(url, |(url, _branch)| url), Some(commit));
    }
    let is_in_cache = |folder: &Path| folder.ends_with("git/checkouts") || folder.ends_with("registry/src");
    ensure!(!built_in.ancestors().any(is_in_cache), "this program was built in cargo's cache, which does not last");
    Source::in_folder(built_in)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_install_from_git_leads_to_its_commit_and_never_to_cargos_cache() {
        let built_in = Path::new("/home/me/.cargo/git/checkouts/unwedge-0a1b/12abcde/crates/unwedge-cli");
        let record = |commit| {
            let id = format!("unwedge-cli 0.1.0 (git+https://example.com/unwedge?branch=next#{commit})");
            serde_json::json!({"installs": {id: {"bins": ["unwedge"]}}}).to_string()
        };
        let source = find(built_in, record("12abcdef99").as_bytes()).unwrap();
        assert_eq!(source.blanks()[0].1, r#"{ git = "https://example.com/unwedge", rev = "12abcdef99" }"#);
        for other in [record("ffffffffff"), String::new()] {
            assert!(find(built_in, other.as_bytes()).is_err_and(|error| error.to_string().contains("cargo's cache")));
        }
    }
}
