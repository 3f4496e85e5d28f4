//! Turns a certificate into its duties, each a small controller that runs on every replica.

mod issue;
mod load;
mod mounted;
mod publish;
mod renew;
mod vault;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use self::{
    issue::Issue,
    load::{Load, Outlet},
    mounted::LoadMounted,
    publish::{Publish, Recipient},
    renew::Renew,
    vault::Vault,
};
use super::{Certificate, ServingCertificate, plan::Stored};
use crate::{
    controller::{Draft, Handler, Outcome, Setup},
    error::{Error, Retry},
    key::Key,
    status::SubjectKind,
};

/// Timers run on the monotonic clock, and certificates on the wall clock, which can jump.
const LONGEST_REST: Duration = Duration::from_secs(600);
/// A timer may fire a moment before the wall clock agrees.
const SHORTEST_REST: Duration = Duration::from_millis(50);

impl Certificate {
    /// Adds its duties to `drafts`. A mistake in it is reported when those are set up.
    pub(crate) fn declare(self, drafts: &mut Vec<Draft>) -> ServingCertificate {
        let serving = ServingCertificate::new(if self.folder.is_some() { &[] } else { &self.targets });
        let mut duties = Duties { certificate: Arc::new(self), drafts };
        let handle = serving.clone();

        if let Some(folder) = duties.certificate.folder.clone() {
            duties.add("load", move |c, certificate| {
                let key = Key::from(folder.display().to_string());
                (
                    vec![key],
                    LoadMounted {
                        folder,
                        files: certificate.files.clone(),
                        outlet: Outlet::new(c, certificate, serving),
                    },
                )
            });
            return handle;
        }

        let loaded = Arc::<Mutex<Stored>>::default();
        let (remembered, served) = (loaded.clone(), serving.clone());
        duties.add("issue", move |c, certificate| {
            let vault = Vault::new(c, certificate, &["patch"]);
            vault.ship(c);
            (vec![vault.key.clone()], Issue { vault, loaded: remembered })
        });
        duties.add("renew", |c, certificate| {
            let (vault, recipients) = (Vault::new(c, certificate, &["patch"]), Recipient::all(c, certificate));
            (vec![vault.key.clone()], Renew { vault, recipients, renewal: Mutex::default() })
        });
        duties.add("load", move |c, certificate| {
            let vault = Vault::new(c, certificate, &[]);
            (vec![vault.key.clone()], Load { vault, loaded, outlet: Outlet::new(c, certificate, served) })
        });
        if !duties.certificate.targets.is_empty() {
            duties.add("publish", move |c, certificate| {
                let keys = certificate.targets.iter().map(|target| target.to_string().into()).collect();
                (keys, Publish::new(c, certificate, serving))
            });
        }
        handle
    }
}

struct Duties<'a> {
    certificate: Arc<Certificate>,
    drafts: &'a mut Vec<Draft>,
}

impl Duties<'_> {
    /// `build` also returns the keys that the duty has.
    fn add<H: Handler>(
        &mut self,
        duty: &'static str,
        build: impl FnOnce(&mut Setup, &Certificate) -> (Vec<Key>, H) + 'static,
    ) {
        let (certificate, name) =
            (self.certificate.clone(), format!("{}-certificate-{duty}", self.certificate.purpose));
        self.drafts.push(Draft::new(&name.clone(), move |c| {
            let (keys, handler) = build(c, &certificate);
            c.on_every_replica();
            // A renewal waits as a matter of course, while a valid certificate is served. Nothing is broken then.
            if duty != "renew" {
                c.reports_as(SubjectKind::Certificate);
            }
            c.concurrency(keys.len());
            let trigger = c.trigger(&name);
            keys.into_iter().for_each(|key| trigger.enqueue(key));
            handler
        }));
    }
}

fn rest(pause: Duration) -> Outcome {
    Outcome::Again(pause.clamp(SHORTEST_REST, LONGEST_REST))
}

fn waiting(why: Error, pause: Duration) -> Error {
    why.waiting().retry(Retry::OnChangeOr(pause.clamp(SHORTEST_REST, LONGEST_REST)))
}
