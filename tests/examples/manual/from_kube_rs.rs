use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use unwedge::{Context, Operator, Outcome, Reconciler, Result, Rule};

struct Sweeper {
    client: kube::Client,
}

impl Reconciler for Sweeper {
    type Object = Pod;

    async fn reconcile(&self, pod: &Pod, cx: &Context) -> Result<Outcome> {
        if pod.status.as_ref().is_some_and(|status| status.reason.as_deref() == Some("Evicted")) {
            let pods = Api::<Pod>::namespaced(self.client.clone(), cx.key().namespace().unwrap_or_default());
            let this_one = kube::api::Preconditions { uid: pod.metadata.uid.clone(), resource_version: None };
            pods.delete(cx.key().name(), &kube::api::DeleteParams::default().preconditions(this_one)).await?;
        }
        Ok(Outcome::Done)
    }
}

fn main() -> std::process::ExitCode {
    let mut op = Operator::new("sweeper");
    op.controller("pod", |c| Sweeper { client: c.client([Rule::of::<Pod>(&["delete"])]) });
    op.main()
}
