//! Operators for the tests of live settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use unwedge::{
    Context, Operator, Outcome, Reconciler, Result,
    settings::Live,
    webhook::{Hook, Request, Target, Validator, Verdict, WhenStale},
};

use crate::widget::{Widget, is_on};

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Settings {
    /// What to say.
    greeting: String,
    /// How long to wait.
    time_limit: Duration,
    /// Whether to shout.
    loud: bool,
}

impl Default for Settings {
    fn default() -> Self {
        // Another release of the same operator, with another example.
        let greeting = std::env::var("DEFAULT_GREETING").unwrap_or_else(|_| "hello".into());
        Self { greeting, time_limit: Duration::from_secs(5), loud: false }
    }
}

pub fn add(op: &mut Operator, variant: &str) {
    match variant {
        "levels-only" => drop(op.settings::<()>()),
        "unfit" => drop(op.settings::<String>()),
        "doorman" => {
            let (settings, hook) = (op.settings(), Hook::new("doorman", [Target::of::<Widget>()]).after("settings"));
            op.validator(hook.tolerate_staleness(Duration::from_secs(3600), WhenStale::Wait), |_| Doorman(settings));
        }
        _ => {
            let settings = op.settings();
            op.controller("widget", |_| Speaker(settings));
        }
    }
}

struct Speaker(Live<Settings>);

impl Speaker {
    fn log(&self, cx: &Context) -> Result<()> {
        let Settings { greeting, time_limit, loud } = &*self.0.get(cx)?;
        tracing::info!(found = format!("{greeting} {time_limit:?} {loud}"), "read");
        Ok(())
    }
}

impl Reconciler for Speaker {
    type Object = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &Context) -> Result<Outcome> {
        tracing::info!("begin");
        tracing::debug!("detail");
        tracing::info!(target: "hypervisor::pool", "named like a library");
        tracing::error!(target: "hyper::proto", "from a library");
        if widget.spec.act != "ignore" {
            self.log(cx)?;
        }
        if widget.spec.act == "read-twice" {
            while is_on("hold") {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            self.log(cx)?;
        }
        Ok(Outcome::Done)
    }
}

/// Denies everything, with the greeting.
struct Doorman(Live<Settings>);

impl Validator for Doorman {
    type Object = Widget;

    async fn validate(&self, _: &Request<'_, Widget>, cx: &Context) -> Result<Verdict> {
        Ok(Verdict::deny(403, "Forbidden", format!("<{}>", self.0.get(cx)?.greeting)))
    }

    fn is_ready(&self) -> bool {
        self.0.is_ready()
    }
}
