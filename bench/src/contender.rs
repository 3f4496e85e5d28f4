//! One contender's process: what it reports, and what it costs.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::{sleep, timeout},
};
use unwedge_bench_common::{ListBy, Memory, Report, Settings, Workload};

use crate::setup::Setup;

const PATIENCE: Duration = Duration::from_secs(600);
/// A process is at rest once it uses under a fiftieth of a core for this long.
const REST: Duration = Duration::from_millis(100);
const LOG_LINES: usize = 10;

/// All that is needed to start a contender.
pub struct Launch {
    pub setup: Setup,
    pub settings: Settings,
    pub kubeconfig: PathBuf,
    /// For unwedge's `--buckets`.
    pub buckets: u16,
}

/// Each of unwedge's workloads is an install of its own, so that they do not stand by for each other.
pub fn install_name(workload: Workload) -> String {
    format!("bench-{workload}")
}

impl Launch {
    fn env(&self) -> Vec<(&'static str, String)> {
        let mut env = Settings { tuned: self.setup.is_tuned(), ..self.settings.clone() }.to_env();
        env.push(("KUBECONFIG", self.kubeconfig.display().to_string()));
        env.extend(self.setup.env().iter().map(|&(name, value)| (name, value.into())));
        env
    }

    fn flags(&self) -> Vec<String> {
        if self.setup != Setup::Unwedge {
            return Vec::new();
        }
        let places =
            ["--namespace=default", "--health-probe-bind-address=127.0.0.1:0", "--metrics-bind-address=127.0.0.1:0"];
        let watched = self.settings.namespace.iter().map(|namespace| format!("--watch-namespaces={namespace}"));
        let install =
            [format!("--name={}", install_name(self.settings.workload)), format!("--buckets={}", self.buckets)];
        let address = self.settings.webhook_address.map(|address| format!("--webhook-bind-address={address}"));
        let certificate = self.settings.certificate.as_ref().map(|folder| format!("--webhook-cert-path={folder}"));
        places.map(String::from).into_iter().chain(install).chain(watched).chain(address).chain(certificate).collect()
    }

    /// The same start, for a shell.
    pub fn command_line(&self) -> Result<String> {
        let mut words = vec!["env".to_owned(), "-i".to_owned()];
        words.extend(self.env().iter().map(|(name, value)| format!("{name}={value}")));
        words.push(self.setup.program(self.settings.workload).path()?.display().to_string());
        words.extend(self.flags());
        Ok(shlex::try_join(words.iter().map(String::as_str))?)
    }

    pub fn start(&self) -> Result<Contender> {
        let (program, log) = (self.setup.program(self.settings.workload).path()?, NamedTempFile::new()?);
        let mut command = Command::new(&program);
        // Nothing inherited may tune it, or lead it to a proxy or another cluster.
        command.env_clear().envs(self.env()).args(self.flags());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?);
        // In a group of its own, the kernel ends it should we die while it is paused.
        let child = command.process_group(0).kill_on_drop(true).spawn();
        let mut child = child.with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Contender {
            setup: self.setup,
            workload: self.settings.workload,
            pid: child.id().context("a new process has no id")?,
            reports: BufReader::new(child.stdout.take().context("a new process has no output")?).lines(),
            heard: Heard::default(),
            thread_nanos: HashMap::new(),
            child,
            log,
        })
    }
}

/// What a contender has reported so far.
#[derive(Default)]
pub struct Heard {
    pub has_started: bool,
    pub has_synced: bool,
    /// The first pass that met each mark.
    pub marks: BTreeMap<u64, Sighting>,
    /// How many passes met each mark, and when the last did.
    pub rounds: BTreeMap<u64, Sighting>,
    pub lists: Vec<(ListBy, f64)>,
}

#[derive(Clone, Copy)]
pub struct Sighting {
    pub passes: usize,
    pub unix_nanos: u64,
}

impl Heard {
    fn note(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Started => self.has_started = true,
            Report::Synced => self.has_synced = true,
            Report::Seen { mark, passes, unix_nanos } => {
                self.marks.entry(mark.parse()?).or_insert(Sighting { passes, unix_nanos });
                let round = self.rounds.entry(mark.parse()?).or_insert(Sighting { passes: 0, unix_nanos });
                *round = Sighting { passes: round.passes + 1, unix_nanos };
            }
            Report::Listed { by, micros } => self.lists.push((by, micros)),
        }
        Ok(())
    }
}

