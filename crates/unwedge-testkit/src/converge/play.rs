//! One run of the scenario.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice::from_ref,
    time::Duration,
};

use anyhow::{Error, Result, bail};
use tokio::time::{Instant, sleep};
use unwedge::status::State;

use super::{
    Check, Difference, Verdict,
    checkpoint::Checkpoint,
    rest::{CERTAIN, THOROUGH, Wait},
    scenario::{Action, Step},
    stage::Stage,
    tap::{Deed, Hold},
};
use crate::PATIENCE;

/// A change may be refused for a while after a webhook has restarted, or a namespace has come back.
const REFUSED_FOR: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// The clean run listens this long for a write that comes by the clock.
const LINGER: Duration = Duration::from_secs(2);

pub(super) enum Fault {
    None,
    Kill {
        step: usize,
        deed: Deed,
        nth: usize,
    },
    Lag(String),
    /// This step and the next, if there is one.
    Skip(usize),
}

impl Fault {
    pub fn describe(&self, steps: &[Step]) -> String {
        match self {
            Self::None => "with no fault".into(),
            Self::Kill { step, deed, nth: 1 } => format!("killed after the {deed} in {:?}", steps[*step].name),
            Self::Kill { step, deed, nth } => {
                format!("killed after the {deed} (number {nth}) in {:?}", steps[*step].name)
            }
            Self::Lag(type_name) => format!("with the watch of {type_name} delayed"),
            Self::Skip(first) => {
                let names: Vec<_> = steps[*first..].iter().take(2).map(|step| format!("{:?}", step.name)).collect();
                format!("blind during {}", names.join(" and "))
            }
        }
    }
}

/// The clean run.
pub(super) struct Reference {
    /// One for each step.
    checkpoints: Vec<Checkpoint>,
    /// For some steps, by index, the state once the passes that were planned have run.
    later: BTreeMap<usize, Checkpoint>,
    looked_further: BTreeSet<usize>,
    /// The number of events of each watched type.
    pub watched: BTreeMap<String, usize>,
}

impl Reference {
    pub fn faults(&self, check: Check) -> Vec<Fault> {
        let kills = self.checkpoints.iter().enumerate().flat_map(|(step, Checkpoint { writes, .. })| {
            writes.iter().enumerate().map(move |(index, write)| {
                let nth = writes[..=index].iter().filter(|earlier| earlier.deed == write.deed).count();
                Fault::Kill { step, deed: write.deed.clone(), nth }
            })
        });
        match check {
            Check::Clean => Vec::new(),
            Check::Kill => kills.collect(),
            Check::Lag => self.watched.keys().cloned().map(Fault::Lag).collect(),
            Check::Skip => (0..self.checkpoints.len()).map(Fault::Skip).collect(),
        }
    }
}

/// What a run must come to, at the end of a step.
struct Aim<'a> {
    /// The clean run where the two were last compared, and since then.
    before: Option<&'a Checkpoint>,
    span: &'a [Checkpoint],
    /// The same span, with more time given to its last step.
    later: Option<Vec<Checkpoint>>,
    is_faultless: bool,
}

impl Stage {
    /// The clean run. With nothing to compare with, only time tells that a step is over; a wary run gives more.
    pub async fn record(&mut self, is_wary: bool) -> Result<Result<Reference, Difference>> {
        self.begin().await?;
        let (steps, mut checkpoints) = (self.steps.clone(), Vec::new());
        let fullest = steps.iter().rposition(|step| step.action != Action::Delete);
        for (index, step) in steps.iter().enumerate() {
            let first_write = self.tap.traffic().writes.len();
            let quiet = match (is_wary, Some(index) == fullest) {
                (true, _) => CERTAIN,
                (false, true) => LINGER,
                (false, false) => THOROUGH,
            };
            match async {
                self.play(step).await?;
                self.take_down(first_write, quiet).await
            }
            .await
            {
                Ok(checkpoint) => checkpoints.push(checkpoint),
                Err(error) => return self.end().await.map(|()| Err(difference(step, &error))),
            }
        }
        let watched = self.tap.traffic().watched.clone();
        self.end().await?;
        Ok(Ok(Reference { checkpoints, later: BTreeMap::new(), looked_further: BTreeSet::new(), watched }))
    }

    pub async fn replay(&mut self, fault: &Fault, reference: &mut Reference) -> Result<Verdict> {
        loop {
            self.begin().await?;
            let ended = self.replay_steps(fault, reference).await;
            self.end().await?;
            match ended {
                Ok(verdict) => return Ok(verdict),
                // The run may only have got sooner to where the clean one was going.
                Err((index, _)) if self.look_further(index, reference).await? => {}
                Err((index, error)) => return Ok(Verdict::Differs(difference(&self.steps[index], &error))),
            }
        }
    }

    /// Runs cleanly to the end of a step, and waits for the passes that are planned. True if that shows a new state.
    async fn look_further(&mut self, last: usize, reference: &mut Reference) -> Result<bool> {
        if !reference.checkpoints[last].is_passing || !reference.looked_further.insert(last) {
            return Ok(false);
        }
        self.begin().await?;
        let later = async {
            let mut first_write = 0;
            for step in &self.steps.clone()[..=last] {
                self.rest(&mut Wait::thorough(&self.tap)).await?;
                first_write = self.tap.traffic().writes.len();
                self.play(step).await?;
            }
            let mut wait = Wait::thorough(&self.tap);
            loop {
                let status = self.rest(&mut wait).await?;
                let Some(left) = wait.until_planned(&status) else { break };
                sleep(left).await;
            }
            self.take_down(first_write, THOROUGH).await
        };
        let later = later.await.ok().filter(|later| later.objects != reference.checkpoints[last].objects);
        self.end().await?;
        Ok(later.map(|later| reference.later.insert(last, later)).is_some())
    }

