//! A `kube::Client` on our transport, so that its calls have the same deadlines, credentials and error classes.

use std::time::Duration;

use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Either, Full};
use kube::client::Body;

use super::{Client, Deadline, note_doubt};
use crate::error::BoxError;

/// A watch or a followed log may rightly be long. Pings still find a dead connection.
const LONGEST_STREAM: Duration = Duration::from_secs(24 * 3600);

impl Client {
    pub fn to_kube(&self, default_namespace: &str) -> kube::Client {
        let client = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let client = client.clone();
            async move {
                let deadline = if is_stream(&request) { Deadline::Stream(LONGEST_STREAM) } else { Deadline::Call };
                let is_read = request.method() == Method::GET;
                let answer = client.send(request, deadline).await;
                if is_read && answer.as_ref().is_err_and(|fault| fault.code() != Some(404)) {
                    note_doubt();
                }
                match answer {
                    Ok(response) => Ok(response.map(|body| Either::Left(body.map_err(BoxError::from)))),
                    // kube makes `Error::Api` of this, which callers match on. A missing type has no status, so
                    // `get_opt` cannot take it for a missing object.
                    Err(fault) => match &fault.status {
                        Some(status) => {
                            let body = Either::Right(Full::from(serde_json::to_vec(status)?));
                            Ok(Response::builder().status(status.code).body(body)?)
                        }
                        None => Err(BoxError::from(fault)),
                    },
                }
            }
        });
        kube::Client::new(service, default_namespace)
    }
}

fn is_stream(request: &Request<Body>) -> bool {
    let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    request.headers().contains_key(header::UPGRADE)
        || query.any(|(name, value)| matches!((&*name, &*value), ("watch" | "follow", "true" | "1")))
}
