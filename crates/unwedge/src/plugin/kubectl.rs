//! kubectl's flags for reaching a cluster, for the programs that come with an operator.

use std::path::PathBuf;

use kube::{
    Config,
    config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster, NamedContext},
};

use crate::error::{Error, ErrorContext, Result};

/// kubectl's connection flags, to flatten into the command line of a plugin. They are global, as kubectl's are.
///
/// ```no_run
/// #[derive(clap::Parser)]
/// struct Plugin {
///     #[command(flatten)]
///     connection: unwedge::plugin::KubectlFlags,
/// }
///
/// # async fn example() -> unwedge::Result<()> {
/// let plugin: Plugin = clap::Parser::parse();
/// let client = kube::Client::try_from(plugin.connection.config().await?)?;
/// # Ok(()) }
/// ```
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Connection, as for kubectl", about = None, long_about = None)]
pub struct KubectlFlags {
    /// The kubeconfig file. Default: $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The address of the API server
    #[arg(long, short, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token, in place of the kubeconfig's credentials
    #[arg(long, global = true)]
    token: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// The UID to impersonate
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,
    /// The certificate of the API server's authority
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE")]
    client_certificate: Option<String>,
    /// Its key
    #[arg(long, global = true, value_name = "FILE")]
    client_key: Option<String>,
    /// The name to expect in the API server's certificate
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the API server's certificate
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    insecure_skip_tls_verify: Option<bool>,
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<PathBuf>,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    disable_compression: Option<String>,
}

/// Why [`KubectlFlags`] lead to no cluster. It says what to change, and never quotes the kubeconfig's credentials.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct KubectlFlagsError(Error);

impl KubectlFlags {
    /// What kubectl would connect with. It reads files and contacts nothing. Calls made with it are not retried.
    pub async fn config(&self) -> Result<Config, KubectlFlagsError> {
        self.load().await.map_err(KubectlFlagsError)
    }

    async fn load(&self) -> Result<Config> {
        // With two providers in a build, rustls would panic rather than choose.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let file = match self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Err(error) if self.kubeconfig.is_none() && is_absent(&error) => Kubeconfig::default(),
            // One that is damaged must not send the command to another cluster.
            read => read.context("cannot read the kubeconfig")?,
        };
        let mut config = match self.chosen(file)? {
            Some(file) => {
                let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
                config.context("cannot use the kubeconfig")?
            }
            None => Config::incluster().ok().context("no cluster is set; pass --kubeconfig, --context or --server")?,
        };
        let is_secured = config.cluster_url.scheme_str() == Some("https");
        config.auth_info = self.user_from(config.auth_info, is_secured)?;
        // kube would retry a 503 for minutes, in silence.
        config.default_retry = false;
        Ok(config)
    }

    /// A kubeconfig with only the chosen context, and the flags written into it. None if nothing names a cluster.
    fn chosen(&self, file: Kubeconfig) -> Result<Option<Kubeconfig>> {
        let mut context = match self.context.as_ref().or(file.current_context.as_ref()).filter(|it| !it.is_empty()) {
            Some(name) => named("context", name, file.contexts, |it| &it.name)?.context.unwrap_or_default(),
            None if self.server.is_none() && self.cluster.is_none() && self.user.is_none() => return Ok(None),
            None => Default::default(),
        };
        context.cluster = self.cluster.clone().unwrap_or(context.cluster);
        let mut cluster = match named("cluster", &context.cluster, file.clusters, |it| &it.name) {
            Err(_) if self.server.is_some() && self.cluster.is_none() => Default::default(),
            found => found?.cluster.unwrap_or_default(),
        };
        let user_name = self.user.clone().or(context.user).unwrap_or_default();
        context.user = Some(user_name.clone());
        let mut user = match named("user", &user_name, file.auth_infos, |it| &it.name) {
            Err(_) if self.user.is_none() => Default::default(),
            found => found?.auth_info.unwrap_or_default(),
        };

        let with_scheme = |url: &String| if url.contains("://") { url.clone() } else { format!("https://{url}") };
        cluster.server = self.server.as_ref().map(with_scheme).or(cluster.server);
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name);
        if self.certificate_authority.is_some() {
            cluster.certificate_authority = self.certificate_authority.clone();
            (cluster.certificate_authority_data, cluster.insecure_skip_tls_verify) = (None, None);
        }
        cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify.or(cluster.insecure_skip_tls_verify);
        if self.token.is_some() {
            // Loading may run a credential plugin.
            user = impersonation_of(user);
        }
        let cluster = NamedCluster { name: context.cluster.clone(), cluster: Some(cluster), ..Default::default() };
        Ok(Some(Kubeconfig {
            current_context: Some("chosen".into()),
            clusters: vec![cluster],
            auth_infos: vec![NamedAuthInfo { name: user_name, auth_info: Some(user), ..Default::default() }],
            contexts: vec![NamedContext { name: "chosen".into(), context: Some(context), ..Default::default() }],
            ..Default::default()
        }))
    }

    fn user_from(&self, mut user: AuthInfo, is_secured: bool) -> Result<AuthInfo> {
        if let Some(token) = &self.token {
            user = AuthInfo { token: Some(token.trim().into()), ..impersonation_of(user) };
        }
        if self.client_certificate.is_some() {
            (user.client_certificate, user.client_certificate_data) = (self.client_certificate.clone(), None);
        }
        if self.client_key.is_some() {
            (user.client_key, user.client_key_data) = (self.client_key.clone(), None);
        }
        user.impersonate = self.as_user.clone().or(user.impersonate);
        user.impersonate_uid = self.as_uid.clone().or(user.impersonate_uid);
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        // To drop them would run the command with the caller's own rights.
        if user.impersonate.is_none() && (self.as_uid.is_some() || !self.as_group.is_empty()) {
            return Err(Error::new("--as-group and --as-uid need --as"));
        }
        // As in kubectl, credentials travel only over TLS.
        Ok(if is_secured { user } else { impersonation_of(user) })
    }
}

