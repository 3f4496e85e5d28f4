//! `get`.

use anyhow::{Result, anyhow, bail};
use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::{
    cluster::{Cluster, refused},
    connection::Connection,
    output::{age, say},
};
use crate::{
    api::HierarchyConfiguration,
    listing::{AS_TABLE, GROUP, PATH},
};

const HEADER: [&str; 3] = ["NAMESPACE", "NAME", "AGE"];

#[derive(clap::Args)]
pub struct Get {
    /// A core type, such as pods or cm, or GROUP.PLURAL, such as apps.deployments
    resource: String,
    /// In all namespaces
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Then print each object again when it changes
    #[arg(long, short)]
    watch: bool,
    /// Only objects with these labels, such as tier=web
    #[arg(long, short = 'l', default_value = "", hide_default_value = true)]
    selector: String,
}

/// It is asked for because its rows leave out the objects' contents.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Table {
    metadata: kube::core::ListMeta,
    rows: Option<Vec<Row>>,
}

#[derive(Deserialize)]
struct Row {
    object: Identified,
}

#[derive(Deserialize)]
struct Identified {
    metadata: ObjectMeta,
}

impl Table {
    fn cells(self) -> Vec<[String; 3]> {
        let cells = |Row { object: Identified { metadata } }| {
            let age = metadata.creation_timestamp.map_or("<unknown>".into(), |time| age(time.0));
            [metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default(), age]
        };
        self.rows.into_iter().flatten().map(cells).collect()
    }
}

/// Rows come after the first are printed, so the columns only ever widen.
#[derive(Default)]
struct Columns(Option<[usize; 2]>);

impl Columns {
    fn print(&mut self, mut rows: Vec<[String; 3]>) {
        if rows.is_empty() {
            return;
        }
        rows.splice(..0, self.0.is_none().then(|| HEADER.map(String::from)));
        let widest = |at: usize| rows.iter().map(|row| row[at].len()).chain(self.0.map(|it| it[at])).max().unwrap_or(0);
        let [first, second] = [0, 1].map(widest);
        self.0 = Some([first, second]);
        let lines = rows.iter().map(|[namespace, name, age]| format!("{namespace:first$}   {name:second$}   {age}\n"));
        say(String::from_iter(lines));
    }
}

impl Get {
    pub async fn run(self, mut connection: Connection) -> Result<()> {
        if self.watch {
            connection.request_timeout.get_or_insert_default();
        }
        let (cluster, namespace) = (connection.open().await?, connection.namespace.as_deref().unwrap_or("default"));
        cluster.api::<HierarchyConfiguration>(namespace)?;
        let place = if self.all_namespaces { String::new() } else { format!("namespaces/{namespace}/") };
        let resource = self.resolve(&cluster).await?;
        let request = |more: &[(&str, &str)]| {
            let mut query = form_urlencoded::Serializer::new(String::new());
            let query = query.append_pair("labelSelector", &self.selector).extend_pairs(more).finish();
            let request = http::Request::get(format!("{PATH}/{place}{resource}?{query}"));
            request.header(http::header::ACCEPT, AS_TABLE).body(Vec::new())
        };
        let refusal = |error| refused(&format!("get {resource}"), &error);

        let table: Table = cluster.0.request(request(&[])?).await.map_err(refusal)?;
        let (version, rows) = (table.metadata.resource_version.clone().unwrap_or_default(), table.cells());
        let (is_empty, mut columns) = (rows.is_empty(), Columns::default());
        columns.print(rows);
        match (self.watch, is_empty, self.all_namespaces) {
            (false, true, true) => bail!("No resources found"),
            (false, true, false) => bail!("No resources found in {namespace} namespace."),
            (false, false, _) => return Ok(()),
            (true, ..) => {}
        }
        let watch = request(&[("watch", "true"), ("resourceVersion", &version)])?;
        let mut lines = std::pin::pin!(cluster.0.request_stream(watch).await.map_err(refusal)?.lines());
        while let Some(line) = lines.try_next().await? {
            let event: Value = serde_json::from_str(&line)?;
            if event["type"] == "ERROR" {
                bail!(
                    "\nCould not watch {resource}.\nReason: {}",
                    event["object"]["message"].as_str().unwrap_or(&line)
                );
            }
            columns.print(Table::deserialize(&event["object"])?.cells());
        }
        Ok(())
    }

    /// Its name in the API.
    async fn resolve(&self, cluster: &Cluster) -> Result<String> {
        let served: APIResourceList = match cluster.0.request(http::Request::get(PATH).body(Vec::new())?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                bail!("Error: the cluster does not serve {GROUP}; install hnc-manager with --enable-subtree-listing")
            }
            served => served.map_err(|error| refused(&format!("discover the types of {GROUP}"), &error))?,
        };
        let asked = self.resource.to_lowercase();
        let is_called = |it: &APIResource| {
            [&it.name, &it.singular_name].into_iter().chain(it.short_names.iter().flatten()).any(|it| *it == asked)
        };
        // As kubectl would take it: `deployments`, `deployment` or `deployments.apps`.
        let is_meant = |it: &APIResource| {
            let (group, plural) = it.name.rsplit_once('.').unwrap_or_default();
            is_called(it) || [plural, &it.kind.to_lowercase(), &format!("{plural}.{group}")].contains(&&*asked)
        };
        let mut fitting = Vec::from_iter(served.resources.into_iter().filter(is_meant).map(|it| it.name));
        if let Some(core) = fitting.iter().find(|name| !name.contains('.')) {
            return Ok(core.clone());
        }
        match fitting.len() {
            2.. => bail!("Error: {asked:?} fits several types; name one of {}", fitting.join(", ")),
            _ => fitting.pop().ok_or_else(|| anyhow!("Error: the server has no namespaced type {asked:?}")),
        }
    }
}
