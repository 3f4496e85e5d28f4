use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unwedge::{Context, Operator, Result, settings::Live};
use unwedge_testkit::checks::settings;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Settings {
    /// Whether to leave everything as it is.
    paused: bool,
    /// How long to keep a backup. Empty keeps it for ever.
    keep_for: Option<Duration>,
}

struct Backups {
    settings: Live<Settings>,
}

impl Backups {
    fn read(&self, op: &mut Operator, cx: &Context) -> Result<()> {
        let settings: Live<Settings> = op.settings();
        let keep_for = self.settings.get(cx)?.keep_for;
        Ok(())
    }
}

fn check() -> anyhow::Result<()> {
    settings::generated_example::<Settings>()?;
    settings::written_example::<Settings>(&std::fs::read_to_string("config/settings.yaml")?, "backups-settings")?;
    Ok(())
}
