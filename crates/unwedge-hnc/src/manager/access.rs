//! Notices what may change the types that the manager can reach, so that no watch has to poll for that.
//!
//! All its watches span the cluster, so only ClusterRoleBindings bear on them.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, UserInfo},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Subject},
};
use kube::{Api, core::PartialObjectMeta};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use unwedge::{Cached, Context, ErrorContext, Handler, Index, Outcome, Query, Reader, Result, Setup, Watch};

use super::Shared;
use crate::api;

pub const CONTROLLER: &str = "access";

pub struct Access {
    shared: Shared,
    by_subject: Index<ClusterRoleBinding>,
    roles: Reader<PartialObjectMeta<ClusterRole>>,
    client: kube::Client,
    identity: OnceCell<UserInfo>,
    /// A hash of all that the last pass found.
    known: Mutex<Option<u64>>,
}

impl Access {
    pub fn new(c: &mut Setup, shared: &Shared) -> Self {
        c.on_every_replica();
        c.concurrency(1);
        c.rate_limit(4, Duration::from_secs(1));
        c.trigger(CONTROLLER).enqueue(CONTROLLER);
        let bindings = c.reads(Watch::all().optional());
        let subjects = |it: ClusterRoleBinding| it.subjects.into_iter().flatten().map(name_of).collect();
        Self {
            shared: shared.clone(),
            by_subject: c.index(&bindings, subjects),
            roles: c.reads(Watch::all().optional()),
            client: c.client([]),
            identity: OnceCell::new(),
            known: Mutex::default(),
        }
    }

    fn hash_rights(&self, cx: &Context, user: &UserInfo, hasher: &mut impl Hasher) -> Result<()> {
        for name in user.username.iter().chain(user.groups.iter().flatten()) {
            for binding in self.by_subject.list(cx, name, Query::everywhere())? {
                let role = self.roles.find(cx, &*binding.decode()?.role_ref.name)?;
                (binding.fingerprint(), role.as_ref().map(Cached::fingerprint)).hash(hasher);
            }
        }
        Ok(())
    }
}

impl Handler for Access {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (user, mut hasher) =
            (self.identity.get_or_try_init(|| who_am_i(&self.client)).await?, DefaultHasher::new());
        self.hash_rights(cx, user, &mut hasher)?;
        let resolved = self.shared.registry.get();
        let is_watched = |name: &str| {
            name.split_once('.').is_some_and(|(plural, group)| {
                group == api::GROUP || resolved.types.iter().any(|synced| synced.r#type.is(group, plural))
            })
        };
        let crds = self.shared.view.crds.list(cx, Query::everywhere())?;
        crds.iter().filter(|crd| is_watched(crd.key().name())).for_each(|crd| crd.fingerprint().hash(&mut hasher));
        // At the first pass, the watches have only just opened.
        if self.known.lock().replace(hasher.finish()).is_some_and(|known| known != hasher.finish()) {
            cx.recheck_access();
        }
        Ok(Outcome::Done)
    }
}

/// The manager's user, as the API server knows it.
pub async fn who_am_i(client: &kube::Client) -> Result<UserInfo> {
    let review = Api::<SelfSubjectReview>::all(client.clone()).create(&Default::default(), &Default::default()).await?;
    review.status.and_then(|it| it.user_info).context("the server does not say who the manager is")
}

/// The name of a user or a group. To mistake one for the other costs only a needless check.
fn name_of(Subject { kind, namespace, name, .. }: Subject) -> String {
    match &*kind {
        "ServiceAccount" => format!("system:serviceaccount:{}:{name}", namespace.unwrap_or_default()),
        _ => name,
    }
}
