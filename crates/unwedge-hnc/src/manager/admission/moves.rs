//! What every move must pass, whichever object asks for it.

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Resource};
use unwedge::{Cached, Query};

use super::{Call, Guard, object::not_copies};
use crate::{
    api::{self, HierarchyConfiguration},
    objects::Spread,
    rules::{
        Question, Refusal, Verdict,
        hierarchy::{self, Move},
    },
};

impl Call<'_> {
    pub(super) async fn approve(&mut self, moved: Option<Move>) -> Verdict {
        let Some(moved) = moved else { return Ok(()) };
        let (shared, cx, forest, mut clashes) = (&self.guard.shared, self.cx, self.forest(), Vec::new());
        for synced in shared.resolved()?.types.iter().filter(|synced| synced.mode.propagates()) {
            let Some(objects) = &synced.objects else { continue };
            let objects_in = |namespace: &str| {
                let own = objects.list(cx, Query::in_namespace(namespace).selector(not_copies()))?;
                own.iter().map(Cached::decode).collect()
            };
            let spread = Spread { policy: &shared.policy, r#type: &synced.r#type, mode: synced.mode };
            let found = spread.clashes(&moved.forest_after(&forest), &moved.subtree, objects_in);
            clashes.extend(self.unless_broken(objects, found.map_err(Refusal::from))?);
        }
        moved.check_clashes(clashes)?;
        self.ask_all(&moved.questions).await
    }

    pub(super) async fn ask_all(&self, questions: &[Question]) -> Verdict {
        for question in questions {
            self.guard.ask(question, &self.user).await?;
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
