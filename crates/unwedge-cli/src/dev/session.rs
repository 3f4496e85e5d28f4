//! Keeps the cluster, and replaces the operator whenever its sources change.

use std::{io, path::PathBuf, pin::pin, time::SystemTime};

use anyhow::{Error, Result};
use unwedge_testkit::{Samples, TestOperator};

use super::{
    sources::{Sources, modified},
    view::View,
};
use crate::{
    output::{complain, say},
    package::Program,
};

pub struct Session {
    operator: TestOperator,
    program: Program,
    sources: Sources,
    samples_path: PathBuf,
    with_log: bool,
    applied: Samples,
    /// None while no process runs.
    view: Option<View>,
    /// When the program that runs was built.
    built: Option<SystemTime>,
}

impl Session {
    pub fn new(operator: TestOperator, program: Program, sources: Sources, samples: PathBuf, with_log: bool) -> Self {
        let (applied, view, built) = Default::default();
        Self { operator, program, sources, samples_path: samples, with_log, applied, view, built }
    }

    /// Goes on until nobody reads the output. Every other error is the user's to mend.
    pub async fn run(mut self, built: Option<SystemTime>) -> Result<()> {
        let mut outcome = async {
            self.start(built).await?;
            self.apply_samples().await
        }
        .await;
        loop {
            if let Err(error) = outcome {
                report(&self.operator, &error)?;
            }
            showing(&mut self.view, &self.operator, self.sources.changed()).await?;
            outcome = self.catch_up().await;
        }
    }

    async fn catch_up(&mut self) -> Result<()> {
        say("Something has changed. Building.")?;
        let compiled = showing(&mut self.view, &self.operator, self.program.compile()).await??;
        self.sources.follow(&compiled)?;
        // Not cargo's word that it is fresh: `cargo test` in another terminal may have built it first.
        let built = modified(&compiled.executable);
        if built == self.built && self.view.is_some() {
            say("The program is the same, and runs on.")?;
        } else {
            for changed in self.operator.upgrade(compiled.executable).await? {
                say(format!("Installed {changed}."))?;
            }
            self.start(built).await?;
        }
        self.apply_samples().await
    }

    async fn start(&mut self, built: Option<SystemTime>) -> Result<()> {
        (self.view, self.built) = (None, built);
        super::start(&mut self.operator).await?;
        say(format!("Status: {}", self.operator.url(self.operator.plain_endpoint(), "/statusz")?))?;
        say(format!("Log:    {}", self.operator.log_file()?.display()))?;
        self.view = Some(View::new(&self.operator, self.with_log)?);
        Ok(())
    }

    async fn apply_samples(&mut self) -> Result<()> {
        let samples = if self.samples_path.exists() { Samples::load(&self.samples_path)? } else { Samples::default() };
        match samples.apply_changes(self.operator.plane(), &mut self.applied).await?.len() {
            0 => Ok(()),
            count => say(format!("Applied {count} objects from {}.", self.samples_path.display())),
        }
    }
}

/// Shows the operator's state while `work` is done.
async fn showing<T>(view: &mut Option<View>, operator: &TestOperator, work: impl Future<Output = T>) -> Result<T> {
    let mut work = pin!(work);
    if let Some(shown) = view {
        let error = tokio::select! {
            done = &mut work => return Ok(done),
            error = shown.follow(operator) => error,
        };
        *view = None;
        if error.is::<io::Error>() {
            return Err(error);
        }
        report(operator, &error)?;
    }
    Ok(work.await)
}

fn report(operator: &TestOperator, error: &Error) -> Result<()> {
    complain(error);
    say(match operator.is_running() {
        true => "The operator runs on. Save a file to try again.",
        false => "The operator is not running; the cluster is. Save a file to start it again.",
    })
}
