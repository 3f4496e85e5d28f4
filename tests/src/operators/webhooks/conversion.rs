//! A type that is stored as v1, while its controller and a stateful handler read v2.

use unwedge::{
    Context, Error, Operator, Outcome, Query, Reader, Reconciler, Result, Watch,
    webhook::{Conversion, Hook, Operation, Request, Target, Validator, Verdict},
};

macro_rules! timer {
    ($version:ident, $name:literal, $field:ident: $type:ty) => {
        mod $version {
            #[derive(
                kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
            )]
            #[kube(group = "test.unwedge.dev", version = $name, kind = "Timer", namespaced)]
            pub struct TimerSpec {
                pub $field: $type,
            }
        }
    };
}
timer!(v1, "v1", seconds: i64);
timer!(v2, "v2", millis: i64);
timer!(v3, "v3", delay: String);

pub fn add(op: &mut Operator) {
    let hub = |metadata, millis| v2::Timer { metadata, spec: v2::TimerSpec { millis } };
    let conversion = Conversion::hub::<v2::Timer>()
        .version(
            move |old: v1::Timer| Ok(hub(old.metadata, old.spec.seconds * 1000)),
            |hub| Ok(v1::Timer { metadata: hub.metadata, spec: v1::TimerSpec { seconds: hub.spec.millis / 1000 } }),
        )
        .version(
            move |new: v3::Timer| {
                let millis = format!("0{}", new.spec.delay.trim_end_matches("ms")).parse();
                Ok(hub(new.metadata, millis.map_err(|_| Error::new("the delay has no unit"))?))
            },
            // With metadata made afresh, which must lose nothing.
            |hub| Ok(v3::Timer::new("", v3::TimerSpec { delay: format!("{}ms", hub.spec.millis) })),
        );
    op.conversion(conversion.stored_as::<v1::Timer>());
    op.validator(Hook::new("quota", [Target::of::<v2::Timer>()]), |c| Quota(c.reads(Watch::all())));
    op.controller("timer", |c| {
        c.conditions(&[]);
        Timers
    });
}

struct Timers;

impl Reconciler for Timers {
    type Object = v2::Timer;

    async fn reconcile(&self, timer: &v2::Timer, _: &Context) -> Result<Outcome> {
        tracing::info!(found = timer.spec.millis.to_string(), "read");
        Ok(Outcome::Done)
    }
}

struct Quota(Reader<v2::Timer>);

impl Validator for Quota {
    type Object = v2::Timer;

    async fn validate(&self, request: &Request<'_, v2::Timer>, cx: &Context) -> Result<Verdict> {
        let is_full = request.operation() == Operation::Create && self.0.list(cx, Query::same_namespace())?.len() >= 3;
        Ok(if is_full { Verdict::deny(403, "Forbidden", "there are enough timers") } else { Verdict::allow() })
    }
}
