//! Puts another build of an operator in the place of the one that is installed.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use kube::api::DynamicObject;
use rustix::process::Signal;

use super::{TestOperator, install::Install};
use crate::ObjectId;

/// Objects of these kinds may hold what users have written.
const NEVER_DELETED: [&str; 4] = ["ConfigMap", "CustomResourceDefinition", "Namespace", "Secret"];
const LONGEST_STOP: Duration = Duration::from_secs(10);

impl TestOperator {
    /// Installs `program` over this install and stops the process, so that [`run`](Self::run) starts the new program.
    ///
    /// It applies only the manifests that differ, and returns those. It deletes those that are gone, except CRDs,
    /// Namespaces, ConfigMaps and Secrets. If one is refused, it takes the others back and leaves the process running.
    pub async fn upgrade(&mut self, program: impl Into<PathBuf>) -> Result<Vec<ObjectId>> {
        let old = self.install.clone();
        let mut options = old.options.clone();
        options.program = program.into();
        let manifests = Install::manifests(&options).await?;
        let mut new = Install::plan(options, old.plane.clone(), manifests, old.router.clone()).await?;
        let changed = match new.apply_over(&old).await {
            Ok(changed) => changed,
            Err(error) => {
                // The first error is the one to mend.
                new.take_back(&old).await.ok();
                return Err(error);
            }
        };

        if self.is_running() && tokio::time::timeout(LONGEST_STOP, self.stop()).await.is_err() {
            self.signal(Signal::KILL)?;
            self.wait().await?;
        }
        self.folder.write("kubeconfig", new.plane.kubeconfig_through(self.proxy.address(), &new.token_file())?)?;
        self.install = Arc::new(new);
        old.delete_all_but(&self.install.objects).await?;
        Ok(changed)
    }
}

impl Install {
    fn applied(&self) -> impl Iterator<Item = (&ObjectId, &DynamicObject)> {
        self.objects.iter().zip(&self.manifests)
    }

    async fn apply_over(&mut self, old: &Self) -> Result<Vec<ObjectId>> {
        let mut changed = Vec::new();
        for manifest in &self.manifests {
            if let Some((id, _)) = old.applied().find(|(_, same)| *same == manifest) {
                self.objects.push(id.clone());
            } else {
                let applied = self.plane.apply_objects(std::slice::from_ref(manifest)).await?;
                self.objects.extend_from_slice(&applied);
                changed.extend(applied);
            }
        }
        self.renew_token().await?;
        Ok(changed)
    }

    async fn take_back(&self, old: &Self) -> Result<()> {
        let is_changed = |id, manifest| self.applied().any(|(ours, applied)| ours == id && applied != manifest);
        let earlier: Vec<_> = old.applied().filter(|(id, it)| is_changed(*id, *it)).map(|(_, it)| it.clone()).collect();
        self.plane.apply_objects(&earlier).await?;
        self.delete_all_but(&old.objects).await
    }

    async fn delete_all_but(&self, kept: &[ObjectId]) -> Result<()> {
        for id in self.objects.iter().filter(|id| !kept.contains(id) && !NEVER_DELETED.contains(&&*id.resource.kind)) {
            match id.api(self.plane.client()).delete(&id.name, &Default::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                deleted => drop(deleted.with_context(|| format!("cannot delete {id}"))?),
            }
        }
        Ok(())
    }
}
