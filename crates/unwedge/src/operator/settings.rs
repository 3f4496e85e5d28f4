//! Declares live settings.

use super::{Operator, logging};
use crate::settings::{Keeper, Live, SettingsType};

impl Operator {
    /// Gives the operator settings that change while it runs, in the ConfigMap `NAME-settings` of its own namespace.
    ///
    /// Each field is a key, and `Default` gives the value of one that is absent. The manifests hold the ConfigMap, with an
    /// `_example` block made from the doc comments. The key `log-level` comes with it; for that alone, use `()` as `T`.
    /// Call this once.
    ///
    /// ```
    /// use std::time::Duration;
    /// use unwedge::{Context, Handler, Operator, Outcome, Result, settings::Live};
    ///
    /// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    /// #[serde(rename_all = "kebab-case")]
    /// struct Settings {
    ///     /// How often to look for stale backups.
    ///     sweep_every: Duration,
    /// }
    ///
    /// impl Default for Settings {
    ///     fn default() -> Self {
    ///         Self { sweep_every: Duration::from_secs(600) }
    ///     }
    /// }
    ///
    /// struct Sweeper(Live<Settings>);
    ///
    /// impl Handler for Sweeper {
    ///     async fn handle(&self, cx: &Context) -> Result<Outcome> {
    ///         Ok(Outcome::Again(self.0.get(cx)?.sweep_every))
    ///     }
    /// }
    ///
    /// let mut op = Operator::new("backups");
    /// let settings = op.settings::<Settings>();
    /// op.controller("sweeper", |c| {
    ///     c.trigger("sweeper").enqueue("all");
    ///     Sweeper(settings)
    /// });
    /// ```
    pub fn settings<T: SettingsType>(&mut self) -> Live<T> {
        let live = Live::new();
        self.drafts.push(Keeper::draft(live.clone(), logging::set_levels));
        live
    }
}
