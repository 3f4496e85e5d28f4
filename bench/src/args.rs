use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use unwedge_bench_common::GROUP_SIZE;

use crate::setup::Setup;

const MAX_OBJECTS: usize = 1_000_000;

/// Measures unwedge beside kube-rs and controller-runtime, on a real control plane
#[derive(Parser)]
#[command(after_help = "Exits with 1 if --check or --soak finds a miss, and with 2 if it cannot measure.")]
pub struct Args {
    /// Exit with 1 if a target is missed
    #[arg(long)]
    pub(crate) check: bool,
    /// The seed from which the objects are made
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(crate) seed: u64,
    /// How many Pods, and how many custom resources: a multiple of 100
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = objects)]
    pub(crate) objects: usize,
    /// How often each figure is measured
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    pub(crate) repeats: u8,
    /// Only the rows whose names start with one of these, such as pods,custom-rss [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(crate) rows: Vec<String>,
    /// Only the set-ups whose names start with one of these, such as unwedge,go [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    contenders: Vec<String>,
    /// Take the figures of the set-ups that are left out from this table.json of an earlier run
    #[arg(long, value_name = "FILE")]
    pub(crate) baseline: Option<PathBuf>,
    /// Write the results to this folder, as Markdown, JSON and an SVG chart
    #[arg(long, value_name = "FOLDER")]
    pub(crate) out: Option<PathBuf>,
    /// In place of the table: the cache alone, at ten times the size and through an hour's worth of churn
    #[arg(long)]
    pub(crate) growth: bool,
    /// In place of the table: the recovery drills, or those whose names start with one of these
    #[arg(long, value_name = "NAMES", value_delimiter = ',', num_args = 0..=1)]
    pub(crate) drills: Option<Vec<String>>,
    /// In place of the table: unwedge on 1, 2 and 4 replicas, and how long a handover takes
    #[arg(long)]
    pub(crate) replicas: bool,
    /// In place of the table: the time of each command and endpoint, on up to --objects stuck objects
    #[arg(long)]
    pub(crate) commands: bool,
    /// In place of the table: hnc-manager, with one subnamespace for each 20 of --objects
    #[arg(long)]
    pub(crate) hnc: bool,
    /// Only this: two replicas under churn and random faults, for a time such as 30m. They must not grow
    #[arg(long, value_name = "DURATION", value_parser = soak, conflicts_with_all = ["growth", "replicas", "commands", "hnc", "drills", "all", "keep"])]
    pub(crate) soak: Option<Duration>,
    /// The table and all that can take its place
    #[arg(long)]
    pub(crate) all: bool,
    /// How long a drill's fault lasts
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    pub(crate) fault_seconds: u16,
    /// How long a drill waits for a contender to recover
    #[arg(long, value_name = "SECONDS", default_value_t = 150, value_parser = value_parser!(u16).range(1..))]
    pub(crate) patience_seconds: u16,
    /// Load the planes that the rows need, print the commands that run contenders on them, and wait for signals
    #[arg(long, conflicts_with_all = ["check", "growth", "replicas", "commands", "hnc", "drills", "all"])]
    pub(crate) keep: bool,
    /// Use the contenders' programs as they are, beside this one, and do not build them
    #[arg(long)]
    pub(crate) no_build: bool,
}

impl Args {
    pub(crate) fn setups(&self) -> Result<Vec<Setup>> {
        choose("--contenders", &self.contenders, Setup::ALL, Setup::to_string).map(|all| all.copied().collect())
    }
}

/// Those of `all` whose names start with one of `prefixes`, or all if there is none.
pub fn choose<'a, T>(
    flag: &str,
    prefixes: &[String],
    all: &'a [T],
    name: impl Fn(&T) -> String,
) -> Result<impl Iterator<Item = &'a T>> {
    let names: Vec<_> = all.iter().map(name).collect();
    for prefix in prefixes {
        let is_known = !prefix.is_empty() && names.iter().any(|name| name.starts_with(prefix));
        ensure!(is_known, "{flag} has {prefix:?}, which starts none of: {}", names.join(", "));
    }
    let is_chosen = |name: &str| prefixes.is_empty() || prefixes.iter().any(|prefix| name.starts_with(prefix));
    Ok(all.iter().zip(names).filter(move |(_, name)| is_chosen(name)).map(|(item, _)| item))
}

fn objects(text: &str) -> Result<usize, String> {
    let is_usable = |objects: &usize| (1..=MAX_OBJECTS).contains(objects) && objects.is_multiple_of(GROUP_SIZE);
    text.parse().ok().filter(is_usable).ok_or_else(|| format!("use a multiple of {GROUP_SIZE}, up to {MAX_OBJECTS}"))
}

fn soak(text: &str) -> Result<Duration, &'static str> {
    let duration = unwedge::internals::duration(text.trim()).ok();
    let is_usable = |duration: &Duration| (120..=24 * 3600).contains(&duration.as_secs());
    duration.filter(is_usable).ok_or("write a duration from 2m to 24h with its unit, such as 30m")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setups(contenders: &str) -> Result<Vec<Setup>> {
        Args::try_parse_from(["bench", "--contenders", contenders])?.setups()
    }

    #[test]
    fn a_name_picks_all_that_start_with_it() {
        let kube = [Setup::KubeDefault, Setup::KubeCpu, Setup::KubeMemory];
        assert_eq!(setups("kube,unwedge").unwrap(), [&[Setup::Unwedge][..], &kube].concat());
    }

    #[test]
    fn an_unknown_name_is_answered_with_the_known_ones() {
        let error = setups("kopf").unwrap_err().to_string();
        assert!(
            error.starts_with(r#"--contenders has "kopf", which starts none of: unwedge, kube-default"#),
            "{error}"
        );
    }

    #[test]
    fn objects_come_in_whole_groups() {
        assert_eq!(objects("300"), Ok(300));
        assert!(["0", "250", "-100", "many", "1000100"].iter().all(|text| objects(text).is_err()));
    }
}
