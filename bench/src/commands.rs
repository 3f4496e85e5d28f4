//! Each command and endpoint, as a user calls it, on a few stuck objects and on many.

use std::{collections::BTreeMap, fs, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use unwedge_testkit::{Endpoint, TestOperator, eventually_within};

use crate::{
    Args, machine,
    programs::{self, Program},
    progress,
    report::{Findings, markdown_table},
    spread::Spread,
};

/// `--objects` is divided by these.
const SHARES: [usize; 3] = [100, 10, 1];
const AT_ONCE: usize = 8;
const PATIENCE: Duration = Duration::from_secs(1800);
const LOOK_AGAIN: Duration = Duration::from_millis(500);
const ONE_OBJECT: &str = "/statusz?resource=webapps.tomcatoperator.io&namespace=default&name=app-0";

/// The program, its arguments, and what its output must hold. `URL` stands for the operator's metrics address.
const COMMANDS: [(Program, &str, &str); 13] = [
    (Program::Cli, "status", "TomcatMissing"),
    (Program::Cli, "status -o json", "TomcatMissing"),
    (Program::Cli, "status --url URL", "TomcatMissing"),
    (Program::Cli, "why webapp/app-0", "there is no Tomcat host-0"),
    (Program::Cli, "why webapp/app-0 --url URL", "there is no Tomcat host-0"),
    (Program::CliPlugin, "why webapp/app-0", "there is no Tomcat host-0"),
    (Program::Cli, "example-checksum settings.yaml", "settings.yaml"),
    (Program::Cli, "new parcels", "parcels"),
    (Program::Cli, "completion bash", "example-checksum"),
    (Program::Tomcat, "manifests", "kind: Deployment"),
    (Program::Tomcat, "manifests --chart chart", ""),
    (Program::Tomcat, "check", ""),
    (Program::Hnc, "manifests", "kind: Deployment"),
];

/// The milliseconds of each call, at each size.
type Rows = Vec<(String, Vec<Vec<f64>>)>;

pub async fn run(args: &Args) -> Result<Findings> {
    programs::build(args, COMMANDS.map(|(program, ..)| program)).await?;
    let operator = TestOperator::builder(Program::Tomcat.path()?).quiet().start().await?;
    let (sizes, mut rows, mut made) = (SHARES.map(|share| args.objects / share), Rows::new(), 0);
    for size in sizes {
        progress(format!("timing commands on {size} stuck objects"));
        add_stuck_objects(&operator, std::mem::replace(&mut made, size), size).await?;
        for (row, (title, times)) in time_all(&operator, size, args.repeats).await?.into_iter().enumerate() {
            match rows.get_mut(row) {
                Some((_, columns)) => columns.push(times),
                None => rows.push((title, vec![times])),
            }
        }
    }
    let lines = rows.iter().map(|(title, columns)| {
        let figures = columns.iter().filter_map(|times| Spread::of(times)).map(|spread| spread.to_string());
        [format!("`{title}`")].into_iter().chain(figures).collect()
    });
    let header = ["Milliseconds".into()].into_iter().chain(sizes.map(|size| format!("{size} objects")));
    let legend = "Each object is stuck with a message of its own, and `settings.yaml` has a tenth as many ConfigMaps.";
    Ok(Findings {
        name: "commands",
        blocks: vec![legend.into(), markdown_table(header, lines)],
        facts: machine::facts(args, operator.plane()).await,
        json: json!({"sizes": sizes, "rows": BTreeMap::from_iter(rows)}),
        chart: None,
        verdicts: Vec::new(),
    })
}

async fn add_stuck_objects(operator: &TestOperator, from: usize, to: usize) -> Result<()> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("tomcatoperator.io", "v1", "Webapp"));
    let webapps = Api::namespaced_with(operator.client(), "default", &resource);
    let create = async |n| {
        let spec = json!({"tomcat": format!("host-{n}"), "url": "https://example.com/app.war", "contextPath": "app"});
        let webapp = DynamicObject::new(&format!("app-{n}"), &resource).data(json!({"spec": spec}));
        webapps.create(&Default::default(), &webapp).await.map(drop)
    };
    stream::iter(from..to).map(create).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    eventually_within(PATIENCE, "all to be stuck, and published", async || {
        sleep(LOOK_AGAIN).await;
        let status = operator.status().await?;
        let is_idle = status.controllers.iter().all(|it| it.queued == 0 && it.running.is_empty());
        let is_counted = status.causes.iter().map(|cause| cause.count).sum::<usize>() == to;
        Ok((is_idle && is_counted && call(operator, to, COMMANDS[0]).await.is_ok()).then_some(()))
    })
    .await
}

async fn time_all(operator: &TestOperator, size: usize, repeats: u8) -> Result<Vec<(String, Vec<f64>)>> {
    let mut rows = Vec::new();
    let (probes, metrics) = (Endpoint::Probes, Endpoint::Metrics);
    let paths =
        [(probes, "/livez"), (probes, "/readyz"), (metrics, "/metrics"), (metrics, "/statusz"), (metrics, ONE_OBJECT)];
    for (endpoint, path) in paths {
        let get = async |_| {
            let (begun, reply) = (Instant::now(), operator.get(endpoint, path).await?);
            ensure!(reply.code == 200, "{path} answers {}", reply.code);
            Ok(begun.elapsed().as_secs_f64() * 1000.0)
        };
        rows.push((path.into(), stream::iter(0..repeats).then(get).try_collect().await?));
    }
    for command @ (program, line, _) in COMMANDS {
        let times = stream::iter(0..repeats).then(|_| call(operator, size, command)).try_collect().await?;
        rows.push((format!("{} {line}", program.name()), times));
    }
    Ok(rows)
}

/// Returns the milliseconds. It runs in a new folder.
async fn call(operator: &TestOperator, size: usize, (program, line, words): (Program, &str, &str)) -> Result<f64> {
    let folder = TempDir::new()?;
    let config_map = |n| {
        format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: s{n}\ndata:\n  _example: |\n    size: {n}\n")
    };
    fs::write(folder.path().join("settings.yaml"), (0..size.div_ceil(10)).map(config_map).collect::<String>())?;
    let mut command = tokio::process::Command::new(program.path()?);
    command.args(line.replace("URL", &operator.url(Endpoint::Metrics, "")?).split(' '));
    command.env_clear().env("KUBECONFIG", operator.plane().kubeconfig()).current_dir(&folder);

    let (begun, output) = (Instant::now(), command.output().await?);
    let (elapsed, said) = (begun.elapsed(), String::from_utf8([output.stdout, output.stderr].concat())?);
    // `status` and `why` exit with 1 for what is stuck.
    let code = i32::from(line.starts_with("status") || line.starts_with("why"));
    ensure!(output.status.code() == Some(code) && said.contains(words), "{} {line}: {said}", program.name());
    Ok(elapsed.as_secs_f64() * 1000.0)
}
