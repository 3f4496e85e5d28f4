//! `unwedge new`: a small operator that works, in a folder of its own.

mod name;
mod origin;
mod source;

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use source::Source;

use crate::output::say;

/// The template's own name, under which the workspace builds and tests it as `examples/parcels`.
const PLACEHOLDER: &str = "parcels";

/// Three are stored under other names, which cargo and git would otherwise act on.
const FILES: [(&str, &str); 11] = [
    ("Cargo.toml", include_str!("../../template/Cargo.toml.in")),
    (".gitignore", include_str!("../../template/ignore")),
    (".dockerignore", include_str!("../../template/ignore")),
    ("Dockerfile", include_str!("../../template/Dockerfile")),
    ("README.md", include_str!("../../template/README.md")),
    ("rustfmt.toml", include_str!("../../template/rustfmt.toml")),
    ("samples/gifts.yaml", include_str!("../../template/samples/gifts.yaml")),
    ("src/api.rs", include_str!("../../template/src/api.rs")),
    ("src/main.rs", include_str!("../../template/src/main.rs")),
    ("src/reconciler.rs", include_str!("../../template/src/reconciler.rs")),
    ("tests/labels.rs", include_str!("../../template/tests/labels.rs")),
];

/// Make a small operator, with a CRD, samples, a test and a Dockerfile, in the folder NAME
#[derive(clap::Args)]
pub struct Args {
    /// The name of the folder, the package and the operator
    #[arg(value_parser = name::parse)]
    name: String,
    /// Depend on the unwedge crates in this git repository [default: where this program came from]
    #[arg(long, value_name = "URL", conflicts_with = "path")]
    git: Option<String>,
    /// Depend on those in this checkout, or in this folder of unpacked crates
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
}

pub fn run(Args { name, git, path }: Args) -> Result<ExitCode> {
    let source = match (git, path) {
        (Some(url), _) => Source::git(&url, None)?,
        (_, Some(folder)) => Source::in_folder(&folder)?,
        _ => origin::of_this_program().context("say where the unwedge crates are, with --git URL or --path DIR")?,
    };
    let is_free = match fs::read_dir(&name) {
        Err(error) if error.kind() == ErrorKind::NotFound => true,
        entries => entries.with_context(|| format!("cannot use {name} as a folder"))?.next().is_none(),
    };
    ensure!(is_free, "the folder {name} is not empty; choose another name, or run this elsewhere");

    let blanks = source.blanks();
    for (file, template) in FILES {
        let text =
            blanks.iter().fold(template.replace(PLACEHOLDER, &name), |text, (blank, to)| text.replace(blank, to));
        let path = Path::new(&name).join(file);
        create(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    say(format!("Made {name}, which takes unwedge from {source}. Next:"))?;
    for step in [&format!("cd {name}"), "cargo test", "unwedge dev"] {
        say(format!("  {step}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create_new(path)?.write_all(text.as_bytes())
}
