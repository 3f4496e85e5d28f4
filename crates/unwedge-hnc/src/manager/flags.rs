//! HNC's command line, as Go's `flag` reads it, and what it means in the library's flags.

use clap::{CommandFactory, Parser};

use super::NAME;
use crate::{
    forest::{Policy, syntax},
    switches,
};

/// Where HNC's manifests mount a certificate that somebody else issues.
pub const CERTIFICATE_FOLDER: &str = "/tmp/k8s-webhook-server/serving-certs";
/// What HNC's own manifests pass.
const STOCK: [&str; 2] = ["--webhook-server-port=9443", "--max-reconciles=10"];
/// The same, for flags that add up, so that no later one can take them back.
pub const STOCK_LABEL: &str = "--nopropagation-label=cattle.io/creator=norman";
pub const STOCK_EXCLUDED: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];
/// Scripts give a deleted Deployment 5 s to stop.
const DRAIN: &str = "--webhook-drain=3s";
/// The library's flags that would leave one process with a part of the forest.
const PARTIAL: [&str; 2] = ["watch-namespaces", "buckets"];

#[derive(Debug, Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true, next_line_help = true)]
#[command(help_template = "HNC's flags, which take one dash or two, and which `manifests` passes on:\n{options}\n")]
pub struct Flags {
    #[command(flatten)]
    pub policy: Policy,
    /// Where the manager and its certificate live
    #[arg(long, short, default_value = "hnc-system", value_parser = name)]
    namespace: String,
    /// The name of the Deployment in the manifests [default: hnc-controller-manager, and -ha with --webhooks-only]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// Have the manifests exclude the kube-* namespaces and cattle.io/creator=norman, as HNC's do
    #[arg(long, default_value = "true")]
    pub stock_policy: bool,
    /// Have the manifests hold HNC's pair: a Deployment that leads, and one that only serves webhooks
    #[arg(long)]
    pub ha: bool,
    /// How many pods serve webhooks, with --ha
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    pub ha_replicas: u16,
    /// How many namespaces' hierarchies are reconciled at once
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_reconciles: u16,
    /// The port of the webhooks, on all addresses
    #[arg(long, value_name = "PORT", default_value_t = 443)]
    pub webhook_server_port: u16,
    /// Where to serve /metrics, plainly
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    pub metrics_addr: String,
    /// Where to serve /healthz and /readyz
    #[arg(long, value_name = "ADDRESS", default_value = ":8081")]
    pub health_probe_bind_address: String,
    /// Serve no webhooks
    #[arg(long)]
    pub no_webhooks: bool,
    /// Serve the webhooks, and never lead
    #[arg(long)]
    pub webhooks_only: bool,
    /// Issue and renew the webhooks' certificate, in place of reading it from files
    #[arg(long)]
    pub enable_internal_cert_management: bool,
    /// Leave the metrics' GroupKind label empty
    #[arg(long, default_value = "true")]
    pub suppress_object_tags: bool,
    /// Log at the level debug
    #[arg(long)]
    debug_logs: bool,
    /// Count and enforce HierarchicalResourceQuotas
    #[arg(long)]
    pub enable_hrq: bool,
    /// How often their usage is summed anew, beside on each change; 0 for never
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = interval)]
    pub hrq_sync_interval: std::time::Duration,
    /// Serve the API resources.hnc.x-k8s.io, for `kubectl hns get`
    #[arg(long)]
    pub enable_subtree_listing: bool,
    #[command(flatten)]
    _idle: Idle,
}

/// Accepted, so that existing manifests work, and without effect.
#[derive(Debug, clap::Args)]
struct Idle {
    #[arg(long, hide = true)]
    apiserver_qps_throttle: Option<u32>,
    #[arg(long, hide = true)]
    leader_election_id: Option<String>,
    #[arg(long, hide = true)]
    enable_leader_election: bool,
    #[arg(long, hide = true)]
    cert_restart_on_secret_refresh: bool,
    #[arg(long, hide = true)]
    enable_stackdriver: bool,
    #[arg(long, hide = true)]
    enable_test_log: bool,
}

