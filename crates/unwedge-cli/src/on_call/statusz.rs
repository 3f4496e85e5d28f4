//! Asking one replica's `/statusz`. No credential of the cluster's comes near this.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Client, StatusCode, Url, redirect};
use unwedge::status::Status;

const MAX_ANSWER_BYTES: usize = 32 << 20;
const QUOTED_CHARACTERS: usize = 200;

#[derive(clap::Args)]
#[group(id = "statusz-flags")]
#[command(next_help_heading = "One replica, in full")]
pub struct Flags {
    /// Ask the replica at this metrics or local address, such as localhost:8080, in place of the cluster
    #[arg(long, value_parser = statusz_url)]
    url: Option<Url>,
    /// A bearer token for a secured address. Neither --token nor the kubeconfig's credentials are ever sent there
    #[arg(long, value_name = "TOKEN", requires = "url")]
    url_token: Option<String>,
    /// Do not check that address's certificate. An operator's own is self-signed
    #[arg(long, requires = "url")]
    url_insecure: bool,
}

fn statusz_url(text: &str) -> Result<Url, String> {
    let text = text.trim();
    let whole = if text.contains("://") { text.into() } else { format!("http://{text}") };
    let url = Url::parse(&whole).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.ok_or("write it as HOST:PORT, http://HOST:PORT or https://HOST:PORT")?;
    let base = url.path().trim_end_matches('/').trim_end_matches("/statusz").trim_end_matches("/metrics");
    url.set_path(&format!("{base}/statusz"));
    url.set_query(None);
    Ok(url)
}

impl Flags {
    /// None without `--url`.
    pub fn open(&self, deadline: Duration) -> Result<Option<Statusz>> {
        let Some(url) = self.url.clone() else { return Ok(None) };
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let is_plain = url.scheme() == "http";
        ensure!(!is_plain || self.url_token.is_none(), "--url-token is sent only over TLS; write --url with https://");

        let mut client = Client::builder().timeout(deadline).redirect(redirect::Policy::none());
        if is_loopback {
            client = client.no_proxy();
        }
        if is_plain {
            // So that it works on a machine with no certificate authorities.
            client = client.tls_certs_only([]);
        }
        let client = client.tls_danger_accept_invalid_certs(self.url_insecure).build()?;
        Ok(Some(Statusz { client, url, token: self.url_token.clone(), deadline }))
    }
}

pub struct Statusz {
    client: Client,
    url: Url,
    token: Option<String>,
    deadline: Duration,
}

impl Statusz {
    pub async fn get(&self, query: &[(&str, &str)]) -> Result<Status> {
        let mut url = self.url.clone();
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.ask(url)
            .await
            .with_context(|| format!("cannot read /statusz at {}", self.url.origin().ascii_serialization()))
    }

    async fn ask(&self, url: Url) -> Result<Status> {
        let mut request = self.client.get(url).header("accept", "application/json");
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        let mut response = request.send().await.map_err(|error| self.explain(error))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.explain(error))? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_ANSWER_BYTES, "the answer is too long to be an operator's");
        }
        let code = response.status();
        let advice = match (code, serde_json::from_slice(&body)) {
            (StatusCode::OK | StatusCode::SERVICE_UNAVAILABLE, Ok(status)) => return Ok(status),
            (StatusCode::UNAUTHORIZED, _) => "pass one with --url-token".into(),
            (StatusCode::FORBIDDEN, _) => "use the local address, or a token with the ClusterRole NAME-observer".into(),
            (StatusCode::SERVICE_UNAVAILABLE, _) if !body.starts_with(b"{") => "try again later".into(),
            (_, Err(error)) if body.starts_with(b"{") => format!("if that is an operator, update unwedge ({error})"),
            _ => "pass an operator's metrics or local address, not that of its probes".to_owned(),
        };
        let quoted: String = String::from_utf8_lossy(&body).trim().chars().take(QUOTED_CHARACTERS).collect();
        bail!("it answers {code}: {quoted:?}; {advice}")
    }

    fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        if error.is_timeout() {
            return anyhow!("no answer within {:?}", self.deadline);
        }
        let (is_connect, cause) = (error.is_connect(), anyhow!(error).root_cause().to_string());
        let advice = match is_connect {
            true if cause.contains("certificate") => "an operator's is self-signed, so pass --url-insecure",
            true => "check the address and its scheme, and that kubectl port-forward still runs",
            false => "a secured address needs https://",
        };
        anyhow!("{cause}; {advice}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_written_in_many_ways() {
        for text in ["localhost:1", " http://localhost:1/ ", "localhost:1/statusz?name=x", "localhost:1/metrics"] {
            assert_eq!(statusz_url(text).unwrap().as_str(), "http://localhost:1/statusz");
        }
        assert_eq!(statusz_url("https://[::1]:1/proxy/").unwrap().as_str(), "https://[::1]:1/proxy/statusz");
        assert!(statusz_url("ftp://localhost").is_err() && statusz_url("").is_err());
    }
}
