//! What an operator must do during a fault, and after it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use unwedge::status::{Cause, Status, WatchState};

use super::stage::Stage;
use crate::{Endpoint, ObjectId, Progress, Request, eventually_within};

/// How long past its target a drill still waits, to tell "late" from "never".
const OVERTIME: Duration = Duration::from_secs(30);
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// What a fault touches. All else must go on working.
pub(super) enum Reach {
    Everything,
    Type(String),
    Namespace(&'static str),
    Object(ObjectId),
}

impl Reach {
    fn covers_watch(&self, type_name: &str, namespace: Option<&str>) -> bool {
        match self {
            Self::Everything => true,
            Self::Type(name) => name == type_name,
            Self::Namespace(name) => namespace == Some(name),
            Self::Object(_) => false,
        }
    }

    fn covers(&self, id: &ObjectId) -> bool {
        matches!(self, Self::Object(object) if object == id)
            || self.covers_watch(&id.type_name(), id.namespace.as_deref())
    }

    /// The word by which a report must point at it.
    fn word(&self) -> &str {
        match self {
            Self::Everything => "",
            Self::Type(name) => name,
            Self::Namespace(name) => name,
            Self::Object(id) => &id.name,
        }
    }
}

/// When a fault began, and how many connections had been made by then.
struct Onset {
    instant: Instant,
    time: Timestamp,
    connections: usize,
}

impl Stage {
    /// For a fault that has just begun and lasts: times the report, then watches until it is time to lift it.
    pub async fn endure(&self, reach: Reach) -> Result<()> {
        let onset = self.onset();
        self.time_report(&onset, &reach).await?;
        self.note(self.others_work(&reach).await);
        let mut live = self.is_live().await;
        while let Some(left) = self.fault_duration.checked_sub(onset.instant.elapsed()) {
            sleep(left.min(WATCH_INTERVAL)).await;
            self.operator.ensure_running()?;
            live = live.and(self.is_live().await);
        }
        self.note(live);
        self.note(
            self.eventually(Duration::ZERO, "the lasting fault to show", async || self.still_shows(&reach).await).await,
        );
        self.note(self.secured_address_answers().await);
        self.count_traffic(&onset)
    }

    /// For a fault that has just begun and that the operator must get out of by itself: both times count from now.
    pub async fn ride_out(&self) -> Result<()> {
        let onset = self.onset();
        self.time_report(&onset, &Reach::Everything).await?;
        self.note(self.is_live().await);
        self.heal(onset.instant).await?;
        self.count_traffic(&onset)
    }

    /// Times the return to health, with every sample at its present version and no worse off than before.
    pub async fn heal(&self, lifted: Instant) -> Result<()> {
        let healed =
            self.eventually(self.drill.heal_within, "the operator to heal", async || self.is_healed().await).await;
        self.outcome.lock().time_to_heal = healed.is_ok().then(|| seconds_since(lifted));
        self.operator.ensure_running()?;
        self.note(healed);
        Ok(())
    }

    /// Waits until the operator has caught up, without timing it.
    pub async fn catch_up(&self) -> Result<()> {
        self.eventually(Duration::ZERO, "the operator to catch up", async || self.is_healed().await).await
    }

    fn onset(&self) -> Onset {
        Onset { instant: Instant::now(), time: Timestamp::now(), connections: self.operator.proxy().accepted() }
    }

    async fn time_report(&self, onset: &Onset, reach: &Reach) -> Result<()> {
        let what = format!("a report of {}", self.drill.reason);
        let reported = self.eventually(self.drill.report_within, &what, async || self.is_reported(reach).await).await;
        self.outcome.lock().time_to_report = reported.is_ok().then(|| seconds_since(onset.instant));
        self.operator.ensure_running()?;
        self.note(reported);
        Ok(())
    }

    async fn is_reported(&self, reach: &Reach) -> Result<()> {
        let (status, reason) = (self.operator.status().await?, self.drill.reason);
        let healed = status.healed.iter().filter(|healed| healed.until > self.before.time).map(|healed| &healed.cause);
        self.find_report(status.causes.iter().chain(healed), reach)?;
        ensure!(self.problems_counted().await? > self.before.problems, "unwedge_problems_total does not count it");
        let logs = self.operator.logs();
        ensure!(
            logs.iter().skip(self.before.log_lines).any(|line| line["reason"] == reason),
            "the log does not name it"
        );
        Ok(())
    }

    fn find_report<'a>(&self, causes: impl Iterator<Item = &'a Cause> + Clone, reach: &Reach) -> Result<()> {
        let (reason, word) = (self.drill.reason, reach.word());
        let problems = causes.clone().filter(|cause| cause.reason == reason).flat_map(|cause| &cause.examples);
        let problems: Vec<_> = problems.filter(|problem| problem.to_string().contains(word)).collect();
        ensure!(!problems.is_empty(), "/statusz shows [{}]", causes.map(describe).collect::<Vec<_>>().join("; "));
        let mut fixes = problems.iter().filter_map(|problem| problem.fix.as_ref());
        ensure!(reason != "Forbidden" || fixes.any(|fix| fix.contains(word)), "/statusz names no right to grant");
        Ok(())
    }

