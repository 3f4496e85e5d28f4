//! Tells people who holds what.

use super::{Campaign, elector::Elector};
use crate::{
    error::{Error, reason},
    health::{Flag, Outage},
    key::Key,
    status::{
        SubjectKind,
        leases::{Bucket, describe},
    },
};

/// The election's part of the log and of the record of trouble.
pub(super) struct Herald {
    pub fault: Flag,
    silence: Option<(Bucket, Flag)>,
    /// The share that the log last gave, and whether others held anything.
    told: (Vec<Bucket>, bool),
}

impl Herald {
    pub fn new(campaign: &Campaign) -> Self {
        let first = campaign.ownership.buckets().next().unwrap_or(Bucket { count: 1, number: 1 });
        Self { fault: flag(campaign, first), silence: None, told: Default::default() }
    }

    pub fn recovered(&mut self, outage: &mut Outage) {
        outage.end();
        self.fault.clear();
    }

    pub fn announce(&mut self, campaign: &Campaign, elector: &Elector) {
        let mut holders = campaign.progress.holders.lock();
        if !elector.holders().eq(holders.iter().map(|(bucket, holder)| (*bucket, &**holder))) {
            *holders = elector.holders().map(|(bucket, holder)| (bucket, holder.into())).collect();
        }
        drop(holders);

        let (owned, other) = (campaign.ownership.owned(), elector.holders().find(|(_, it)| *it != campaign.me));
        let news = (owned.clone(), owned.is_empty() && other.is_some());
        if std::mem::replace(&mut self.told, news) != self.told {
            let lease = other.map(|(bucket, _)| bucket.lease_name(&campaign.operator));
            match owned.is_empty() {
                true => tracing::info!(lease, holder = other.map(|(_, holder)| holder), "standing by"),
                false => tracing::info!(holds = describe(&owned), "leading"),
            }
        }

        let silent = elector.silent();
        self.silence
            .take_if(|(known, _)| silent.is_none_or(|(it, _)| it != *known))
            .iter_mut()
            .for_each(|it| it.1.clear());
        if let (Some((bucket, holder)), None) = (silent, &self.silence) {
            let message = format!("its holder, {holder}, has stopped renewing it; it is taken over once it runs out");
            let error = Error::internal(message).reason(reason::HOLDER_SILENT).waiting();
            self.silence.insert((bucket, flag(campaign, bucket))).1.raise(&error);
        }
    }
}

fn flag(campaign: &Campaign, bucket: Bucket) -> Flag {
    let key = Key::namespaced(&campaign.namespace, &bucket.lease_name(&campaign.operator));
    campaign.health.flag(SubjectKind::Lease, None, key)
}
