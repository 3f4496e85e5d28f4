//! A Webapp is deployed by its Tomcat. This reports how far that has come.

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use unwedge::{Context, Outcome, Reader, Reconciler, Result, Setup, StatusWriter, Watch};

use crate::{
    api::{Tomcat, Webapp, WebappStatus},
    tomcat::Hosted,
    workload::download_command,
};

pub struct Webapps {
    tomcats: Reader<Tomcat>,
    hosted: Hosted,
    deployments: Reader<Deployment>,
    status: StatusWriter<Webapp>,
}

impl Webapps {
    pub fn new(c: &mut Setup) -> Self {
        Self {
            tomcats: c.reads(Watch::all()),
            hosted: Hosted::new(c),
            deployments: c.reads(Watch::all()),
            status: c.status(),
        }
    }

    async fn nowhere(&self, cx: &Context, waiting: Outcome) -> Result<Outcome> {
        self.status.write(cx, WebappStatus::default()).await?;
        Ok(waiting)
    }
}

impl Reconciler for Webapps {
    type Object = Webapp;

    async fn reconcile(&self, webapp: &Webapp, cx: &Context) -> Result<Outcome> {
        let tomcat = &webapp.spec.tomcat;
        if self.tomcats.get(cx, tomcat)?.is_none() {
            return self.nowhere(cx, Outcome::waiting("TomcatMissing", format!("there is no Tomcat {tomcat}"))).await;
        }
        let hosted = self.hosted.on(cx, tomcat)?;
        let holder = hosted.iter().find(|other| other.spec.war_file() == webapp.spec.war_file());
        if let Some(other) = holder.filter(|other| other.uid() != webapp.uid()) {
            let message = format!("Webapp {} has that context path on Tomcat {tomcat}", other.name_any());
            return self.nowhere(cx, Outcome::waiting("ContextPathTaken", message)).await;
        }
        if !self.deployments.get(cx, tomcat)?.is_some_and(|deployment| serves(&deployment, webapp) == Some(true)) {
            return Ok(Outcome::waiting(
                "RollingOut",
                format!("not all pods of Deployment {tomcat} are ready with it"),
            ));
        }
        let deployment_status = vec![format!("{tomcat}:rolled out")];
        self.status
            .write(cx, WebappStatus { deployed_artifact: Some(webapp.spec.url.clone()), deployment_status })
            .await?;
        Ok(Outcome::Done)
    }
}

/// Whether every pod is ready, and was started with this version of the Webapp.
fn serves(deployment: &Deployment, webapp: &Webapp) -> Option<bool> {
    let (spec, status) = (deployment.spec.as_ref()?, deployment.status.as_ref()?);
    let (downloaders, command) =
        (spec.template.spec.as_ref()?.init_containers.as_ref()?, Some(download_command(webapp)));
    let counts = [status.replicas, status.updated_replicas, status.ready_replicas];
    Some(
        downloaders.iter().any(|container| container.command == command)
            && status.observed_generation == deployment.metadata.generation
            && counts.iter().all(|count| Some(count.unwrap_or(0)) == spec.replicas),
    )
}
