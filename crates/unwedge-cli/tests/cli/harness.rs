use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use unwedge_testkit::{eventually_within, until};

/// A run may have to compile its operator first.
const PATIENCE: Duration = Duration::from_secs(1200);

/// A folder for one test's files, and for all that `unwedge` keeps in `TMPDIR`.
pub struct Desk(TempDir);

pub struct Run<'a> {
    desk: &'a Desk,
    child: Child,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

impl Desk {
    pub fn new() -> Result<Self> {
        let desk = Self(tempfile::tempdir()?);
        fs::create_dir(desk.tmp())?;
        Ok(desk)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str, content: &str) -> Result<String> {
        let path = self.path().join(name);
        fs::write(&path, content)?;
        Ok(path.display().to_string())
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unwedge"));
        command.args(args).current_dir(workspace()).env("TMPDIR", self.tmp()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub fn start(&self, command: &mut Command) -> Result<Run<'_>> {
        command.stdout(File::create(self.path().join("stdout"))?).stderr(File::create(self.path().join("stderr"))?);
        Ok(Run { desk: self, child: command.spawn()? })
    }

    pub async fn run(&self, args: &[&str]) -> Result<Ended> {
        self.start(&mut self.command(args))?.end().await
    }

    /// The command lines of the processes that use its temporary folder: servers, the operator, and their guards.
    pub fn processes(&self) -> Result<Vec<String>> {
        let lines = fs::read_dir("/proc")?.filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
        let lines = lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " "));
        Ok(lines.filter(|line| line.contains(&*self.tmp().to_string_lossy())).collect())
    }

    pub async fn is_left_clean(&self) -> Result<()> {
        until("every process and file to go", async || {
            let (processes, files) = (self.processes()?, fs::read_dir(self.tmp())?.collect::<Vec<_>>());
            ensure!(processes.is_empty() && files.is_empty(), "left are {processes:?} and {files:?}");
            Ok(true)
        })
        .await
    }

    fn tmp(&self) -> PathBuf {
        self.path().join("it's temporary")
    }

    fn output(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.path().join(name))?)
    }
}

impl Run<'_> {
    /// Waits for a line that holds this text, and returns what follows it there.
    pub async fn prints(&mut self, text: &str) -> Result<String> {
        let what = format!("a line with {text:?}");
        let found = eventually_within(PATIENCE, &what, async || {
            let (has_ended, stdout) = (self.child.try_wait()?.is_some(), self.desk.output("stdout")?);
            let rest = stdout.split_once(text).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            ensure!(rest.is_some() || has_ended, "it printed:\n{stdout}");
            Ok(Some(rest))
        });
        found.await?.with_context(|| format!("it ended with no {text:?}: {:?}", self.desk.output("stderr")))
    }

    /// Runs the kubectl that `unwedge dev` has printed, as a user's shell would, and returns its output.
    pub async fn kubectl(&mut self, args: &str) -> Result<String> {
        let export = self.prints("  export ").await?;
        let kubectl = self.prints(&format!("{export}\n  ")).await?.replace(" get all", "");
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("export {export}; {kubectl} {args}"));
        let output = shell.env("HOME", self.desk.path()).env("NO_PROXY", "*").output().await?;
        ensure!(output.status.success(), "{output:?}");
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())).context("it has ended")?;
        Ok(kill_process(pid, signal)?)
    }

    pub async fn end(mut self) -> Result<Ended> {
        let status = tokio::time::timeout(PATIENCE, self.child.wait()).await??;
        Ok(Ended { code: status.code(), stdout: self.desk.output("stdout")?, stderr: self.desk.output("stderr")? })
    }
}

impl Ended {
    #[track_caller]
    pub fn assert_fails_with(&self, complaint: &str) {
        assert!(self.code.is_some_and(|code| code != 0) && self.stderr.contains(complaint), "{self:#?}");
    }
}
