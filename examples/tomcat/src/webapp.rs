//! A Webapp is deployed by its Tomcat. This reports how far that has come.

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use unwedge::{Context, Outcome, Reader, Reconciler, Result, Setup, StatusWriter, Watch};

use crate::{
    api::{Tomcat, Webapp, WebappStatus},
    tomcat::Hosted,
    workload::downloads,
};

pub struct Webapps {
    tomcats: Reader<Tomcat>,
    hosted: Hosted,
    deployments: Reader<Deployment>,
    status: StatusWriter<Webapp>,
}

impl Webapps {
    pub fn new(c: &mut Setup) -> Self {
        c.conditions(&[]);
        Self {
            tomcats: c.reads(Watch::all()),
            hosted: Hosted::new(c),
            deployments: c.reads(Watch::all()),
            status: c.status(),
        }
    }
}

impl Reconciler for Webapps {
    type Object = Webapp;

    async fn reconcile(&self, webapp: &Webapp, cx: &Context) -> Result<Outcome> {
        let tomcat = &webapp.spec.tomcat;
        let (server, deployment) = (self.tomcats.find(cx, tomcat)?, self.deployments.find(cx, tomcat)?);
        let hosted = self.hosted.on(cx, tomcat)?;
        // Only now that all is known: a broken watch does not mean that it is no longer deployed.
        self.status.set(cx, WebappStatus::default());
        if server.is_none() {
            return Ok(Outcome::waiting("TomcatMissing", format!("there is no Tomcat {tomcat}")));
        }
        let holder = hosted.iter().find(|other| other.spec.war_file() == webapp.spec.war_file());
        if let Some(other) = holder.filter(|other| other.uid() != webapp.uid()) {
            return Ok(Outcome::waiting("ContextPathTaken", format!("Webapp {} has that path", other.name_any())));
        }
        match deployment {
            Some(deployment) if downloads(&*deployment.decode()?, webapp) => deployment.ready()?,
            _ => return Ok(Outcome::waiting("NotDeployed", format!("Deployment {tomcat} does not have it yet"))),
        }
        let (url, state) = (webapp.spec.url.clone(), format!("{tomcat}:rolled out"));
        self.status.set(cx, WebappStatus { deployed_artifact: Some(url), deployment_status: vec![state] });
        Ok(Outcome::Done)
    }
}
