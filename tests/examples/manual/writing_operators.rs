use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::api::DynamicObject;
use unwedge::{Children, Context, Result};

struct Shops {
    databases: Children<StatefulSet>,
    servers: Children<Deployment>,
    monitors: Children<DynamicObject>,
}

impl Shops {
    async fn apply(
        &self,
        cx: &Context,
        database: StatefulSet,
        server: Deployment,
        monitor: DynamicObject,
    ) -> Result<()> {
        self.databases.apply(cx, database).await?.ready()?;
        self.servers.apply(cx, server).await?;
        if self.monitors.is_served(cx)? {
            self.monitors.apply(cx, monitor).await?;
        }
        Ok(())
    }
}