    async fn still_shows(&self, reach: &Reach) -> Result<()> {
        let status = self.operator.status().await?;
        self.find_report(status.causes.iter(), reach)?;
        let gauge = self.operator.metric("unwedge_problems", &[("reason", self.drill.reason)]).await?;
        ensure!(gauge.is_some_and(|count| count > 0.0), "unwedge_problems does not show it");
        let should_be_ready = matches!(reach, Reach::Object(_));
        // With webhooks, readiness tells whether calls can be answered, and outlasts a fault on purpose.
        ensure!(
            self.operator.router().is_ok() || self.operator.is_ready().await? == should_be_ready,
            "/readyz does not say {should_be_ready}"
        );
        for watch in status.watches.iter().filter(|it| !reach.covers_watch(&it.resource, it.namespace.as_deref())) {
            let is_fine = watch.state == WatchState::Synced || !watch.required;
            ensure!(is_fine, "the watch of {}, which the fault does not touch, is {:?}", watch.resource, watch.state);
        }
        Ok(())
    }

    async fn is_live(&self) -> Result<()> {
        let reply = self.operator.get(Endpoint::Probes, "/livez").await?;
        ensure!(reply.code == 200, "/livez fails, though a restart would not help: {}", reply.body.trim());
        Ok(())
    }

    /// An edit to a sample that the fault does not touch is followed while the fault lasts.
    async fn others_work(&self, reach: &Reach) -> Result<()> {
        for (id, usual_reason) in self.reconciled.iter().filter(|(id, _)| !reach.covers(id)) {
            self.edit(id).await?;
            let is_followed = async || match reach {
                Reach::Namespace(_) => self.is_as_usual(id, usual_reason).await,
                // It may depend on what is broken, and so wait or fail.
                _ => match self.operator.progress(id).await? {
                    Progress::Pending => anyhow::bail!("it is pending"),
                    _ => Ok(()),
                },
            };
            self.eventually(Duration::ZERO, &format!("a pass over {id}, which the fault spares"), is_followed).await?;
        }
        Ok(())
    }

    async fn secured_address_answers(&self) -> Result<()> {
        let Some(token) = &self.observer else { return Ok(()) };
        let metrics = self.operator.get_with_token(Endpoint::Metrics, "/metrics", token).await?;
        ensure!(metrics.code == 200, "the secured /metrics went dark: {} {}", metrics.code, metrics.body.trim());
        let status = self.operator.get_with_token(Endpoint::Metrics, "/statusz", token).await?;
        let parsed = serde_json::from_str::<Status>(&status.body);
        parsed
            .map(drop)
            .with_context(|| format!("the secured /statusz went dark: {} {}", status.code, status.body.trim()))
    }

    async fn is_healed(&self) -> Result<()> {
        let status = self.operator.status().await?;
        let causes = status.causes.iter().map(describe).collect::<Vec<_>>();
        ensure!(status.healthy && self.operator.is_ready().await?, "/statusz shows [{}]", causes.join("; "));
        self.operator.roll_out_deployments().await?;
        for (id, usual_reason) in &self.reconciled {
            self.is_as_usual(id, usual_reason).await?;
        }
        Ok(())
    }

    async fn is_as_usual(&self, id: &ObjectId, usual_reason: &Option<String>) -> Result<()> {
        match self.operator.progress(id).await? {
            Progress::Done => Ok(()),
            Progress::Waiting(cause) if Some(&cause.reason) == usual_reason.as_ref() => Ok(()),
            other => anyhow::bail!("{id} is {other}"),
        }
    }

    fn count_traffic(&self, onset: &Onset) -> Result<()> {
        let user = self.operator.user();
        // A request with a refused token has no user, and on this plane nobody else sends one.
        let counts = |request: &&Request| request.time >= onset.time && (request.user == user || request.code == 401);
        self.outcome.lock().requests = self.plane().requests()?.iter().filter(counts).count();
        self.outcome.lock().connections = self.operator.proxy().accepted() - onset.connections;
        Ok(())
    }

    async fn eventually(&self, target: Duration, what: &str, check: impl AsyncFn() -> Result<()>) -> Result<()> {
        let attempt = async || match self.operator.ensure_running() {
            Ok(()) => check().await.map(|()| Some(Ok(()))),
            ended => Ok(Some(ended)),
        };
        eventually_within(target + OVERTIME, what, attempt).await?
    }

    fn note(&self, check: Result<()>) {
        self.outcome.lock().failures.extend(check.err().map(|error| format!("{error:#}")));
    }
}

fn describe(cause: &Cause) -> String {
    let example = cause.examples.first().map(ToString::to_string).unwrap_or_default();
    format!("{} {example}: {}", cause.subject.as_str(), cause.reason)
}

fn seconds_since(start: Instant) -> f64 {
    start.elapsed().as_millis() as f64 / 1000.0
}