fn impersonation_of(user: AuthInfo) -> AuthInfo {
    let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
    AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, ..Default::default() }
}

fn named<T>(what: &str, wanted: &str, all: Vec<T>, name: impl Fn(&T) -> &String) -> Result<T> {
    let names: Vec<_> = all.iter().map(|it| name(it).as_str()).collect();
    let known = if names.is_empty() { "none".into() } else { names.join(", ") };
    let found = all.into_iter().find(|it| name(it) == wanted);
    found.context(format!("there is no {what} {wanted:?} in the kubeconfig; it has: {known}"))
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::ReadConfig(error, _) => error.kind() == std::io::ErrorKind::NotFound,
        other => matches!(other, KubeconfigError::FindPath),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "current-context: a
contexts: [{name: a, context: {cluster: near, user: ann}}]
clusters: [{name: near, cluster: {server: 'https://127.0.0.1:1'}}]
users:
- name: ann
  user:
    token: hunter2
";

    async fn config(text: &str, flags: KubectlFlags) -> Result<Config> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        KubectlFlags { kubeconfig: Some(file.path().into()), ..flags }.load().await
    }

    #[tokio::test]
    async fn a_damaged_kubeconfig_is_explained_and_never_quoted() {
        let cases = [
            (FILE.replace("    token", "\ttoken"), "not a kubeconfig in valid YAML at line 7"),
            (FILE.replace("cluster: near,", "cluster: NEAR,"), r#"no cluster "NEAR" in the kubeconfig; it has: near"#),
            (
                FILE.replace("current-context: a", "current-context: b"),
                r#"no context "b" in the kubeconfig; it has: a"#,
            ),
        ];
        for (text, expected) in cases {
            let error = config(&text, KubectlFlags::default()).await.unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[tokio::test]
    async fn credentials_travel_only_over_tls() -> Result<()> {
        let saved_on_windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        for (server, has_token) in [("127.0.0.1:2", true), ("http://127.0.0.1:2", false)] {
            let flags = KubectlFlags { server: Some(server.into()), ..Default::default() };
            assert_eq!(config(&saved_on_windows, flags).await?.auth_info.token.is_some(), has_token);
        }
        Ok(())
    }
}
