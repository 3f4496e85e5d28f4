//! The command line that every operator has.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use crate::{client::Credentials, controller::Install, leader::Part, names::is_dns_label, settings};

/// Leaves room for a purpose after it, within the 63 characters of a label.
const MAX_NAME_BYTES: usize = 48;
/// Each costs a write every 2 s.
const MAX_BUCKETS: i64 = 256;
pub(super) const PLAIN_PORT: u16 = 8080;
const SPARE_PORT: u16 = 8082;
const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, args_override_self = true, about = "A Kubernetes operator")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run the operator (the default)
    Run(RunArgs),
    /// Print all that is needed to install it, as YAML; needs no cluster
    Manifests(ManifestArgs),
    /// Say whether its types are served and its rights granted; exit 1 if not
    Check(CheckArgs),
}

impl Command {
    pub fn parse(program: &str, args: Vec<std::ffi::OsString>) -> Result<Self, clap::Error> {
        let command = Cli::command().bin_name(program.to_owned()).no_binary_name(true);
        let cli = Cli::from_arg_matches(&command.try_get_matches_from(args)?)?;
        Ok(cli.command.unwrap_or(Self::Run(cli.run)))
    }
}

#[derive(Args)]
pub(super) struct Names {
    /// The name of this install, from which all that it creates is named [default: the operator's]
    #[arg(long, value_parser = install_name)]
    name: Option<String>,
    /// Where the operator itself lives [default: the pod's namespace, else its name]
    #[arg(long, short, value_parser = namespace)]
    namespace: Option<String>,
    /// Watch only these namespaces, separated by commas, and need rights only there [default: all]
    #[arg(long, value_name = "NAMESPACES", value_parser = namespaces)]
    watch_namespaces: Option<::std::vec::Vec<String>>,
    /// Split the objects into this many buckets, which the replicas share out. With 1, a leader has them all
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=MAX_BUCKETS))]
    buckets: u16,
    #[command(flatten)]
    pub files: super::webhooks::CertificateFiles,
}

impl Names {
    pub fn install(&self, operator: &str, is_in_cluster: bool) -> Install {
        let name = self.name.clone().unwrap_or_else(|| operator.into());
        let pods = || std::fs::read_to_string(POD_NAMESPACE_FILE).ok().map(|text| text.trim().to_owned());
        let namespace =
            self.namespace.clone().or_else(|| is_in_cluster.then(pods).flatten()).unwrap_or_else(|| name.clone());
        let watch_namespaces = self.watch_namespaces.clone().unwrap_or_default();
        Install { name, namespace, watch_namespaces, buckets: self.buckets }
    }
}

#[derive(Args)]
pub(super) struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, else the pod's ServiceAccount, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long)]
    context: Option<String>,
}

impl Connection {
    pub fn credentials(&self) -> Credentials {
        Credentials::new(self.kubeconfig.clone(), self.context.clone())
    }
}

#[derive(Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    pub connection: Connection,
    #[command(flatten)]
    pub names: Names,
    /// How to write the log, which goes to standard error
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    pub log_format: LogFormat,
    /// The least level to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// Where to serve /livez, /healthz and /readyz; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8081", value_parser = address)]
    pub health_probe_bind_address: Address,
    /// Where to serve /metrics and /statusz; 0 for nowhere [default: :8443 in a cluster, else 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub metrics_bind_address: Option<Address>,
    /// Serve that address over TLS, to callers whom RBAC allows. Off loopback, false opens /metrics but never /statusz
    /// [default: true, unless it is a loopback address]
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", ignore_case = true,
        value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub metrics_secure: Option<bool>,
    /// A loopback address that serves both plainly, for kubectl port-forward, when the metrics address does not
    /// [default: 127.0.0.1:8080, or 8082 if the metrics have that port]
    #[arg(long, value_name = "ADDRESS", value_parser = loopback_address)]
    pub local_bind_address: Option<Address>,
    /// Fail /livez once a watch, task or check has been broken for this long, such as 15m [default: never]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub restart_after: Option<Duration>,
    /// Exit if the first sync of a required watch is refused, where the default is to report it and wait
    #[arg(long)]
    pub fail_fast: bool,
    /// Work only on the objects whose Lease this replica holds. With false, run no other replica
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true",
        ignore_case = true, value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    leader_elect: bool,
    /// Compete for Leases. With false, this replica only serves webhooks and observes
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true",
        ignore_case = true, value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    lease_candidate: bool,
    /// How long the others wait for a holder that has stopped renewing. It writes for two thirds of that
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = lease_duration)]
    pub lease_duration: Duration,
    /// How long passes under way may go on after SIGTERM, or when their bucket is handed over
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = duration)]
    pub shutdown_grace: Duration,
    #[command(flatten)]
    pub webhooks: super::webhooks::WebhookArgs,
}

impl RunArgs {
    pub fn part(&self) -> Part {
        match (self.lease_candidate, self.leader_elect) {
            (false, _) => Part::Bystander,
            (true, true) => Part::Candidate,
            (true, false) => Part::Sole,
        }
    }
}

