//! Where the server's address and our credentials come from. They are read again whenever they stop working.

use std::path::PathBuf;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use parking_lot::Mutex;

use crate::error::{Error, Result};

pub(crate) struct Credentials {
    kubeconfig: Option<PathBuf>,
    /// Filled in by the first load: someone who switches their context must not move a running operator with it.
    context: Mutex<Option<String>>,
    server: Mutex<Option<http::Uri>>,
}

impl Credentials {
    pub fn new(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self { kubeconfig, context: Mutex::new(context), server: Mutex::default() }
    }

    /// The order is controller-runtime's: the flag, `KUBECONFIG`, the pod's account, `~/.kube/config`.
    pub fn is_in_cluster(&self) -> bool {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        self.kubeconfig.is_none() && !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST")
    }

    /// Reads files, so it blocks.
    pub fn load(&self) -> Result<Config> {
        let config = if self.is_in_cluster() {
            Config::incluster().map_err(|error| {
                let fix = "set automountServiceAccountToken: true on the pod, or pass --kubeconfig";
                Error::internal(error).within("cannot use the pod's ServiceAccount").fix(fix)
            })?
        } else {
            self.load_kubeconfig()?
        };
        let server = self.server.lock().get_or_insert_with(|| config.cluster_url.clone()).clone();
        if server != config.cluster_url {
            let error = Error::internal(format!("the kubeconfig now names {}, not {server}", config.cluster_url));
            return Err(error.fix("restart the operator to move it to that server"));
        }
        Ok(config)
    }

    fn load_kubeconfig(&self) -> Result<Config> {
        let explain = |error: KubeconfigError, fix: String| {
            let file = self.kubeconfig.as_ref().map(|path| format!(" {}", path.display())).unwrap_or_default();
            Error::internal(error).within(format!("cannot use the kubeconfig{file}")).fix(fix)
        };
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let file = file.map_err(|error| explain(error, "pass a working one with --kubeconfig".into()))?;

        let context = self.context.lock().clone().or_else(|| file.current_context.clone());
        let names: Vec<_> = file.contexts.iter().map(|context| context.name.clone()).collect();
        let options = KubeConfigOptions { context: context.clone(), ..Default::default() };
        // It is async in name only.
        let config = tokio::runtime::Handle::current().block_on(Config::from_custom_kubeconfig(file, &options));
        let config = config.map_err(|error| match error {
            KubeconfigError::LoadContext(_) | KubeconfigError::CurrentContextNotSet if !names.is_empty() => {
                explain(error, format!("pass --context with one of: {}", names.join(", ")))
            }
            _ => explain(error, "mend it, or pass another with --kubeconfig".into()),
        })?;
        *self.context.lock() = context;
        Ok(config)
    }
}
