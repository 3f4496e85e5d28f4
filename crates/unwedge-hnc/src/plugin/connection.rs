//! kubectl's flags for reaching a cluster.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster, NamedContext},
};

use super::cluster::Cluster;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection, as for kubectl")]
pub struct Connection {
    #[arg(long, short, global = true)]
    pub namespace: Option<String>,
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[arg(long, global = true)]
    context: Option<String>,
    #[arg(long, global = true)]
    cluster: Option<String>,
    #[arg(long, global = true)]
    user: Option<String>,
    #[arg(long, short, global = true, value_name = "URL")]
    server: Option<String>,
    #[arg(long, global = true)]
    token: Option<String>,
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<String>,
    #[arg(long, global = true, value_name = "FILE")]
    client_certificate: Option<String>,
    #[arg(long, global = true, value_name = "FILE")]
    client_key: Option<String>,
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    #[arg(long, global = true)]
    insecure_skip_tls_verify: bool,
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    pub request_timeout: Option<Duration>,
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<PathBuf>,
    #[arg(long, global = true, hide = true)]
    disable_compression: bool,
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let with_unit = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    let seconds = text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()));
    seconds.or_else(with_unit).ok_or("write it as 30s or 2m")
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::ReadConfig(error, _) => error.kind() == std::io::ErrorKind::NotFound,
        other => matches!(other, KubeconfigError::FindPath),
    }
}

impl Connection {
    pub async fn open(&self) -> Result<Cluster> {
        // With two providers in a build, rustls would panic rather than choose.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let mut config =
            self.config().await.context("Error: cannot find a cluster; check --kubeconfig and --context")?;
        let user = &mut config.auth_info;
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        user.impersonate_uid = self.as_uid.clone().or(user.impersonate_uid.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        // To drop them would run the command with the caller's own rights.
        let needs_user = self.as_uid.is_some() || !self.as_group.is_empty();
        ensure!(user.impersonate.is_some() || !needs_user, "Error: --as-group and --as-uid need --as");
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config.read_timeout = Some(self.request_timeout.unwrap_or(DEFAULT_TIMEOUT)).filter(|limit| !limit.is_zero());
        config.connect_timeout = config.connect_timeout.into_iter().chain(config.read_timeout).min();
        // kube would retry a 503 for minutes, in silence.
        config.default_retry = false;
        Ok(Cluster(config.try_into()?))
    }

    async fn config(&self) -> Result<Config> {
        let file = match self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            // One that is damaged must not send the command to another cluster.
            Err(error) if self.kubeconfig.is_some() || !is_absent(&error) => return Err(error.into()),
            Err(_) if self.server.is_some() => Kubeconfig::default(),
            Err(error) => return self.in_the_pod().context(error),
            Ok(file) => file,
        };
        Ok(Config::from_custom_kubeconfig(self.overridden(file)?, &KubeConfigOptions::default()).await?)
    }

    fn in_the_pod(&self) -> Result<Config> {
        ensure!(
            self.context.is_none() && self.cluster.is_none() && self.user.is_none(),
            "that flag needs a kubeconfig"
        );
        let mut config = Config::incluster()?;
        if let Some(token) = &self.token {
            (config.auth_info.token, config.auth_info.token_file) = (Some(token.clone().into()), None);
        }
        Ok(config)
    }

    /// A kubeconfig with only the chosen context, and the flags written into it.
    fn overridden(&self, file: Kubeconfig) -> Result<Kubeconfig> {
        let mut context = match self.context.as_ref().or(file.current_context.as_ref()).filter(|it| !it.is_empty()) {
            Some(name) => {
                let found = file.contexts.into_iter().find(|it| it.name == *name).and_then(|it| it.context);
                found.with_context(|| format!("there is no context {name:?}"))?
            }
            None => Default::default(),
        };
        context.cluster = self.cluster.clone().unwrap_or(context.cluster);
        let user_name = self.user.clone().or(context.user).unwrap_or_default();
        context.user = Some(user_name.clone());
        let cluster = file.clusters.into_iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster);
        let user = file.auth_infos.into_iter().find(|it| it.name == user_name).and_then(|it| it.auth_info);
        ensure!(cluster.is_some() || self.cluster.is_none(), "there is no cluster {:?}", context.cluster);
        ensure!(user.is_some() || self.user.is_none(), "there is no user {user_name:?}");
        let (mut cluster, mut user) = (cluster.unwrap_or_default(), user.unwrap_or_default());

        let with_scheme = |url: &String| if url.contains("://") { url.clone() } else { format!("https://{url}") };
        cluster.server = self.server.as_ref().map(with_scheme).or(cluster.server);
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name);
        if self.insecure_skip_tls_verify || self.certificate_authority.is_some() {
            cluster.insecure_skip_tls_verify = Some(self.insecure_skip_tls_verify);
        }
        if self.certificate_authority.is_some() {
            (cluster.certificate_authority, cluster.certificate_authority_data) =
                (self.certificate_authority.clone(), None);
        }
        if self.client_certificate.is_some() {
            (user.client_certificate, user.client_certificate_data) = (self.client_certificate.clone(), None);
        }
        if self.client_key.is_some() {
            (user.client_key, user.client_key_data) = (self.client_key.clone(), None);
        }
        if let Some(token) = &self.token {
            (user.token, user.token_file, user.exec, user.auth_provider) =
                (Some(token.clone().into()), None, None, None);
        }
        Ok(Kubeconfig {
            current_context: Some("chosen".into()),
            clusters: vec![NamedCluster {
                name: context.cluster.clone(),
                cluster: Some(cluster),
                ..Default::default()
            }],
            auth_infos: vec![NamedAuthInfo { name: user_name, auth_info: Some(user), ..Default::default() }],
            contexts: vec![NamedContext { name: "chosen".into(), context: Some(context), ..Default::default() }],
            ..Default::default()
        })
    }
}