#[derive(Args)]
pub(super) struct ManifestArgs {
    #[command(flatten)]
    pub names: Names,
    /// The container image, whose entry point is this program [default: the operator's name, tagged latest]
    #[arg(long)]
    pub image: Option<String>,
    /// How many pods to run
    #[arg(long, default_value_t = 1)]
    pub replicas: u16,
    /// Write a Helm chart into this folder, in place of printing
    #[arg(long, value_name = "FOLDER")]
    pub chart: Option<PathBuf>,
    /// Grant rights by Roles alone, and leave out the Namespace. /metrics is then open, since callers cannot be reviewed
    #[arg(long)]
    pub namespaced_rbac: bool,
    /// Leave out the CustomResourceDefinitions, for when another install has them
    #[arg(long)]
    pub no_crds: bool,
    /// Have cert-manager issue the webhooks' certificate
    #[arg(long, conflicts_with_all = ["webhook_cert_name", "webhook_cert_key"])]
    pub cert_manager: bool,
    /// Add a ServiceMonitor for the Prometheus Operator, with a Service and a token to scrape by
    #[arg(long)]
    pub service_monitor: bool,
    /// Add the alert rules, as a PrometheusRule
    #[arg(long)]
    pub alerts: bool,
    /// A label by which Prometheus selects those two, such as release=prometheus. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    pub monitoring_label: Vec<(String, String)>,
}

#[derive(Args)]
pub(super) struct CheckArgs {
    #[command(flatten)]
    pub connection: Connection,
    #[command(flatten)]
    pub names: Names,
    /// Check the rights of the kubeconfig's own user, in place of the operator's ServiceAccount
    #[arg(long)]
    pub own_rights: bool,
    /// It was installed with --namespaced-rbac
    #[arg(long)]
    pub namespaced_rbac: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Address {
    Nowhere,
    AllInterfaces(u16),
    At(SocketAddr),
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::At((Ipv4Addr::LOCALHOST, port).into())
    }

    /// The default for `--local-bind-address`, beside this metrics address.
    pub fn local_beside(self) -> Self {
        let port = match self {
            Self::Nowhere => return Self::Nowhere,
            Self::AllInterfaces(port) => port,
            Self::At(address) => address.port(),
        };
        Self::loopback(if port == PLAIN_PORT { SPARE_PORT } else { PLAIN_PORT })
    }

    pub fn is_loopback(self) -> bool {
        matches!(self, Self::At(address) if address.ip().is_loopback())
    }
}

pub(super) fn address(text: &str) -> Result<Address, String> {
    let advice = "write it as HOST:PORT or :PORT, or 0 for nowhere";
    match text.trim().strip_prefix(':') {
        Some(port) => port.parse().map(Address::AllInterfaces).map_err(|_| advice.into()),
        None if text.trim() == "0" => Ok(Address::Nowhere),
        None => {
            let found = text.trim().to_socket_addrs().map_err(|error| format!("{error}; {advice}"))?;
            found.min().map(Address::At).ok_or_else(|| advice.into())
        }
    }
}

fn loopback_address(text: &str) -> Result<Address, String> {
    let address = Some(address(text)?).filter(|address| address.is_loopback() || *address == Address::Nowhere);
    address.ok_or_else(|| "it is served to anyone, so it must be a loopback address such as 127.0.0.1:8080".into())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    match settings::duration(text.trim()) {
        Ok(duration) if duration <= Duration::from_secs(365 * 24 * 3600) => Ok(duration),
        Ok(_) => Err("it is more than a year".into()),
        Err(why) => Err(format!("{why}; write it with a unit, such as 30s, 15m or 1h30m")),
    }
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let fits = |duration: &Duration| duration.subsec_nanos() == 0 && (3..=3600).contains(&duration.as_secs());
    duration(text).ok().filter(fits).ok_or_else(|| "use whole seconds, from 3s to 1h".into())
}

fn namespace(text: &str) -> Result<String, String> {
    let advice = "use up to 63 lower-case letters, digits and inner dashes";
    is_dns_label(text.trim()).then(|| text.trim().into()).ok_or_else(|| advice.into())
}

/// An empty list is refused: it is more likely an unset variable than a wish to watch everything.
fn namespaces(text: &str) -> Result<Vec<String>, String> {
    text.trim().trim_end_matches(',').split(',').map(namespace).collect()
}

fn label(text: &str) -> Result<(String, String), String> {
    let is_plain = |part: &str, signs: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c));
    let pair = text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(key, value)| !key.is_empty() && is_plain(key, "-_./") && is_plain(value, "-_."))
        .ok_or_else(|| "write one label as KEY=VALUE, in letters, digits, '-', '_' and '.'".into())
}

pub(super) fn install_name(text: &str) -> Result<String, String> {
    let name = namespace(text).ok().filter(|name| name.len() <= MAX_NAME_BYTES);
    name.ok_or_else(|| format!("use up to {MAX_NAME_BYTES} lower-case letters, digits and inner dashes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_local_address_keeps_off_the_port_of_the_metrics() {
        let cases = [
            (":8443", "127.0.0.1:8080"),
            (":8080", "127.0.0.1:8082"),
            ("127.0.0.1:8080", "127.0.0.1:8082"),
            ("0", "0"),
        ];
        for (metrics, local) in cases {
            assert_eq!(address(metrics).map(Address::local_beside), address(local));
        }
    }
}
