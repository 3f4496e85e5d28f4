//! Results as they are printed and written.

use std::{fmt, fs, io::Write};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::Value;

use crate::{Args, machine::Facts};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Pass,
    /// Behind, by less than the repeats differ. It counts as met.
    Tie,
    Miss,
    /// There is a target, but a figure that it needs was left out.
    Unjudged,
    NoTarget,
}

impl Verdict {
    pub fn of(is_met: bool) -> Self {
        if is_met { Self::Pass } else { Self::Miss }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pass => "pass",
            Self::Tie => "tie",
            Self::Miss => "MISS",
            Self::Unjudged => "not judged",
            Self::NoTarget => "",
        })
    }
}

/// What one mode found.
pub struct Findings {
    /// The stem of its files.
    pub name: &'static str,
    /// Paragraphs and tables, in Markdown.
    pub blocks: Vec<String>,
    pub facts: Facts,
    pub json: Value,
    pub chart: Option<String>,
    pub verdicts: Vec<Verdict>,
}

impl Findings {
    /// Prints them, and writes their files. True if a target was missed.
    pub fn publish(mut self, args: &Args) -> Result<bool> {
        let facts = self.facts.iter().map(|(name, fact)| vec![name.clone(), fact.clone()]);
        self.blocks.push(markdown_table(["Measured with", ""], facts));
        self.json["facts"] = serde_json::to_value(&self.facts)?;
        let markdown = self.blocks.join("\n\n");
        let files =
            [("md", Some(&markdown)), ("json", Some(&format!("{:#}", self.json))), ("svg", self.chart.as_ref())];
        // A closed pipe must not cost the files, nor a full disk the table.
        writeln!(std::io::stdout(), "\n{markdown}\n").ok();
        for (extension, content) in files {
            let Some((folder, content)) = args.out.as_ref().zip(content) else { continue };
            let path = folder.join(self.name).with_extension(extension);
            fs::write(&path, format!("{content}\n")).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(self.verdicts.contains(&Verdict::Miss))
    }
}

/// Fails before the measuring does, if the results could not be written.
pub fn prepare_folder(args: &Args) -> Result<()> {
    let Some(folder) = &args.out else { return Ok(()) };
    let usable = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder).map(drop));
    usable.with_context(|| format!("cannot write to {}; give --out another folder", folder.display()))
}

pub fn markdown_table(
    header: impl IntoIterator<Item = impl ToString>,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let header: Vec<_> = header.into_iter().map(|title| title.to_string()).collect();
    Table::new().load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows).to_string()
}
