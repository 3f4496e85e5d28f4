//! `unwedge example-checksum`: stamps the `_example` of hand-written ConfigMaps.

mod outline;
mod stamp;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16LE};

use crate::output::{complain, say};

/// Write the checksum of each ConfigMap's `_example` into its annotations, changing nothing else in the file
#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and exit 1 if a checksum is missing or wrong
    #[arg(long)]
    check: bool,
    /// Files of YAML or JSON
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut is_fine = true;
    for file in &args.files {
        let handled = handle(file, args.check).with_context(|| file.display().to_string());
        is_fine &= handled.inspect_err(complain).unwrap_or(false);
    }
    Ok(ExitCode::from(u8::from(!is_fine)))
}

/// Returns whether the file's checksums are right now.
fn handle(file: &Path, only_check: bool) -> Result<bool> {
    ensure!(fs::metadata(file)?.is_file() || only_check, "it is not a file that can be changed in place");
    let bytes = fs::read(file)?;
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    let text = text.filter(|text| !text.contains('\0')).context("it is not UTF-8 text; save it as UTF-8")?;

    let examples = stamp::examples(&text)?;
    let is_right = examples.iter().all(|example| example.fault.is_none());
    if !only_check && !is_right {
        replace(file, &[&bytes[..mark], &encode(&stamp::stamped(&text, examples.iter())?, encoding)].concat())?;
    }
    let path = file.display();
    for stamp::Example { name, line, checksum, fault, .. } in &examples {
        let verdict = match fault {
            None => format!("{checksum} is right"),
            Some(_) if !only_check => format!("stamped {checksum}"),
            Some(fault) => format!("{fault}, and should be \"{checksum}\"; run this without --check"),
        };
        say(format!("{path}:{line}: ConfigMap {name}: {verdict}"))?;
    }
    if examples.is_empty() {
        say(format!("{path}: no ConfigMap has an _example under data"))?;
    }
    Ok(is_right || !only_check)
}

/// encoding_rs reads UTF-16, which PowerShell's `>` saves, but does not write it.
fn encode(text: &str, encoding: &'static Encoding) -> Vec<u8> {
    match encoding {
        _ if encoding == UTF_8 => text.into(),
        _ if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}

/// All at once, so that a full disk loses nothing. A link stays a link.
fn replace(file: &Path, bytes: &[u8]) -> Result<()> {
    let file = file.canonicalize()?;
    let permissions = fs::metadata(&file)?.permissions();
    ensure!(!permissions.readonly(), "it is read-only; make it writable, or use --check");
    let folder = file.parent().context("it is in no folder")?;
    let mut new = tempfile::NamedTempFile::new_in(folder).context("cannot write in its folder")?;
    new.write_all(bytes)?;
    new.as_file().set_permissions(permissions)?;
    new.persist(&file)?;
    Ok(())
}
