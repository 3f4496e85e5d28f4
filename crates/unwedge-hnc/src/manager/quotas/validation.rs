//! The webhook for HierarchicalResourceQuotas. The API server knows best which limits it takes, so it is asked.

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Api, api::PostParams};
use serde_json::{Value, json};
use unwedge::{
    Context, Result, Rule, Setup,
    webhook::{Request, Validator, Verdict},
};

use crate::{api::Specified, quotas::Limit};

pub(super) struct Validation(Api<ResourceQuota>);

impl Validation {
    pub fn new(c: &mut Setup) -> Self {
        let client = c.client([Rule::of::<ResourceQuota>(&["create"]).in_own_namespace()]);
        Self(Api::namespaced(client, c.operator_namespace()))
    }
}

impl Validator for Validation {
    type Object = Specified<Value>;

    async fn validate(&self, request: &Request<'_, Self::Object>, _: &Context) -> Result<Verdict> {
        let (new, mut verdict) = (request.object()?, Verdict::allow());
        if request.old_object()?.is_some_and(|old| old == new) {
            return Ok(verdict);
        }
        let limit = Limit::new(request.name(), &new.spec);
        limit.faults.into_iter().for_each(|(field, why)| verdict.invalid(field, why));
        let trial =
            serde_json::from_value(json!({"metadata": {"generateName": "trial-"}, "spec": {"hard": limit.hard}}))?;
        match self.0.create(&PostParams { dry_run: true, field_manager: None }, &trial).await {
            Err(kube::Error::Api(status)) if status.code == 422 => {
                let why = status.message.split_once(" is invalid: ").map_or(&*status.message, |(_, why)| why);
                verdict.invalid(".spec.hard", why);
            }
            // That is checked after the limits are.
            Err(kube::Error::Api(status)) if status.message.contains("exceeded quota") => {}
            tried => drop(tried?),
        }
        Ok(verdict)
    }
}
