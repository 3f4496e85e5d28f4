use std::{net::SocketAddr, time::Duration};

use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

/// Which operator a contender is to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Reads one field of each Pod, decoded whole.
    Pods,
    /// Reads the same field through a struct that has little else.
    SlimPods,
    /// Counts the Pods of each owner, and decodes none.
    OwnedPods,
    /// Times lists of cached Pods, once it has synced.
    PodLists,
    /// Reads one field of each Secret.
    Secrets,
    /// Reads one field of each Widget.
    Widgets,
    /// Gives each Widget a ConfigMap, and then notes the revision in its status.
    Children,
    /// Gives every Widget a pass that waits, each time the ConfigMap `round` changes.
    Rounds,
    /// A mutating webhook that adds a label and a variable to each Pod.
    Defaulting,
    /// A validating webhook that looks at the images of each Pod.
    Validation,
}

impl std::fmt::Display for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

/// What a contender is told. It comes by the environment, since the command line belongs to the framework.
#[derive(Clone, Parser)]
pub struct Settings {
    #[arg(long, env = "BENCH_WORKLOAD")]
    pub workload: Workload,
    /// How many objects make the first sync.
    #[arg(long, env = "BENCH_OBJECTS")]
    pub objects: usize,
    /// How long each pass waits, as if for I/O.
    #[arg(long, env = "BENCH_PAUSE_MICROS")]
    pub pause_micros: u64,
    /// The only namespace to watch.
    #[arg(long, env = "BENCH_NAMESPACE")]
    pub namespace: Option<String>,
    #[arg(long, env = "BENCH_TUNED")]
    pub tuned: bool,
    #[arg(long, env = "BENCH_WEBHOOK_ADDRESS")]
    pub webhook_address: Option<SocketAddr>,
    /// The folder with the webhook's `tls.crt` and `tls.key`.
    #[arg(long, env = "BENCH_CERTIFICATE")]
    pub certificate: Option<String>,
}

impl Settings {
    pub fn new(workload: Workload, objects: usize) -> Self {
        Self {
            workload,
            objects,
            pause_micros: 0,
            namespace: None,
            tuned: false,
            webhook_address: None,
            certificate: None,
        }
    }

    /// Reads the settings, and ends this process once its standard input closes, so that it is never left behind.
    pub fn of_this_contender() -> Self {
        std::thread::spawn(|| {
            std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
            std::process::exit(0)
        });
        Self::parse_from(std::env::args_os().take(1))
    }

    pub fn to_env(&self) -> Vec<(&'static str, String)> {
        let mut env = vec![
            ("BENCH_WORKLOAD", self.workload.to_string()),
            ("BENCH_OBJECTS", self.objects.to_string()),
            ("BENCH_PAUSE_MICROS", self.pause_micros.to_string()),
            ("BENCH_TUNED", self.tuned.to_string()),
        ];
        env.extend(self.namespace.clone().map(|namespace| ("BENCH_NAMESPACE", namespace)));
        env.extend(self.webhook_address.map(|address| ("BENCH_WEBHOOK_ADDRESS", address.to_string())));
        env.extend(self.certificate.clone().map(|folder| ("BENCH_CERTIFICATE", folder)));
        env
    }

    pub fn pause(&self) -> Option<Duration> {
        (self.pause_micros > 0).then(|| Duration::from_micros(self.pause_micros))
    }
}