    /// An error comes with the index of its step.
    async fn replay_steps(&mut self, fault: &Fault, reference: &Reference) -> Result<Verdict, (usize, Error)> {
        let clean = &reference.checkpoints;
        let (steps, mut compared, mut first_write) = (self.steps.clone(), 0, self.tap.traffic().writes.len());
        for (index, step) in steps.iter().enumerate() {
            match fault {
                Fault::Kill { step, deed, nth } if *step == index => {
                    self.tap.traffic().fuse = Some((deed.clone(), *nth))
                }
                Fault::Lag(type_name) => self.tap.traffic().hold(Hold::Delay(type_name.clone())),
                Fault::Skip(first) if *first == index => self.tap.traffic().hold(Hold::Lose),
                _ => {}
            }
            self.play(step).await.map_err(|error| (index, error))?;
            if matches!(fault, Fault::Skip(first) if *first == index && index + 1 < steps.len()) {
                continue;
            }
            self.tap.traffic().release();
            let (before, span) = (clean[..compared].last(), &clean[compared..=index]);
            let later = reference.later.get(&index).map(|later| [&clean[compared..index], from_ref(later)].concat());
            let aim = Aim { before, span, later, is_faultless: matches!(fault, Fault::None) };
            let checkpoint = self.match_up(first_write, &aim).await.map_err(|error| (index, error))?;
            (compared, first_write) = (index + 1, first_write + checkpoint.writes.len());
            if self.tap.traffic().fuse.is_some() {
                return Ok(Verdict::NotInjected("the operator reached the same state without that write".into()));
            }
        }
        Ok(match matches!(fault, Fault::None) || self.tap.traffic().is_injected {
            true => Verdict::Same,
            false => Verdict::NotInjected("there was no event to hold back".into()),
        })
    }

    /// Makes a step's changes, and lets the operator react to each.
    async fn play(&mut self, step: &Step) -> Result<()> {
        for object in &step.objects {
            let began = Instant::now();
            let id = loop {
                let change = async {
                    let id = self.plane().identify(object).await?;
                    self.change(step.action, &id, object).await.map(|()| id)
                };
                match change.await {
                    Ok(id) => break id,
                    Err(error) if began.elapsed() > REFUSED_FOR => return Err(error),
                    // It may need something of the operator, which must see the cluster for that.
                    Err(_) => self.tap.traffic().release(),
                }
                self.rest(&mut Wait::brief(&self.tap)).await?;
                sleep(RETRY_AFTER).await;
            };
            self.rest(&mut Wait::brief(&self.tap).after(id)).await?;
        }
        Ok(())
    }

    async fn take_down(&mut self, first_write: usize, quiet: Duration) -> Result<Checkpoint> {
        let mut wait = Wait::brief(&self.tap);
        wait.quiet = quiet;
        loop {
            let status = self.rest(&mut wait).await?;
            // A retry may mend it.
            if wait.quiet < CERTAIN && (!status.healthy || status.causes.iter().any(|it| it.state == State::Failing)) {
                wait.quiet = CERTAIN;
                continue;
            }
            match self.observe(&status, first_write, None).await {
                Err(_) if wait.began.elapsed() < PATIENCE => self.pause().await,
                observed => return Ok(Checkpoint { is_passing: wait.until_planned(&status).is_some(), ..observed? }),
            }
        }
    }

    /// Returns as soon as the operator rests in the clean run's state. Only a run that differs waits to be certain.
    async fn match_up(&mut self, first_write: usize, aim: &Aim<'_>) -> Result<Checkpoint> {
        let &Aim { before, span: clean, ref later, is_faultless } = aim;
        let mut wait = Wait::brief(&self.tap);
        loop {
            let status = self.rest(&mut wait).await?;
            let checkpoint = match self.observe(&status, first_write, clean.last()).await {
                Err(_) if wait.began.elapsed() < PATIENCE => {
                    self.pause().await;
                    continue;
                }
                observed => observed?,
            };
            let mut details = checkpoint.compare(before, clean);
            let is_same =
                details.is_empty() || later.as_ref().is_some_and(|it| checkpoint.compare(before, it).is_empty());
            if self.tap.traffic().is_cut_off {
                continue;
            } else if is_same {
                // A pass that only this run plans may be the start of endless writing.
                match wait.until_planned(&status).filter(|_| clean.last().is_none_or(|clean| !clean.is_passing)) {
                    Some(left) => sleep(left).await,
                    None => return Ok(checkpoint),
                }
            } else if wait.quiet < CERTAIN {
                wait.quiet = CERTAIN.min(wait.quiet * 2);
            } else if let Some(left) = wait.until_planned(&status) {
                sleep(left).await;
            } else {
                let fields = clean.last().filter(|_| is_faultless).map(|clean| checkpoint.differing_fields(clean));
                for field in fields.into_iter().flatten() {
                    details += &format!("if this field is random by design, ignore it: {field}\n");
                }
                bail!("{}", details.trim_end());
            }
        }
    }

    /// For the garbage collector, whose work the operator may not be watching.
    async fn pause(&self) {
        sleep(RETRY_AFTER / 4).await;
        self.tap.traffic().stir();
    }
}

fn difference(step: &Step, error: &Error) -> Difference {
    Difference { step: step.name.clone(), details: format!("{error:#}") }
}
