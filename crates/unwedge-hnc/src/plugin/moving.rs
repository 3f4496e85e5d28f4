//! `move`. It makes one write, the new anchor, and the manager does the rest.

use anyhow::{Context, Result, bail};
use kube::{Api, ResourceExt};

use super::{
    cluster::{Cluster, refused, retrying},
    output::say,
    wait::{Wait, reason},
};
use crate::api::{SubnamespaceAnchor, keys};

#[derive(clap::Args)]
pub struct Move {
    child: String,
    /// The new parent
    #[arg(long, short, visible_alias = "to")]
    parent: String,
    #[command(flatten)]
    wait: Wait,
}

impl Move {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let Self { child, parent, wait } = &self;
        cluster.api::<SubnamespaceAnchor>(child)?;
        let anchors = cluster.api(parent)?;
        match self.anchor_in(&anchors).await? {
            None => self.begin(cluster, &anchors).await?,
            Some(anchor) if anchor.metadata.deletion_timestamp.is_some() => {
                bail!("Error: an anchor {child:?} in {parent:?} is being deleted; try again once it is gone")
            }
            Some(anchor) if anchor.status.status == "Ok" && anchor.moves_from().is_none() => {
                say(format!("Parent of {child} is already {parent}; unchanged"));
                return wait.until_ready(&anchors, child).await;
            }
            Some(_) => {}
        }
        wait.until(async || {
            let anchor = self.anchor_in(&anchors).await?.with_context(|| {
                format!("Error: the move was called off, since {child:?} or one of its parents changed meanwhile")
            })?;
            // The next move starts from the hierarchy. The user may have lost the right to read that.
            let is_recorded = async || cluster.hierarchy(child).await.map_or(true, |it| it.spec.parent == *parent);
            match &*anchor.status.status {
                _ if anchor.moves_from().is_some() => {}
                "Ok" if is_recorded().await => return Ok(None),
                "Ok" | "" => {}
                state => bail!("Error: {parent:?} has an anchor {child:?} in the state {state}; delete that first"),
            }
            let advice = "The move goes on without this command; run it again to wait.";
            Ok(Some((format!("{child:?} has not moved"), format!("{}\n{advice}", reason(&anchor)))))
        })
        .await?;
        say(format!("Successfully moved {child:?} subnamespace to {parent:?} namespace"));
        wait.until_ready(&anchors, child).await
    }

    async fn anchor_in(&self, anchors: &Api<SubnamespaceAnchor>) -> Result<Option<SubnamespaceAnchor>> {
        anchors.get_opt(&self.child).await.map_err(|error| refused("read subnamespace anchor", &error))
    }

    async fn begin(&self, cluster: &Cluster, anchors: &Api<SubnamespaceAnchor>) -> Result<()> {
        let Self { child, parent, .. } = self;
        let from = cluster.hierarchy(child).await?.spec.parent;
        let old = if from.is_empty() { None } else { self.anchor_in(&cluster.api(&from)?).await? };
        let Some(uid) = old.filter(|old| old.status.status != "Conflict").and_then(|old| old.uid()) else {
            bail!(
                "Error: there is no subnamespace {child:?} with an anchor; \
                 to move a full namespace, use `kubectl hns set {child} --parent {parent}`"
            );
        };
        let mut anchor = SubnamespaceAnchor::default();
        anchor.metadata.name = Some(child.clone());
        anchor.annotations_mut().insert(keys::MOVE_FROM.into(), format!("{from}/{uid}"));
        retrying("move the subnamespace", async || Ok(anchors.create(&Default::default(), &anchor).await)).await?;
        say(format!("Changing the parent of {child} from {from} to {parent}"));
        Ok(())
    }
}
