//! An operator's probes, metrics and `/statusz`.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use unwedge::status::{ObjectStatus, Status};

use super::{TestOperator, logs};
use crate::PATIENCE;

/// One of an operator's listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// `/livez`, `/healthz` and `/readyz`.
    Probes,
    /// `/metrics` and `/statusz`; with TLS and reviews if metrics are secured.
    Metrics,
    /// The same two, always plain. It is open only if metrics are secured.
    Local,
    /// Its webhooks, with TLS, and not through the router.
    Webhooks,
}

/// An HTTP answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// The status code.
    pub code: u16,
    /// The body.
    pub body: String,
}

#[derive(Default)]
pub(super) struct Addresses {
    pub probes: Option<SocketAddr>,
    metrics: Option<SocketAddr>,
    local: Option<SocketAddr>,
    pub webhooks: Option<SocketAddr>,
}

impl Addresses {
    /// None until every listener has logged its address.
    pub fn from_log(lines: &[String], secure: bool, has_webhooks: bool) -> Option<Self> {
        let listeners: Vec<_> = lines.iter().filter_map(|line| logs::listening(line)).collect();
        let find = |wanted| listeners.iter().find_map(|(endpoint, address)| (endpoint == wanted).then_some(*address));
        let local = if secure { Some(find("local")?) } else { None };
        let webhooks = if has_webhooks { Some(find("webhooks")?) } else { None };
        Some(Self { probes: Some(find("probes")?), metrics: Some(find("metrics")?), local, webhooks })
    }
}

impl TestOperator {
    /// The URL of a path, such as `/statusz`, on a listener.
    pub fn url(&self, endpoint: Endpoint, path: &str) -> Result<String> {
        let (address, tls) = match endpoint {
            Endpoint::Probes => (self.addresses.probes, false),
            Endpoint::Metrics => (self.addresses.metrics, self.install.options.secure_metrics),
            Endpoint::Local => (self.addresses.local, false),
            Endpoint::Webhooks => (self.addresses.webhooks, true),
        };
        let address = address.with_context(|| format!("the operator has no {endpoint:?} listener open"))?;
        Ok(format!("{}://{address}{path}", if tls { "https" } else { "http" }))
    }

    /// A GET with no credentials.
    pub async fn get(&self, endpoint: Endpoint, path: &str) -> Result<Reply> {
        self.send(self.plane().http().get(self.url(endpoint, path)?)).await
    }

    /// A GET with a bearer token.
    pub async fn get_with_token(&self, endpoint: Endpoint, path: &str, token: &str) -> Result<Reply> {
        self.send(self.plane().http().get(self.url(endpoint, path)?).bearer_auth(token)).await
    }

    /// A POST, such as a review for one of its webhooks.
    pub async fn post(
        &self,
        endpoint: Endpoint,
        path: &str,
        content_type: &str,
        body: impl Into<Vec<u8>>,
    ) -> Result<Reply> {
        let request = self.plane().http().post(self.url(endpoint, path)?);
        self.send(request.header(http::header::CONTENT_TYPE, content_type).body(body.into())).await
    }

    /// Whether `/readyz` answers 200.
    pub async fn is_ready(&self) -> Result<bool> {
        Ok(self.get(Endpoint::Probes, "/readyz").await?.code == 200)
    }

    /// Whether `/livez` answers 200.
    pub async fn is_live(&self) -> Result<bool> {
        Ok(self.get(Endpoint::Probes, "/livez").await?.code == 200)
    }

    /// Waits until `/readyz` answers 200, and the first time also until the API server can call its webhooks.
    pub async fn ready(&self) -> Result<()> {
        self.process()?.eventually("to be ready", async || Ok(self.is_ready().await?.then_some(()))).await?;
        if self.install.router.is_some() {
            self.install.trusted.get_or_try_init(|| self.trusted()).await?;
        }
        Ok(())
    }

    /// `/statusz`, whether it answers 200 or 503.
    pub async fn status(&self) -> Result<Status> {
        self.status_with(&[]).await
    }

    /// One object, as each controller of its type sees it. `resource` is `PLURAL.GROUP`.
    pub async fn object_status(
        &self,
        resource: &str,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Vec<ObjectStatus>> {
        let mut query = vec![("resource", resource), ("name", name)];
        query.extend(namespace.map(|namespace| ("namespace", namespace)));
        Ok(self.status_with(&query).await?.object)
    }

    /// The sum of a metric's series that have all these labels, or none if there is no such series.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<Option<f64>> {
        let reply = self.get(self.plain_endpoint(), "/metrics").await?;
        ensure!(reply.code == 200, "/metrics answered {}: {}", reply.code, reply.body);
        Ok(sum(&reply.body, name, labels))
    }

    /// A token that may read the secured `/metrics` and `/statusz`, through the manifests' observer role.
    pub async fn observer_token(&self) -> Result<String> {
        let (namespace, role) = (self.namespace(), format!("{}-observer", self.name()));
        let binding = serde_json::json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": role},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": role}],
        });
        self.plane().apply(&binding.to_string()).await?;
        self.plane().token(namespace, &role).await
    }

    /// The listener that serves `/metrics` and `/statusz` to anybody.
    pub fn plain_endpoint(&self) -> Endpoint {
        if self.install.options.secure_metrics { Endpoint::Local } else { Endpoint::Metrics }
    }

    async fn status_with(&self, query: &[(&str, &str)]) -> Result<Status> {
        let mut url = Url::parse(&self.url(self.plain_endpoint(), "/statusz")?)?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let Reply { code, body } = self.send(self.plane().http().get(url)).await?;
        serde_json::from_str(&body).with_context(|| format!("/statusz answered {code} with no status: {body}"))
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Reply> {
        self.ensure_running()?;
        let response = request.timeout(PATIENCE).send().await?;
        Ok(Reply { code: response.status().as_u16(), body: response.text().await? })
    }
}

fn sum(exposition: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let values = exposition.lines().filter_map(|line| {
        let (series, value) = line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?.rsplit_once(' ')?;
        let has = |(label, wanted): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{label}={wanted:?}")))
        };
        labels.iter().all(has).then(|| value.parse::<f64>().ok())?
    });
    values.reduce(|total, value| total + value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_chosen_by_whole_name_and_labels() {
        let text = "# HELP up x\nup{a=\"1\",b=\"x y\"} 2\nup{aa=\"1\",b=\"z\"} 3\nup_total 7\nbare 1.5\n";
        assert_eq!(sum(text, "up", &[]), Some(5.0));
        assert_eq!(sum(text, "up", &[("a", "1"), ("b", "x y")]), Some(2.0));
        assert_eq!(sum(text, "up", &[("a", "1"), ("b", "z")]), None);
        assert_eq!(sum(text, "bare", &[]), Some(1.5));
    }
}
