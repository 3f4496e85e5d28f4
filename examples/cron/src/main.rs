//! Gives each Task a CronJob. The handlers and the controller see v2, whichever version was written.

use cron::v2::{Schedule, Task};
use k8s_openapi::api::batch::v1::CronJob;
use serde_json::json;
use unwedge::{
    Children, Context, Operator, Outcome, Reconciler, Result, Watch,
    webhook::{Hook, Mutator, Request, Target, Validator, Verdict},
};

struct Defaults;

impl Mutator for Defaults {
    type Object = Task;

    async fn mutate(&self, task: &mut Task, _: &Request<'_, Task>, _: &Context) -> Result<Verdict> {
        task.spec.schedule.zone.get_or_insert_with(|| "Etc/UTC".into());
        Ok(Verdict::allow())
    }
}

struct Rules;

impl Validator for Rules {
    type Object = Task;

    async fn validate(&self, request: &Request<'_, Task>, _: &Context) -> Result<Verdict> {
        let (spec, mut verdict) = (request.object()?.spec, Verdict::allow());
        if spec.schedule.hour > 23 {
            verdict.invalid("spec.schedule.hour", "must be from 0 to 23");
        }
        if spec.schedule.minute > 59 {
            verdict.invalid("spec.schedule.minute", "must be from 0 to 59");
        }
        if spec.schedule.hour == 2 && spec.schedule.zone.as_deref() != Some("Etc/UTC") {
            verdict.warn("spec.schedule.hour may be skipped or repeated when the clocks change");
        }
        verdict.immutable("spec.command", request.old_object()?.map(|old| old.spec.command), spec.command);
        Ok(verdict)
    }
}

struct Tasks {
    jobs: Children<CronJob>,
}

impl Reconciler for Tasks {
    type Object = Task;

    async fn reconcile(&self, task: &Task, cx: &Context) -> Result<Outcome> {
        let Schedule { hour, minute, zone } = &task.spec.schedule;
        let container = json!({"name": "task", "image": "busybox", "command": ["sh", "-c", task.spec.command]});
        let job = json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}});
        let spec = json!({"schedule": format!("{minute} {hour} * * *"), "timeZone": zone, "jobTemplate": job});
        self.jobs
            .apply(cx, serde_json::from_value(json!({"metadata": {"name": cx.key().name()}, "spec": spec}))?)
            .await?;
        Ok(Outcome::Done)
    }
}

fn main() -> std::process::ExitCode {
    let mut op = Operator::new("cron");
    op.conversion(cron::conversion());
    op.mutator(Hook::new("defaults", [Target::of::<Task>()]), |_| Defaults);
    op.validator(Hook::new("rules", [Target::of::<Task>()]), |_| Rules);
    op.controller("task", |c| Tasks { jobs: c.owns(Watch::all()) });
    op.main()
}
