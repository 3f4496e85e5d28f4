//! Reading from the API server, with a deadline on every call.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use kube::{
    Client,
    api::{ListParams, ObjectList},
    core::{Request, Status},
};
use serde::de::DeserializeOwned;
use unwedge::{internals::summary::server_time, plugin::KubectlFlags};

const PAGE_SIZE: u32 = 500;
const MAX_PAGES: usize = 200;

pub struct Cluster {
    pub client: Client,
    server: String,
    deadline: Duration,
}

impl Cluster {
    pub async fn connect(flags: &KubectlFlags, deadline: Duration) -> Result<Self> {
        let config = flags.config().await?;
        let server = config.cluster_url.authority().map(|at| at.as_str().rsplit('@').next().unwrap_or_default().into());
        // A credential plugin runs here, and blocks. Unlike the runtime's, a plain thread does not hold up the exit.
        let (runtime, (sender, made)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
        std::thread::spawn(move || {
            let _inside = runtime.enter();
            sender.send(Client::try_from(config)).ok();
        });
        let late = |_| anyhow!("the kubeconfig's credential plugin took over {deadline:?}; raise --request-timeout");
        let made = tokio::time::timeout(deadline, made).await.map_err(late)??;
        // Unlike kube's own text, this leaves out what the plugin printed as its credential.
        let client = made.map_err(|error| anyhow!("cannot use the credentials: {}", unwedge::Error::new(error)))?;
        Ok(Self { client, server: server.unwrap_or_default(), deadline })
    }

    /// Runs one call under the deadline, and puts its failure into words.
    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let Self { server, deadline, .. } = self;
        let advice = "while the API server is away, ask an operator with --url";
        match tokio::time::timeout(*deadline, call).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
                bail!("{server} does not accept your credentials; log in again, or check --token")
            }
            Ok(Err(kube::Error::Api(status))) => bail!("{}", status.message),
            Ok(Err(error)) => bail!("the call to {server} failed: {}; {advice}", unwedge::Error::new(error)),
            Err(_) => bail!("{server} gave no answer within {deadline:?}; {advice}"),
        }
    }

    /// The answer, and the server's clock.
    pub async fn fetch<T: DeserializeOwned>(&self, request: http::Request<Vec<u8>>) -> Result<(T, Option<Timestamp>)> {
        self.call(async {
            let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
            let body = body.collect_bytes().await?;
            if !head.status.is_success() {
                let status = serde_json::from_slice(&body).ok().filter(Status::is_failure);
                let status = status.unwrap_or_else(|| Status::failure(&format!("the answer is {}", head.status), ""));
                return Err(kube::Error::Api(status.with_code(head.status.as_u16()).boxed()));
            }
            Ok((serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?, server_time(&head.headers)))
        })
        .await
    }

    /// All pages of a list, and the server's clock at the first.
    pub async fn list<T>(&self, namespace: Option<&str>, params: ListParams) -> Result<(Vec<T>, Option<Timestamp>)>
    where
        T: kube::Resource<DynamicType = ()> + DeserializeOwned + Clone,
    {
        let (collection, mut params) = (Request::new(T::url_path(&(), namespace)), params.limit(PAGE_SIZE));
        let (mut items, mut clock) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let (page, time): (ObjectList<T>, _) = self.fetch(collection.list(&params)?).await?;
            items.extend(page.items);
            clock = clock.or(time);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((items, clock));
            }
        }
        bail!("there are too many {} to read", T::plural(&()))
    }
}

/// For names that go into a URL's path.
pub fn path_segment(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_odd = |character: char| character.is_whitespace() || character.is_control() || "/%?#".contains(character);
    if text.is_empty() || text.contains(is_odd) || [".", ".."].contains(&text) {
        return Err("that cannot be a name in Kubernetes");
    }
    Ok(text.into())
}
