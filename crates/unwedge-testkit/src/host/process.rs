//! Child processes that cannot outlive their owner.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

use crate::{eventually, printable};

const TAIL_LINES: usize = 40;

/// A command that inherits nothing that could lead it to another cluster, or off loopback.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_ascii_uppercase();
        let prefixes = ["KUBECONFIG", "KUBERNETES_", "KUBE_RS_", "KUBECTL_", "ETCD_"];
        if upper.ends_with("_PROXY") || prefixes.iter().any(|prefix| upper.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

/// A running program, with its output in a file. It and its own children are killed when this is dropped.
pub(crate) struct Process {
    name: String,
    child: Mutex<Child>,
    /// It leads the child's process group, whose id therefore cannot pass to a stranger.
    undertaker: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(mut command: Command, log: PathBuf) -> Result<Self> {
        let program = PathBuf::from(command.get_program());
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let output = File::create(&log).with_context(|| format!("cannot create {}", log.display()))?;
        command.stdout(output.try_clone()?).stderr(output);
        let mut undertaker = super::undertaker("kill -s KILL 0", OsStr::new(&name))?;
        match command.process_group(undertaker.id().cast_signed()).spawn() {
            Ok(child) => Ok(Self { name, child: Mutex::new(child), undertaker, log }),
            Err(error) => {
                undertaker.wait().ok();
                Err(error).with_context(|| format!("cannot run {}", program.display()))
            }
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Does nothing if the process has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.child.lock();
        if child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&child), signal)?;
        }
        Ok(())
    }

    /// Returns once every thread has stopped. `Signal::CONT` ends the pause.
    pub fn pause(&self) -> Result<()> {
        self.ensure_running()?;
        self.signal(Signal::STOP)?;
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child.lock())), options)?;
        Ok(())
    }

    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        Ok(self.child.lock().try_wait()?)
    }

    pub async fn wait(&self) -> Result<ExitStatus> {
        eventually(&format!("{} to exit", self.name), async || self.exit_status()).await
    }

    /// Fails, with the end of its log, if the process has ended.
    pub fn ensure_running(&self) -> Result<()> {
        match self.exit_status()? {
            Some(status) => bail!("{} ended with {status}. {}", self.name, self.tail()),
            None => Ok(()),
        }
    }

    /// Like [`eventually`], but gives up as soon as the process ends.
    pub async fn eventually<T>(&self, what: &str, mut attempt: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
        let what = format!("{} {what}", self.name);
        let outcome = eventually(&what, async || match self.ensure_running() {
            Ok(()) => Ok(attempt().await?.map(Ok)),
            Err(ended) => Ok(Some(Err(ended))),
        });
        outcome.await.or_else(|error| bail!("{error:#}. {}", self.tail()))?
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// The whole lines written so far.
    pub fn lines(&self) -> Vec<String> {
        let bytes = fs::read(&self.log).unwrap_or_default();
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        String::from_utf8_lossy(&bytes[..whole]).lines().map(String::from).collect()
    }

    pub fn tail(&self) -> String {
        let lines = self.lines();
        let last =
            lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(|line| format!("\n  {}", printable(line)));
        format!("The log of {} ends:{}", self.name, last.collect::<String>())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.undertaker), Signal::KILL).ok();
        // It may have left the group.
        self.child.get_mut().kill().ok();
        self.child.get_mut().wait().ok();
        self.undertaker.wait().ok();
    }
}
