//! Real 429s, from the API server's priority and fairness.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use http_body::Frame;
use http_body_util::StreamBody;
use kube::ResourceExt;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::ControlPlane;
use crate::{ObjectId, until};

const NAME: &str = "unwedge-throttle";
const NAMESPACE: &str = "default";
const RETRY: Duration = Duration::from_millis(5);

/// While this is held, the API server answers one user with 429 and `Retry-After`.
#[must_use = "the user is throttled only while this is held"]
pub struct Throttle {
    plane: ControlPlane,
    flow_schema: ObjectId,
    _squatter: AbortOnDropHandle<()>,
}

impl ControlPlane {
    /// Puts a user into a priority level that has no room and no queue. One user at a time.
    ///
    /// Watches that are open stay open: [cut](crate::Proxy::cut) them to make a client ask again.
    pub async fn throttle(&self, user: &str) -> Result<Throttle> {
        let token = self.token(NAMESPACE, NAME).await?;
        let applied = self.apply(&no_room_for(None)).await?;
        let (flow_schema, level) = (applied[0].clone(), &applied[1]);

        let url = |path| format!("https://{}{path}", self.address());
        let probe = async || self.http().get(url("/api")).bearer_auth(&token).send().await;

        let level = level.api(self.client()).get(NAME).await?.uid().unwrap_or_default();
        until("the priority level to apply", async || {
            Ok(probe().await?.headers().get("x-kubernetes-pf-prioritylevel-uid").is_some_and(|uid| *uid == level))
        })
        .await?;
        let reviews = url("/apis/authentication.k8s.io/v1/selfsubjectreviews");
        let squatter = AbortOnDropHandle::new(tokio::spawn(squat(self.http().clone(), reviews, token.clone())));
        until("the priority level to fill", async || Ok(probe().await?.status() == 429)).await?;

        // Only now, or a request of the user's own could fill the level for a moment, and pass for the squatter.
        self.apply(&no_room_for(Some(user))).await?;
        until("the user to be throttled", async || {
            let request = http::Request::get("/api").header("impersonate-user", user).body(Vec::new())?;
            Ok(matches!(self.0.prober.request_text(request).await, Err(kube::Error::Api(status)) if status.code == 429))
        })
        .await?;
        Ok(Throttle { plane: self.clone(), flow_schema, _squatter: squatter })
    }
}

/// Even a level with no share runs one request at a time. So a request whose body never comes takes that seat.
async fn squat(http: reqwest::Client, url: String, token: String) {
    loop {
        let endless = StreamBody::new(futures::stream::pending::<Result<Frame<Bytes>, Infallible>>());
        let request = http.post(&url).bearer_auth(&token).header("content-type", "application/json");
        // On a connection that is to be kept, the server would hold a refusal back until the body has ended.
        request.header("connection", "close").body(reqwest::Body::wrap(endless)).send().await.ok();
        tokio::time::sleep(RETRY).await;
    }
}

impl Throttle {
    /// Gives the user its usual priority level back.
    pub async fn lift(self) -> Result<()> {
        self.flow_schema.api(self.plane.client()).delete(NAME, &Default::default()).await?;
        Ok(())
    }
}

fn no_room_for(user: Option<&str>) -> String {
    let (api_version, all) = ("flowcontrol.apiserver.k8s.io/v1", ["*"]);
    let mut subjects =
        vec![json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": NAMESPACE, "name": NAME}})];
    subjects.extend(user.map(|user| json!({"kind": "User", "user": {"name": user}})));
    let rule = json!({
        "subjects": subjects,
        "resourceRules": [{"verbs": all, "apiGroups": all, "resources": all, "namespaces": all, "clusterScope": true}],
        "nonResourceRules": [{"verbs": all, "nonResourceURLs": all}],
    });
    let flow = json!({"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": NAME}, "rules": [rule]});
    let limits =
        json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"type": "Limited", "limited": limits});
    let object =
        |kind, spec| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": NAME}, "spec": spec});
    json!([object("FlowSchema", flow), object("PriorityLevelConfiguration", level)]).to_string()
}