/// A running contender. It is killed when this is dropped.
pub struct Contender {
    pub setup: Setup,
    pub workload: Workload,
    pid: u32,
    child: Child,
    reports: Lines<BufReader<ChildStdout>>,
    heard: Heard,
    /// A thread that ends takes its count with it, so the last reading of each is kept.
    thread_nanos: HashMap<PathBuf, u64>,
    log: NamedTempFile,
}

impl Contender {
    pub fn who(&self) -> (Setup, Workload) {
        (self.setup, self.workload)
    }

    /// Reads reports until `find` has an answer. `what` completes "waited for it to ...".
    pub async fn wait_to<T>(&mut self, what: &str, find: impl Fn(&Heard) -> Option<T>) -> Result<T> {
        let listen = async {
            loop {
                if let Some(found) = find(&self.heard) {
                    return Ok(found);
                }
                let line = self.reports.next_line().await?.context("it ended")?;
                self.heard.note(serde_json::from_str(&line).with_context(|| format!("it printed {line:?}"))?)?;
            }
        };
        let found = timeout(PATIENCE, listen).await.unwrap_or_else(|_| bail!("{PATIENCE:?} went by"));
        found.map_err(|error: anyhow::Error| self.failure(format!("did not {what}: {error:#}")))
    }

    /// Waits for a pass on every object, and for the work that follows it.
    pub async fn sync(&mut self) -> Result<()> {
        self.wait_to("sync", |heard| heard.has_synced.then_some(())).await?;
        self.rest().await.map(drop)
    }

    pub async fn see(&mut self, mark: u64) -> Result<Sighting> {
        self.wait_to("see an edit", |heard| heard.marks.get(&mark).copied()).await
    }

    /// Waits until it is at rest, and returns all the CPU time that it has used.
    pub async fn rest(&mut self) -> Result<Duration> {
        for _ in 0..PATIENCE.as_millis() / REST.as_millis() {
            let before = self.cpu()?;
            sleep(REST).await;
            let after = self.cpu()?;
            if after - before < REST / 50 && !self.is_runnable() {
                return Ok(after);
            }
        }
        Err(self.failure("never came to rest".into()))
    }

    /// The scheduler's own count, in nanoseconds, where `stat` has only ticks of 10 ms.
    pub fn cpu(&mut self) -> Result<Duration> {
        if self.has_ended() {
            return Err(self.failure("ended".into()));
        }
        for thread in self.threads() {
            let Ok(stat) = fs::read_to_string(thread.join("schedstat")) else { continue };
            let nanos = stat.split(' ').next().unwrap_or_default().parse().context("cannot read a schedstat")?;
            self.thread_nanos.entry(thread).and_modify(|known| *known = (*known).max(nanos)).or_insert(nanos);
        }
        match self.thread_nanos.is_empty() {
            true => bail!("there is no /proc/PID/task/TID/schedstat; this needs Linux with CONFIG_SCHED_INFO"),
            false => Ok(Duration::from_nanos(self.thread_nanos.values().sum())),
        }
    }

    pub fn memory(&self) -> Result<Memory> {
        Memory::of(self.pid)
    }

    pub fn forget_peak_memory(&self) -> Result<()> {
        fs::write(format!("/proc/{}/clear_refs", self.pid), "5").context("cannot reset a process's peak RSS")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.child.id().and_then(|pid| Pid::from_raw(pid.cast_signed()));
        Ok(kill_process(pid.ok_or_else(|| self.failure("ended".into()))?, signal)?)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// An error that names the contender, and shows the end of its log.
    pub fn failure(&self, what: String) -> anyhow::Error {
        let log = fs::read_to_string(self.log.path()).unwrap_or_default();
        let lines: Vec<_> = log.lines().map(unwedge_testkit::printable).collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n  ");
        anyhow!("{} on {} {what}. Its log ends:\n  {tail}", self.setup, self.workload)
    }

    /// On a busy machine, a process that gets no CPU is not therefore at rest.
    fn is_runnable(&self) -> bool {
        self.threads().any(|thread| fs::read_to_string(thread.join("stat")).is_ok_and(|stat| stat.contains(") R ")))
    }

    fn threads(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let threads = fs::read_dir(Path::new("/proc").join(self.pid.to_string()).join("task"));
        threads.into_iter().flatten().flatten().map(|thread| thread.path())
    }
}
