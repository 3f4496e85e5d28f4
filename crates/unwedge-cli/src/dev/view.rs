//! Prints each change in the state of an operator and its objects.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    time::Duration,
};

use anyhow::{Error, Result};
use unwedge::status::{Cause, Status, SubjectKind};
use unwedge_testkit::{Progress, TestOperator};

use crate::output::{remark, say};

const INTERVAL: Duration = Duration::from_millis(300);

pub struct View {
    /// The last thing said about each object.
    objects: BTreeMap<String, String>,
    /// The same for watches, tasks and other parts that are broken.
    parts: BTreeMap<String, String>,
    /// The operator's activity when the objects were last looked at, if all had settled then.
    at_rest: Option<Activity>,
    log: Option<Log>,
}

/// It changes whenever an object's state can have.
#[derive(PartialEq)]
struct Activity {
    passes: u64,
    cached: usize,
    stuck: usize,
}

struct Log {
    file: BufReader<File>,
    line: Vec<u8>,
}

impl View {
    pub fn new(operator: &TestOperator, with_log: bool) -> Result<Self> {
        let file = BufReader::new(File::open(operator.log_file()?)?);
        let log = with_log.then_some(Log { file, line: Vec::new() });
        Ok(Self { objects: BTreeMap::new(), parts: BTreeMap::new(), at_rest: None, log })
    }

    /// Goes on until the operator exits or nobody reads the output.
    pub async fn follow(&mut self, operator: &TestOperator) -> Error {
        let mut last_complaint = String::new();
        loop {
            let refreshed = self.refresh(operator).await;
            if let Err(exited) = operator.ensure_running() {
                return exited;
            }
            match refreshed {
                Ok(()) => last_complaint.clear(),
                Err(error) if error.is::<std::io::Error>() => return error,
                // The user may be pulling the cluster apart, which is what it is for.
                Err(error) => {
                    let complaint = format!("cannot tell the state just now: {error:#}");
                    if complaint != last_complaint {
                        remark(&complaint);
                    }
                    last_complaint = complaint;
                }
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub async fn refresh(&mut self, operator: &TestOperator) -> Result<()> {
        if let Some(log) = &mut self.log {
            log.show_new_lines()?;
        }
        for deployment in operator.roll_out_deployments().await? {
            announce(&deployment.to_string(), "marked as rolled out")?;
        }
        let status = operator.status().await?;
        show_changes(&mut self.parts, broken_parts(&status), "works again")?;

        let activity = Some(Activity::of(&status));
        if activity == self.at_rest {
            return Ok(());
        }
        let objects = operator.objects().await?;
        let is_pending = |progress: &Progress| matches!(progress, Progress::Pending);
        self.at_rest = activity.filter(|_| !objects.iter().any(|(_, progress)| is_pending(progress)));
        let states = objects.iter().filter_map(|(id, progress)| {
            let name = id.to_string();
            // A pass is over too soon to be worth a line.
            let state = if is_pending(progress) { self.objects.get(&name)?.clone() } else { describe(progress) };
            Some((name, state))
        });
        let states = states.collect();
        show_changes(&mut self.objects, states, "deleted")
    }
}

impl Activity {
    fn of(status: &Status) -> Self {
        Self {
            passes: status.controllers.iter().map(|controller| controller.passes).sum(),
            cached: status.watches.iter().map(|watch| watch.objects).sum(),
            stuck: status.causes.iter().map(|cause| cause.count).sum(),
        }
    }
}

impl Log {
    fn show_new_lines(&mut self) -> Result<()> {
        while self.file.read_until(b'\n', &mut self.line)? > 0 {
            if let Some(whole) = self.line.strip_suffix(b"\n") {
                say(format!("  | {}", String::from_utf8_lossy(whole)))?;
                self.line.clear();
            }
        }
        Ok(())
    }
}

fn broken_parts(status: &Status) -> BTreeMap<String, String> {
    let causes = status.causes.iter().filter(|cause| cause.subject != SubjectKind::Object);
    let parts = causes.flat_map(|cause| {
        cause.examples.iter().map(move |problem| {
            let state = format!("{}: {}: {}", cause.state.as_str(), cause.reason, problem.message);
            (format!("{} {problem}", cause.subject.as_str()), state + &hints(cause, problem.fix.as_deref()))
        })
    });
    parts.collect()
}

fn describe(progress: &Progress) -> String {
    let hints = progress.cause().map(|cause| hints(cause, cause.examples.first().and_then(|it| it.fix.as_deref())));
    format!("{progress}{}", hints.unwrap_or_default())
}

fn hints(cause: &Cause, fix: Option<&str>) -> String {
    let hints = [("at", cause.origin.as_deref()), ("fix:", fix)];
    hints.iter().filter_map(|(label, text)| Some(format!(" ({label} {})", (*text)?))).collect()
}

fn show_changes(shown: &mut BTreeMap<String, String>, now: BTreeMap<String, String>, when_gone: &str) -> Result<()> {
    for (subject, state) in now.iter().filter(|(subject, state)| shown.get(*subject) != Some(state)) {
        announce(subject, state)?;
    }
    for subject in shown.keys().filter(|subject| !now.contains_key(*subject)) {
        announce(subject, when_gone)?;
    }
    *shown = now;
    Ok(())
}

fn announce(subject: &str, state: &str) -> Result<()> {
    say(format!("{}  {subject}: {state}", jiff::Zoned::now().strftime("%T")))
}