fn name(text: &str) -> Result<String, &'static str> {
    let name = syntax::is_namespace_name(text).then(|| text.into());
    name.ok_or("use up to 63 lower-case letters, digits and inner dashes")
}

fn interval(text: &str) -> Result<std::time::Duration, &'static str> {
    let parsed = if text == "0" { "0s" } else { text }.parse::<jiff::SignedDuration>().ok();
    parsed.and_then(|it| it.try_into().ok()).ok_or("write it as 30s or 2m, or as 0 for never")
}

impl Flags {
    fn go_command() -> clap::Command {
        switches::with_values(Self::command())
    }

    fn parse(args: &[String]) -> Result<Self, String> {
        let matches = Self::go_command().try_get_matches_from(args);
        let flags: Self = matches.and_then(|it| clap::FromArgMatches::from_arg_matches(&it)).map_err(|error| {
            format!(
                "{}; see --help",
                error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")
            )
        })?;
        if flags.no_webhooks && flags.webhooks_only {
            return Err("--no-webhooks and --webhooks-only exclude each other; give one".into());
        }
        if flags.ha && (flags.no_webhooks || flags.webhooks_only) {
            return Err("--ha gives one Deployment --no-webhooks and the other --webhooks-only; leave those out".into());
        }
        Ok(flags)
    }

    /// One that serves no webhooks may still issue their certificate, since those that serve them may never lead.
    pub fn has_certificate(&self) -> bool {
        !self.no_webhooks || self.enable_internal_cert_management
    }

    pub fn account(&self) -> String {
        format!("system:serviceaccount:{}:{NAME}", self.namespace)
    }

    pub fn deployment(&self) -> String {
        self.name.clone().unwrap_or_else(|| if self.webhooks_only { format!("{NAME}-ha") } else { NAME.into() })
    }
}

pub struct CommandLine {
    pub flags: Flags,
    /// HNC's flags, each as one argument.
    pub own: Vec<String>,
    command: String,
    /// The library's flags.
    others: Vec<String>,
}

impl CommandLine {
    pub fn parse(args: impl IntoIterator<Item = String>) -> Result<Self, String> {
        let (mut args, known) = (args.into_iter().peekable(), Flags::go_command());
        let command = args.next_if(|first| !first.starts_with('-'));
        let (mut own, mut others) = (Vec::new(), Vec::new());
        while let Some(arg) = args.next() {
            let arg = if arg == "-n" { "--namespace".into() } else { arg };
            let Some(flag) = arg.strip_prefix("--").or(arg.strip_prefix('-').filter(|flag| flag.len() > 1)) else {
                others.push(arg);
                continue;
            };
            let name = flag.split('=').next().unwrap_or_default();
            match known.get_arguments().find(|known| known.get_long() == Some(name)) {
                None if PARTIAL.contains(&name) => {
                    return Err(format!("--{name} is not supported; use --included-namespace-regex or --replicas"));
                }
                None => others.push(format!("--{flag}")),
                Some(known) if name != flag || known.is_require_equals_set() => own.push(format!("--{flag}")),
                Some(_) => own.push(format!("--{flag}={}", args.next().ok_or(format!("{arg} needs a value"))?)),
            }
        }
        let is_help = |word: &String| ["help", "--help", "-h"].contains(&word.as_str());
        if command.iter().chain(&others).any(is_help) {
            println!("{}", Flags::go_command().render_help());
            return Ok(Self {
                flags: Flags::parse(&[])?,
                own,
                command: command.unwrap_or("help".into()),
                others: vec!["--help".into()],
            });
        }
        let command = command.unwrap_or_else(|| "run".into());
        if command == "manifests" {
            if others.iter().any(|flag| flag.starts_with("--webhook-cert-")) {
                return Err(
                    "for a mounted certificate, give --cert-manager or --enable-internal-cert-management=false".into(),
                );
            }
            let (given, has_issuer) = (Flags::parse(&own)?, others.iter().any(|flag| flag == "--cert-manager"));
            if has_issuer && given.enable_internal_cert_management {
                return Err("--cert-manager and --enable-internal-cert-management exclude each other; give one".into());
            }
            let mut stock = Vec::from(STOCK.map(String::from));
            if given.stock_policy {
                stock.push(STOCK_LABEL.into());
                stock.extend(STOCK_EXCLUDED.map(|name| format!("--excluded-namespace={name}")));
            }
            stock.push(format!("--excluded-namespace={}", given.namespace));
            stock.extend((!given.no_webhooks && !has_issuer).then(|| "--enable-internal-cert-management".into()));
            own.splice(..0, stock);
        }
        Ok(Self { flags: Flags::parse(&own)?, own, command, others })
    }

