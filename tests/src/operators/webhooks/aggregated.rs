//! An aggregated API that tells callers who they are.

use futures::stream;
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::json;
use unwedge::{
    Context, Operator, Result,
    webhook::{ApiHandler, Body, http},
};

pub fn add(op: &mut Operator) {
    op.api_service("mirror.unwedge.dev", "v1", |_| Mirror);
}

struct Mirror;

impl ApiHandler for Mirror {
    async fn serve(
        &self,
        request: &http::Request<Vec<u8>>,
        user: &UserInfo,
        _: &Context,
    ) -> Result<http::Response<Body>> {
        let body = match request.uri().path().rsplit('/').next() {
            Some("selves") => json!(user).to_string().into(),
            Some("pieces") => Body::stream(stream::iter(["one ", "two"].map(|piece| Ok(piece.into())))),
            _ => json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "mirror.unwedge.dev/v1", "resources": []}).to_string().into(),
        };
        Ok(http::Response::builder().header("content-type", "application/json").body(body)?)
    }
}
