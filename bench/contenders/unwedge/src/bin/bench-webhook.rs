//! The benchmark's webhooks, in unwedge, with every setting at its default.

use k8s_openapi::api::core::v1::Pod;
use unwedge::{
    Context, Operator, Result,
    webhook::{Hook, Mutator, Operation, Request, Target, Validator, Verdict},
};
use unwedge_bench_common::{ADMIT_NAME, ADMIT_PATH, Settings, Workload, default_pod, unpinned_images};

fn main() -> std::process::ExitCode {
    let mut op = Operator::new("bench");
    let hook = Hook::new(ADMIT_NAME, [Target::of::<Pod>().operations([Operation::Create])]).path(ADMIT_PATH);
    match Settings::of_this_contender().workload {
        Workload::Defaulting => op.mutator(hook, |_| Defaults),
        _ => op.validator(hook, |_| Pinned),
    }
    op.main()
}

struct Defaults;

impl Mutator for Defaults {
    type Object = Pod;

    async fn mutate(&self, pod: &mut Pod, _: &Request<'_, Pod>, _: &Context) -> Result<Verdict> {
        default_pod(pod);
        Ok(Verdict::allow())
    }
}

struct Pinned;

impl Validator for Pinned {
    type Object = Pod;

    async fn validate(&self, request: &Request<'_, Pod>, _: &Context) -> Result<Verdict> {
        let mut verdict = Verdict::allow();
        unpinned_images(&request.object()?).for_each(|path| verdict.invalid(path, "must be pinned"));
        Ok(verdict)
    }
}
