//! Runs this program for each combination of a chart's switches. Set-up functions run only once in a process.

use std::{env, num::NonZero, process::Stdio};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::error::{Error, Result};

/// Stands for the release's namespace. It and the placeholders of lists are valid names, and none holds another.
pub(super) const NAMESPACE: &str = "unwedge-release-namespace";
const VARIANT_VARIABLE: &str = "UNWEDGE_CHART_VARIANT";

pub(in crate::operator) fn is_for_a_variant() -> bool {
    env::var_os(VARIANT_VARIABLE).is_some()
}

/// A value that decides on a flag. A list is on unless it is empty.
pub(super) struct Switch {
    pub key: String,
    flag: String,
    pub default: Value,
    pub help: String,
    /// Its flag takes the whole list, with commas.
    pub is_joined: bool,
}

impl Switch {
    pub fn boolean(key: &str, flag: &str, help: &str) -> Self {
        Self { key: key.into(), flag: flag.into(), default: json!(false), help: help.into(), is_joined: false }
    }

    pub fn list(key: &str, flag: &str, default: &[&str], help: &str) -> Self {
        Self { default: json!(default), ..Self::boolean(key, flag, help) }
    }

    /// What stands for a list's item.
    pub fn placeholder(&self) -> Option<String> {
        self.default.is_array().then(|| format!("unwedge-item-{:08x}", crc32fast::hash(self.key.as_bytes())))
    }

    fn argument(&self) -> String {
        self.placeholder().map_or_else(|| self.flag.clone(), |item| format!("{}={item}", self.flag))
    }

    /// Each comes after those that it needs.
    fn of_every_operator() -> [Self; 5] {
        let watched = "Watch only these namespaces, and need rights only there. Empty for all";
        let namespaced = "Grant rights by Roles alone. It needs watchNamespaces, and leaves /metrics open";
        [
            Self { is_joined: true, ..Self::list("watchNamespaces", "--watch-namespaces", &[], watched) },
            Self::boolean("namespacedRbac", "--namespaced-rbac", namespaced),
            Self::boolean("certManager.enabled", "--cert-manager", "Have cert-manager issue the webhooks' certificate"),
            Self::boolean("serviceMonitor.enabled", "--service-monitor", "Have the Prometheus Operator scrape it"),
            Self::boolean("alerts.enabled", "--alerts", "Add the alert rules, as a PrometheusRule"),
        ]
    }
}

/// The objects, or why the program refuses those flags.
pub(super) type Variant = Result<Vec<Value>, String>;

pub(super) struct Variants {
    pub switches: Vec<Switch>,
    /// Bit N of an index says whether switch N is on.
    pub all: Vec<Variant>,
}

impl Variants {
    pub async fn gather(flags: &[String], own: Vec<Switch>) -> Result<Self> {
        let mut last = run(flags, []).await?.map_err(Error::internal)?;
        if !json!(last).to_string().contains(NAMESPACE) {
            let error =
                Error::internal("to write a chart it runs itself with another --namespace, which had no effect");
            return Err(error.fix("hand the rest of the command line to main_with_args"));
        }
        // Those that this operator refuses, or that its command line has settled, are not offered.
        let mut switches = Vec::new();
        let given: Vec<_> =
            env::args_os().map(|arg| arg.to_string_lossy().into_owned()).chain(flags.to_vec()).collect();
        let is_given = |switch: &Switch| given.iter().any(|arg| arg.split('=').next() == Some(&switch.flag));
        for switch in Switch::of_every_operator().into_iter().filter(|switch| !is_given(switch)) {
            if let Some(objects) = run(flags, switches.iter().chain([&switch])).await?.ok().filter(|it| *it != last) {
                last = objects;
                switches.push(switch);
            }
        }
        switches.extend(own);
        let on = |variant: usize| switches.iter().enumerate().filter(move |(bit, _)| variant >> bit & 1 == 1);
        let runs = stream::iter(0..1 << switches.len()).map(|variant| run(flags, on(variant).map(|(_, it)| it)));
        let all = runs.buffered(std::thread::available_parallelism().map_or(1, NonZero::get)).try_collect().await?;
        Ok(Self { switches, all })
    }
}

async fn run<'a>(flags: &[String], on: impl IntoIterator<Item = &'a Switch>) -> Result<Variant> {
    let mut command = tokio::process::Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).args(flags).arg(format!("--namespace={NAMESPACE}"));
    command.args(on.into_iter().map(Switch::argument)).env(VARIANT_VARIABLE, "1").stdin(Stdio::null());
    let output = command.kill_on_drop(true).output().await;
    let output = output.map_err(|error| Error::internal(error).within("cannot run itself, to write a chart"))?;
    let complaint = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    match output.status.code() {
        Some(0) => serde_json::from_slice(&output.stdout).map(Ok).map_err(|error| {
            Error::internal(error).within("cannot read its own manifests").fix("print nothing else to standard output")
        }),
        Some(1 | 2) => Ok(Err(complaint)),
        _ => Err(Error::internal(format!("its run for a chart ended with {}: {complaint}", output.status))),
    }
}
