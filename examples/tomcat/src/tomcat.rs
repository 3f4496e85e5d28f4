//! A Tomcat owns a Deployment and a Service of its own name.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use kube::ResourceExt;
use unwedge::{
    Children, Context, Index, Outcome, Query, Reconciler, Result, Setup, StatusWriter, Watch, settings::Live,
};

use crate::{
    api::{Tomcat, TomcatStatus, Webapp},
    settings::Settings,
    workload,
};

pub struct Tomcats {
    webapps: Hosted,
    deployments: Children<Deployment>,
    services: Children<Service>,
    status: StatusWriter<Tomcat>,
    settings: Live<Settings>,
    operator: String,
}

impl Tomcats {
    pub fn new(c: &mut Setup, settings: Live<Settings>) -> Self {
        c.conditions(&[]);
        c.events();
        Self {
            webapps: Hosted::new(c),
            deployments: c.owns(Watch::all()),
            services: c.owns(Watch::all()),
            status: c.status(),
            settings,
            operator: c.operator_name().into(),
        }
    }
}

impl Reconciler for Tomcats {
    type Object = Tomcat;

    async fn reconcile(&self, tomcat: &Tomcat, cx: &Context) -> Result<Outcome> {
        let webapps = self.webapps.on(cx, cx.key().name())?;
        let settings = self.settings.get(cx)?;
        let deployment = workload::deployment(tomcat, &webapps, &settings, &self.operator)?;
        let deployment = self.deployments.apply(cx, deployment).await?;
        self.services.apply(cx, workload::service(tomcat, &settings, &self.operator)?).await?;
        let ready_replicas = deployment.decode()?.status.as_ref().and_then(|status| status.ready_replicas);
        self.status.set(cx, TomcatStatus { ready_replicas: ready_replicas.unwrap_or(0) });
        deployment.ready().map(|()| Outcome::Done)
    }
}

/// Webapps, by the Tomcat that they name.
pub struct Hosted(Index<Webapp>);

impl Hosted {
    pub fn new(c: &mut Setup) -> Self {
        let webapps =
            c.reads(Watch::<Webapp>::all().wake_if(|old, new| old.metadata.generation != new.metadata.generation));
        Self(c.index(&webapps, |webapp: Webapp| vec![webapp.spec.tomcat]))
    }

    /// The Webapps that a Tomcat serves, oldest first. Of two with one context path, the older has it.
    pub fn on(&self, cx: &Context, tomcat: &str) -> Result<Vec<Arc<Webapp>>> {
        let listed = self.0.list(cx, tomcat, Query::same_namespace())?;
        let living = listed.iter().filter(|webapp| !webapp.is_deleting());
        let mut webapps = living.map(|webapp| webapp.decode()).collect::<Result<Vec<_>>>()?;
        webapps.sort_by_key(|webapp| webapp.creation_timestamp());
        let mut files = HashSet::new();
        webapps.retain(|webapp| files.insert(webapp.spec.war_file()));
        Ok(webapps)
    }
}
