//! `create`, `delete` and `set`.

use anyhow::{Result, ensure};

use super::{
    cluster::{Cluster, refused, retrying},
    output::say,
    wait::Wait,
};
use crate::api::{HIERARCHY, HierarchyConfiguration, HierarchySpec, SubnamespaceAnchor};

#[derive(clap::Args)]
pub struct Create {
    child: String,
    #[command(flatten)]
    wait: Wait,
}

impl Create {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let (child, parent) = (&self.child, cluster.0.default_namespace());
        let (anchors, mut anchor) = (cluster.api(parent)?, SubnamespaceAnchor::default());
        anchor.metadata.name = Some(child.clone());
        let created = anchors.create(&Default::default(), &anchor).await;
        created.map_err(|error| refused("create subnamespace anchor", &error))?;
        say(format!("Successfully created {child:?} subnamespace anchor in {parent:?} namespace"));
        self.wait.until_ready(&anchors, child).await
    }
}

#[derive(clap::Args)]
pub struct Delete {
    child: String,
    /// First allow cascading deletion on the child, so that its subnamespaces go too
    #[arg(long = "allowCascadingDeletion", short = 'a')]
    allow: bool,
}

impl Delete {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let (child, parent, action) = (&self.child, cluster.0.default_namespace(), "delete subnamespace anchor");
        // Neither a name that no namespace can have nor a namespace that is not this anchor's is touched.
        cluster.api::<HierarchyConfiguration>(child)?;
        let anchors = cluster.api::<SubnamespaceAnchor>(parent)?;
        if self.allow && anchors.get(child).await.map_err(|error| refused(action, &error))?.status.status == "Ok" {
            let set = Set { name: child.clone(), allow: true, ..Set::default() };
            set.run(cluster).await?;
        }
        anchors.delete(child, &Default::default()).await.map_err(|error| refused(action, &error))?;
        say(format!("Successfully deleted {child:?} subnamespace anchor in {parent:?} namespace"));
        Ok(())
    }
}

#[derive(Default, clap::Args)]
pub struct Set {
    #[arg(value_name = "NAMESPACE")]
    name: String,
    /// Make it a child of this namespace
    #[arg(long, short)]
    parent: Option<String>,
    /// Make it a root
    #[arg(long, short)]
    root: bool,
    /// Let subnamespaces at or below it be deleted together with their children
    #[arg(long = "allowCascadingDeletion", short = 'a')]
    allow: bool,
    /// Take that back
    #[arg(long = "forbidCascadingDeletion", short = 'f')]
    forbid: bool,
    /// What the name of each new subnamespace below it must match, such as '{parent}-.+'. Empty for any name
    #[arg(long, value_name = "REGEX")]
    name_pattern: Option<String>,
}

impl Set {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let name = &self.name;
        ensure!(self.parent.is_none() || !self.root, "Cannot specify both --root and --parent at the same time");
        ensure!(!(self.allow && self.forbid), "Cannot set both --allowCascadingDeletion and --forbidCascadingDeletion");
        ensure!(self.parent.as_deref() != Some(""), "The --parent is empty; to make {name} a root, use --root");
        cluster.ensure_exists(name).await?;
        let (hierarchies, mut lines, mut changes) = (cluster.api(name)?, Vec::new(), 0);
        let written = retrying(&format!("update the hierarchical configuration of {name}"), async || {
            let mut hierarchy = cluster.hierarchy(name).await?;
            (lines, changes) = self.change(&mut hierarchy.spec);
            hierarchy.metadata.name = Some(HIERARCHY.into());
            Ok(match (changes, &hierarchy.metadata.uid) {
                (0, _) => Ok(hierarchy),
                (_, None) => hierarchies.create(&Default::default(), &hierarchy).await,
                _ => hierarchies.replace(HIERARCHY, &Default::default(), &hierarchy).await,
            })
        })
        .await;
        lines.iter().for_each(say);
        let stored = written?.spec.subnamespace_name_pattern;
        ensure!(
            self.name_pattern.as_ref().is_none_or(|pattern| *pattern == stored),
            "Error: the server has dropped the name pattern; apply the CRDs from `hnc-manager manifests`"
        );
        let word = if changes == 1 { "property" } else { "properties" };
        say(match changes {
            0 => "No changes made".into(),
            _ => format!("Succesfully updated {changes} {word} of the hierarchical configuration of {name}"),
        });
        Ok(())
    }

    /// A line for each request, and how many of them change something.
    fn change(&self, spec: &mut HierarchySpec) -> (Vec<String>, usize) {
        let (name, before, mut lines) = (&self.name, spec.clone(), Vec::new());
        if let Some(parent) = self.parent.as_deref().or(self.root.then_some("")) {
            spec.parent = parent.into();
            lines.push(match (&*before.parent, parent) {
                ("", "") => format!("{name} is already a root namespace; unchanged"),
                (old, new) if old == new => format!("Parent of {name} is already {new}; unchanged"),
                ("", new) => format!("Setting the parent of {name} to {new}"),
                (old, "") => format!("Unsetting the parent of {name} (was previously {old})"),
                (old, new) => format!("Changing the parent of {name} from {old} to {new}"),
            });
        }
        if self.allow || self.forbid {
            spec.allow_cascading_deletion = self.allow;
            lines.push(match (before.allow_cascading_deletion, self.allow) {
                (false, true) => format!("Allowing cascading deletion on '{name}'"),
                (true, false) => format!("Forbidding cascading deletion on '{name}'"),
                (same, _) => format!("Cascading deletion for '{name}' is already set to {same}; unchanged"),
            });
        }
        if let Some(pattern) = &self.name_pattern {
            spec.subnamespace_name_pattern = pattern.clone();
            lines.push(match &**pattern {
                same if same == before.subnamespace_name_pattern => format!("The name pattern of {name} is unchanged"),
                "" => format!("Removing the name pattern of {name}"),
                new => format!("Requiring the names of subnamespaces below {name} to match {new}"),
            });
        }
        let changed = [
            spec.parent != before.parent,
            spec.allow_cascading_deletion != before.allow_cascading_deletion,
            spec.subnamespace_name_pattern != before.subnamespace_name_pattern,
        ];
        (lines, changed.into_iter().filter(|is_changed| *is_changed).count())
    }
}
