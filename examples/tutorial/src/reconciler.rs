use k8s_openapi::api::core::v1::ConfigMap;
use unwedge::{Children, Context, Error, ErrorContext, Outcome, Reader, Reconciler, Result, Setup, StatusWriter, Watch};

use crate::api::{Parcel, ParcelStatus};

pub struct Labeller {
    senders: Reader<ConfigMap>,
    labels: Children<ConfigMap>,
    status: StatusWriter<Parcel>,
}

impl Labeller {
    /// What it asks for here gives its watches and its RBAC.
    pub fn new(c: &mut Setup) -> Self {
        c.conditions(&[]);
        let senders = c.reads(Watch::all().named("sender"));
        Self { senders, labels: c.owns(Watch::all()), status: c.status() }
    }
}

impl Reconciler for Labeller {
    type Object = Parcel;

    /// Runs whenever the Parcel, or anything that its last pass read or made, changes.
    async fn reconcile(&self, parcel: &Parcel, cx: &Context) -> Result<Outcome> {
        if parcel.spec.grams > 500_000 {
            return Err(Error::new("no van takes more than 500 kg").reason("TooHeavy").fix("split it").permanent());
        }
        let Some(sender) = self.senders.get(cx, "sender")? else {
            return Ok(Outcome::waiting("SenderMissing", "this namespace has no ConfigMap sender"));
        };
        let from = sender.data.as_ref().and_then(|data| data.get("name")).context("the sender has no key `name`")?;
        let text = format!("To {}, {} g, from {from}", parcel.spec.to, parcel.spec.grams);

        let name = format!("{}-label", cx.key().name());
        let mut label = ConfigMap { data: Some([("text".into(), text)].into()), ..Default::default() };
        label.metadata.name = Some(name.clone());
        self.labels.apply(cx, label).await?;
        self.status.set(cx, ParcelStatus { label: Some(name) });
        Ok(Outcome::Done)
    }
}
