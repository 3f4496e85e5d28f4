//! The contenders of one drill: on one plane, each behind its own proxy, with Widgets of its own.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use kube::{Api, Client, Config, ResourceExt, config::Kubeconfig};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;
use unwedge_bench_common::{Widget, Workload};
use unwedge_testkit::{ControlPlane, Proxy, eventually, until};

use crate::{
    Args,
    contender::{Contender, Launch},
    load::{self, Load},
    setup::Setup,
    stage::{HOME, Stage},
};

/// All share it, so that one fault strikes all at one moment.
pub const ACCOUNT: &str = "drilled";
/// The first is edited, and the second is there to be spoilt.
const WIDGETS: usize = 2;
const EDITED: &str = "widget-0";
const SHORTEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Recovery {
    Seconds(f64),
    Exited,
    NotWithinPatience,
}

pub struct Rig<'a> {
    pub stage: Stage,
    args: &'a Args,
    proxies: BTreeMap<Setup, Proxy>,
    running: Vec<Contender>,
    /// The revision that the last edit gave each contender's Widget.
    revision: Cell<u64>,
}

impl<'a> Rig<'a> {
    pub async fn new(args: &'a Args, setups: &[Setup]) -> Result<Self> {
        let drafts = setups.iter().flat_map(|&setup| load::parents(args.seed, setup, WIDGETS));
        let stage = Stage::start(Load::Parents, drafts).await?;
        let proxies = setups.iter().map(|&setup| Ok((setup, Proxy::start(stage.plane.address())?)));
        let proxies = proxies.collect::<Result<_>>()?;
        let rig = Self { stage, args, proxies, running: Vec::new(), revision: Cell::new(0) };
        rig.renew_token().await?;
        Ok(rig)
    }

    pub fn plane(&self) -> &ControlPlane {
        &self.stage.plane
    }

    pub fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.proxies.values()
    }

    pub fn start(&mut self) -> Result<()> {
        for (&setup, proxy) in &self.proxies {
            let (settings, kubeconfig) =
                (self.stage.settings(setup, Workload::Children), self.kubeconfig(proxy.address())?);
            self.running.push(Launch { setup, settings, kubeconfig, buckets: 1 }.start()?);
        }
        Ok(())
    }

    /// Waits until every Widget is reconciled and every contender is at rest.
    pub async fn settle(&mut self) -> Result<()> {
        let is_settled = async || Ok(self.stage.widgets(None).await?.iter().all(Widget::is_settled));
        until("the contenders to settle with no fault", is_settled).await?;
        for contender in &mut self.running {
            contender.rest().await?;
        }
        Ok(())
    }

    /// Lets the fault last.
    pub async fn endure(&self) {
        sleep(Duration::from_secs(self.args.fault_seconds.into())).await;
    }

    /// The path of each contender's Widget of this number.
    pub fn paths(&self, number: usize) -> impl Iterator<Item = &str> {
        self.proxies.keys().filter_map(move |setup| self.stage.paths(Some(&setup.to_string())).get(number).copied())
    }

    /// The change by which recovery is judged.
    pub async fn edit(&self) -> Result<()> {
        self.revision.set(self.stage.next_number());
        for path in self.paths(0) {
            self.stage.patch(path, json!({"spec": {"revision": self.revision.get()}})).await?;
        }
        Ok(())
    }

    pub async fn recreate_widgets(&self) -> Result<()> {
        let drafts = self.proxies.keys().flat_map(|&setup| load::parents(self.args.seed, setup, WIDGETS));
        self.stage.create_all(drafts).await.map(drop)
    }

    /// Writes a new token, as a kubelet would. A deleted ServiceAccount is created again first.
    pub async fn renew_token(&self) -> Result<()> {
        let draft = self.stage.folder.path().join("token.new");
        fs::write(&draft, self.plane().token(HOME, ACCOUNT).await?)?;
        Ok(fs::rename(draft, self.token_file())?)
    }

    /// Waits until the server refuses the contenders' token, and then cuts the watches that it would let go on.
    pub async fn cut_once_refused(&self, code: u16) -> Result<()> {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig(self.plane().address())?)?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        config.proxy_url = None;
        let widgets = Api::<Widget>::all(Client::try_from(config)?);
        until(&format!("the server to answer {code}"), async || {
            Ok(matches!(widgets.list(&Default::default()).await, Err(kube::Error::Api(status)) if status.code == code))
        })
        .await?;
        self.proxies().for_each(Proxy::cut);
        Ok(())
    }

    /// How long after `since` the server shows the last edit in each contender's status, which follows its child.
    pub async fn recoveries(&mut self, since: Instant) -> Result<BTreeMap<Setup, Recovery>> {
        let (patience, mut recoveries) = (Duration::from_secs(self.args.patience_seconds.into()), BTreeMap::new());
        let edited = kube::api::ListParams::default().fields(&format!("metadata.name={EDITED}"));
        let api = Api::<Widget>::all(self.plane().client());
        while !self.running.is_empty() && since.elapsed() < patience {
            let widgets = eventually("the server to list Widgets", async || Ok(Some(api.list(&edited).await?))).await?;
            let revision = self.revision.get().cast_signed();
            self.running.retain_mut(|contender| {
                let own = widgets.iter().find(|widget| widget.namespace() == Some(contender.setup.to_string()));
                let recovery = match own.is_some_and(|widget| widget.spec.revision == revision && widget.is_settled()) {
                    true => Some(Recovery::Seconds(since.elapsed().as_secs_f64())),
                    false => contender.has_ended().then_some(Recovery::Exited),
                };
                recoveries.extend(recovery.map(|recovery| (contender.setup, recovery)));
                recovery.is_none()
            });
            sleep((since.elapsed() / 50).clamp(SHORTEST_POLL, LONGEST_POLL)).await;
        }
        recoveries.extend(self.running.iter().map(|contender| (contender.setup, Recovery::NotWithinPatience)));
        Ok(recoveries)
    }

    fn token_file(&self) -> PathBuf {
        self.stage.folder.path().join("token")
    }

    fn kubeconfig(&self, server: SocketAddr) -> Result<PathBuf> {
        let cluster = json!({"server": format!("https://{server}"), "certificate-authority": self.plane().ca_file()});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": ACCOUNT, "cluster": cluster}],
            "users": [{"name": ACCOUNT, "user": {"tokenFile": self.token_file()}}],
            "contexts": [{"name": ACCOUNT, "context": {"cluster": ACCOUNT, "user": ACCOUNT}}],
            "current-context": ACCOUNT,
        });
        let path = self.stage.folder.path().join(format!("kubeconfig-{}", server.port()));
        fs::write(&path, kubeconfig.to_string())?;
        Ok(path)
    }
}