    /// The library's own flags come last, and so win.
    pub fn for_the_library(&self) -> Vec<String> {
        let flags = &self.flags;
        if self.command == "help" {
            return vec!["--help".into()];
        }
        let mut args = vec![self.command.clone(), format!("--name={NAME}"), format!("--namespace={}", flags.namespace)];
        if self.command == "run" {
            let webhooks = if flags.no_webhooks { "0".into() } else { format!(":{}", flags.webhook_server_port) };
            args.extend([
                "--log-format=json".into(),
                format!("--log-level={}", if flags.debug_logs { "debug" } else { "info" }),
                format!("--health-probe-bind-address={}", flags.health_probe_bind_address),
                format!("--metrics-bind-address={}", flags.metrics_addr),
                "--metrics-secure=false".into(),
                format!("--webhook-bind-address={webhooks}"),
                DRAIN.into(),
                format!("--lease-candidate={}", !flags.webhooks_only),
            ]);
            args.extend(
                (!flags.enable_internal_cert_management).then(|| format!("--webhook-cert-path={CERTIFICATE_FOLDER}")),
            );
        }
        [args, self.others.clone()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<CommandLine, String> {
        CommandLine::parse(line.split_whitespace().map(String::from))
    }

    #[test]
    fn flags_are_read_as_go_reads_them() {
        let line = parse(
            "-excluded-namespace a --excluded-namespace=b -included-namespace-regex=[a-c] -webhooks-only -kubeconfig f \
             --suppress-object-tags=F -enable-stackdriver=false --enable-leader-election --leader-election-id x \
             --apiserver-qps-throttle=50 --cert-restart-on-secret-refresh --hrq-sync-interval 1m --enable-hrq=false \
             --enable-test-log -debug-logs --metrics-addr :9 -webhook-server-port 9443 --metrics-bind-address=0",
        )
        .unwrap();
        assert_eq!(["a", "b", "c", "d"].map(|name| line.flags.policy.manages(name)), [false, false, true, false]);
        assert!(!line.flags.suppress_object_tags && parse("").unwrap().flags.suppress_object_tags);
        let expected = "run --name=hnc-controller-manager --namespace=hnc-system --log-format=json --log-level=debug \
            --health-probe-bind-address=:8081 --metrics-bind-address=:9 --metrics-secure=false \
            --webhook-bind-address=:9443 --webhook-drain=3s --lease-candidate=false \
            --webhook-cert-path=/tmp/k8s-webhook-server/serving-certs --kubeconfig f --metrics-bind-address=0";
        assert_eq!(line.for_the_library().join(" "), expected);
    }

    #[test]
    fn a_bad_flag_is_refused_with_its_fix() {
        let cases = [
            ("--managed-namespace-label=.*", "narrow it"),
            ("--managed-namespace-annotation=(", "not a regular expression"),
            ("--nopropagation-label=a=b=c", "KEY=VALUE"),
            ("--nopropagation-label==b", "KEY=VALUE"),
            ("--no-webhooks --webhooks-only", "give one"),
            ("--excluded-namespace", "needs a value"),
            ("--watch-namespaces=a", "--included-namespace-regex"),
        ];
        for (line, fix) in cases {
            assert!(parse(line).err().is_some_and(|complaint| complaint.contains(fix)), "{line}");
        }
    }
}
