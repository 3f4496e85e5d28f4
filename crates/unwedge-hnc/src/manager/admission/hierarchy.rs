//! The webhook for HierarchyConfigurations.

use std::time::{Duration, Instant};

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Resource};
use unwedge::{
    Cached, Query,
    webhook::{Operation, Request},
};

use super::{Call, Check, Guard};
use crate::{
    api::{self, HierarchyConfiguration},
    objects::Spread,
    rules::{Question, Refusal, Verdict, hierarchy},
};

const CATCH_UP: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(10);

pub struct Hierarchies;

impl Check for Hierarchies {
    type Object = HierarchyConfiguration;

    async fn check(&self, call: &mut Call<'_>, request: &Request<'_, HierarchyConfiguration>) -> Verdict {
        let (forest, name, spec) = (call.forest(), request.namespace().unwrap_or_default(), request.object()?.spec);
        if request.operation() != Operation::Delete {
            for namespace in [name].into_iter().chain(spec.parent()) {
                call.catch_up_with(namespace).await?;
            }
        }
        let moved = match request.operation() {
            Operation::Delete => hierarchy::delete(&forest, name, &spec)?,
            _ => hierarchy::write(&forest, name, &request.old_object()?.unwrap_or_default().spec, &spec)?,
        };
        let Some(moved) = moved else { return Ok(()) };
        let (shared, cx, mut clashes) = (&call.guard.shared, call.cx, Vec::new());
        for synced in shared.resolved()?.types.iter().filter(|synced| synced.mode.propagates()) {
            let Some(objects) = &synced.objects else { continue };
            let objects_in = |namespace: &str| {
                let own = objects.list(cx, Query::in_namespace(namespace).selector(super::object::not_copies()))?;
                own.iter().map(Cached::decode).collect()
            };
            let spread = Spread { policy: &shared.policy, r#type: &synced.r#type, mode: synced.mode };
            let found = spread.clashes(&moved.forest_after(&forest), &moved.subtree, objects_in);
            clashes.extend(call.unless_broken(found.map_err(Refusal::from))?);
        }
        moved.check_clashes(clashes)?;
        let user = request.user()?;
        for question in &moved.questions {
            call.guard.ask(question, &user).await?;
        }
        Ok(())
    }
}

impl Call<'_> {
    /// One `kubectl apply` may create namespaces and link them, faster than the watch tells of them.
    async fn catch_up_with(&self, namespace: &str) -> Verdict {
        let is_seen = || self.guard.shared.view.namespaces.find(self.cx, namespace).map(|found| found.is_some());
        if is_seen()? || self.guard.server.namespace(namespace).await?.is_none() {
            return Ok(());
        }
        let begun = Instant::now();
        while !is_seen()? {
            if begun.elapsed() > CATCH_UP {
                return Err(hierarchy::not_seen_yet(namespace));
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(())
    }
}

impl Guard {
    async fn ask(&self, question: &Question, user: &UserInfo) -> Verdict {
        let (code, message) = match question {
            Question::IsAbsent(parent) => match self.server.namespace(parent).await? {
                None => return Ok(()),
                Some(_) => return Err(hierarchy::not_seen_yet(parent)),
            },
            Question::Administers(namespace, role) => match self.administers(user, namespace).await {
                Ok(true) => return Ok(()),
                Ok(false) => {
                    let user = user.username.as_deref().unwrap_or_default();
                    (
                        401,
                        format!(
                            "User {user} is not authorized to modify the subtree of {namespace}, which is the {role}"
                        ),
                    )
                }
                Err(error) => (500, format!("cannot check who administers {namespace}: {error}")),
            },
        };
        Err(Refusal::Denied(code, message))
    }

    async fn administers(&self, user: &UserInfo, namespace: &str) -> kube::Result<bool> {
        let attributes = ResourceAttributes {
            verb: Some("update".into()),
            group: Some(api::GROUP.into()),
            version: Some("*".into()),
            resource: Some(HierarchyConfiguration::plural(&()).into()),
            namespace: Some(namespace.into()),
            ..Default::default()
        };
        let UserInfo { username: user, uid, groups, extra } = user.clone();
        let spec = SubjectAccessReviewSpec {
            user,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let review = Api::all(self.server.client.clone()).create(&Default::default(), &review).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
