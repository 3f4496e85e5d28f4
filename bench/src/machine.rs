//! What a run was made on, and with.

use std::{collections::BTreeMap, fs};

use tokio::process::Command;
use unwedge_testkit::ControlPlane;

use crate::{Args, programs};

const GO_MOD: &str = include_str!("../contenders/controller-runtime/go.mod");

pub type Facts = BTreeMap<String, String>;

/// A fact that cannot be found is left out.
pub async fn facts(args: &Args, plane: &ControlPlane) -> Facts {
    let cores = std::thread::available_parallelism().ok();
    let processor =
        proc_field("cpuinfo", "model name").zip(cores).map(|(model, cores)| format!("{model}, {cores} cores"));
    let kibibytes = proc_field("meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    let kube = output(programs::cargo().args(["pkgid", "--offline", "kube"])).await;
    let controller_runtime = GO_MOD.lines().find_map(|line| line.split_once("sigs.k8s.io/controller-runtime v"));
    let describe = ["-C", env!("CARGO_MANIFEST_DIR"), "describe", "--always", "--dirty"];
    let commit = output(Command::new("git").args(describe)).await.map(|id| format!(" at {id}")).unwrap_or_default();
    let profile = if cfg!(debug_assertions) { "debug" } else { "release" };
    let facts = [
        ("processor", processor),
        ("memory", kibibytes.map(|kibibytes| format!("{:.0} GiB", kibibytes as f64 / f64::from(1 << 20)))),
        ("linux", fs::read_to_string("/proc/sys/kernel/osrelease").ok().map(|text| text.trim().into())),
        ("kube-apiserver", plane.client().apiserver_version().await.ok().map(|info| info.git_version)),
        ("unwedge", Some(format!("{}{commit}, {profile} build", env!("CARGO_PKG_VERSION")))),
        ("kube-rs", kube.and_then(|id| Some(id.rsplit_once('@')?.1.into()))),
        ("controller-runtime", controller_runtime.map(|(_, version)| version.into())),
        ("rust", output(Command::new("rustc").arg("--version")).await),
        ("go", output(Command::new("go").args(["env", "GOVERSION"])).await),
        ("date", Some(jiff::Timestamp::now().strftime("%F").to_string())),
        ("seed", Some(args.seed.to_string())),
    ];
    facts.into_iter().filter_map(|(name, fact)| Some((name.into(), fact?))).collect()
}

fn proc_field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{file}")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().into()))
}

async fn output(command: &mut Command) -> Option<String> {
    let output = command.output().await.ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}
