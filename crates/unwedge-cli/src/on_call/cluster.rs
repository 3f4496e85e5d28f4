//! Reading from the API server, with kubectl's flags and a deadline on every call.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use kube::{
    Client, Config,
    api::{ListParams, ObjectList},
    config::{AuthInfo, KubeConfigOptions, Kubeconfig},
    core::{Request, Status},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use unwedge::internals::summary::server_time;

const PAGE_SIZE: u32 = 500;
const MAX_PAGES: usize = 200;

#[derive(clap::Args)]
#[group(id = "cluster-flags")]
#[command(next_help_heading = "Connection, as for kubectl")]
pub struct Flags {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The address of the API server
    #[arg(short, long, value_name = "URL")]
    server: Option<String>,
    /// A bearer token for the API server, in place of the kubeconfig's credentials
    #[arg(long)]
    token: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
    /// The certificate of the API server's authority
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// The name to expect in the API server's certificate
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the API server's certificate
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
}

impl Flags {
    /// Reads files, and contacts nothing.
    pub async fn config(&self) -> Result<Config> {
        let (context, cluster, user) = (self.context.clone(), self.cluster.clone(), self.user.clone());
        let is_chosen = self.kubeconfig.is_some() || context.is_some() || cluster.is_some() || user.is_some();
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let mut config = match file {
            Ok(file) if is_chosen || file.current_context.as_ref().is_some_and(|name| !name.is_empty()) => {
                self.load(file, KubeConfigOptions { context, cluster, user }).await?
            }
            Err(error) if is_chosen => return Err(error).context("cannot read the kubeconfig"),
            _ if self.server.is_some() => {
                let bare = json!({
                    "clusters": [{"name": "", "cluster": {}}],
                    "contexts": [{"name": "", "context": {"cluster": ""}}],
                    "current-context": "",
                });
                self.load(serde_json::from_value(bare)?, KubeConfigOptions::default()).await?
            }
            unusable => Config::incluster().map_err(|_| {
                let why =
                    unusable.map_or_else(anyhow::Error::from, |_| anyhow!("the kubeconfig has no current context"));
                why.context("no cluster is set; pass --kubeconfig, --context or --server, or --url for an operator")
            })?,
        };
        let auth = &mut config.auth_info;
        if let Some(token) = &self.token {
            let (impersonate, impersonate_groups) = (auth.impersonate.take(), auth.impersonate_groups.take());
            *auth =
                AuthInfo { token: Some(token.trim().into()), impersonate, impersonate_groups, ..Default::default() };
        }
        if self.as_user.is_some() {
            (auth.impersonate, auth.impersonate_groups) = (self.as_user.clone(), Some(self.as_group.clone()));
        }
        // As in kubectl, credentials travel only over TLS.
        if config.cluster_url.scheme_str() != Some("https") {
            config.auth_info = AuthInfo {
                impersonate: auth.impersonate.take(),
                impersonate_groups: auth.impersonate_groups.take(),
                ..Default::default()
            };
        }
        Ok(config)
    }

    async fn load(&self, mut file: Kubeconfig, options: KubeConfigOptions) -> Result<Config> {
        if let Some(user) = &options.user {
            ensure!(file.auth_infos.iter().any(|it| it.name == *user), "the kubeconfig has no user {user}");
        }
        for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
            if let Some(server) = &self.server {
                cluster.server =
                    Some(if server.contains("://") { server.clone() } else { format!("https://{server}") });
            }
            if self.certificate_authority.is_some() {
                cluster.certificate_authority = self.certificate_authority.clone();
                (cluster.certificate_authority_data, cluster.insecure_skip_tls_verify) = (None, None);
            }
            cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name.take());
            cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify.or(cluster.insecure_skip_tls_verify);
        }
        Config::from_custom_kubeconfig(file, &options).await.context("cannot use the kubeconfig")
    }
}

pub struct Cluster {
    pub client: Client,
    server: String,
    deadline: Duration,
}

impl Cluster {
    pub async fn connect(mut config: Config, deadline: Duration) -> Result<Self> {
        let server = config.cluster_url.authority().map(|at| at.as_str().rsplit('@').next().unwrap_or_default().into());
        config.default_retry = false;
        // A credential plugin runs here, and blocks. Unlike the runtime's, a plain thread does not hold up the exit.
        let (runtime, (sender, made)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
        std::thread::spawn(move || {
            let _inside = runtime.enter();
            sender.send(Client::try_from(config)).ok();
        });
        let late = |_| anyhow!("the kubeconfig's credential plugin took over {deadline:?}; raise --request-timeout");
        let client =
            tokio::time::timeout(deadline, made).await.map_err(late)??.context("cannot use the credentials")?;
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
            Ok(Err(error)) => bail!("the call to {server} failed: {}; {advice}", anyhow!(error).root_cause()),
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
