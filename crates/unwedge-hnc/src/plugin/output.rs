//! What is printed.

use std::io::Write;

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use jiff::Timestamp;
use serde::Serialize;

use crate::api::Condition;

#[derive(clap::Args)]
pub struct Output {
    /// Print data in place of text
    #[arg(long, short, ignore_case = true)]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

impl Output {
    pub fn is_data(&self) -> bool {
        self.output.is_some()
    }

    pub fn print<T: Serialize>(&self, data: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
        say(match self.output {
            Some(Format::Json) => serde_json::to_string_pretty(data)?,
            Some(Format::Yaml) => serde_saphyr::to_string(data)?,
            None => as_text(data),
        });
        Ok(())
    }
}

/// Prints lines. Other people's text cannot steer the terminal, and a reader that has left is no error.
pub fn say(text: impl AsRef<str>) {
    let text = text.as_ref().trim_end().replace(|c: char| c.is_control() && !"\n\t".contains(c), " ");
    writeln!(std::io::stdout(), "{text}").ok();
}

pub fn condition(Condition { type_, reason, message, .. }: &Condition) -> String {
    format!("{type_} ({reason}): {message}")
}

pub fn table(header: Vec<&str>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 3));
    });
    table.trim_fmt()
}

pub fn age(since: Timestamp) -> String {
    match Timestamp::now().duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
