//! What an author meets before anything runs: the compiler's messages, and the samples in the docs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use cargo_metadata::{Message, diagnostic::DiagnosticLevel};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn the_compiler_says_how_to_mend_each_common_mistake() -> Result<()> {
    let mut cargo = unwedge_testkit::cargo().into_std();
    // With the workspace's features, all but the example is built already.
    cargo.args(["build", "--workspace", "--example=wrong", "--features=unwedge-tests/wrong", "--message-format=json"]);
    let output = cargo.current_dir(ROOT).output()?;
    let mut errors = Vec::new();
    for message in Message::parse_stream(&output.stdout[..]) {
        if let Message::CompilerMessage(said) = message?
            && said.message.level == DiagnosticLevel::Error
            && let Some(span) = said.message.spans.iter().find(|span| span.is_primary)
        {
            errors.push((span.line_start, said.message.rendered.unwrap_or_default()));
        }
    }
    assert!(!errors.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    for (line, number) in include_str!("../../examples/wrong.rs").lines().zip(1..) {
        let said: Vec<_> = errors.iter().filter(|(at, _)| *at == number).map(|(_, text)| text.as_str()).collect();
        if let Some((_, advice)) = line.split_once("; // ") {
            assert!(said.first().is_some_and(|first| first.contains(advice)), "line {number}:\n{}", said.join("\n"));
        }
    }
    Ok(())
}

/// Each paragraph of a sample must stand in a file that is compiled, but for its layout and its comments.
#[test]
fn every_rust_sample_in_the_docs_is_compiled() -> Result<()> {
    let mut compiled = String::new();
    for path in
        ["examples", "tests/examples/manual"].iter().flat_map(|folder| files(&Path::new(ROOT).join(folder), "rs"))
    {
        compiled += &bare(&fs::read_to_string(path)?);
    }
    let mut missing = Vec::new();
    for page in files(&Path::new(ROOT).join("docs"), "md").into_iter().chain([Path::new(ROOT).join("README.md")]) {
        let text = fs::read_to_string(&page)?;
        let samples = text.split("```rust").skip(1).filter_map(|rest| rest.split("```").next());
        let absent = samples.flat_map(|sample| sample.split("\n\n")).filter(|part| !compiled.contains(&bare(part)));
        missing.extend(absent.map(|part| format!("{}: {part}", page.display())));
    }
    assert!(missing.is_empty(), "put these into tests/examples/manual:\n{}", missing.join("\n"));
    Ok(())
}

fn bare(code: &str) -> String {
    let uncommented = code.lines().flat_map(|line| line.split("// ").next()).map(|line| line.trim_end_matches('/'));
    uncommented.flat_map(str::split_whitespace).collect()
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let below = paths.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    below.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}
