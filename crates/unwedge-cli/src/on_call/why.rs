//! `unwedge why`: what one object waits for, or why it fails.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, GetParams, ListParams},
    core::Request,
};
use unwedge::status::Status;

use super::{
    Options,
    cluster::{Cluster, path_segment},
    explanation::Explanation,
    kinds::{Kind, by_spelling},
    object::{Condition, Facts, Happening, latest},
    statusz::Statusz,
    survey::Survey,
    trouble::{Trouble, indented, span},
};

/// Explain what one object waits for, or why it fails. Exits 1 unless it is known to be fine
#[derive(clap::Args)]
pub struct Args {
    /// The object, such as tomcat/shop. The type may be a kind, a plural, a short name or PLURAL.GROUP
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// For `KIND NAME`, which kubectl takes too.
    #[arg(hide = true)]
    name: Option<String>,
    /// The object's namespace [default: the context's]
    #[arg(short, long, value_parser = path_segment)]
    namespace: Option<String>,
    /// Read summaries only in this namespace [default: all]
    #[arg(long, value_name = "NAMESPACE", value_parser = path_segment, conflicts_with = "url")]
    operator_namespace: Option<String>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (kind, name) = match (args.object.split_once('/'), &args.name) {
        (Some((kind, name)), None) if !kind.trim().is_empty() && !name.trim().is_empty() => (kind.trim(), name.trim()),
        (None, Some(name)) => (args.object.trim(), name.trim()),
        _ => bail!("name one object as KIND/NAME, such as tomcat/shop"),
    };
    let explanation = match args.options.statusz.open(args.options.request_timeout)? {
        Some(statusz) => args.ask_replica(&statusz, kind, name).await?,
        None => args.ask_cluster(kind, name).await?,
    };
    args.options.answer(explanation.verdict, &explanation, text(&explanation))
}

impl Args {
    /// Turns to the API server only for a type that spelling does not settle.
    async fn ask_replica(&self, statusz: &Statusz, kind: &str, name: &str) -> Result<Explanation> {
        let (status, config) = (statusz.get(&[]).await?, self.options.cluster.config().await);
        let usual = config.as_ref().map_or("default", |config| &config.default_namespace);
        let namespace = self.namespace.clone().unwrap_or_else(|| usual.into());
        let resources = || status.controllers.iter().flat_map(|controller| &controller.resources);
        let resource = match by_spelling(resources(), kind) {
            Some(resource) => resource,
            None => {
                let discover = async {
                    Kind::discover(&Cluster::connect(&self.options.cluster, self.options.request_timeout).await?, kind)
                        .await
                };
                let known = resources().map(String::as_str).collect::<Vec<_>>().join(", ");
                discover
                    .await
                    .with_context(|| format!("{kind} is not plainly one of the operator's types ({known})"))?
                    .name()
            }
        };

        let ask = async |namespace: &str| {
            statusz.get(&[("resource", &resource), ("namespace", namespace), ("name", name)]).await
        };
        let knows =
            |status: &Status| status.object.iter().any(|it| it.resource_version.is_some() || !it.causes.is_empty());
        let mut found = (ask(&namespace).await?, Some(namespace));
        // The type may have no namespaces.
        if !knows(&found.0) {
            found = Some((ask("").await?, None)).filter(|(status, _)| knows(status)).unwrap_or(found);
        }
        Ok(Explanation::new(resource, found.1, name.into()).by_status(&found.0))
    }

    async fn ask_cluster(&self, kind: &str, name: &str) -> Result<Explanation> {
        let name = path_segment(name).map_err(|why| anyhow!("{name:?}: {why}"))?;
        let cluster = Cluster::connect(&self.options.cluster, self.options.request_timeout).await?;
        let kind = Kind::discover(&cluster, kind).await?;
        let namespace =
            kind.namespaced.then(|| self.namespace.as_deref().unwrap_or(cluster.client.default_namespace()));
        let mut explanation = Explanation::new(kind.name(), namespace.map(Into::into), name.clone());

        let get = Request::new(DynamicObject::url_path(&kind.resource, namespace)).get(&name, &GetParams::default())?;
        let fetched = cluster.fetch::<DynamicObject>(get).await;
        let (object, clock) =
            fetched.with_context(|| format!("cannot get {} {}", kind.resource.kind, explanation.key()))?;
        let now = clock.unwrap_or_else(Timestamp::now);

        let about_it =
            ListParams::default().fields(&format!("involvedObject.uid={}", object.uid().unwrap_or_default()));
        let (events, survey) = tokio::join!(
            // The events of an object with no namespace are kept in `default`.
            cluster.list::<Event>(namespace.or(Some("default")), about_it),
            Survey::of_summaries(&cluster, self.operator_namespace.as_deref()),
        );
        match events {
            Ok((events, _)) => explanation.events = latest(events, now),
            Err(error) => explanation.hints.push(format!("Its events cannot be read: {error}")),
        }
        let survey = survey.unwrap_or_else(|error| Survey {
            gaps: vec![format!("The summaries cannot be read (--operator-namespace needs fewer rights): {error}")],
            ..Survey::default()
        });
        Ok(explanation.by_cluster(Facts::of(&object, now), survey))
    }
}

fn text(it: &Explanation) -> Vec<String> {
    let mut lines = vec![format!("{} {}: {}", it.resource, it.key(), it.verdict)];
    lines.extend(indented(it.causes.iter().flat_map(Trouble::lines)));
    lines.extend(it.attempts.map(|attempts| format!("    attempts    {attempts}")));
    lines.extend(it.next_try_seconds.map(|seconds| format!("  The next try is within {}.", span(seconds))));
    lines.extend(indented(it.findings.clone()));
    lines.extend(it.unknowns.iter().map(|unknown| format!("  Unknown: {unknown}")));
    let sections: [(_, Vec<_>); 3] = [
        ("Broken parts of the operator", it.broken_parts.iter().flat_map(Trouble::lines).collect()),
        ("Conditions", it.conditions.iter().map(condition).collect()),
        ("Events", it.events.iter().map(event).collect()),
    ];
    for (title, section) in sections.into_iter().filter(|(_, section)| !section.is_empty()) {
        lines.extend([String::new(), title.into()].into_iter().chain(indented(section)));
    }
    lines.extend(it.hints.iter().flat_map(|hint| [String::new(), hint.clone()]));
    lines
}

fn condition(Condition { r#type, status, reason, message, age_seconds, outdated }: &Condition) -> String {
    let age = age_seconds.map(|seconds| format!(" for {}", span(seconds))).unwrap_or_default();
    let outdated = if *outdated { " (outdated)" } else { "" };
    joined([&format!("{type}={status}{age}{outdated}"), reason, message])
}

fn event(Happening { r#type, reason, message, count, age_seconds }: &Happening) -> String {
    let age = age_seconds.map(|seconds| format!("{} ago", span(seconds))).unwrap_or_default();
    let times = if *count > 1 { format!(", {count} times") } else { String::new() };
    joined([&age, &format!("{type} {reason}{times}"), message])
}

fn joined(parts: [&str; 3]) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}
