//! Operators for the tests of webhooks.

mod admission;
mod aggregated;
mod conversion;
mod stateful;

use std::time::Duration;

use unwedge::{
    Operator,
    webhook::{Hook, Operation, Target, WhenStale},
};

use crate::widget::Widget;

#[derive(Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    /// How often to try.
    retries: u32,
}

pub fn add(op: &mut Operator, variant: &str) {
    let hook = |name| Hook::new(name, [Target::of::<Widget>()]);
    match variant {
        "admission" => admission::add(op),
        "stateful" => stateful::add(op),
        "conversion" => conversion::add(op),
        "aggregated" => aggregated::add(op),
        "settings" => {
            let settings = op.settings::<Settings>();
            op.validate_settings(&settings);
        }
        "defaults" => op.mutator(hook("defaults"), |_| admission::Defaults),
        "reconciled" => {
            op.mutator(hook("defaults"), |_| admission::Defaults);
            super::scripted::add(op);
        }
        "renamed" => {
            let hook = hook("widgets.example.com").path("/own/path").everywhere().timeout_seconds(2).fail_open();
            op.mutator(hook, |_| admission::Defaults);
            op.webhook_certificate(|operator, certificate| certificate.secret(&format!("{operator}-cert")));
            op.webhook_names(|operator, names| {
                (names.service, names.mutating_configuration) = (format!("{operator}-service"), "fixed".into());
            });
        }
        "same-path" => {
            ["a", "b"].into_iter().for_each(|name| op.mutator(hook(name).path("/x"), |_| admission::Defaults))
        }
        mistake => {
            let hook = match mistake {
                "bad-name" => hook("Defaults"),
                "long-timeout" => hook("defaults").timeout_seconds(31),
                "deletion" => Hook::new("defaults", [Target::of::<Widget>().operations([Operation::Delete])]),
                "short-tolerance" => hook("defaults").tolerate_staleness(Duration::from_secs(1), WhenStale::Deny),
                "mixed" => Hook::new("defaults", [Target::of::<Widget>(), Target::run_time("", "pods")]),
                "after-nothing" => hook("defaults").after("absent"),
                _ => hook("defaults").after("webhook-rules-mutate"),
            };
            op.mutator(hook, |_| admission::Defaults);
        }
    }
}
