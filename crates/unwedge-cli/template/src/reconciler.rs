use k8s_openapi::api::core::v1::ConfigMap;
use unwedge::{Children, Context, Outcome, Reconciler, Result, Setup, StatusWriter, Watch};

use crate::api::{Parcel, ParcelStatus};

pub struct Labeller {
    labels: Children<ConfigMap>,
    status: StatusWriter<Parcel>,
}

impl Labeller {
    /// What it asks for here gives its watches and its RBAC.
    pub fn new(c: &mut Setup) -> Self {
        c.conditions(&[]);
        Self { labels: c.owns(Watch::all()), status: c.status() }
    }
}

impl Reconciler for Labeller {
    type Object = Parcel;

    /// Runs whenever the Parcel, or anything that its last pass read or made, changes.
    async fn reconcile(&self, parcel: &Parcel, cx: &Context) -> Result<Outcome> {
        let text = format!("To {}, {} g", parcel.spec.to, parcel.spec.grams);

        let name = format!("{}-label", cx.key().name());
        let mut label = ConfigMap { data: Some([("text".into(), text)].into()), ..Default::default() };
        label.metadata.name = Some(name.clone());
        self.labels.apply(cx, label).await?;
        self.status.set(cx, ParcelStatus { label: Some(name) });
        Ok(Outcome::Done)
    }
}
